"""Pages, reports and scrapes: they share one projection, and have threads of their own, so none can starve a check."""

import asyncio
import logging
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import TypeVar

from sqlite_utils import Database

from ledger.common.errors import Building
from ledger.service.follower import Follower
from ledger.store import pool
from ledger.store.log import StoredLog
from projections.projector import Projector, Unwritable

THREADS = pool.SIZE // 2  # each uses one connection at a time, so the others are always left for commands
MOST_ROWS = 10_000  # about a second's work. A reader that is further behind does not wait.
LOCK_SECONDS = 10
REST, LONGEST_REST_SECONDS = 4, 1  # as a multiple of the work before it, and at most
T = TypeVar("T")

logger = logging.getLogger("runtab.service")


class Readers:
    def __init__(self, log: StoredLog) -> None:
        self._projector = Projector(log, most_rows=MOST_ROWS, lock_seconds=LOCK_SECONDS)
        self._threads, self.follower = ThreadPoolExecutor(THREADS, "reader"), Follower(log)
        self._present, self._rest_until = 0, 0.0

    async def run(self, work: Callable[[], T]) -> T:
        """In one of the readers' threads, where it may call `read`."""
        self._present += 1
        try:
            loop = asyncio.get_running_loop()
            return await loop.run_in_executor(self._threads, copy_context().run, self._paced, work)
        finally:
            self._present -= 1

    def _paced(self, work: Callable[[], T]) -> T:
        """Python runs one thread at a time, so a crowd of readers rests, to leave most of the time to commands."""
        while self._present > 1 and (rest := self._rest_until - time.monotonic()) > 0:
            time.sleep(rest)
        began = time.thread_time()
        try:
            return work()
        finally:
            now, rest = time.monotonic(), REST * (time.thread_time() - began)
            self._rest_until = min(max(self._rest_until, now) + rest, now + LONGEST_REST_SECONDS)

    def read(self, query: Callable[[Database], T]) -> T:
        """From the tables of the whole ledger, with all that was committed before the call, or else `Building`.

        The connection is the query's own, and it may make temporary views.
        """
        try:
            return self._projector.read(query)
        except Building as error:
            raise Building(error.done, self.follower.failure) from None
        except Unwritable as error:  # no outage: a scrape still gets the caps, and a page can still freeze
            logger.error("reports are held up: %s", error)
            raise Building(0, str(error)) from None
