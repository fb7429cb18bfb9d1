"""What every tree has spent and holds, from which a cap's opening balance is counted."""

from collections.abc import Callable
from datetime import datetime, timedelta
from typing import NamedTuple

from ledger.rules.budget.events import Owner
from ledger.rules.budget.versions import CURRENT
from ledger.rules.caps.accounts import Accounts
from ledger.rules.caps.events import CAPS
from ledger.rules.caps.openings import LOOKS_BACK, Opening, opened, opening_of
from ledger.rules.caps.postings import Spending
from ledger.store.log import Log, line_of
from ledger.store.repository import Snapshot

_STILL_ACTIVE = timedelta(hours=1)


class _Entry(NamedTuple):
    """`opening` is `None` for a tree that is not wanted. An active tree keeps its fold, to go on from."""

    opening: Opening | None = None
    fold: tuple[Snapshot, Spending] | None = None


class Census:
    """Take it once before the write lock, which is slow, and again under it, which reads only what is new."""

    def __init__(self, log: Log, wanted: Callable[[Owner], bool]) -> None:
        self._log, self._wanted = log, wanted
        self._entries: dict[str, _Entry] = {}

    def take(self, now: datetime) -> dict[str, int]:
        """Returns each tree's last seq."""
        heads = {name: seq for name, seq in self._log.heads().items() if name != CAPS}
        for name, seq in heads.items():
            entry = self._entries.get(name)
            if entry is None or (entry.opening and entry.opening.posting.seq != seq):
                self._entries[name] = self._count(name, seq, entry and entry.fold, now)
        return heads

    @property
    def trees(self) -> int:
        return sum(entry.opening is not None for entry in self._entries.values())

    def opening(self, accounts: Accounts, now: datetime) -> Accounts:
        return opened(accounts, (opening for opening, _ in self._entries.values() if opening), now, CURRENT)

    def _count(self, name: str, seq: int, fold: tuple[Snapshot, Spending] | None, now: datetime) -> _Entry:
        snapshot, spending = fold or (Snapshot(), Spending(named_since=now - LOOKS_BACK))
        for line in map(line_of, self._log.rows(name, snapshot.seq, seq)):
            snapshot = snapshot.then(line)
            spending.add(line.record)
            if snapshot.seq == 1 and snapshot.tree and not self._wanted(snapshot.tree.owner):
                return _Entry()
        if (tree := snapshot.tree) is None:
            raise self._log.no_such_run(name)
        is_active = tree.seq > 100 and now - tree.at < _STILL_ACTIVE
        return _Entry(opening_of(tree, spending), (snapshot, spending) if is_active else None)
