"""Which tokens hold at one moment."""

from collections.abc import Mapping
from datetime import datetime

from ledger.rules.access.events import AccessEvent, TokenRevoked
from ledger.rules.access.tokens import Token, maker_of


class Keyring:
    """`tokens` has the latest of each name that it knows, and `None` for one that was revoked."""

    def __init__(self, tokens: Mapping[str, Token | None], now: datetime) -> None:
        self._tokens, self.now = tokens, now

    def find(self, name: str) -> Token | None:
        token = self.unrevoked(name)
        return token if token and token.holds(self.now) else None

    def unrevoked(self, name: str) -> Token | None:
        """It may have expired. One that a runner made ends with the runner's."""
        if (token := self._tokens.get(name)) is None:
            return None
        parent = token.parent and self.find(maker_of(name))
        return token if token.parent == (parent.hash if parent else None) else None

    def all_unrevoked(self) -> list[Token]:
        return list(filter(None, map(self.unrevoked, sorted(self._tokens))))

    def all(self) -> list[Token]:
        return [token for token in self.all_unrevoked() if token.holds(self.now)]


def changes(event: AccessEvent) -> dict[str, Token | None]:
    """What an event makes of each name."""
    return {token.name: None if isinstance(event, TokenRevoked) else token for token in event.tokens}
