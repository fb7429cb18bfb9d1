"""What the log needs of a database, and the care that any connection needs around threads and forks."""

import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any
from weakref import WeakSet

from eventsourcing.persistence import ApplicationRecorder

from ledger.common.errors import InvalidInput, StoreError
from ledger.system.cache import file_name
from ledger.system.environment import cache_folder

FORMAT = 1
TABLE = "runtab_events"


class Database(ABC):
    """One lazily opened connection, used by one thread at a time."""

    address: str  # for a child process to reach the same store
    name: str  # safe to show: it has no password
    recorder: ApplicationRecorder

    def __init__(self, timeout: float) -> None:
        self.timeout = timeout
        self.turn = Turn(timeout)
        with _registry:
            _open.add(self)

    @property
    def side_folder(self) -> Path:
        """For snapshots and projections."""
        return cache_folder() / "stores" / file_name(self.name)

    @abstractmethod
    def write_lock(self, *, create: bool) -> AbstractContextManager[None]:
        """The store's one write lock. What is inserted under it is durable once the block has ended."""

    @abstractmethod
    def query(self, sql: str) -> Sequence[Any]:
        """Rows whose columns can be read by name."""

    @abstractmethod
    def disconnect(self) -> None:
        """The next use connects again."""

    def close(self) -> None:
        with self.turn:
            self.disconnect()


class Turn:
    """A re-entrant thread lock that gives up."""

    def __init__(self, timeout: float) -> None:
        self.lock, self.timeout = threading.RLock(), timeout

    def __enter__(self) -> None:
        if not self.lock.acquire(timeout=self.timeout):
            raise StoreError(f"another thread kept the ledger for over {self.timeout:g} s; nothing was recorded")

    def __exit__(self, *_: object) -> None:
        self.lock.release()


def open_database(address: str, timeout: float) -> Database:
    if address.startswith(("postgresql://", "postgres://")):
        try:
            from ledger.store.postgres import Postgres
        except ImportError:
            raise StoreError('PostgreSQL needs the postgres extra: pip install ".[postgres]" in a clone') from None
        return Postgres(address, timeout)
    if "://" in address or "password=" in address:
        raise InvalidInput("a store is a file's path or a postgresql:// URL")
    from ledger.store.sqlite import Sqlite

    return Sqlite(Path(address).expanduser().resolve(), timeout)


# A connection must not cross a fork: the child would believe that it holds its parent's file locks, and writes that
# it was told are durable could vanish. So every connection closes just before, and each side opens its own.
_open: WeakSet[Database] = WeakSet()
_registry = threading.Lock()
_forking: list[Database] = []


def _before_fork() -> None:
    _registry.acquire()
    for database in list(_open):
        database.turn.lock.acquire()
        _forking.append(database)
        database.disconnect()


def _after_fork() -> None:
    while _forking:
        _forking.pop().turn.lock.release()
    _registry.release()


os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)
