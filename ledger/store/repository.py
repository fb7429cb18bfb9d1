"""Trees folded from the log: kept in memory between commands, and in snapshots between processes."""

from collections.abc import Callable
from decimal import localcontext
from pathlib import Path

from msgspec import Struct

from ledger.common.money import EXACT
from ledger.rules.budget.events import Event, Record
from ledger.rules.budget.evolve import evolve
from ledger.rules.budget.state import Tree
from ledger.store.caps import CapsRepository
from ledger.store.lines import NO_HASH, Line, stated_hash
from ledger.store.log import RUN, Log, damaged, line_of, text_of
from ledger.system import cache

SNAPSHOT_AFTER_BYTES = 128 * 1024
BYTES_A_CALL = 10  # a large snapshot is slow to write, so it waits for more events
MOST_KEPT = 4096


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
            raise damaged(record.tree, record.seq, "it does not follow the event before it")
        return Snapshot(
            evolve(self.tree, record.data, record.at, record.clock, record.writer),
            line.hash,
            self.unsaved + len(line.text),
        )


class Repository:
    def __init__(self, log: Log) -> None:
        self.log, self.caps = log, CapsRepository(log)
        self._kept: dict[str, Snapshot] = {}

    def root_of(self, run: str) -> str | None:
        kept = self._kept.get(run)
        return run if kept else self.log.claim(RUN + run)

    def require_root(self, run: str) -> str:
        if root := self.root_of(run):
            return root
        raise self.log.no_such_run(run)

    def find_tree(self, run: str) -> Tree | None:
        if (root := self.root_of(run)) is None:
            return None
        tree = self.current(root).tree
        self.snapshot_if_due(root)
        return tree

    def tree_of(self, run: str) -> Tree:
        if tree := self.find_tree(run):
            return tree
        raise self.log.no_such_run(run)

    def recent(self, root: str) -> Snapshot:
        """The tree as this process last saw it, which costs no query."""
        return self._kept.get(root) or self.current(root)

    def current(self, root: str) -> Snapshot:
        snapshot = self._kept.get(root) or cache.load(self._snapshot(root), Snapshot) or Snapshot()
        # Reading from the last known event on also shows that the log still has it: the store may have been replaced.
        rows = self.log.rows(root, after=max(snapshot.seq - 1, 0))
        if snapshot.tree and not ((last := next(rows, None)) and stated_hash(text_of(last)) == snapshot.hash):
            snapshot, rows = Snapshot(), self.log.rows(root)
        with localcontext(EXACT):
            for row in rows:
                snapshot = snapshot.then(line_of(row))
        self.keep(root, snapshot)
        return snapshot

    def until(self, root: str, wanted: "Callable[[Record[Event]], bool]") -> Tree | None:
        """The tree as it was before the first event that is not wanted."""
        snapshot = Snapshot()
        for line in self.log.lines(root):
            if not wanted(line.record):
                break
            snapshot = snapshot.then(line)
        return snapshot.tree

    def keep(self, root: str, snapshot: Snapshot) -> None:
        # Threads need no lock here: any snapshot that they leave is a true one, and catches up when it is next used.
        self._kept.pop(root, None)
        if snapshot.tree:
            self._kept[root] = snapshot
        if len(self._kept) > MOST_KEPT:
            for oldest in list(self._kept)[: MOST_KEPT // 4]:
                self._kept.pop(oldest, None)

    def forget(self) -> None:
        """For when the store is known to have lost trees."""
        self._kept = {}

    def snapshot_if_due(self, root: str) -> None:
        snapshot = self._kept.get(root)
        if not (snapshot and snapshot.tree and snapshot.unsaved > SNAPSHOT_AFTER_BYTES):
            return
        if snapshot.unsaved > BYTES_A_CALL * len(snapshot.tree.calls.entries):
            saved = Snapshot(snapshot.tree, snapshot.hash)
            cache.save(self._snapshot(root), saved)
            self.keep(root, saved)

    def _snapshot(self, root: str) -> Path:
        return self.log.side_folder / "snapshots" / cache.file_name(root)
