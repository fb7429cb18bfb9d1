"""Pages, reports and scrapes: they share one projection, and have threads of their own, so none can starve a check."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import TypeVar

from sqlite_utils import Database

from ledger.store.log import StoredLog
from projections.projector import Projector

THREADS = 4
T = TypeVar("T")


class Readers:
    def __init__(self, log: StoredLog) -> None:
        self._projector, self._threads = Projector(log), ThreadPoolExecutor(THREADS, "reader")

    async def run(self, work: Callable[[], T]) -> T:
        """In one of the readers' threads, where it may call `read`."""
        return await asyncio.get_running_loop().run_in_executor(self._threads, copy_context().run, work)

    def read(self, query: Callable[[Database], T]) -> T:
        """From the tables of the whole ledger. The connection is the query's own, and it may make temporary views."""
        return self._projector.read(query)
