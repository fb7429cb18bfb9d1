"""An event loop on a fake clock, with no threads and no sockets, so that a seed fixes all that happens on it."""

import asyncio
import sys
import time
from collections.abc import Callable, Coroutine, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar, copy_context
from random import Random
from selectors import SelectSelector
from typing import Any
from unittest.mock import patch

import time_machine

LONGEST_TRIP = 0.02  # seconds, to a thread or back


class Process:
    """The tasks of one server, so that they can die together."""

    def __init__(self) -> None:
        self.is_dead, self.tasks = False, dict[asyncio.Task[Any], None]()
        self._context = copy_context()
        self._context.run(_process.set, self)

    def start(self, work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        return self._context.run(asyncio.create_task, work)

    def kill(self) -> None:
        """Whatever its tasks then try to tidy up never reaches a thread, and so never the store."""
        self.is_dead = True
        for task in list(self.tasks):
            task.cancel()


_process: ContextVar[Process | None] = ContextVar("process", default=None)


class _Skipping(SelectSelector):
    def __init__(self, skip: Callable[[float], None]) -> None:
        super().__init__()
        self._skip = skip

    def select(self, timeout: float | None = None) -> list[Any]:
        assert timeout is not None, "every task waits, and no timer is set"
        if timeout:
            self._skip(timeout)
        return []


class Loop(asyncio.SelectorEventLoop):
    """When every task waits, it skips to the next timer. Work for a thread is done on it, after a random delay."""

    def __init__(self, chance: Random, start: float) -> None:
        super().__init__(_Skipping(self._skip))
        self._chance, self._start, self._elapsed = chance, start, 0.0

    def run(self, main: Coroutine[Any, Any, None]) -> None:
        """An error that no task catches ends it too, as one in a callback."""

        def fail(loop: object, context: dict[str, Any]) -> None:
            if not ended.done():
                ended.set_exception(context.get("exception") or AssertionError(context["message"]))

        async def finish() -> None:
            await main
            ended.set_result(None)

        ended = self.create_future()
        self.set_exception_handler(fail)
        task = self.create_task(finish())
        task.add_done_callback(lambda task: task.result())
        self.run_until_complete(ended)

    def time(self) -> float:
        return self._elapsed

    def now(self) -> float:
        return self._start + self._elapsed

    def create_task(self, coro: Any, **options: Any) -> asyncio.Task[Any]:
        task = super().create_task(coro, **options)
        if process := _process.get():
            process.tasks[task] = None
            task.add_done_callback(process.tasks.pop)
            if process.is_dead:
                task.cancel()
        return task

    def run_in_executor(self, executor: Any, func: Any, *args: Any) -> asyncio.Future[Any]:
        future, process = self.create_future(), _process.get()

        def work() -> None:
            if process and process.is_dead:
                future.cancel()
                return
            try:
                outcome = future.set_result, func(*args)
            except Exception as error:
                outcome = future.set_exception, error
            self.call_later(self._trip(), lambda: future.done() or outcome[0](outcome[1]))

        self.call_later(self._trip(), work)
        return future

    @contextmanager
    def in_charge(self) -> Iterator[None]:
        """Of every clock, and of Starlette's threads."""
        with ExitStack() as stack:
            self._wall = stack.enter_context(time_machine.travel(self._start, tick=False))
            stack.enter_context(
                patch("anyio.to_thread.run_sync", lambda work, *args, **_: asyncio.to_thread(work, *args))
            )
            for name, module in list(sys.modules.items()):
                if name.startswith(("ledger.", "aiohttp.")) and vars(module).get("monotonic") is time.monotonic:
                    stack.enter_context(patch.object(module, "monotonic", self.time))
            yield

    def _trip(self) -> float:
        return LONGEST_TRIP * self._chance.random() ** 3

    def _skip(self, seconds: float) -> None:
        self._elapsed += seconds
        self._wall.move_to(self.now())
