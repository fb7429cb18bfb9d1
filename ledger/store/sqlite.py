"""The log in a SQLite file."""

import os
import sqlite3
from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from functools import cached_property
from operator import attrgetter
from pathlib import Path
from typing import Any, Literal

from eventsourcing.persistence import StoredEvent
from eventsourcing.sqlite import SQLiteApplicationRecorder, SQLiteDatastore

from ledger.common.errors import NoLedger, StoreError, TooNew
from ledger.store.database import FORMAT, TABLE, Database, Locks
from ledger.store.filelock import FileLock
from ledger.store.pool import Pool
from ledger.system.environment import FOLDER

APPLICATION_ID = int.from_bytes(b"rtab")
_GUARDS = (
    *(
        f"CREATE TRIGGER no_{verb} BEFORE {verb} ON {TABLE} BEGIN SELECT RAISE(ABORT, 'the log is append-only'); END"
        for verb in ("update", "delete")
    ),
    # This also stops INSERT OR REPLACE, which deletes without firing the trigger above.
    f"""CREATE TRIGGER only_next BEFORE INSERT ON {TABLE}
        WHEN NEW.originator_version IS NOT
            1 + coalesce((SELECT max(originator_version) FROM {TABLE} WHERE originator_id = NEW.originator_id), 0)
            OR EXISTS (SELECT 1 FROM {TABLE} WHERE rowid = NEW.rowid)
        BEGIN SELECT RAISE(ABORT, 'the log is append-only'); END""",
)
_SET_MARK = f"PRAGMA user_version = {FORMAT}"
_MIGRATION = "DROP TRIGGER IF EXISTS no_old_writers", _SET_MARK  # format 1 had that trigger once it had a cap
_WAYS_OUT = {
    "SQLITE_FULL": "free some space and try again",
    "SQLITE_IOERR": "check the disk and its free space",
    "SQLITE_NOTADB": "it is not a runtab ledger",
    "SQLITE_CORRUPT": "restore it from a backup with `runtab import`",
    "SQLITE_BUSY": "another program is writing to it",
    "SQLITE_READONLY": "this command needs write access to the file and its folder",
}
_COLUMNS = attrgetter("originator_id", "originator_version", "topic", "state")
Mode = Literal["ro", "rw", "rwc"]


class _SqliteConnection(sqlite3.Connection):
    writable = False
    data_version: int | None = None  # at its last write. SQLite moves it when another connection commits
    inode: int | None = None  # of its file, for as long as it may be used again

    def close(self) -> None:
        self.inode = None
        super().close()


class _WholeFile(Locks):
    def __init__(self, connection: _SqliteConnection) -> None:
        self._connection = connection

    def revision(self) -> object:
        return self._connection, self._connection.data_version, self._connection.total_changes


class _SqliteDatastore(SQLiteDatastore):
    """Gives the recorder our connections. The library's own set no pragmas, race to WAL and cannot be read-only."""

    def __init__(self, database: "Sqlite") -> None:
        super().__init__(database.address, originator_id_type="text")
        self._database = database

    @contextmanager
    def transaction(self, *, commit: bool) -> Iterator[Any]:
        """An insert is part of the write lock's transaction, and a read is one statement."""
        with self._database.connection() as connection, closing(connection.cursor()) as cursor:
            yield cursor


class _Recorder(SQLiteApplicationRecorder):
    datastore: _SqliteDatastore

    def insert_events(self, stored_events: Sequence[StoredEvent], **_: Any) -> None:
        with self.datastore._database.connection() as connection:
            connection.executemany(self.insert_events_statement, map(_COLUMNS, stored_events))


class Sqlite(Database):
    position = "rowid"
    find_in_state = "instr(state, CAST('{}' AS BLOB))"
    last_rows = f"""SELECT e.* FROM json_each(?) CROSS JOIN {TABLE} AS e ON e.originator_id = value
        AND e.originator_version = (SELECT max(originator_version) FROM {TABLE} WHERE originator_id = value)"""

    def __init__(self, path: Path, timeout: float) -> None:
        self._path, self.address, self.name, self.timeout = path, str(path), str(path), timeout
        self._pool: Pool[_SqliteConnection] = Pool(timeout)
        self._lock = FileLock(Path(f"{path}-lock"), timeout)

    @cached_property
    def recorder(self) -> SQLiteApplicationRecorder:
        return _Recorder(_SqliteDatastore(self), TABLE)

    @property
    def side_folder(self) -> Path:
        return Path(f"{self._path}-cache") if self._may_write() else super().side_folder

    @contextmanager
    def write_lock(self, *, create: bool, trees: Collection[str] = ()) -> Iterator[Locks]:
        with self._borrow("rwc" if create else "rw") as connection, self._lock, connection:
            connection.execute("BEGIN IMMEDIATE")
            version = connection.execute("PRAGMA data_version").fetchone()[0]
            # A backup can be restored into a file that is open, so any other writer may have changed the mark.
            if version != connection.data_version and self._mark(connection) < FORMAT:
                for statement in _MIGRATION:
                    connection.execute(statement)
                yield Locks()
            else:
                connection.data_version = version
                yield _WholeFile(connection)

    def query(self, sql: str, *values: str) -> Sequence[Any]:
        with self.connection() as connection:
            return connection.execute(sql, values).fetchall()

    def connection(self) -> AbstractContextManager[_SqliteConnection]:
        return nullcontext(held) if (held := self._pool.held) else self._borrow("ro")

    @contextmanager
    def _borrow(self, mode: Mode) -> Iterator[_SqliteConnection]:
        def usable(connection: _SqliteConnection) -> bool:
            return (connection.writable or mode == "ro") and self._same_file(connection)

        try:
            with self._pool.borrow(lambda: self._connect(mode), usable, write=mode != "ro") as connection:
                try:
                    yield connection
                except sqlite3.Error:
                    connection.close()
                    raise
        except (sqlite3.Error, OSError) as error:
            raise self._failure(error) from None

    def _may_write(self) -> bool:
        return os.access(self._path, os.W_OK) and os.access(self._path.parent, os.W_OK)

    def _same_file(self, connection: _SqliteConnection) -> bool:
        """Writes to a file that has been deleted or replaced would be acknowledged, and lost."""
        try:
            return os.stat(self.name).st_ino == connection.inode
        except OSError:
            return False

    def _connect(self, mode: Mode) -> _SqliteConnection:
        if mode == "rwc":
            self._make_folder()
        elif not self._path.exists():
            raise NoLedger(self.name)
        # With no write access, SQLite cannot set up a WAL. Where there is none, no writer is at work and the
        # file is the whole log, but only for now: so that connection serves one query.
        frozen = mode == "ro" and not self._may_write() and not os.path.exists(f"{self._path}-wal")
        uri = self._path.as_uri() + ("?immutable=1" if frozen else f"?mode={mode}")
        connection = sqlite3.connect(
            uri,
            timeout=self.timeout,
            uri=True,
            isolation_level=None,
            check_same_thread=False,
            factory=_SqliteConnection,
        )
        try:
            connection.row_factory, connection.writable = sqlite3.Row, mode != "ro"
            if connection.writable:
                connection.executescript("PRAGMA synchronous = FULL; PRAGMA fullfsync = ON")
            if self._is_empty(connection):
                if mode != "rwc":
                    raise NoLedger(self.name)
                with self._lock:
                    if self._is_empty(connection):
                        self._create(connection)
            connection.inode = None if frozen else self._path.stat().st_ino
        except BaseException:
            connection.close()
            raise
        return connection

    def _is_empty(self, connection: sqlite3.Connection) -> bool:
        application, version, tables = connection.execute(
            "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master)"
            " FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        if application == APPLICATION_ID:
            self._known(version)
            return False
        if not application and not tables:
            return True
        raise StoreError(f"{self.name} is a database, but not a runtab ledger; name another with --store")

    def _mark(self, connection: sqlite3.Connection) -> int:
        return self._known(connection.execute("PRAGMA user_version").fetchone()[0])

    def _known(self, version: int) -> int:
        if version > FORMAT:
            raise TooNew(f"{self.name} has store format {version}")
        return version

    def _create(self, connection: sqlite3.Connection) -> None:
        connection.execute("PRAGMA journal_mode = WAL")
        marks = f"PRAGMA application_id = {APPLICATION_ID}", _SET_MARK
        for statement in ("BEGIN IMMEDIATE", *self.recorder.create_table_statements, *_GUARDS, *marks, "COMMIT"):
            connection.execute(statement)

    def _make_folder(self) -> None:
        folder = self._path.parent
        folder.mkdir(parents=True, exist_ok=True)
        if folder.name == FOLDER and not (folder / ".gitignore").exists():
            (folder / ".gitignore").write_text(f"/.gitignore\n/{self._path.name}*\n/settings.local.yaml\n")

    def _failure(self, error: sqlite3.Error | OSError) -> StoreError:
        code = "_".join(getattr(error, "sqlite_errorname", "").split("_")[:2])
        way_out = _WAYS_OUT.get(code, "check the path, its permissions and the free space")
        return StoreError(f"cannot use {self.name}: {getattr(error, 'strerror', error)}; {way_out}")
