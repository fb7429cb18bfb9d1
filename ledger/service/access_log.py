"""What happens around every request: a line in the log, a latency sample, and the limit on failed sign-ins."""

import asyncio
import logging
from collections import Counter
from contextvars import ContextVar
from dataclasses import dataclass
from time import monotonic

from prometheus_client import Histogram
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ledger.common.text import plain

MOST_FAILURES, WINDOW_SECONDS, PENALTY_SECONDS = 10, 60, 2

logger = logging.getLogger("runtab.service")


@dataclass
class LogEntry:
    token: str = "-"
    failed: bool = False
    status: int = 500


# `Service` fills it in, so a token counts the same in a header, a form or a cookie.
log_entry: ContextVar[LogEntry] = ContextVar("log_entry")


class FailedSignIns:
    """By address. All counts start afresh together, so they cannot pile up."""

    def __init__(self) -> None:
        self._counts, self._ends = Counter[str](), 0.0

    def one_too_many(self, address: str, now: float) -> bool:
        if now >= self._ends:
            self._counts, self._ends = Counter(), now + WINDOW_SECONDS
        self._counts[address] += 1
        return self._counts[address] > MOST_FAILURES


class AccessLog:
    """Only a request that has itself failed is slowed, and it holds no thread, so a valid token never suffers."""

    def __init__(self, app: ASGIApp, latency: Histogram) -> None:
        self._app, self._latency, self._failures = app, latency, FailedSignIns()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        start, address, entry = monotonic(), (scope["client"] or "-")[0], LogEntry()
        log_entry.set(entry)

        async def answer(message: Message) -> None:
            if message["type"] == "http.response.start":
                entry.status = message["status"]
                if entry.failed and self._failures.one_too_many(address, start):
                    message["headers"] = [*message["headers"], (b"retry-after", b"%d" % WINDOW_SECONDS)]
                    await asyncio.sleep(PENALTY_SECONDS)
            await send(message)

        try:
            await self._app(scope, receive, answer)
        finally:
            # The route, and never the URL as it was sent: that may hold a secret, and has no end of values.
            seconds, route = monotonic() - start, getattr(scope.get("route"), "path", "other")
            self._latency.labels(route, entry.status).observe(seconds)
            if (route, entry.status) != ("/healthz", 200):
                line = f"{address} {entry.token} {scope['method']} {route} {entry.status} {seconds * 1000:.0f}ms"
                logger.info(plain(line))
