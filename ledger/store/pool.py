"""Connections that threads share, and that never cross a fork."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from queue import Empty, SimpleQueue
from typing import Any, Generic, Protocol, TypeVar
from weakref import WeakSet, finalize

from ledger.common.errors import StoreError

SIZE = 8


class Closable(Protocol):
    def close(self) -> None: ...


C = TypeVar("C", bound=Closable)


class _Slots:
    """A semaphore. The standard one is written in Python, and takes several times as long."""

    def __init__(self, count: int) -> None:
        self._free: SimpleQueue[None] = SimpleQueue()
        self.release(count)

    def acquire(self, timeout: float | None = None) -> bool:
        try:
            self._free.get(timeout=timeout)
        except Empty:
            return False
        return True

    def release(self, count: int = 1) -> None:
        for _ in range(count):
            self._free.put(None)


class Pool(Generic[C]):
    """Opens a connection only when the others are busy. Writers queue without one, so readers never wait for them."""

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._idle: list[C] = []
        self._lent: dict[int, C] = {}
        self._slots, self._writer = _Slots(SIZE), threading.RLock()
        finalize(self, _close, self._idle)
        with _registry:
            _pools.add(self)

    @property
    def held(self) -> C | None:
        """The connection that this thread has borrowed."""
        return self._lent.get(threading.get_ident())

    @contextmanager
    def borrow(self, connect: Callable[[], C], usable: Callable[[C], bool], *, write: bool) -> Iterator[C]:
        taken, thread = [], threading.get_ident()
        try:
            for lock in (self._writer, self._slots) if write else (self._slots,):
                if not lock.acquire(timeout=self._timeout):
                    raise StoreError(
                        f"another thread kept the ledger for over {self._timeout:g} s; nothing was recorded"
                    )
                taken.append(lock)
            connection = self._lent[thread] = self._reuse(usable) or connect()
            try:
                yield connection
            finally:
                self._idle.append(self._lent.pop(thread))
        finally:
            for lock in reversed(taken):
                lock.release()

    def close(self) -> None:
        _close(self._idle)

    def _reuse(self, usable: Callable[[C], bool]) -> C | None:
        with suppress(IndexError):
            while not usable(connection := self._idle.pop()):
                connection.close()
            return connection
        return None

    def _drain(self) -> None:
        self._writer.acquire()
        for _ in range(SIZE - bool(self.held)):
            self._slots.acquire()
        _close([*self._idle, *self._lent.values()])

    def _resume(self, in_child: bool) -> None:
        if in_child:  # the old one would wake threads that the child does not have
            self._slots = _Slots(0)
        self._slots.release(SIZE - bool(self.held))
        self._writer.release()


def _close(connections: list[C]) -> None:
    with suppress(IndexError):
        while True:
            connections.pop().close()


# A child would believe that it holds its parent's file locks, and writes that it was told are durable could vanish.
# So every connection closes just before a fork, and each side opens its own.
_pools: WeakSet[Pool[Any]] = WeakSet()
_registry = threading.Lock()
_drained: list[Pool[Any]] = []


def _before_fork() -> None:
    _registry.acquire()
    for pool in list(_pools):
        pool._drain()
        _drained.append(pool)


def _after_fork(in_child: bool = False) -> None:
    while _drained:
        _drained.pop()._resume(in_child)
    _registry.release()


os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=lambda: _after_fork(True))
