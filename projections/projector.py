"""The projections file: it catches up from the log, and is made anew whenever it cannot be trusted."""

import json
import sqlite3
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from decimal import localcontext
from hashlib import sha256
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from msgspec.structs import asdict, replace
from sqlite_utils import Database

from ledger.common.errors import Building, Damaged, StoreError, TooNew
from ledger.common.money import EXACT
from ledger.rules.access.events import ACCESS
from ledger.rules.budget.events import CommandEvent
from ledger.rules.budget.state import Tree
from ledger.rules.caps.events import CAPS
from ledger.rules.policy.rules import Policy
from ledger.store.filelock import FileLock
from ledger.store.history import Snapshot
from ledger.store.imports import IMPORT, imported_in
from ledger.store.log import TREE, Log, Notification, StoredEvent, damaged, line_of
from ledger.system import cache
from ledger.views.advice import situation
from ledger.views.plan_notes import outsized_note
from ledger.views.who import Who, who_gave
from projections import schema
from projections.as_of import FINGERPRINTS, fingerprint_with, rows_until
from projections.purposes import Amendment, Purposes
from projections.repeats import count_once
from projections.rows import CHANGE_NO_CAP, UNREADABLE, Row, cap_row, current_rows, history_rows, storable, token_rows
from projections.stamp import stamp
from projections.times import time_text

BATCH = 5000
# What a transcript shows of a call, before or after the gateway does, is on the same bill as the rest of it.
_AS_BILLED = """
    UPDATE spends SET provider = (SELECT provider FROM _billed WHERE (call, tree) = (spends.call, spends.tree))
    WHERE call IS NOT NULL
        AND (call, tree) IN (SELECT call, tree FROM _billed WHERE call IN (SELECT value FROM json_each(?)))"""
_FOLLOWED = f"""
    INSERT INTO _histories (tree, seq, fingerprint) VALUES (?, ?, ?)
    ON CONFLICT (tree) DO UPDATE
    SET seq = excluded.seq, fingerprint = (fingerprint + excluded.fingerprint) % {FINGERPRINTS}"""
LOCK_SECONDS = 600  # another process may be in the middle of a long rebuild
T = TypeVar("T")
Tick = Callable[[int], None]


class Stale(Exception):
    """The file is not a projection of this log by this code."""


class Unwritable(StoreError):
    """The file cannot be made or brought up to date. The ledger itself may be sound."""


class Projected(NamedTuple):
    """A tree as far as it has been projected, its latest command and who gave it, and why it can go no further."""

    snapshot: Snapshot = Snapshot()
    op: str = ""
    who: Who = Who()
    unreadable: str | None = None
    unshown: str | None = None  # why it cannot be shown as it stands, which a later event may mend
    purposes: Purposes | None = None


def fingerprint_of(db: Database) -> int:
    """Of the events that the tables have."""
    return sum(part for (part,) in db.execute("SELECT fingerprint FROM _histories")) % FINGERPRINTS


def last_seq(db: Database, history: str) -> int:
    return next((seq for (seq,) in db.execute("SELECT seq FROM _histories WHERE tree = ?", [history])), 0)


def load_tree(db: Database, name: str) -> Tree:
    followed = _load(db, name)
    if (why := followed.unreadable or followed.unshown) or not followed.snapshot.tree:
        raise Damaged(f"cannot read the tree {name!r}: {why or 'it has no events'}")
    return followed.snapshot.tree


def load_trees(db: Database, names: Iterable[str]) -> dict[str, Tree]:
    """Each as far as it can be read. `unreadable_trees` has those that go on, or that cannot be read at all."""
    return {tree.name: tree for tree in each_tree(db, names)}


def each_tree(db: Database, names: Iterable[str]) -> Iterator[Tree]:
    """One at a time. Equal policies are shared: a policy is most of a small tree, and is compiled on first use."""
    policies: dict[str, Policy] = {}
    for name in names:
        followed = _load(db, name)
        if (tree := followed.snapshot.tree) and not followed.unshown:
            shared = policies.setdefault(tree.policy.hash, tree.policy)
            yield replace(tree, policy=shared) if shared == tree.policy else tree


def unreadable_trees(db: Database) -> dict[str, dict[str, Any]]:
    """Their rows of `trees`, by name."""
    return {row["tree"]: row for row in db.table("trees").rows_where("unreadable IS NOT NULL", order_by="tree")}


def unreadable_cap_change(db: Database) -> dict[str, Any] | None:
    """The first one's row of `cap_changes`."""
    return next(db.table("cap_changes").rows_where("change = ?", [UNREADABLE], order_by="seq"), None)


def _load(db: Database, name: str) -> Projected:
    for row in db.query("SELECT state FROM _folds WHERE tree = ?", [name]):
        if followed := cache.decode(row["state"], Projected, stamp()):
            return followed
        raise Stale
    return Projected()


class Projector:
    """One at a time writes the tables, under a lock. Any number read snapshots of them meanwhile."""

    def __init__(self, log: Log, *, most_rows: int | None = None, lock_seconds: float = LOCK_SECONDS) -> None:
        """One that is more than `most_rows` behind leaves the work to another, and raises `Building`."""
        self._log, self._most_rows, self._lock_seconds = log, most_rows, lock_seconds
        self.path = log.side_folder / "projections.db"

    def read(self, query: Callable[[Database], T], *, afresh: bool = False, tick: Tick | None = None) -> T:
        """Answer a query from tables that have all that was committed before the call."""
        last = self._log.last_position()  # with no ledger, fail before making any file
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with localcontext(EXACT):
                if not afresh:
                    with suppress(Stale, sqlite3.Error):
                        return self._read(query, last, tick)
                return self._read(query, last, tick, afresh=True)
        except (OSError, sqlite3.Error) as error:
            cause = getattr(error, "strerror", None) or error
            raise Unwritable(f"cannot write {self.path}: {cause}; check its folder and the free space") from None

    def position(self) -> int:
        """How far the tables have followed the log, or 0 if they must be made anew."""
        with suppress(sqlite3.Error), self._snapshot() as db, localcontext(EXACT):
            return self._position(db) or 0
        return 0

    def read_until(self, position: int, query: Callable[[Database], T]) -> T:
        """Answer from the log as it was at that position. The tables are made for this, in a temporary file."""
        with closing(Database(sqlite3.connect(""), execute_plugins=False)) as db, localcontext(EXACT):
            try:
                _begin(db)
                for batch in rows_until(self._log, position, BATCH):
                    _take(db, batch)
                return query(db)
            except sqlite3.Error as error:
                raise StoreError(f"cannot write a temporary file: {error}; check the free space") from None

    def _read(self, query: Callable[[Database], T], last: int, tick: Tick | None, *, afresh: bool = False) -> T:
        if not afresh:
            with self._snapshot() as db:
                if (position := self._position(db)) is not None and position >= last:
                    return query(db)
            self._require_near(position or 0, last)
        with ExitStack() as reading:
            with self._lock(last):
                self._catch_up(last, tick, afresh)
                db = reading.enter_context(self._snapshot())
                db.table_names()  # a snapshot is taken at its first read
            return query(db)

    def _require_near(self, position: int, last: int) -> None:
        if self._most_rows is not None and last - position > self._most_rows:
            raise Building(position / last)

    @contextmanager
    def _lock(self, last: int) -> Iterator[None]:
        with ExitStack() as held:
            try:
                held.enter_context(FileLock(self.path.with_suffix(".lock"), self._lock_seconds))
            except StoreError:
                if self._most_rows is None:
                    raise
                raise Building(self.position() / (last or 1)) from None
            yield

    def _connect(self) -> closing[Database]:
        return closing(Database(sqlite3.connect(self.path, timeout=self._lock_seconds), execute_plugins=False))

    @contextmanager
    def _snapshot(self) -> Iterator[Database]:
        with self._connect() as db:
            db.execute("BEGIN")
            yield db

    def _catch_up(self, last: int, tick: Tick | None, afresh: bool) -> None:
        if afresh or not (position := self.position()):
            self._start_again()
            position = 0
        self._require_near(position, last)
        with self._connect() as db:
            db.execute("PRAGMA synchronous = NORMAL")  # a power cut may lose the last batches, which are read again
            while batch := self._log.after(position, BATCH):
                position = batch[-1].id
                _take(db, batch, self._log.checksum_at(position))
                if tick:
                    tick(len(batch))
                if len(batch) < BATCH:  # on a busy ledger there is always one more
                    break

    def _start_again(self) -> None:
        """In place if it can be: a reader that has the old file open must not find the new one's WAL beside it."""
        try:
            with self._connect() as db, closing(sqlite3.connect(":memory:")) as nothing:
                db.execute("PRAGMA secure_delete = OFF")
                nothing.backup(db.conn)
        except sqlite3.Error:
            for suffix in ("", "-journal", "-wal", "-shm"):
                Path(f"{self.path}{suffix}").unlink(missing_ok=True)
        with self._connect() as db:
            db.execute("PRAGMA journal_mode = WAL")
            _begin(db)

    def _position(self, db: Database) -> int | None:
        """`None` unless they are tables of this log, made by this code."""
        with suppress(Stale, sqlite3.Error):
            # eventsourcing's tracking recorder commits on a connection of its own, so it could not move with the rows.
            saved = next(db.query("SELECT * FROM _position"), None)
            if saved and saved["stamp"] == stamp() and self._still_has(saved) and not self._has_mended_any(db):
                return int(saved["position"])
        return None

    def _still_has(self, saved: dict[str, int]) -> bool:
        return saved["checksum"] == self._log.checksum_at(saved["position"])

    def _has_mended_any(self, db: Database) -> bool:
        if any(self._is_mended(name, _load(db, name)) for name in unreadable_trees(db)):
            return True
        bad = unreadable_cap_change(db)
        return bool(bad and (row := self._log.row(CAPS, bad["seq"])) and cap_row(row)["change"] != UNREADABLE)

    def _is_mended(self, name: str, followed: Projected) -> bool:
        row = self._log.row(name, followed.snapshot.seq + 1) if followed.unreadable else None
        return row is not None and not _follow(name, followed, row)[0].unreadable


def _follow(name: str, before: Projected, row: StoredEvent) -> tuple[Projected, list[Row], list[Amendment]]:
    """The tree after one more event, the rows that the event adds, and what it changes in earlier ones."""
    try:
        line = line_of(row)
        record, op, who, after = line.record, before.op, before.who, before.snapshot.then(line)
        if not (after.tree and after.tree.name == name and record.run in after.tree.runs and after.seq == record.seq):
            raise damaged(name, row.originator_version, "it belongs to another tree, run or seq")
        if isinstance(event := record.data, CommandEvent):
            op, who = event.command.op, who_gave(record, event.command)
        tree, purposes = before.snapshot.tree, before.purposes or Purposes()
        rows = list(history_rows(record, op, who, tree, after.tree))
        amendments = purposes.take(record, tree, after.tree, rows)
        return Projected(after, op, who, purposes=purposes), storable(iter(rows)), amendments
    except (Damaged, TooNew) as error:
        why = str(error)
    except LookupError as error:  # a forged event can name a run or a hold that its tree lacks
        why = str(damaged(name, row.originator_version, f"there is no {error}"))
    except MemoryError:  # no fault of the tree's, so it must not be remembered
        raise
    except Exception as error:  # whatever one tree holds, the others go on
        why = str(damaged(name, row.originator_version, _cause(error)))
    return before._replace(unreadable=why), [], []


def _standing(name: str, followed: Projected) -> list[Row]:
    """The rows that say how the tree stands. What reports will ask of it is tried here, where it fails alone."""
    tree, followed = followed.snapshot.tree, followed._replace(unshown=None)
    try:
        if tree:
            situation(tree, tree.at)
            outsized_note(tree)
        rows = storable(current_rows(name, tree, followed.unreadable))
    except MemoryError:
        raise
    except Exception as error:
        followed = followed._replace(unshown=f"it cannot be shown: {_cause(error)}")
        rows = list(current_rows(name, None, followed.unreadable or followed.unshown))
    return [*rows, ("_folds", {"tree": name, "state": cache.encode(followed, stamp())})]


def _cause(error: Exception) -> str:
    return f"{type(error).__name__}: {error}"[:200]


def _begin(db: Database) -> None:
    with db.atomic():
        schema.create(db)
        _save_position(db, 0, 0)


def _take(db: Database, batch: Sequence[Notification], checksum: int = 0) -> None:
    with db.atomic():
        _project(db, batch)
        _note_histories(db, batch)
        _save_position(db, batch[-1].id, checksum)


def _note_histories(db: Database, batch: Sequence[Notification]) -> None:
    streams = defaultdict[str, list[Notification]](list)
    for row in batch:
        streams[str(row.originator_id)].append(row)
    for stream, rows in streams.items():
        if stream.startswith(TREE):
            db.execute(_FOLLOWED, [stream.removeprefix(TREE), rows[-1].originator_version, fingerprint_with(0, rows)])


def _project(db: Database, batch: Sequence[Notification]) -> None:
    trees: dict[str, Projected] = {}
    rows: defaultdict[str, list[dict[str, object]]] = defaultdict(list)
    amendments: list[Amendment] = []
    for notification in batch:
        if (stream := str(notification.originator_id)) == TREE + CAPS:
            if notification.topic not in CHANGE_NO_CAP:
                rows["cap_changes"].append(cap_row(notification))
        elif stream == TREE + ACCESS:
            rows["token_changes"] += token_rows(notification)
        elif stream.startswith(TREE):
            name = stream.removeprefix(TREE)
            trees[name] = trees.get(name) or _load(db, name)
            if not trees[name].unreadable:
                trees[name], added, amended = _follow(name, trees[name], notification)
                amendments += amended
                for table, row in added:
                    rows[table].append(row)
        elif imported := imported_in(notification):
            rows["_imports"].append(
                asdict(imported) | {"tree": stream.removeprefix(IMPORT), "at": time_text(imported.at)}
            )
    for name, followed in trees.items():
        for table, row in _standing(name, followed):
            rows[table].append(row)
    for table in [*schema.CURRENT, "_folds", "_settled"]:
        db.table(table).delete_where("tree IN (SELECT value FROM json_each(?))", [json.dumps(list(trees))])
    for table, values in rows.items():
        _insert(db, table, values)
    for amendment in amendments:
        db.execute(*amendment)
    calls = {row["call"] for row in rows["spends"]} - {None}
    count_once(db, calls)
    db.execute(_AS_BILLED, [json.dumps([*calls, *(row["call"] for row in rows["_billed"])])])


def _insert(db: Database, table: str, rows: list[dict[str, object]]) -> None:
    """Several times quicker than sqlite-utils' `insert_all`, which looks at every value."""
    for columns, alike in groupby(rows, tuple):
        names, places = ", ".join(f"[{name}]" for name in columns), ", ".join("?" * len(columns))
        sql = f"{'REPLACE' if table == '_billed' else 'INSERT'} INTO {table} ({names}) VALUES ({places})"
        db.conn.executemany(sql, [tuple(row.values()) for row in alike])


def _save_position(db: Database, position: int, checksum: int) -> None:
    db.table("_position").upsert({"id": 1, "stamp": stamp(), "position": position, "checksum": checksum}, pk="id")


def digest(db: Database) -> str:
    """The same for the same histories, whatever the store and however the catching up was divided."""
    hasher = sha256()
    for name, table in schema.TABLES.items():
        cursor = db.execute(
            f"SELECT json_array({', '.join(table.columns)}) FROM {name} ORDER BY {', '.join(table.key)}"
        )
        hasher.update(name.encode())
        while page := cursor.fetchmany(BATCH):
            hasher.update("".join(row[0] for row in page).encode())
    return hasher.hexdigest()
