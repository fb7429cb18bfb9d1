"""Histories folded from the log: a tree's, event by event, and the caps'."""

from collections.abc import Iterator
from decimal import localcontext
from typing import NamedTuple

from msgspec import Struct

from ledger.common.money import EXACT
from ledger.rules.budget.events import Event, Record
from ledger.rules.budget.evolve import evolve
from ledger.rules.budget.expenses import COSTLY, Expenses
from ledger.rules.budget.freeze import Freezes
from ledger.rules.budget.state import Tree
from ledger.rules.caps.accounts import Accounts
from ledger.rules.caps.events import CAPS, CARRY_EVERY
from ledger.rules.caps.evolve import evolve as evolve_caps
from ledger.rules.caps.freezes import evolve_freezes
from ledger.store.lines import NO_HASH, Line
from ledger.store.log import Log, damaged, line_of

_COSTLY = {kind.type for kind in COSTLY}
_OUT_OF_ORDER = "it does not follow the event before it"


class Snapshot(Struct, frozen=True):
    """A tree, the hash of its last event, and the bytes of events that a new process would have to fold."""

    tree: Tree | None = None
    hash: str = NO_HASH
    unsaved: int = 0

    @property
    def seq(self) -> int:
        return self.tree.seq if self.tree else 0

    def then(self, line: Line) -> "Snapshot":
        record = line.record
        if record.prev != self.hash:
            raise damaged(record.tree, record.seq, _OUT_OF_ORDER)
        return Snapshot(
            evolve(self.tree, record.data, record.at, record.clock, record.writer),
            line.hash,
            self.unsaved + len(line.text),
        )


class Transition(NamedTuple):
    """An event, and its tree on either side of it. Another walk can go on from `snapshot`."""

    before: Tree | None
    record: "Record[Event]"
    after: Tree
    snapshot: Snapshot


def history(log: Log, root: str, since: Snapshot | None = None, until: int | None = None) -> Iterator[Transition]:
    """A tree's events in order, up to the seq `until`."""
    snapshot = since or Snapshot()
    for line in map(line_of, log.rows(root, snapshot.seq, until)):
        before, snapshot = snapshot.tree, snapshot.then(line)
        assert snapshot.tree
        yield Transition(before, line.record, snapshot.tree, snapshot)


class ExpenseReader:
    """Reads on from where it stopped, so that most of a long history can be read before the write lock."""

    def __init__(self, log: Log, root: str) -> None:
        self._log, self._root, self._seq, self._expenses = log, root, 0, Expenses()

    def until(self, seq: int) -> Expenses:
        for row in self._log.rows(self._root, self._seq, seq) if seq > self._seq else ():
            if row.topic in _COSTLY:
                self._expenses.take(line_of(row).record)
            self._seq = row.originator_version
        return self._expenses


class CapsSnapshot(NamedTuple):
    accounts: Accounts = {}
    seq: int = 0
    hash: str = NO_HASH
    freezes: Freezes = ()

    def then(self, line: Line) -> "CapsSnapshot":
        record = line.record
        if record.prev != self.hash:
            raise damaged(CAPS, record.seq, _OUT_OF_ORDER)
        try:
            accounts = evolve_caps(self.accounts, record.data, record.at)
        except KeyError as error:
            raise damaged(CAPS, record.seq, f"there is no cap {error}") from None
        return CapsSnapshot(accounts, record.seq, line.hash, evolve_freezes(self.freezes, record.data))


def caps_at(log: Log, seq: int) -> CapsSnapshot:
    """It starts at the last event that carried the balances forward."""
    snapshot, carry = CapsSnapshot(), seq // CARRY_EVERY * CARRY_EVERY
    with localcontext(EXACT):
        for line in map(line_of, log.rows(CAPS, max(carry - 1, 0), seq)):
            if line.record.seq == carry:
                snapshot = CapsSnapshot(hash=line.record.prev)
            snapshot = snapshot.then(line)
    return snapshot
