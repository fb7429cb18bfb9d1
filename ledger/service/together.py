"""Requests that wait at the same time are served together: one trip to a thread, and for commands one commit."""

import asyncio
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import Generic, TypeVar

from ledger.common.errors import Damaged, InvalidInput, Refused, RuntabError, TooNew, Unauthorized
from ledger.engine.boundary import Backend, Request
from ledger.views.answers import Receipt

T = TypeVar("T")
R = TypeVar("R")
Results = list[Receipt | RuntabError]

LARGEST_GROUP = 128
_BEFORE_THE_COMMIT = Damaged, TooNew, Unauthorized, InvalidInput, Refused


class Together(Generic[T, R]):
    """Nobody waits for company: a group is whoever came while the last one was being served."""

    def __init__(self, serve: Callable[[Sequence[T]], Sequence[R | Exception]]) -> None:
        self._serve, self._thread = serve, ThreadPoolExecutor(1)
        self._waiting: list[tuple[T, asyncio.Future[R]]] = []
        self._serving: asyncio.Task[None] | None = None

    async def __call__(self, item: T) -> R:
        answer: asyncio.Future[R] = asyncio.get_running_loop().create_future()
        self._waiting.append((item, answer))
        if not self._serving or self._serving.done():
            self._serving = asyncio.create_task(self._serve_all())
        return await answer

    async def _serve_all(self) -> None:
        loop = asyncio.get_running_loop()
        while group := self._waiting[:LARGEST_GROUP]:
            del self._waiting[:LARGEST_GROUP]
            try:
                results = await loop.run_in_executor(self._thread, self._serve, [item for item, _ in group])
            except Exception as error:
                results = [error] * len(group)
            for (_, answer), result in zip(group, results, strict=True):
                if answer.cancelled():
                    continue
                if isinstance(result, Exception):
                    answer.set_exception(result)
                else:
                    answer.set_result(result)


def commit_together(backend: Backend, submissions: Sequence[Sequence[Request]]) -> list[Results | Exception]:
    """Each submission ends as it would alone. If one spoils the commit, each half is tried by itself."""
    requests = [request for submission in submissions for request in submission]
    try:
        results = iter(backend.submit(requests))
    except Exception as error:
        if len(submissions) == 1 or not _worth_splitting(error, requests):
            return [error] * len(submissions)
        half = len(submissions) // 2
        return commit_together(backend, submissions[:half]) + commit_together(backend, submissions[half:])
    return [list(islice(results, len(submission))) for submission in submissions]


def _worth_splitting(error: Exception, requests: Sequence[Request]) -> bool:
    if isinstance(error, RuntabError):  # the others are the store's own failures, which are the same for everyone
        return isinstance(error, _BEFORE_THE_COMMIT)
    return all(request.command.key for request in requests)  # a fault may have come after the commit
