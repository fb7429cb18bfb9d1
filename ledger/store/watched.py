"""The log as a server uses it: it remembers the newest row that it has seen, and refuses a store that lacks that row.

A row has the time to the microsecond, so a store that was restored and has grown again does not have it by chance.
The check rides on the query that finds a request's token. What is remembered is in the state folder, where a restore
of the store does not reach.
"""

import logging
import os
import shlex
import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from hashlib import sha256
from itertools import count
from pathlib import Path
from typing import NamedTuple

import msgspec
from eventsourcing.persistence import StoredEvent

from ledger.common.errors import Behind, RuntabError, StoreError
from ledger.rules.access.events import ACCESS, TokenRevoked
from ledger.rules.access.tokens import RevokeToken, Token
from ledger.store.batch import writing
from ledger.store.database import TABLE, Database, Locks
from ledger.store.lines import Stamp
from ledger.store.log import CLAIM, StoredLog, stored_event, text_of
from ledger.store.losses import LOSS
from ledger.store.repository import Repository
from ledger.store.tokens import REVOKED, TOKEN, append_to_access, whole_keyring
from ledger.system.cache import file_name
from ledger.system.environment import state_folder

POLL_SECONDS = 1

logger = logging.getLogger("runtab.service")


class Watermark(NamedTuple):
    """Not a position, since an import gives the same events other ones."""

    stream: str
    version: int
    digest: str

    @classmethod
    def of(cls, row: StoredEvent) -> "Watermark":
        return cls(str(row.originator_id), row.originator_version, sha256(text_of(row)).hexdigest())


class ServerMemory:
    """The mark, and the hashes of what is over and done with: revoked tokens, and statements that were acted on."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._unsynced, self._warned = folder, set[str](), False
        self.mark: Watermark | None = None
        self.ended: set[str] = set()
        with suppress(OSError, msgspec.MsgspecError):
            self.mark = msgspec.json.decode((folder / "mark").read_bytes().partition(b"\n")[0], type=Watermark)
        with suppress(OSError):
            self.ended = set((folder / "ended").read_text("latin-1").split())

    def move(self, mark: Watermark | None) -> None:
        if mark != self.mark:
            self.mark = mark
            self._write("mark", 0, msgspec.json.encode(mark) + b"\n")

    def end(self, hashes: Iterable[str]) -> None:
        if new := set(hashes) - self.ended:
            self.ended |= new
            self._write("ended", os.O_APPEND, "".join(f"\n{each}" for each in new).encode())

    def sync(self) -> None:
        """Not for each command: what is written outlives a kill without it."""
        while self._unsynced:
            with suppress(OSError), open(self._folder / self._unsynced.pop(), "rb") as file:
                os.fsync(file)

    def _write(self, name: str, flags: int, data: bytes) -> None:
        try:
            if not self._folder.is_dir():
                self._folder.mkdir(0o700, parents=True, exist_ok=True)
            with open(os.open(self._folder / name, os.O_WRONLY | os.O_CREAT | flags, 0o600), "wb", 0) as file:
                file.write(data)
            self._unsynced.add(name)
        except OSError as error:
            if not self._warned:
                said = "Cannot write in %s (%s), so a restore while this server is stopped would go unnoticed"
                logger.warning(f"{said}; set XDG_STATE_HOME", self._folder, error.strerror)
            self._warned = True


class _Write(threading.local):
    """This thread's hold of the write lock. `turn` orders it among the others, and is 0 if there is none."""

    turn, checked, revokes = 0, False, False
    newest: StoredEvent | None = None


class WatchedLog(StoredLog):
    def __init__(self, database: Database) -> None:
        super().__init__(database)
        self.on_restore: Callable[[], None] = lambda: None
        self._memory = ServerMemory(state_folder() / "served" / file_name(self.name))
        self._write, self._turns, self._marked_in = _Write(), count(1), 0
        self._marking, self._following = threading.Lock(), threading.Lock()
        self._position, self._behind, self._said_behind = 0, False, False
        self._revocations: set[Watermark] = set()

    def last_rows(self, streams: Iterable[str]) -> dict[str, StoredEvent]:
        """Every token is found this way, so nobody is let in while the store is behind."""
        streams = list(streams)
        try:
            rows = self._checked(streams)
        except Behind:
            if self._write.turn:
                raise
            self.follow()
            rows = self._checked(streams)
        revoked = {Watermark.of(row) for row in rows.values() if row.topic == REVOKED} - self._revocations
        if revoked and not self._write.turn:  # by another process, perhaps since the last look
            self.follow()
            self._revocations |= revoked
        return rows

    @contextmanager
    def write_lock(self, *, create: bool, trees: Collection[str] = ()) -> Iterator[Locks]:
        if self._behind:
            self.follow()
        write = self._write
        try:
            with self.database.write_lock(create=create, trees=trees) as locks:
                write.turn = next(self._turns)
                yield locks
            with self._marking:
                if write.newest and write.turn > self._marked_in:
                    self._marked_in = write.turn
                    self._memory.move(Watermark.of(write.newest))
            revokes = write.revokes
        finally:
            vars(write).clear()
        if revokes:
            with suppress(RuntabError):  # it is committed, and the next look finds it
                self.follow()

    def insert(self, rows: Sequence[StoredEvent]) -> None:
        if not self._write.checked:
            self._checked(())
        super().insert(rows)
        self._write.newest = next((row for row in reversed(rows) if row.topic != CLAIM), self._write.newest)
        self._write.revokes |= any(row.topic == REVOKED for row in rows)

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Follows what other processes write: at the start, every second, and at the end."""
        stopping = threading.Event()

        def look() -> None:
            with suppress(RuntabError):  # requests meet it too, and report it
                self.follow()
            self._memory.sync()

        def watch() -> None:
            while not stopping.wait(POLL_SECONDS):
                look()

        look()
        (thread := threading.Thread(target=watch, daemon=True)).start()
        try:
            yield
        finally:
            stopping.set()
            thread.join()
            look()

    def follow(self) -> None:
        """Moves the mark to the store's newest row, if it has the old one or an admin has said what was lost."""
        if not self._following.acquire(timeout=self.database.timeout):
            raise StoreError(f"{self.name} did not answer for over {self.database.timeout:g} s")
        try:
            self._follow()
        finally:
            self._following.release()

    def _follow(self) -> None:
        memory, mark = self._memory, self._memory.mark
        statements = {Watermark.of(row).digest for row in self.select(LOSS, desc=True)}
        position, newest = self._newest()
        if position != self._position:
            memory.end(self._revoked_after(self._position if position > self._position else 0))
        try:
            self._checked(())
        except Behind:
            if statements <= memory.ended:
                if not self._said_behind:
                    logger.error("%s", Behind(shlex.quote(self.name)))
                self._said_behind = True
                raise
            self._revoke_again()
            mark, position, (_, newest) = memory.mark, 0, self._newest()
            self._revocations = set()
            self.on_restore()
            logger.warning("An admin has said what the store lost, so the server goes on")
        with self._marking:
            if memory.mark == mark:  # or else a write has moved it meanwhile
                memory.move(newest)
        memory.end(statements)
        self._position, self._behind, self._said_behind = position, False, False

    def _checked(self, streams: Collection[str]) -> dict[str, StoredEvent]:
        if (mark := self._memory.mark) is None:
            return super().last_rows(streams)
        last, marked = self.last_rows_and(streams, mark.stream, mark.version)
        if marked is None or Watermark.of(marked) != mark:
            self._behind = True
            raise Behind
        self._write.checked = bool(self._write.turn)
        return last

    def _newest(self) -> tuple[int, Watermark | None]:
        position, row = self.last_event()
        return position, Watermark.of(row) if row else None

    def _revoked_after(self, position: int) -> Iterator[str]:
        """The row before a revocation has the token that it ended."""
        for row in self.database.query(
            f"SELECT t.* FROM {TABLE} AS r JOIN {TABLE} AS t"
            " ON t.originator_id = r.originator_id AND t.originator_version = r.originator_version - 1"
            f" WHERE r.topic = '{REVOKED}' AND r.originator_id LIKE '{TOKEN}%'"
            f" AND r.{self.database.position} > {position}"
        ):
            with suppress(ValueError):  # a damaged row lets nobody in
                yield Token.model_validate_json(text_of(stored_event(row))).hash

    def _revoke_again(self) -> None:
        log, stamp = StoredLog(self.database), Stamp(ACCESS, datetime.now(UTC), "the service, after a restore")
        with writing(log, Repository(log)) as batch:
            # Expired ones too, since a runner can renew those. Backwards, since a runner's agents end with it.
            for token in reversed(whole_keyring(log, stamp.at).all_unrevoked()):
                if token.hash in self._memory.ended:
                    again = TokenRevoked(command=RevokeToken(name=token.name), tokens=(token,))
                    append_to_access(log, batch, again, stamp)
