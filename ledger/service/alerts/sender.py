"""Takes the log's alerts to one receiver, in order and at least once.

A server takes the lease only when it has something to send, so a quiet ledger gets no rows.
"""

from collections import deque
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, timedelta
from threading import Event
from typing import Literal
from uuid import uuid4

import msgspec

from ledger.common.durations import back_off
from ledger.common.errors import RuntabError, StoreError
from ledger.service.alerts.feed import Feed, Place, logger
from ledger.service.alerts.messages import Alert, stand_in_for
from ledger.service.alerts.receivers import Receiver, Undelivered
from ledger.store.log import StoredEvent, StoredLog, text_of

POLL_SECONDS, LONGEST_PAUSE_SECONDS = 1, 300
STORE_PAUSE_SECONDS = 5  # however long the store was away, alerts go on soon after it is back
LEASE = timedelta(seconds=60)  # half of it is left when a message sets out
PATIENCE = 5  # failures that could be an outage or a rejection, before finding out which
SAVE_EVERY = 10_000  # rows with no alert, which a restart would read again


class Lease(msgspec.Struct, frozen=True):
    holder: str
    until: datetime


class AlertBookmark(msgspec.Struct, frozen=True):
    version: int
    place: Place
    lease: Lease | None = None


class AlertBookmarks:
    def __init__(self, log: StoredLog, digest: str) -> None:
        self._log, self._stream = log, f"alerts:{digest}"

    def latest(self, now: datetime) -> AlertBookmark:
        return self._read() or self.open(now, create=False)

    def open(self, now: datetime, *, create: bool) -> AlertBookmark:
        """A receiver that has no bookmark starts at the end of the log, so it gets no old history."""
        with self._log.database.write_lock(create=create):
            return self._read() or self._append(AlertBookmark(1, Place(self._log.last_position(), now)))

    def replace(self, old: AlertBookmark, place: Place, lease: Lease | None) -> AlertBookmark | None:
        """`None` if another server has replaced it first."""
        with self._log.database.write_lock(create=False):
            return self._append(AlertBookmark(old.version + 1, place, lease)) if self._read() == old else None

    def _read(self) -> AlertBookmark | None:
        rows = self._log.select(self._stream, desc=True, limit=1)
        return msgspec.json.decode(text_of(rows[0]), type=AlertBookmark) if rows else None

    def _append(self, bookmark: AlertBookmark) -> AlertBookmark:
        self._log.insert([StoredEvent(self._stream, bookmark.version, "bookmark", msgspec.json.encode(bookmark))])
        return bookmark


class Sender:
    def __init__(self, log: StoredLog, receiver: Receiver, site: str, clock: Callable[[], datetime]) -> None:
        self._log, self._receiver, self._site, self._clock = log, receiver, site, clock
        self._name, self._bookmarks = uuid4().hex, AlertBookmarks(log, receiver.digest)
        self._resume(self._bookmarks.open(clock(), create=True))

    def run(self, stop: Event) -> None:
        pause, pauses = 0.0, back_off(2 * POLL_SECONDS, LONGEST_PAUSE_SECONDS)
        while not stop.wait(pause):
            done = self._done
            try:
                pause = 0 if self.step() else POLL_SECONDS
                if self._done != done:
                    pauses = back_off(2 * POLL_SECONDS, LONGEST_PAUSE_SECONDS)
            except Exception as error:
                pause = STORE_PAUSE_SECONDS if isinstance(error, StoreError) else next(pauses)
                is_a_bug = not isinstance(error, RuntabError)
                logger.warning("alerts are held up, and the next try is in %d s: %s", pause, error, exc_info=is_a_bug)
        with suppress(StoreError):  # then the lease runs out by itself
            self._release()

    def step(self) -> bool:
        """Reads a page or sends a message. Returns whether there is more to do at once."""
        if (latest := self._bookmarks.latest(self._clock())) != self._bookmark:
            self._resume(latest)
        if (lease := latest.lease) and not self._lease and self._clock() < lease.until:
            return False
        if not self._unsent:
            self._release()
            self._unsent.extend(self._feed.read(self._clock()))
        if self._unsent:
            self._send_next()
            return True
        self._done = self._feed.place
        if self._done.position - self._bookmark.place.position >= SAVE_EVERY:
            self._save(None)
        return self._feed.is_behind

    @property
    def _lease(self) -> Lease | None:
        """This server's own."""
        lease = self._bookmark.lease
        return lease if lease and lease.holder == self._name else None

    def _resume(self, bookmark: AlertBookmark) -> None:
        self._bookmark, self._done = bookmark, bookmark.place
        self._feed: Feed = Feed(self._log, bookmark.place)
        self._unsent: deque[tuple[Alert, Place]] = deque()
        self._failures = 0  # of the first unsent alert
        self._next: Literal["alert", "stand-in", "last try"] = "alert"

    def _send_next(self) -> None:
        has_time = self._lease and self._lease.until - self._clock() > LEASE / 2
        if (has_time or self._save(self._new_lease())) and self._try(self._unsent[0][0]):
            _, self._done = self._unsent.popleft()
            self._failures = 0
            self._save(self._new_lease() if self._unsent else None)

    def _try(self, alert: Alert) -> bool:
        """Whether the alert is done with. No status tells a bad message from a bad address, but a stand-in does.

        An alert is given up only if it fails both before and after the receiver has taken its stand-in.
        """
        step, self._next = self._next, "alert"
        if step == "stand-in":
            self._receiver.send(stand_in_for(alert), self._site)
            self._next = "last try"
            return False
        try:
            self._receiver.send(alert, self._site)
        except Undelivered as error:
            if error.is_outage:
                self._next = step
                raise
            if step == "alert":
                self._failures += 1
                if not error.is_refusal and self._failures < PATIENCE:
                    raise
                self._next = "stand-in"
                return False
            logger.error("the alert %r was rejected, and will not be sent again: %s", alert.title, error)
        return True

    def _new_lease(self) -> Lease:
        return Lease(self._name, self._clock() + LEASE)

    def _release(self) -> None:
        if self._lease:
            self._save(None)

    def _save(self, lease: Lease | None) -> bool:
        saved = self._bookmarks.replace(self._bookmark, self._done, lease)
        self._bookmark = saved or self._bookmark
        return saved is not None
