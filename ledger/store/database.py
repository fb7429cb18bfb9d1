"""What the log needs of a database."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from eventsourcing.persistence import ApplicationRecorder, StoredEvent

from ledger.common.errors import StoreError
from ledger.store.pool import Pool
from ledger.system.cache import file_name
from ledger.system.environment import cache_folder

# The store's mark. A release refuses a later one, and raises an earlier one when it first writes.
FORMAT = 3
TABLE = "runtab_events"


class Collision(StoreError):
    """Another tree's writer got in the way. Nothing was recorded, and under the whole store's lock it cannot recur."""


class Locks:
    """The whole store's lock, which covers every tree and allowance, and the caps' history."""

    has_caps = True

    def revision(self) -> object | None:
        """Equal to an earlier one only if nothing was written in between. `None` if the database cannot tell."""
        return None

    def require(self, name: str) -> None:
        """Raises a `Collision` unless that tree or allowance is locked."""

    def take_caps(self, after: int) -> list[StoredEvent]:
        """Locks the caps' history until the commit. Returns what others have added to it after that seq."""
        return []


class Database(ABC):
    """Any number of threads may share one. It connects when it is first used."""

    address: str  # for a child process to reach the same store
    name: str  # safe to show: it has no password
    timeout: float
    position: str  # the column that has the order of commits
    find_in_state: str  # SQL for where the text `{}` first is in a row's bytes, or 0
    last_rows: str  # selects the last row of each stream in a JSON list, by the index, however long the stream is
    _pool: Pool[Any]

    @property
    @abstractmethod
    def recorder(self) -> ApplicationRecorder:
        """Under the write lock it works in that transaction. Other threads see only what is committed."""

    @property
    def side_folder(self) -> Path:
        """For snapshots and projections."""
        return cache_folder() / "stores" / file_name(self.name)

    @abstractmethod
    def write_lock(self, *, create: bool, trees: Collection[str] = ()) -> AbstractContextManager[Locks]:
        """What is inserted under it is durable once the block has ended. It migrates a store of an earlier format.

        It locks the whole store, unless `trees` names some, with their allowances, and the database can lock those
        alone. Then an insert cannot be read back before the commit, and the block may end in a `Collision`.
        """

    @abstractmethod
    def query(self, sql: str, *values: str) -> Sequence[Any]:
        """Rows whose columns can be read by name. Each value takes the place of a `?`."""

    def require_writable(self) -> None:
        """Raises a `StoreError` if it can tell, without writing, that a write would fail."""
        self.recorder.max_notification_id()

    def close(self) -> None:
        """Closes the connections that are not in use. The next use connects again."""
        self._pool.close()
