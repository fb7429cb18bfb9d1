"""The ledger's side of a cap's command: count the trees, decide and append."""

from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, timedelta
from typing import NamedTuple

from ledger.common.errors import NoLedger, Outdated, Refused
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
from ledger.store.log import TREE, Log, StoredLog, line_of, only_trees
from ledger.store.repository import Repository
from ledger.views.caps import CapReceipt, cap_list

_STILL_ACTIVE = timedelta(hours=1)
MOST_SEARCHED = 5000  # events of the caps' history, for who was first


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
            try:
                event = decide(batch.caps.accounts, command, now, count)
            except Outdated as refusal:
                raise Outdated(f"{refusal}{_who_was_first(log, command)}") from None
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


def _who_was_first(log: Log, command: c.CapCommand) -> str:
    """The balances keep no names, so the log is asked."""
    for row in log.select(TREE + e.CAPS, desc=True, limit=MOST_SEARCHED):
        if row.topic in (e.CapExtended.type, e.CapSet.type):
            record = line_of(row).record
            if isinstance(event := record.data, e.CapEvent) and event.command.name == command.name:
                if isinstance(event, e.CapSet):
                    return f": {record.writer} last set it"
                if getattr(event.command, "value", None) == getattr(command, "value", None):
                    return f": {record.writer} was first"
    return ""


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
