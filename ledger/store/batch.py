"""What one hold of the write lock appends: any number of commands, in one commit."""

from collections.abc import Iterator
from contextlib import contextmanager

from eventsourcing.persistence import StoredEvent

from ledger.budget.commands import Command
from ledger.budget.events import Event
from ledger.store.lines import Line, Stamp, seal
from ledger.store.log import StoredLog, damaged, key_stream, line_of, rows_for
from ledger.store.repository import Repository, Snapshot


class Batch:
    """Sees the log as it will be once the batch is committed."""

    def __init__(self, trees: Repository) -> None:
        self._trees = trees
        self._keyed: dict[tuple[str, str], Line] = {}
        self.snapshots: dict[str, Snapshot] = {}
        self.rows: list[StoredEvent] = []

    def tree(self, root: str) -> Snapshot:
        if root not in self.snapshots:
            self.snapshots[root] = self._trees.current(root)
        return self.snapshots[root]

    def first_under_key(self, root: str, run: str, key: str) -> Line | None:
        if pending := self._keyed.get((run, key)):
            return pending
        log = self._trees.log
        if (seq := log.claim(key_stream(run, key))) is None:
            return None
        if row := log.row(root, int(seq)):
            return line_of(row)
        raise damaged(root, int(seq), "it is missing")

    def add(self, root: str, command: Command, events: tuple[Event, ...], stamp: Stamp) -> None:
        snapshot = self.tree(root)
        for event in events:
            line = seal(event, root, snapshot.seq + 1, stamp, snapshot.hash)
            snapshot = snapshot.then(line)
            self.rows += rows_for(line)
            if command.key:
                self._keyed.setdefault((command.run, command.key), line)
        self.snapshots[root] = snapshot


@contextmanager
def writing(log: StoredLog, trees: Repository, *, create: bool = False) -> Iterator[Batch]:
    """Everything added is durable once the block has ended, and nothing is if it raises."""
    batch = Batch(trees)
    with log.database.write_lock(create=create):
        yield batch
        if batch.rows:
            log.insert(batch.rows)
    for root, snapshot in batch.snapshots.items():
        trees.keep(root, snapshot)
        trees.snapshot_if_due(root)
