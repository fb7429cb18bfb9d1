"""What a writer has locked: the whole store, or only some of its trees."""

from ledger.common.errors import StoreError


class Collision(StoreError):
    """Another tree's writer got in the way. Nothing was recorded, and under the whole store's lock it cannot recur."""


class Locks:
    """The whole store's lock, which covers every tree and the caps."""

    has_caps = True

    def require_tree(self, root: str) -> None:
        """Raises a `Collision` unless the tree is locked."""

    def take_caps(self) -> None:
        """Locks the caps' stream until the commit."""
