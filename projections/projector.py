"""The projections file: it catches up from the log, and is made anew whenever it cannot be trusted."""

import sqlite3
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from decimal import localcontext
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple, TypeVar
from zlib import crc32

from eventsourcing.persistence import Notification
from sqlite_utils import Database

from ledger.budget.events import CommandEvent
from ledger.budget.state import Tree
from ledger.common.errors import Damaged, StoreError
from ledger.common.money import EXACT
from ledger.store.filelock import FileLock
from ledger.store.log import TREE, Log, line_of, text_of
from ledger.store.repository import Snapshot
from ledger.system import cache
from projections import schema
from projections.rows import current_rows, history_rows

BATCH = 5000
LOCK_SECONDS = 600  # another process may be in the middle of a long rebuild
T = TypeVar("T")


class Outdated(Exception):
    """The file is not a projection of this log by this code."""


class Followed(NamedTuple):
    """A tree as far as it has been projected, and who gave its latest command."""

    snapshot: Snapshot = Snapshot()
    who: str = ""


def load_tree(db: Database, name: str) -> Tree:
    tree = _load(db, name).snapshot.tree
    if tree is None:
        raise Outdated
    return tree


def _load(db: Database, name: str) -> Followed:
    row = db.execute("SELECT state FROM _folds WHERE tree = ?", [name]).fetchone()
    followed = cache.decode(row[0], Followed) if row else Followed()
    if followed is None:
        raise Outdated
    return followed


class Projector:
    def __init__(self, log: Log) -> None:
        self._log = log
        self.path = log.side_folder / "projections.db"

    def read(
        self, query: Callable[[Database], T], *, afresh: bool = False, tick: Callable[[int], None] | None = None
    ) -> T:
        """Catch up, then answer a query from the tables."""
        self._log.last_position()  # with no ledger, fail before making any file
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(self.path.with_suffix(".lock"), LOCK_SECONDS), localcontext(EXACT):
            if not afresh:
                with suppress(Outdated, Damaged, sqlite3.Error):
                    return self._read(query, tick)
            for suffix in ("", "-journal"):
                Path(f"{self.path}{suffix}").unlink(missing_ok=True)
            try:
                return self._read(query, tick)
            except sqlite3.Error as error:
                raise StoreError(f"cannot write {self.path}: {error}; check its folder and the free space") from None

    def _read(self, query: Callable[[Database], T], tick: Callable[[int], None] | None) -> T:
        with closing(Database(self.path, execute_plugins=False)) as db:
            position = self._position(db)
            while batch := self._after(position):
                with db.atomic():
                    _project(db, batch)
                    position = _save_position(db, batch[-1].id, text_of(batch[-1]))
                if tick:
                    tick(len(batch))
                if len(batch) < BATCH:  # on a busy ledger there is always one more
                    break
            return query(db)

    def _after(self, position: int, limit: int = BATCH) -> Sequence[Notification]:
        return self._log.after(position, limit)

    def _position(self, db: Database) -> int:
        if not db.table_names():
            with db.atomic():
                schema.create(db)
                return _save_position(db, 0, b"")
        stamp, position, checksum = db.execute("SELECT stamp, position, checksum FROM _position").fetchone() or (
            0,
            0,
            0,
        )
        # The store may have been replaced or restored since: the row at the position must be the one last seen.
        last = self._after(position - 1, 1) if position else []
        if stamp != _stamp() or checksum != crc32(text_of(last[0]) if last else b""):
            raise Outdated
        return int(position)


def _project(db: Database, batch: Sequence[Notification]) -> None:
    trees: dict[str, Followed] = {}
    rows: defaultdict[str, list[Sequence[object]]] = defaultdict(list)
    for notification in batch:
        stream = str(notification.originator_id)
        if stream.startswith(TREE):
            name, line = stream.removeprefix(TREE), line_of(notification)
            before, who = trees.get(name) or _load(db, name)
            if isinstance(event := line.record.data, CommandEvent):
                who = f"{event.command.by} ({line.record.writer})" if event.command.by else line.record.writer
            after = before.then(line)
            trees[name] = Followed(after, who)
            for table, row in history_rows(line.record, who, before.tree, after.tree) if after.tree else ():
                rows[table].append(row)
    for name, followed in trees.items():
        db.execute("INSERT OR REPLACE INTO _folds VALUES (?, ?)", [name, cache.encode(followed)])
        for table, row in current_rows(followed.snapshot.tree) if followed.snapshot.tree else ():
            rows[table].append(row)
    for table in schema.CURRENT:
        db.conn.executemany(f"DELETE FROM {table} WHERE tree = ?", [[name] for name in trees])
    for table, values in rows.items():
        db.table(table).insert_all([list(schema.TABLES[table].columns), *values])


def _save_position(db: Database, position: int, last: bytes) -> int:
    db.table("_position").upsert({"id": 1, "stamp": _stamp(), "position": position, "checksum": crc32(last)}, pk="id")
    return position


def _stamp() -> int:
    here = Path(__file__).parent
    return crc32(b"".join((here / name).read_bytes() for name in ("schema.py", "rows.py")), cache.code_stamp())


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
