"""What one hold of the write lock appends: any number of commands, in one commit."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from functools import reduce
from itertools import chain

from eventsourcing.persistence import StoredEvent

from ledger.rules.budget.events import CommandEvent, Event, Record
from ledger.rules.budget.repeats import Claim, claims_made, named_charges
from ledger.rules.budget.state import Tree
from ledger.rules.caps.events import CAPS, CapPosted
from ledger.store.database import Collision, Locks
from ledger.store.history import CapsSnapshot, Snapshot
from ledger.store.lines import Line, Stamp, seal
from ledger.store.log import TREE, StoredLog, call_row, call_stream, damaged, hash_in, key_stream, line_of, rows_for
from ledger.store.repository import LastCommit, Repository

_NO_COMMIT = LastCommit()


class Batch:
    """Sees the log as it will be once the batch is committed."""

    def __init__(self, log: StoredLog, trees: Repository, locks: Locks) -> None:
        self._log, self._trees, self._locks = log, trees, locks
        self._calls: dict[str, list[Claim]] = {}
        self._keyed: dict[tuple[str, str], Line] = {}
        self.snapshots: dict[str, Snapshot] = {}
        self.rows: list[StoredEvent] = []
        last, revision = trees.last_commit, locks.revision()
        self._last = last if revision and revision == last.revision else _NO_COMMIT
        self._last_rows: dict[str, StoredEvent | None] = {}
        self.caps_seen = self._last.caps
        self._caps_before: CapsSnapshot | None = None
        self._drafts: list[Line] = []  # what was added to the caps' history without its lock

    @property
    def caps(self) -> CapsSnapshot:
        self.caps_seen = self.caps_seen or self._trees.caps.current()
        return self.caps_seen

    def tree(self, root: str) -> Snapshot:
        if root not in self.snapshots:
            self._locks.require(root)
            last_hash = self._last.hashes.get(root) or hash_in(self._last_rows.get(TREE + root))
            self.snapshots[root] = self._trees.current(root, last_hash)
        return self.snapshots[root]

    def knows(self, root: str) -> bool:
        """Whether it can tell where the tree ends without a query."""
        return root in self._last.hashes

    def last_rows(self, streams: Collection[str]) -> dict[str, StoredEvent]:
        """Of those streams that had any before this batch.

        After that, a tree among them that has not moved takes no query, and nor does a new key or call.
        """
        known = self._last.last_rows
        read = self._log.last_rows(new) if (new := [stream for stream in streams if stream not in known]) else {}
        found = {stream: known.get(stream) or read.get(stream) for stream in streams}
        self._last_rows |= found
        return {stream: row for stream, row in found.items() if row}

    def first_under_key(self, root: str, run: str, key: str) -> Line | None:
        if pending := self._keyed.get((run, key)):
            return pending
        log, stream = self._log, key_stream(run, key)
        if self._is_empty(stream) or (seq := log.claim(stream)) is None:
            return None
        if row := log.row(root, int(seq)):
            return line_of(row)
        raise damaged(root, int(seq), "it is missing")

    def add(self, root: str, event: Event, stamp: Stamp) -> "tuple[Record[Event], Tree]":
        """After `tree(root)`. Returns the event as it is stored, and the tree as it leaves it."""
        before = self.snapshots[root]
        line = seal(event, root, before.seq + 1, stamp, before.hash)
        after = self.snapshots[root] = before.then(line)
        self.insert(line)
        if isinstance(event, CommandEvent) and event.command.key:
            self._keyed.setdefault((stamp.run, event.command.key), line)
        assert after.tree
        return line.record, after.tree

    def add_to_caps(self, event: Event, stamp: Stamp) -> Line:
        line = seal(event, CAPS, self.caps.seq + 1, stamp, self.caps.hash)
        if self._locks.has_caps:
            self.rows += rows_for(line)
        else:
            for name in allowance_locks(event.under | event.waived if type(event) is CapPosted else {}):
                self._locks.require(name)
            self._caps_before = self._caps_before or self.caps
            self._drafts.append(line)
        self.caps_seen = self.caps.then(line)
        return line

    def lock_caps(self) -> list[Line]:
        """Returns the drafts that have lost their place to other allowances' postings, and must be added again."""
        drafts, self._drafts, caps = self._drafts, [], self._caps_before
        if not (drafts and caps):
            return []
        if rows := self._locks.take_caps(after=caps.seq):
            self.caps_seen = reduce(CapsSnapshot.then, map(line_of, rows), caps)
            return drafts
        self.rows += chain.from_iterable(map(rows_for, drafts))
        return []

    def insert(self, line: Line) -> None:
        """The line as it stands, with its claims."""
        self.rows += rows_for(line)
        if named_charges(line.record.data):
            self._claim_calls(line)

    def claims_on(self, calls: Collection[str]) -> dict[str, list[Claim]]:
        """What each tree has counted of these model calls."""
        if new := [call for call in calls if call not in self._calls and not self._is_empty(call_stream(call))]:
            self._calls |= self._log.call_claims(new)
        return {call: self._calls.setdefault(call, []) for call in calls}

    def flush(self) -> None:
        """Lets queries of the log see what was added. A batch that runs beside others collides."""
        if self.rows and not self._locks.has_caps:
            raise Collision("only the whole store's lock lets an insert be read back")
        self._write()

    def was_committed(self) -> bool:
        """For one whose commit got no answer. The lock is free only once that has ended, one way or the other."""
        ends = {root: snapshot for root, snapshot in self.snapshots.items() if snapshot.tree}
        with self._log.write_lock(create=False):
            return all(self._log.hash_at(root, end.seq) == end.hash for root, end in ends.items())

    def finish(self) -> LastCommit:
        assert not self._drafts
        self._write()
        hashes = {root: snapshot.hash for root, snapshot in self.snapshots.items()}
        return LastCommit(self._locks.revision(), hashes, self.caps_seen, self._last_rows)

    def _write(self) -> None:
        if self.rows:
            self._log.insert(self.rows)
        for row in self.rows:
            self._last_rows.pop(str(row.originator_id), None)
        self.rows, self._calls, self._last = [], {}, _NO_COMMIT

    def _is_empty(self, stream: str) -> bool:
        """As far as `last_rows` has shown."""
        return stream in self._last_rows and self._last_rows[stream] is None

    def _claim_calls(self, line: Line) -> None:
        made = list(claims_made(line.record.tree, line.record.data))
        claims = self.claims_on([call for call, _ in made])
        for call, claim in made:
            claims[call].append(claim)
            self.rows.append(call_row(call, len(claims[call]), claim))


def allowance_locks(under: Mapping[str, str]) -> list[str]:
    """Their names, which no tree can have."""
    return [f"{CAPS} {name} {value}" for name, value in under.items()]


@contextmanager
def writing(log: StoredLog, trees: Repository, *, create: bool = False, only: Collection[str] = ()) -> Iterator[Batch]:
    """Everything added is durable once the block has ended, and nothing is if it raises.

    A writer that names the `only` trees and allowances that it needs may run beside others. It must expect a
    `Collision`, and end with `lock_caps`.
    """
    with log.write_lock(create=create, trees=only) as locks:
        batch = Batch(log, trees, locks)
        yield batch
        last_commit = batch.finish()
    trees.last_commit = last_commit
    trees.caps.kept = batch.caps_seen or trees.caps.kept
    for root, snapshot in batch.snapshots.items():
        trees.keep(root, snapshot)
        trees.snapshot_if_due(root)
