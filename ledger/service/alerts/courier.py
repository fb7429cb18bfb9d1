"""Takes the log's alerts to one receiver, in order and at least once.

A server takes the lease only when it has something to send, so a quiet ledger gets no rows.
"""

from collections import deque
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, timedelta
from threading import Event
from uuid import uuid4

from ledger.common.errors import RuntabError, StoreError
from ledger.service.alerts.bookmark import Bookmark, Bookmarks, Lease
from ledger.service.alerts.feed import Feed, Place, logger
from ledger.service.alerts.messages import Alert
from ledger.service.alerts.receivers import Receiver
from ledger.store.log import StoredLog

POLL_SECONDS, LONGEST_PAUSE_SECONDS = 1, 300
LEASE = timedelta(seconds=60)  # half of it is left when a message sets out
SAVE_EVERY = 10_000  # rows with no alert, which a restart would read again


class Courier:
    def __init__(self, log: StoredLog, receiver: Receiver, site: str, clock: Callable[[], datetime]) -> None:
        self._log, self._receiver, self._site, self._clock = log, receiver, site, clock
        self._name, self._bookmarks = uuid4().hex, Bookmarks(log, receiver.digest)
        self._resume(self._bookmarks.open(clock(), create=True))

    def run(self, stop: Event) -> None:
        pause, backoff = 0, POLL_SECONDS
        while not stop.wait(pause):
            done = self._done
            try:
                pause = 0 if self.step() else POLL_SECONDS
                backoff = backoff if self._done == done else POLL_SECONDS
            except Exception as error:
                pause = backoff = min(2 * backoff, LONGEST_PAUSE_SECONDS)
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

    def _resume(self, bookmark: Bookmark) -> None:
        self._bookmark, self._done = bookmark, bookmark.place
        self._feed: Feed = Feed(self._log, bookmark.place)
        self._unsent: deque[tuple[Alert, Place]] = deque()

    def _send_next(self) -> None:
        has_time = self._lease and self._lease.until - self._clock() > LEASE / 2
        if has_time or self._save(self._new_lease()):
            self._receiver.send(self._unsent[0][0], self._site)
            _, self._done = self._unsent.popleft()
            self._save(self._new_lease() if self._unsent else None)

    def _new_lease(self) -> Lease:
        return Lease(self._name, self._clock() + LEASE)

    def _release(self) -> None:
        if self._lease:
            self._save(None)

    def _save(self, lease: Lease | None) -> bool:
        saved = self._bookmarks.replace(self._bookmark, self._done, lease)
        self._bookmark = saved or self._bookmark
        return saved is not None
