"""The floor for a gateway: runtab's own server and HTTP client, passing bytes on without reading them."""

import aiohttp
import uvicorn
from starlette.requests import Request
from starlette.types import Receive, Scope, Send

from ledger.service.protocol import BoundedHeads


def serve(port: int, upstream: str) -> None:
    session: aiohttp.ClientSession

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        nonlocal session
        if scope["type"] == "lifespan":
            session = aiohttp.ClientSession(upstream, auto_decompress=False)
            return
        request = Request(scope, receive)
        headers = {name: value for name, value in request.headers.items() if name != "host"}
        async with session.post(scope["path"], data=await request.body(), headers=headers) as answer:
            kind = b"content-type", answer.content_type.encode()
            await send({"type": "http.response.start", "status": answer.status, "headers": [kind]})
            async for chunk in answer.content.iter_any():
                await send({"type": "http.response.body", "body": chunk, "more_body": True})
        await send({"type": "http.response.body"})

    uvicorn.run(app, port=port, http=BoundedHeads, ws="none", proxy_headers=False, access_log=False)
