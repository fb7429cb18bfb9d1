"""The tokens that were good when last checked. A call with one is checked later, on the trip that admits it."""

from collections.abc import Mapping

from ledger.common.recent import Recent
from ledger.gateway.tab import OpenTab, Tab
from ledger.rules.access.tokens import hash_of

MOST_KEPT = 10_000


class Tokens:
    def __init__(self, open_tab: OpenTab) -> None:
        self._open_tab = open_tab
        self._good: Recent[str, Tab] = Recent(MOST_KEPT)

    def last_tab(self, token: str) -> Tab | None:
        """It is reason enough to read a request's body, and never to make the call."""
        return self._good.get(hash_of(token))

    def check(self, token: str, headers: Mapping[str, str]) -> Tab:
        """It may block."""
        try:
            tab = self._open_tab(token, headers)
        except Exception:
            self._good.pop(hash_of(token), None)
            raise
        self._good[hash_of(token)] = tab
        return tab
