"""What one hold of the write lock appends: any number of commands, in one commit."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager

from eventsourcing.persistence import StoredEvent

from ledger.rules.budget.commands import Command
from ledger.rules.budget.events import Event
from ledger.rules.budget.repeats import Claim, citing, claims_made, named_charges
from ledger.rules.budget.state import Tree
from ledger.rules.caps.accounts import covering
from ledger.rules.caps.events import CAPS, CARRY_EVERY, CapPosted, CapsCarried
from ledger.rules.caps.postings import is_posted, posting_for
from ledger.rules.caps.rules import tidied
from ledger.store.caps import CapsSnapshot
from ledger.store.lines import Line, Stamp, seal
from ledger.store.locks import Locks
from ledger.store.log import StoredLog, call_row, damaged, key_stream, line_of, rows_for
from ledger.store.repository import Repository, Snapshot


class Batch:
    """Sees the log as it will be once the batch is committed."""

    def __init__(self, log: StoredLog, trees: Repository, locks: Locks) -> None:
        self._log, self._trees, self._locks = log, trees, locks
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
            self._locks.require_tree(root)
            self.snapshots[root] = self._trees.current(root)
        snapshot = self.snapshots[root]
        if snapshot.tree:
            self._lock_caps_over(snapshot.tree)
        return snapshot

    def first_under_key(self, root: str, run: str, key: str) -> Line | None:
        if pending := self._keyed.get((run, key)):
            return pending
        log = self._log
        if (seq := log.claim(key_stream(run, key))) is None:
            return None
        if row := log.row(root, int(seq)):
            return line_of(row)
        raise damaged(root, int(seq), "it is missing")

    def add(self, root: str, command: Command, events: tuple[Event, ...], stamp: Stamp) -> Tree | None:
        snapshot = self.tree(root)
        for event in events:
            if named_charges(event):
                event = self._citing_other_trees(root, event)
            line = seal(event, root, snapshot.seq + 1, stamp, snapshot.hash)
            before, snapshot = snapshot.tree, snapshot.then(line)
            self.insert(line)
            if is_posted(event) and before and snapshot.tree:
                self._post(line, before, snapshot.tree)
            if command.key:
                self._keyed.setdefault((command.run, command.key), line)
        self.snapshots[root] = snapshot
        return snapshot.tree

    def add_to_caps(self, event: Event, stamp: Stamp) -> Line:
        if (self.caps.seq + 1) % CARRY_EVERY == 0 and type(event) is not CapsCarried:
            self.add_to_caps(CapsCarried(accounts=tidied(self.caps.accounts, stamp.at)), stamp)
        line = seal(event, CAPS, self.caps.seq + 1, stamp, self.caps.hash)
        self.caps_seen = self.caps.then(line)
        self.rows += rows_for(line)
        return line

    def _lock_caps_over(self, tree: Tree) -> None:
        """Which trees a cap covers changes only under the whole store's lock, but its balance changes with any."""
        if self._locks.has_caps:
            return
        # A cap that covered the tree last time most likely still does, which saves a query.
        if covering(self._trees.caps.kept.accounts, tree.owner) or covering(self.caps.accounts, tree.owner):
            self._locks.take_caps()
            self.caps_seen = None

    def _post(self, line: Line, before: Tree, tree: Tree) -> None:
        self._lock_caps_over(tree)
        if (accounts := self.caps.accounts) and (under := covering(accounts, tree.owner)):
            record = line.record
            posted = CapPosted(under=under, posting=posting_for(record, before, tree))
            self.add_to_caps(posted, Stamp(CAPS, record.when, record.writer))

    def insert(self, line: Line) -> None:
        """The line as it stands, with its claims."""
        self.rows += rows_for(line)
        if named_charges(line.record.data):
            self._claim_calls(line)

    def _claim_calls(self, line: Line) -> None:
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
def writing(log: StoredLog, trees: Repository, *, create: bool = False, only: Collection[str] = ()) -> Iterator[Batch]:
    """Everything added is durable once the block has ended, and nothing is if it raises.

    A writer that names the `only` trees that it needs may run beside others, and must expect a `Collision`.
    """
    with log.write_lock(create=create, trees=only) as locks:
        batch = Batch(log, trees, locks)
        yield batch
        batch.flush()
    trees.caps.kept = batch.caps_seen or trees.caps.kept
    for root, snapshot in batch.snapshots.items():
        trees.keep(root, snapshot)
        trees.snapshot_if_due(root)
