"""The client's side of a call. The call goes on without the client, so writing to one that has left does nothing."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager, nullcontext
from time import monotonic

from starlette.datastructures import Headers
from starlette.types import Message, Receive, Scope, Send

from ledger.gateway.encodings import require_within_limit
from ledger.gateway.errors import ClientLeft
from ledger.gateway.waiting import StopEvent

Write = Callable[[bytes, bool], Awaitable[None]]  # the data, and whether it is the last


class Downstream:
    def __init__(self, scope: Scope, receive: Receive, send: Send, patience: float) -> None:
        self.headers, self.gone, self.has_begun = Headers(scope=scope), StopEvent(), False
        self._receive, self._send, self._patience = receive, send, patience
        self.told: dict[str, str] = {}  # the gateway's own headers, for whichever answer comes
        self._has_asked = asyncio.Event()
        self._waiting_since: float | None = None

    async def attend(self) -> None:
        """Until the client has its answer, leaves or is dropped. The server then aborts an unfinished answer."""
        try:
            async with self.gone.interrupts():
                await self._has_asked.wait()
                while (await self._receive())["type"] != "http.disconnect":
                    pass
        except TimeoutError:
            pass
        finally:
            self.gone.set()

    async def body(self) -> bytes:
        require_within_limit(int(self.headers.get("content-length", 0)))
        parts, size, has_more = [], 0, True
        try:
            async with self.gone.interrupts():
                while has_more:
                    message = await self._receive()
                    if message["type"] == "http.disconnect":
                        raise ClientLeft
                    parts.append(message.get("body", b""))
                    require_within_limit(size := size + len(parts[-1]))
                    has_more = message.get("more_body", False)
        except TimeoutError:
            raise ClientLeft from None
        self._has_asked.set()
        return b"".join(parts)

    async def begin(self, status: int, headers: Iterable[tuple[bytes, bytes]]) -> None:
        self.has_begun = True
        own = [(name.encode(), value.encode()) for name, value in self.told.items()]
        async with self.writing():
            await self._pass({"type": "http.response.start", "status": status, "headers": [*headers, *own]})

    async def write(self, data: bytes, *, is_last: bool = False) -> None:
        async with self.writing() as write:
            await write(data, is_last)

    @asynccontextmanager
    async def writing(self) -> AsyncIterator[Write]:
        """For any number of writes, which then share one timer. The block ends early if the client is gone."""
        self._watch()
        was_gone = self.gone.is_set
        try:
            async with nullcontext() if was_gone else self.gone.interrupts():
                yield self._write
        except TimeoutError:
            if was_gone or not self.gone.is_set:  # then it is the upstream that timed out
                raise
        finally:
            self._timer.cancel()

    def _write(self, data: bytes, is_last: bool) -> Awaitable[None]:
        return self._pass({"type": "http.response.body", "body": data, "more_body": not is_last})

    async def _pass(self, message: Message) -> None:
        """The server makes this wait while its buffer is full."""
        if self.gone.is_set:
            return
        self._waiting_since = monotonic()
        try:
            await self._send(message)
        except OSError:
            self.gone.set()
        finally:
            self._patience -= monotonic() - self._waiting_since
            self._waiting_since = None

    def _watch(self) -> None:
        """A client that uses up our patience is dropped. It cannot do so before the timer is due."""
        left = self._patience - (monotonic() - self._waiting_since if self._waiting_since else 0)
        if left <= 0:
            self.gone.set()
        self._timer = asyncio.get_running_loop().call_later(max(left, 0.1), self._watch)
