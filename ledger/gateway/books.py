"""The way to the ledger, which blocks, and the queue in which each run's calls wait for money."""

import asyncio
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import TypeVar
from weakref import WeakValueDictionary

from ledger.budget.commands import Check, Command
from ledger.common.errors import Busy, RuntabError
from ledger.gateway.errors import ClientLeft
from ledger.gateway.flag import Flag
from ledger.gateway.tab import Tab, Timing
from ledger.views.answers import Receipt

THREADS = 256
THREADS_FOR_A_RUN = 4  # so that a run whose writes stall leaves threads for the others

T = TypeVar("T")


class Books:
    def __init__(self, timing: Timing) -> None:
        self.timing, self.closing = timing, Flag()
        self._threads = ThreadPoolExecutor(THREADS, "gateway")
        self._queues: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._writers: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()
        self._next_settle = asyncio.Event()

    async def in_thread(self, work: Callable[..., T], *arguments: object) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._threads, work, *arguments)

    async def submit(self, tab: Tab, commands: Sequence[Command]) -> Sequence[Receipt | RuntabError]:
        async with self._writers.setdefault(tab.run, asyncio.Semaphore(THREADS_FOR_A_RUN)):
            return await self.in_thread(tab.submit, commands)

    async def admit(self, tab: Tab, check: Check, gone: Flag) -> Receipt | RuntabError:
        """First come, first served: only the head of a run's queue asks, and `asyncio.Lock` is fair."""
        now = asyncio.get_running_loop().time
        deadline, queue = now() + tab.wait_seconds, self._queues.setdefault(tab.run, asyncio.Lock())
        try:
            async with gone.interrupts():
                await queue.acquire()
        except TimeoutError:
            raise ClientLeft from None
        try:
            while not gone.is_set:
                settled, is_last_try = self._next_settle, now() >= deadline  # taken first, so that no settle is missed
                asked = check.model_copy(update={"least_while_busy": None}) if is_last_try else check
                (answer,) = await self.submit(tab, [asked])
                if is_last_try or not isinstance(answer, Busy):
                    return answer
                with suppress(TimeoutError):
                    async with gone.interrupts(min(self.timing.poll, deadline - now())):
                        await settled.wait()
            raise ClientLeft
        finally:
            queue.release()

    def note_settled(self) -> None:
        """Every queue wakes, since runs share trees and caps."""
        self._next_settle.set()
        self._next_settle = asyncio.Event()

    def close(self) -> None:
        self._threads.shutdown()
