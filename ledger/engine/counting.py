"""Counts the trees for a cap's opening balance. Nearly all of the work comes before the write lock."""

from collections.abc import Callable, Collection, Mapping
from datetime import datetime, timedelta
from typing import NamedTuple

from ledger.rules.budget.events import Owner
from ledger.rules.caps.accounts import Posting
from ledger.rules.caps.decide import CapInputs
from ledger.rules.caps.openings import LOOKS_BACK, Opening, opening_of
from ledger.rules.caps.postings import NetSpend
from ledger.store.heads import Heads, quiet_since
from ledger.store.history import Snapshot, history
from ledger.store.log import TREE, StoredLog, line_of

_STILL_ACTIVE = timedelta(hours=1)
_CLOCK_STEP = timedelta(days=1)  # how far the clock may go back before everything is counted again
FEW_TREES, MOST_ROUNDS = 20, 10


class _Counted(NamedTuple):
    """An active tree keeps its fold, to go on from."""

    opening: Opening
    fold: tuple[Snapshot, NetSpend] | None = None


class TreeCounter:
    """`prepare` before the lock, which is slow, and `count` under it, which reads only what is new."""

    def __init__(self, log: StoredLog, wanted: Callable[[Owner], bool]) -> None:
        self._log, self._wanted, self._heads = log, wanted, Heads(log)
        self._seen: dict[str, int] = {}
        self._trees: dict[str, _Counted] = {}
        self._position = 0
        self._since: datetime | None = None

    def prepare(self, clock: Callable[[], datetime]) -> None:
        """Writers go on meanwhile, and each round has less to catch up with."""
        for _ in range(MOST_ROUNDS):
            if self._catch_up(clock()) <= FEW_TREES:
                return

    def count(self, now: datetime) -> CapInputs:
        self._catch_up(now)
        return CapInputs(self._seen, [tree.opening for tree in self._trees.values()])

    def _catch_up(self, now: datetime) -> int:
        """Returns how many trees had moved."""
        heads = self._heads.read()
        if self._since is None or now - LOOKS_BACK < self._since or self._seen.keys() - heads.keys():
            self._seen, self._trees, self._position, self._since = {}, {}, 0, now - LOOKS_BACK - _CLOCK_STEP
        moved = {name: seq for name, seq in heads.items() if self._seen.get(name) != seq}
        new = self._owners(moved.keys() - self._seen.keys())
        quiet = quiet_since(self._log, {name: moved[name] for name in new}, self._since, self._position)
        for name, seq in moved.items():
            if name in quiet:  # it opens nothing, but is one of the runs that the cap covers
                self._trees[name] = _Counted(Opening(new[name], Posting(name, seq), (), quiet[name]))
            elif name in new or name in self._trees:
                self._trees[name] = self._fold(name, seq, self._since, now)
        self._seen, self._position = heads, self._heads.position
        return len(moved)

    def _owners(self, names: Collection[str]) -> Mapping[str, Owner]:
        """Of those that are wanted."""
        trees = (Snapshot().then(line_of(row)).tree for row in self._log.first_rows(TREE + name for name in names))
        return {tree.name: tree.owner for tree in trees if tree and self._wanted(tree.owner)}

    def _fold(self, name: str, seq: int, since: datetime, now: datetime) -> _Counted:
        known = self._trees.get(name)
        snapshot, spending = (known and known.fold) or (Snapshot(), NetSpend(named_since=since))
        for step in history(self._log, name, snapshot, seq):
            spending.add(step.record)
            snapshot = step.snapshot
        if (tree := snapshot.tree) is None:
            raise self._log.no_such_run(name)
        return _Counted(opening_of(tree, spending), (snapshot, spending) if now - tree.at < _STILL_ACTIVE else None)
