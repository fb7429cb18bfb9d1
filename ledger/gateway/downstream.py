"""The client's side of a call. The call goes on without the client, so writing to one that has left does nothing."""

import asyncio
from collections.abc import Iterable

from starlette.datastructures import Headers
from starlette.types import Message, Receive, Scope, Send

from ledger.gateway.encodings import require_within_limit
from ledger.gateway.errors import ClientLeft
from ledger.gateway.flag import Flag


class Downstream:
    def __init__(self, scope: Scope, receive: Receive, send: Send, patience: float) -> None:
        self.headers, self.gone, self.has_begun = Headers(scope=scope), Flag(), False
        self._receive, self._send, self._patience = receive, send, patience
        self._has_asked = asyncio.Event()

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
        await self._pass({"type": "http.response.start", "status": status, "headers": list(headers)})

    async def write(self, data: bytes, *, is_last: bool = False) -> None:
        await self._pass({"type": "http.response.body", "body": data, "more_body": not is_last})

    async def _pass(self, message: Message) -> None:
        """The server makes this wait while its buffer is full. A client that uses up our patience is dropped."""
        now = asyncio.get_running_loop().time
        began = now()
        try:
            async with self.gone.interrupts(self._patience):
                await self._send(message)
        except OSError:  # a timeout is one too
            self.gone.set()
        self._patience -= now() - began
