"""How long the gateway waits for anything, and what cuts a wait short."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import NamedTuple


class Timing(NamedTuple):
    """In seconds."""

    poll: float = 0.5  # between tries, while another process holds the money
    renewal: float = 30  # a call that is quicker makes only two commits
    hold: int = 120  # so long after a gateway dies, its calls become unknown costs
    connect: float = 30
    counting: float = 3  # for the provider to count a prompt
    silence: float = 7200  # from the upstream, as while it writes a long answer that is not streamed
    linger: float = 2  # for whatever follows an answer's last event
    reader: float = 120  # in all, for a client to take one answer
    settle: float = 60  # that an answer's end waits for the ledger
    retry: float = 3600  # that a settle is tried for


class StopEvent:
    """Something that happens once, and cuts short whatever waits on its behalf."""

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
        """Like `asyncio.timeout`, but the time is also up once this is set. No task is cancelled from outside."""
        if self.is_set:
            raise TimeoutError
        async with asyncio.timeout(seconds) as wait:
            self._waits.add(wait)
            try:
                yield
            finally:
                self._waits.remove(wait)
