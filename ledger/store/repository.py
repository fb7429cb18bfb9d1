"""Trees and caps as they stand now: kept in memory between commands, and trees in snapshots between processes."""

from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from decimal import localcontext
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from eventsourcing.persistence import StoredEvent

from ledger.common.errors import NoLedger
from ledger.common.money import EXACT
from ledger.common.recent import Recent
from ledger.rules.budget.events import Event, Record
from ledger.rules.budget.state import Tree
from ledger.rules.caps.events import CAPS, CARRY_EVERY
from ledger.store.directory import Directory
from ledger.store.history import CapsSnapshot, Snapshot, caps_at, history
from ledger.store.lines import stated_hash
from ledger.store.log import RUN, TREE, Log, StoredLog, hash_in, line_of, text_of
from ledger.system import cache

SNAPSHOT_AFTER_BYTES = 128 * 1024
BYTES_A_CALL = 10  # a large snapshot is slow to write, so it waits for more events
MOST_KEPT = 8192  # more than a fleet has at work, at about 30 KB each
_NOT_READ = CapsSnapshot()


class CapsRepository:
    def __init__(self, log: Log) -> None:
        self._log, self.kept = log, _NOT_READ

    def recent(self) -> CapsSnapshot:
        """As this process last saw them, which costs no query."""
        if self.kept is _NOT_READ:
            with suppress(NoLedger):
                self.kept = CapsSnapshot(*self.current())
        return self.kept

    def current(self) -> CapsSnapshot:
        snapshot = self.kept
        rows = self._log.select(TREE + CAPS, gt=max(snapshot.seq - 1, 0), limit=CARRY_EVERY if snapshot.seq else 1)
        if not rows:
            return self._afresh() if snapshot.seq else snapshot
        # The first row shows that the log still has what was folded: the store may have been replaced.
        if len(rows) == CARRY_EVERY or stated_hash(text_of(rows[0])) != snapshot.hash:
            return self._afresh()
        if len(rows) > 1:
            with localcontext(EXACT):
                for row in rows[1:]:
                    snapshot = snapshot.then(line_of(row))
            self.kept = snapshot
        return snapshot

    def _afresh(self) -> CapsSnapshot:
        snapshot = self.kept = caps_at(self._log, self._log.count([CAPS]))
        return snapshot


class LastCommit(NamedTuple):
    """What it read and wrote. While the store is at that revision, the next commit need not read these again."""

    revision: object = None
    hashes: Mapping[str, str] = {}  # by tree
    caps: CapsSnapshot | None = None
    last_rows: Mapping[str, StoredEvent | None] = {}


class Repository:
    def __init__(self, log: StoredLog) -> None:
        self.directory = Directory(log)
        self.log, self.caps, self.last_commit = log, CapsRepository(log), LastCommit()
        self._kept: Recent[str, Snapshot] = Recent(MOST_KEPT)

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

    def current(self, root: str, last_hash: str | None = None) -> Snapshot:
        """One who knows the hash of the tree's last event saves the query."""
        snapshot = self._kept.get(root) or cache.load(self._snapshot(root), Snapshot) or Snapshot()
        if snapshot.hash == last_hash:
            return snapshot
        # Reading from the last known event on also shows that the log still has it: the store may have been replaced.
        rows = self.log.rows(root, after=max(snapshot.seq - 1, 0))
        if snapshot.tree and not ((last := next(rows, None)) and stated_hash(text_of(last)) == snapshot.hash):
            snapshot, rows = Snapshot(), self.log.rows(root)
        with localcontext(EXACT):
            for row in rows:
                snapshot = snapshot.then(line_of(row))
        self.keep(root, snapshot)
        return snapshot

    def catch_up(self, roots: Collection[str]) -> None:
        """One query shows which of them have moved."""
        last = self.log.last_rows(TREE + root for root in roots) if len(roots) > 1 else {}
        for root in roots:
            self.current(root, hash_in(last.get(TREE + root)))

    def until(self, root: str, wanted: "Callable[[Record[Event]], bool]") -> Tree | None:
        """The tree as it was before the first event that is not wanted."""
        tree = None
        for step in takewhile(lambda step: wanted(step.record), history(self.log, root)):
            tree = step.after
        return tree

    def keep(self, root: str, snapshot: Snapshot) -> None:
        # Threads need no lock here: any snapshot that they leave is a true one, and catches up when it is next used.
        if snapshot.tree:
            self._kept[root] = snapshot
        else:
            self._kept.pop(root, None)

    def forget(self) -> None:
        """For when the store is known to have lost trees."""
        self._kept.clear()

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
