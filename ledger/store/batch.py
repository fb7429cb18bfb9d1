"""What one hold of the write lock appends: any number of commands, in one commit."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from eventsourcing.persistence import StoredEvent

from ledger.budget.commands import Command
from ledger.budget.events import Event
from ledger.budget.repeats import Claim, citing, claims_made, named_charges
from ledger.budget.state import Tree
from ledger.caps.accounts import covering
from ledger.caps.events import CAPS, CARRY_EVERY, CapPosted, CapsCarried
from ledger.caps.postings import POSTED, posting_for
from ledger.caps.rules import tidied
from ledger.store.caps import CapsSnapshot
from ledger.store.lines import Line, Stamp, seal
from ledger.store.log import StoredLog, call_row, damaged, key_stream, line_of, rows_for
from ledger.store.repository import Repository, Snapshot


class Batch:
    """Sees the log as it will be once the batch is committed."""

    def __init__(self, log: StoredLog, trees: Repository) -> None:
        self._log, self._trees = log, trees
        self._calls: dict[str, list[Claim]] = {}
        self._keyed: dict[tuple[str, str], Line] = {}
        self.snapshots: dict[str, Snapshot] = {}
        self.rows: list[StoredEvent] = []
        self.caps_seen: CapsSnapshot | None = None

    @property
    def caps(self) -> CapsSnapshot:
        self.caps_seen = self.caps_seen or self._trees.caps.current()
        return self.caps_seen

    def tree(self, root: str) -> Snapshot:
        if root not in self.snapshots:
            self.snapshots[root] = self._trees.current(root)
        return self.snapshots[root]

    def first_under_key(self, root: str, run: str, key: str) -> Line | None:
        if pending := self._keyed.get((run, key)):
            return pending
        log = self._log
        if (seq := log.claim(key_stream(run, key))) is None:
            return None
        if row := log.row(root, int(seq)):
            return line_of(row)
        raise damaged(root, int(seq), "it is missing")

    def add(self, root: str, command: Command, events: tuple[Event, ...], stamp: Stamp) -> None:
        snapshot = self.tree(root)
        for event in events:
            line = seal(self._citing_other_trees(root, event), root, snapshot.seq + 1, stamp, snapshot.hash)
            snapshot = snapshot.then(line)
            self.insert(line)
            if type(event) in POSTED and snapshot.tree:
                self._post(line, snapshot.tree)
            if command.key:
                self._keyed.setdefault((command.run, command.key), line)
        self.snapshots[root] = snapshot

    def add_to_caps(self, event: Event, stamp: Stamp) -> Line:
        if (self.caps.seq + 1) % CARRY_EVERY == 0 and type(event) is not CapsCarried:
            self.add_to_caps(CapsCarried(accounts=tidied(self.caps.accounts, stamp.at)), stamp)
        line = seal(event, CAPS, self.caps.seq + 1, stamp, self.caps.hash)
        self.caps_seen = self.caps.then(line)
        self.rows += rows_for(line)
        return line

    def _post(self, line: Line, tree: Tree) -> None:
        if under := covering(self.caps.accounts, tree.owner):
            record = line.record
            posted = CapPosted(under=under, posting=posting_for(record, tree))
            self.add_to_caps(posted, Stamp(CAPS, record.when, record.writer))

    def insert(self, line: Line) -> None:
        """The line as it stands, with its claims."""
        self.rows += rows_for(line)
        made = list(claims_made(line.record.tree, line.record.data))
        self._look_up(call for call, _ in made)
        for call, claim in made:
            self._calls[call].append(claim)
            self.rows.append(call_row(call, len(self._calls[call]), claim))

    def flush(self) -> None:
        if self.rows:
            self._log.insert(self.rows)
        self.rows, self._calls = [], {}

    def _citing_other_trees(self, root: str, event: Event) -> Event:
        calls = [charge.call for charge in named_charges(event) if charge.call]
        self._look_up(calls)
        theirs = {call: [claim for claim in self._calls[call] if claim.tree != root] for call in calls}
        return citing(event, {call: max(each, key=lambda c: c.amount) for call, each in theirs.items() if each})

    def _look_up(self, calls: Iterable[str]) -> None:
        if new := [call for call in calls if call not in self._calls]:
            self._calls |= self._log.call_claims(new)


@contextmanager
def writing(log: StoredLog, trees: Repository, *, create: bool = False) -> Iterator[Batch]:
    """Everything added is durable once the block has ended, and nothing is if it raises."""
    batch = Batch(log, trees)
    with log.database.write_lock(create=create):
        yield batch
        batch.flush()
    trees.caps.kept = batch.caps_seen or trees.caps.kept
    for root, snapshot in batch.snapshots.items():
        trees.keep(root, snapshot)
        trees.snapshot_if_due(root)
