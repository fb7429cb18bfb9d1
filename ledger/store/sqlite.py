"""The log in a SQLite file."""

import os
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from eventsourcing.sqlite import SQLiteApplicationRecorder, SQLiteDatastore

from ledger.common.errors import NoLedger, StoreError, TooNew
from ledger.store.database import FORMAT, TABLE, Database
from ledger.store.filelock import FileLock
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
_WAYS_OUT = {
    "SQLITE_FULL": "free some space and try again",
    "SQLITE_IOERR": "check the disk and its free space",
    "SQLITE_NOTADB": "it is not a runtab ledger",
    "SQLITE_CORRUPT": "restore it from a backup with `runtab import`",
    "SQLITE_BUSY": "another program is writing to it",
    "SQLITE_READONLY": "this command needs write access to the file and its folder",
}


class Sqlite(Database, SQLiteDatastore):
    """Stands in for the library's datastore, whose pool sets no pragmas, races to WAL and cannot open read-only."""

    originator_id_type = "text"
    recorder: SQLiteApplicationRecorder

    def __init__(self, path: Path, timeout: float) -> None:
        self._connection: sqlite3.Connection | None = None
        self._writable = self._frozen = False
        self._inode = 0
        self._path, self.address, self.name = path, str(path), str(path)
        self._lock = FileLock(Path(f"{path}-lock"), timeout)
        Database.__init__(self, timeout)
        self.recorder = SQLiteApplicationRecorder(self, TABLE)

    @property
    def side_folder(self) -> Path:
        return Path(f"{self._path}-cache") if self._may_write() else super().side_folder

    @contextmanager
    def write_lock(self, *, create: bool) -> Iterator[None]:
        with self.turn:
            try:
                usable = self._writable and self._same_file() and self._connection
                connection = usable or self._open_to_write(create)
                with self._lock:
                    connection.execute("BEGIN IMMEDIATE")
                    try:
                        yield
                        connection.commit()
                    except BaseException:
                        if self._connection:
                            connection.rollback()
                        raise
            except (sqlite3.Error, OSError) as error:
                raise self._failure(error) from None

    @contextmanager
    def transaction(self, *, commit: bool) -> Iterator[Any]:
        """The recorder's way in. An insert is part of the write lock's transaction, and a read is one statement."""
        with self.turn:
            try:
                yield (self._connection or self._open_to_read()).cursor()
            except (sqlite3.Error, OSError) as error:
                raise self._failure(error) from None
            finally:
                if self._frozen:
                    self.disconnect()

    def query(self, sql: str) -> Sequence[Any]:
        with self.transaction(commit=False) as cursor:
            return list(cursor.execute(sql))

    def disconnect(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection, self._writable, self._frozen = None, False, False

    def __del__(self) -> None:
        self.disconnect()

    def _may_write(self) -> bool:
        return os.access(self._path, os.W_OK) and os.access(self._path.parent, os.W_OK)

    def _same_file(self) -> bool:
        """Writes to a file that has been deleted or replaced would be acknowledged, and lost."""
        try:
            return os.stat(self.name).st_ino == self._inode
        except FileNotFoundError:
            return False

    def _open_to_read(self) -> sqlite3.Connection:
        # With no write access, SQLite cannot set up a WAL. Where there is none, no writer is at work and the
        # file is the whole log, but only for now: so that connection serves one query.
        frozen = not self._may_write() and not os.path.exists(f"{self._path}-wal")
        connection = self._connect("immutable=1" if frozen else "mode=ro")
        if self._is_empty(connection):
            self.disconnect()
            raise NoLedger(self.name)
        self._frozen = frozen
        return connection

    def _open_to_write(self, create: bool) -> sqlite3.Connection:
        self.disconnect()
        if create:
            self._make_folder()
        connection = self._connect("mode=rwc" if create else "mode=rw", must_exist=not create)
        connection.executescript("PRAGMA synchronous = FULL; PRAGMA fullfsync = ON")
        if self._is_empty(connection):
            if not create:
                self.disconnect()
                raise NoLedger(self.name)
            with self._lock:
                if self._is_empty(connection):
                    self._create(connection)
        self._writable, self._inode = True, self._path.stat().st_ino
        return connection

    def _connect(self, mode: str, *, must_exist: bool = True) -> sqlite3.Connection:
        if must_exist and not self._path.exists():
            raise NoLedger(self.name)
        self._connection = sqlite3.connect(
            f"{self._path.as_uri()}?{mode}", self.timeout, uri=True, isolation_level=None, check_same_thread=False
        )
        self._connection.row_factory = sqlite3.Row
        return self._connection

    def _is_empty(self, connection: sqlite3.Connection) -> bool:
        application, version, tables = connection.execute(
            "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master)"
            " FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        if (application, version) == (APPLICATION_ID, FORMAT):
            return False
        if not application and not tables:
            return True
        self.disconnect()
        if application == APPLICATION_ID:
            raise TooNew(f"{self.name} has store format {version}")
        raise StoreError(f"{self.name} is a database, but not a runtab ledger; name another with --store")

    def _create(self, connection: sqlite3.Connection) -> None:
        connection.execute("PRAGMA journal_mode = WAL")
        marks = f"PRAGMA application_id = {APPLICATION_ID}", f"PRAGMA user_version = {FORMAT}"
        for statement in ("BEGIN IMMEDIATE", *self.recorder.create_table_statements, *_GUARDS, *marks, "COMMIT"):
            connection.execute(statement)

    def _make_folder(self) -> None:
        folder = self._path.parent
        folder.mkdir(parents=True, exist_ok=True)
        if folder.name == FOLDER and not (folder / ".gitignore").exists():
            (folder / ".gitignore").write_text(f"/.gitignore\n/{self._path.name}*\n/settings.local.yaml\n")

    def _failure(self, error: sqlite3.Error | OSError) -> StoreError:
        self.disconnect()
        code = "_".join(getattr(error, "sqlite_errorname", "").split("_")[:2])
        way_out = _WAYS_OUT.get(code, "check the path, its permissions and the free space")
        return StoreError(f"cannot use {self.name}: {getattr(error, 'strerror', error)}; {way_out}")
