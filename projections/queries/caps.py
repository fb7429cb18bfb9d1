"""The caps as they stand now."""

from collections.abc import Iterable
from typing import Protocol

from ledger.common.errors import Damaged, Forbidden, TooNew
from ledger.rules.budget.balances import Balances
from ledger.rules.budget.state import Tree
from ledger.views.caps import CapList, CapView
from ledger.views.status import Status
from ledger.views.totals import Total, Unknown


class CapSource(Protocol):
    def caps(self) -> CapList: ...

    def status(self, run: str) -> Status: ...


class CapsNow:
    """They come from the ledger, as `cap list` does. If they cannot be read, a report says so and goes on."""

    def __init__(self, ledger: CapSource) -> None:
        self._ledger = ledger
        self.all: list[CapView] = []
        self.unreadable: str | None = None
        self._hidden = False
        self._by_owner: dict[str, list[CapView]] = {}
        try:
            self.all = ledger.caps().caps
        except (Damaged, TooNew) as error:
            self.unreadable = str(error)
        except Forbidden:  # a runner sees only the caps that cover its own trees
            self._hidden = True

    def covering(self, tree: Tree) -> list[CapView]:
        if not (self.all or self._hidden):
            return []
        if (owner := repr(tree.owner)) not in self._by_owner:  # each costs a request
            self._by_owner[owner] = self._ledger.status(tree.name).caps
        return self._by_owner[owner]

    def balances(self, tree: Tree) -> Balances | None:
        return None if self.unreadable else tuple(cap.balance for cap in self.covering(tree))

    def shown_with(self, trees: Iterable[Tree]) -> list[CapView]:
        """All of them or, for a token that may not list them, those that cover these trees."""
        if not self._hidden:
            return self.all
        return list({(cap.name, cap.value): cap for tree in trees for cap in self.covering(tree)}.values())


def spent_under(cap: CapView) -> Total:
    margin = None if cap.at_most is None else cap.at_most - cap.at_least
    return Total(cap.at_least, frozenset([] if cap.known else [Unknown(f"cap {cap.name} {cap.value}", 0, margin)]))
