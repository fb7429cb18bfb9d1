"""The floor for a gateway: runtab's own server, framework and HTTP client, with no token, prices or ledger."""

import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import aiohttp
import uvicorn
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import StreamingResponse
from starlette.routing import Route

from ledger.service.server import BoundedHeads


def serve(port: int, upstream: str, reads: bool) -> None:
    """One that reads parses the request, and the events that have usage. One that does not only copies bytes."""

    @asynccontextmanager
    async def lifespan(app: Starlette) -> AsyncIterator[dict[str, object]]:
        async with aiohttp.ClientSession(upstream, auto_decompress=False) as session:
            yield {"session": session}

    async def messages(request: Request) -> StreamingResponse:
        body = await request.body()
        if reads:
            json.loads(body)
        headers = {name: value for name, value in request.headers.items() if name != "host"}
        answer = await request.state.session.post(request.scope["path"], data=body, headers=headers)
        chunks = answer.content.iter_any()
        return StreamingResponse(_scanned(chunks) if reads else chunks, answer.status, media_type=answer.content_type)

    app = Starlette(routes=[Route("/v1/messages", messages, methods=["POST"])], lifespan=lifespan)
    uvicorn.run(app, port=port, http=BoundedHeads, ws="none", proxy_headers=False, access_log=False)


async def _scanned(chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    unfinished = b""
    async for chunk in chunks:
        *events, unfinished = (unfinished + chunk).split(b"\n\n")
        for event in events:
            if b'"usage"' in event:
                json.loads(event.partition(b"data:")[2])
        yield chunk
