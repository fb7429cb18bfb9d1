"""A queue that is served in groups, one group at a time, for callers in threads and on the event loop."""

import asyncio
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from threading import Condition
from typing import Generic, TypeVar, cast

T = TypeVar("T")
R = TypeVar("R")

LARGEST_GROUP = 128


@dataclass(slots=True)
class _Ticket(Generic[T, R]):
    item: T
    result: R | Exception | None = None
    is_served: bool = False


class GroupQueue(Generic[T, R]):
    """Nobody waits for company: a group is whoever came while the last one was being served.

    A thread that finds nobody serving does so itself. Those that must be served alone take turns with the groups, so
    any number of them delays a group by one.
    """

    def __init__(self, serve: Callable[[Sequence[T]], Sequence[R | Exception]]) -> None:
        self._serve = serve
        self._sharing: deque[_Ticket[T, R]] = deque()
        self._alone: deque[_Ticket[T, R]] = deque()
        self._changed, self._is_serving, self._last_was_alone = Condition(), False, False
        self._awaited: deque[tuple[_Ticket[T, R], asyncio.Future[R]]] = deque()
        self._thread = ThreadPoolExecutor(1)  # it waits for all the callers on the event loop
        self._answering: asyncio.Task[None] | None = None

    def wait(self, item: T, *, alone: bool = False) -> R:
        """For a thread."""
        ticket: _Ticket[T, R] = _Ticket(item)
        (self._alone if alone else self._sharing).append(ticket)
        self._serve_until(ticket)
        if isinstance(ticket.result, Exception):
            raise ticket.result
        return cast(R, ticket.result)

    async def __call__(self, item: T) -> R:
        ticket: _Ticket[T, R] = _Ticket(item)
        answer: asyncio.Future[R] = asyncio.get_running_loop().create_future()
        self._sharing.append(ticket)
        self._awaited.append((ticket, answer))
        if not self._answering or self._answering.done():
            self._answering = asyncio.create_task(self._answer_all())
        return await answer

    async def _answer_all(self) -> None:
        loop, awaited = asyncio.get_running_loop(), self._awaited
        while awaited:
            await loop.run_in_executor(self._thread, self._serve_until, awaited[0][0])
            while awaited and awaited[0][0].is_served:
                ticket, answer = awaited.popleft()
                if answer.cancelled():
                    continue
                if isinstance(ticket.result, Exception):
                    answer.set_exception(ticket.result)
                else:
                    answer.set_result(cast(R, ticket.result))

    def _serve_until(self, ticket: _Ticket[T, R]) -> None:
        while True:
            with self._changed:
                while self._is_serving and not ticket.is_served:
                    self._changed.wait()
                if ticket.is_served:
                    return
                self._is_serving, group = True, self._next_group()
            results: Sequence[R | Exception] = [InterruptedError()] * len(group)
            try:
                results = self._serve([each.item for each in group])
            except Exception as error:
                results = [error] * len(group)
            finally:
                with self._changed:
                    self._is_serving = False
                    self._changed.notify_all()
                    for each, result in zip(group, results, strict=True):
                        each.result, each.is_served = result, True

    def _next_group(self) -> list[_Ticket[T, R]]:
        self._last_was_alone = bool(self._alone) and not (self._last_was_alone and self._sharing)
        if self._last_was_alone:
            return [self._alone.popleft()]
        return [self._sharing.popleft() for _ in range(min(len(self._sharing), LARGEST_GROUP))]
