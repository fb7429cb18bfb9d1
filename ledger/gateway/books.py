"""The way to the ledger, which blocks, and the queue in which each run's calls wait for money."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from typing import TypeVar
from weakref import WeakValueDictionary

from ledger.common.errors import Busy, RuntabError
from ledger.gateway.errors import ClientLeft
from ledger.gateway.flag import Flag
from ledger.gateway.tab import Tab, Timing
from ledger.rules.budget.commands import Check, Command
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
        return await asyncio.get_running_loop().run_in_executor(self._threads, copy_context().run, work, *arguments)

    async def submit(self, tab: Tab, commands: Sequence[Command]) -> Sequence[Receipt | RuntabError]:
        async with self._turn_to_write(tab):
            return await self.in_thread(tab.submit, commands)

    async def admit(
        self, tab: Tab, check: Callable[[], Check], narrow: Callable[[], Awaitable[bool]], gone: Flag
    ) -> Receipt | RuntabError:
        """First come, first served: only the head of a run's queue asks, and `asyncio.Lock` is fair.

        `check` may block. It is called for each try, on the same trip to a thread as the write.
        `narrow` is called when money is short, and says whether there is a new check to try.
        """

        def ask(is_last_try: bool) -> Receipt | RuntabError:
            asked = check()
            return tab.submit([asked.model_copy(update={"least_while_busy": None}) if is_last_try else asked])[0]

        now = asyncio.get_running_loop().time
        deadline, queue = now() + tab.wait_seconds, self._queues.setdefault(tab.run, asyncio.Lock())
        if queue.locked():  # a request that has a mistake need not wait to be told
            await self.in_thread(check)
        try:
            async with gone.interrupts():
                await queue.acquire()
        except TimeoutError:
            raise ClientLeft from None
        try:
            while not gone.is_set:
                settled, is_last_try = self._next_settle, now() >= deadline  # taken first, so that no settle is missed
                async with self._turn_to_write(tab):
                    answer = await self.in_thread(ask, is_last_try)
                if isinstance(answer, Busy) and await narrow():
                    continue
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

    def _turn_to_write(self, tab: Tab) -> asyncio.Semaphore:
        return self._writers.setdefault(tab.run, asyncio.Semaphore(THREADS_FOR_A_RUN))
