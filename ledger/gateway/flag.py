"""Something that happens once, and cuts short whatever waits on its behalf."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager


class Flag:
    def __init__(self) -> None:
        self.is_set = False
        self._waits: set[asyncio.Timeout] = set()

    def set(self) -> None:
        self.is_set = True
        for wait in self._waits:
            if not wait.expired():
                wait.reschedule(0)

    @asynccontextmanager
    async def interrupts(self, seconds: float | None = None) -> AsyncIterator[None]:
        """Like `asyncio.timeout`, but the time is also up once the flag is set. No task is cancelled from outside."""
        if self.is_set:
            raise TimeoutError
        async with asyncio.timeout(seconds) as wait:
            self._waits.add(wait)
            try:
                yield
            finally:
                self._waits.remove(wait)
