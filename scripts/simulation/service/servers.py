"""The real service on the fake loop: its requests come by ASGI, its calls go to the model provider, and it can die."""

import asyncio
import json
import os
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import aiohttp
from aiohttp.client_proto import ResponseHandler

from ledger.common.errors import StoreError
from ledger.service.app import make_app
from ledger.service.service import Service
from scripts.simulation.service.loop import Process
from scripts.simulation.service.provider import Provider, Reply

TAG = "x-claude-code-agent-id"  # names each call: the provider sees it, and the ledger records it as the subagent
SETTINGS = """
prices: {house-model: {input: 7, output: 21, cache_read: 0.7}}
gateway:
  anthropic: {url: "http://provider.invalid", provider: anthropic}
  openai: {url: "http://provider.invalid/v1", provider: openai}
  gemini: {url: "http://provider.invalid", provider: google}
"""


class Answered(NamedTuple):
    status: int  # 0 if the whole answer did not come
    headers: dict[bytes, bytes]
    body: bytes

    @property
    def json(self) -> Any:
        return json.loads(self.body)


class Server:
    def __init__(self, store: str, store_fails: Callable[[str], bool]) -> None:
        """`store_fails` is asked "before" and "after" each commit."""
        self.process, self._service = Process(), Service(store, Path.cwd())
        self._app, database = make_app(self._service), self._service.log.database
        self._gateway, write_lock = self._app.state.gateway._gateway, database.write_lock

        @contextmanager
        def failing(**options: Any) -> Iterator[Any]:
            with write_lock(**options) as locks:
                yield locks
                if self.process.is_dead or store_fails("before"):
                    raise StoreError("the store failed")
            if store_fails("after"):
                raise StoreError("the store's answer was lost")

        database.write_lock = failing
        self.process.start(self._live())

    async def _live(self) -> None:
        async with self._app.state.gateway.lifespan(self._app):
            await asyncio.Future()

    async def drain(self) -> None:
        """Waits for the calls whose clients have left."""
        await self._gateway.drain()

    async def kill(self) -> None:
        self.process.kill()
        while self.process.tasks:
            await asyncio.wait(list(self.process.tasks))
        await self._gateway._session.close()  # as the system closes a dead process's sockets
        self._service.backend.close()

    async def post(
        self, url: str, headers: dict[str, str], body: Any, *, patience: float | None = None, reads: bool = True
    ) -> Answered:
        """The client hangs up once its `patience` is over."""
        path, _, query = url.partition("?")
        data, gone, messages = json.dumps(body).encode(), asyncio.Event(), list[Any]()
        unsent = [{"type": "http.request", "body": data}]
        headers = headers | {"content-length": str(len(data)), "content-type": "application/json"}
        scope = {"type": "http", "method": "POST", "path": path, "query_string": query.encode(), "scheme": "http"}
        scope |= {"headers": [(name.encode(), value.encode()) for name, value in headers.items()]}
        scope |= {"client": ("127.0.0.1", 1), "server": ("127.0.0.1", 2), "http_version": "1.1"}

        async def receive() -> Any:
            if unsent:
                return unsent.pop()
            await gone.wait()
            return {"type": "http.disconnect"}

        async def send(message: Any) -> None:
            if messages and not reads:
                await gone.wait()
            if not gone.is_set():
                messages.append(message)
            if message["type"] == "http.response.body" and not message.get("more_body"):
                gone.set()

        if self.process.is_dead:
            return Answered(0, {}, b"")
        if patience is not None:
            asyncio.get_running_loop().call_later(patience, gone.set)
        await asyncio.wait([request := self.process.start(self._app(scope, receive, send))])
        if request.cancelled() or request.result() or len(messages) < 2 or messages[-1].get("more_body"):
            return Answered(0, {}, b"")
        start, *parts = messages
        return Answered(start["status"], dict(start["headers"]), b"".join(part["body"] for part in parts))


class _Wire(asyncio.Transport):
    """Takes the place of a socket, so that the gateway's own HTTP client reads the provider's bytes."""

    def __init__(self, provider: Provider, reader: ResponseHandler) -> None:
        super().__init__()
        self._provider, self._reader, self._loop = provider, reader, asyncio.get_running_loop()
        self._request, self._is_closed = b"", False

    def write(self, data: Any) -> None:
        self._request += data
        head, is_whole, body = self._request.partition(b"\r\n\r\n")
        headers = dict(re.findall(r"\n(.+?): (.*)\r", f"{head.decode().lower()}\r"))
        if is_whole and len(body) == int(headers["content-length"]):
            self._request = b""
            self._play(self._provider.reply(head.split()[1].decode(), headers[TAG], body))

    def _play(self, reply: Reply) -> None:
        def arrive(data: bytes | None) -> None:
            if data is None:
                self.close()
            elif not self._is_closed:
                self._reader.data_received(data)
                self._play(reply[1:])

        if reply:
            self._loop.call_later(reply[0][0], arrive, reply[0][1])

    def close(self) -> None:
        if not self._is_closed:
            self._is_closed = True
            self._loop.call_soon(self._reader.connection_lost, None)

    abort = close

    def is_closing(self) -> bool:
        return self._is_closed

    def get_write_buffer_size(self) -> int:
        return 0

    def resume_reading(self) -> None:
        pass


@contextmanager
def machine(provider: Provider, is_unreachable: Callable[[], bool]) -> Iterator[None]:
    """In the current folder, with no key or proxy of the real machine's, and no way out but to the provider."""

    async def connect(*_: Any) -> ResponseHandler:
        if is_unreachable():
            raise ConnectionRefusedError
        reader = ResponseHandler(asyncio.get_running_loop())
        reader.connection_made(_Wire(provider, reader))
        return reader

    Path(".runtab").mkdir()
    Path(".runtab/settings.yaml").write_text(SETTINGS)
    keys = {f"{name}_API_KEY": "simulated-key" for name in ("ANTHROPIC", "OPENAI", "GEMINI")}
    own = {name: os.environ[name] for name in ("XDG_CONFIG_HOME", "XDG_CACHE_HOME")} | {"HOME": os.getcwd()}
    with ExitStack() as stack:
        stack.enter_context(patch.dict(os.environ, keys | own, clear=True))
        stack.enter_context(patch.object(aiohttp.TCPConnector, "_create_connection", connect))
        stack.enter_context(patch("ledger.gateway.forwarding.tls_context", lambda: True))  # it is slow to make
        yield
