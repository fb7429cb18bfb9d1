"""The ledger's side of a cap's command: count the trees, decide and append."""

from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, timedelta
from typing import NamedTuple

from ledger.common.errors import NoLedger, Refused
from ledger.engine.append import append_to_caps
from ledger.engine.boundary import Caller
from ledger.rules.budget.events import Owner
from ledger.rules.caps import commands as c
from ledger.rules.caps import events as e
from ledger.rules.caps.decide import CapInputs, Recount, counts, decide
from ledger.rules.caps.openings import LOOKS_BACK, Opening, opening_of
from ledger.rules.caps.postings import NetSpend
from ledger.store.batch import Batch, writing
from ledger.store.history import Snapshot, history
from ledger.store.lines import Line, Stamp
from ledger.store.log import Log, StoredLog, only_trees
from ledger.store.repository import Repository
from ledger.views.caps import CapReceipt, cap_list

_STILL_ACTIVE = timedelta(hours=1)


def change_cap(
    log: StoredLog, trees: Repository, command: c.CapCommand, who: Caller, clock: Callable[[], datetime]
) -> CapReceipt:
    counter = _TreeCounter(log, counts({}, command)) if isinstance(command, c.SetCap) else None
    if counter:
        with suppress(NoLedger):
            counter.count(clock())
    with writing(log, trees, create=counter is not None) as batch:
        now = clock()
        if not (line := (first := _first_try(batch, command))):
            count = (
                counter.count(now) if counter else CapInputs(_heads(log) if isinstance(command, c.RemoveCap) else {})
            )
            event = decide(batch.caps.accounts, command, now, count)
            line = append_to_caps(batch, event, who.stamp(e.CAPS, now, command))
        accounts = batch.caps.accounts
    caps = cap_list(accounts, accounts.keys() & {command.name}, now)
    runs = line.record.data.runs if isinstance(line.record.data, e.CapSet) else None
    return CapReceipt(name=command.name, seq=line.record.seq, repeat=first is not None, runs=runs, caps=caps)


def recount(log: Log, batch: Batch, command: Recount, stamp: Stamp) -> None:
    accounts = batch.caps.accounts
    count = _TreeCounter(log, counts(accounts, command)).count(stamp.at)
    append_to_caps(batch, decide(accounts, command, stamp.at, count), stamp)


def _first_try(batch: Batch, command: c.CapCommand) -> Line | None:
    first = batch.first_under_key(e.CAPS, e.CAPS, command.key) if command.key else None
    if first and not (isinstance(first.record.data, e.CapEvent) and first.record.data.command == command):
        raise Refused(f"key {command.key!r} was used for a cap with other arguments; use a new key")
    return first


def _heads(log: Log) -> dict[str, int]:
    return only_trees(log.heads())


class _CountedTree(NamedTuple):
    """`opening` is `None` for a tree that is not wanted. An active tree keeps its fold, to go on from."""

    opening: Opening | None = None
    fold: tuple[Snapshot, NetSpend] | None = None


class _TreeCounter:
    """Count once before the write lock, which is slow, and again under it, which reads only what is new."""

    def __init__(self, log: Log, wanted: Callable[[Owner], bool]) -> None:
        self._log, self._wanted = log, wanted
        self._trees: dict[str, _CountedTree] = {}

    def count(self, now: datetime) -> CapInputs:
        heads = _heads(self._log)
        for name, seq in heads.items():
            known = self._trees.get(name)
            if known is None or (known.opening and known.opening.posting.seq != seq):
                self._trees[name] = self._count(name, seq, known and known.fold, now)
        return CapInputs(heads, [opening for name in heads if (opening := self._trees[name].opening)])

    def _count(self, name: str, seq: int, fold: tuple[Snapshot, NetSpend] | None, now: datetime) -> _CountedTree:
        snapshot, spending = fold or (Snapshot(), NetSpend(named_since=now - LOOKS_BACK))
        for step in history(self._log, name, snapshot, seq):
            if not step.before and not self._wanted(step.after.owner):
                return _CountedTree()
            spending.add(step.record)
            snapshot = step.snapshot
        if (tree := snapshot.tree) is None:
            raise self._log.no_such_run(name)
        is_active = tree.seq > 100 and now - tree.at < _STILL_ACTIVE
        return _CountedTree(opening_of(tree, spending), (snapshot, spending) if is_active else None)
