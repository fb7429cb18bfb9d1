"""An HTTP client light enough to leave the cores to the server, and the submissions that runtab's own would send."""

import asyncio
import json
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from typing import Any
from uuid import uuid4

HOST = "bench"
_LENGTH = re.compile(rb"content-length: (\d+)")


class Connection:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, token: str) -> None:
        self._reader, self._writer, self._token = reader, writer, token

    async def request(self, path: str, body: bytes = b"") -> bytes:
        """A GET or, with a body, a POST. Any status but 200 ends the benchmark."""
        head = f"{'POST' if body else 'GET'} {path} HTTP/1.1\r\nHost: localhost\r\n"
        head += f"Authorization: Bearer {self._token}\r\nContent-Length: {len(body)}\r\n\r\n"
        self._writer.write(head.encode() + body)
        answered = await self._reader.readuntil(b"\r\n\r\n")
        answer = await self._reader.readexactly(int(_LENGTH.findall(answered)[0]))
        if not answered.startswith(b"HTTP/1.1 200"):
            raise RuntimeError(f"{path} failed: {answer.decode()}")
        return answer

    async def ask(self, op: str, **options: object) -> Any:
        return json.loads(await self.request("/v1/commands", json.dumps({"op": op, **options}).encode()))

    async def submit(self, op: str, files: object = None, head: object = None, **options: object) -> Any:
        """The answer, with its details."""
        key = {} if op == "check" and not options.keys() & {"count", "hold"} else {"key": uuid4().hex}
        submitted = {"command": {"op": op, **key, **options}, "files": files or [], "host": HOST, "head": head}
        told = {"wants_summary": op == "check" and bool(files)}  # as the hook does
        (result,) = json.loads(await self.request("/v2/submit", json.dumps([submitted | told]).encode()))
        if result["status"] != 200:
            raise RuntimeError(f"{op} failed: {result['answer']}")
        return result["answer"] | result["details"]

    def close(self) -> None:
        self._writer.close()


async def connect(port: int, token: str) -> Connection:
    return Connection(*await asyncio.open_connection("127.0.0.1", port), token)


@asynccontextmanager
async def connected(port: int, token: str) -> AsyncIterator[Connection]:
    with closing(await connect(port, token)) as connection:
        yield connection
