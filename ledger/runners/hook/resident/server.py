"""The resident process: it has runtab loaded, and hands each hook's call to a worker that it has forked.

A call's folder and environment belong to a whole process, and libpq and OpenSSL read them too. So workers are
processes, with one call at a time. This one opens no ledger, so no connection crosses a fork.
"""

import gc
import os
import select
import signal
import socket
import sys
import sysconfig
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from ledger.runners.hook.resident.address import PACKAGE
from ledger.system.variables import seconds_in

IDLE_SECONDS = 600.0
MOST_BUSY = 32  # past this, a hook does the work itself
MOST_IDLE = 4


class Listener(NamedTuple):
    socket: socket.socket
    path: str
    inode: int

    def is_reachable(self) -> bool:
        with suppress(OSError):
            return os.stat(self.path).st_ino == self.inode
        return False

    def withdraw(self) -> None:
        if self.is_reachable():  # else the files are its successor's
            for path in (f"{self.path}.pid", self.path):
                with suppress(OSError):
                    os.unlink(path)


class Worker(NamedTuple):
    pid: int
    channel: socket.socket  # a hook's connection goes down it, and a byte comes back when the call is done


class Resident:
    def __init__(self, listener: Listener, work: Callable[[socket.socket], None]) -> None:
        self._listener, self._work = listener, work
        self._idle: list[Worker] = []
        self._busy: dict[Worker, socket.socket] = {}

    def serve(self, idle_seconds: float) -> None:
        last_call = time.monotonic()
        try:
            while self._busy or (self._listener.is_reachable() and time.monotonic() - last_call < idle_seconds):
                ready = self._wait()
                for worker, hook in list(self._busy.items()):
                    if worker.channel.fileno() in ready:
                        self._release(worker, keep=_is_done(worker))
                    elif hook.fileno() in ready:  # the hook has given up, and may need a lock that the worker holds
                        self._release(worker, keep=False)
                if self._listener.socket.fileno() in ready:
                    self._hand_over(self._listener.socket.accept()[0])
                    last_call = time.monotonic()
        finally:
            self._listener.withdraw()
            for worker in (*self._idle, *self._busy):
                _end(worker)

    def _wait(self) -> set[int]:
        watched = select.poll()
        watched.register(self._listener.socket, select.POLLIN)
        for worker, hook in self._busy.items():
            watched.register(worker.channel, select.POLLIN)
            watched.register(hook, select.POLLHUP)
        return {file for file, _ in watched.poll(1000)}

    def _hand_over(self, hook: socket.socket) -> None:
        if len(self._busy) >= MOST_BUSY:
            hook.close()
            return
        worker = self._idle.pop() if self._idle else self._fork(hook)  # the last to finish is the warmest
        self._busy[worker] = hook
        with suppress(OSError):  # it has died, as its channel will show
            socket.send_fds(worker.channel, [b"."], [hook.fileno()])

    def _release(self, worker: Worker, *, keep: bool) -> None:
        self._busy.pop(worker).close()
        if not keep:
            _end(worker)
            return
        self._idle.append(worker)
        if len(self._idle) > MOST_IDLE:
            _end(self._idle.pop(0))

    def _fork(self, hook: socket.socket) -> Worker:
        ours, theirs = socket.socketpair()
        if pid := os.fork():
            theirs.close()
            return Worker(pid, ours)
        try:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            channels = [worker.channel for worker in (*self._idle, *self._busy)]
            for inherited in (self._listener.socket, hook, ours, *channels, *self._busy.values()):
                inherited.close()
            self._work(theirs)
        finally:
            os._exit(0)


def _is_done(worker: Worker) -> bool:
    with suppress(OSError):
        return bool(worker.channel.recv(1))
    return False


def _end(worker: Worker) -> None:
    os.kill(worker.pid, signal.SIGKILL)
    os.waitpid(worker.pid, 0)
    worker.channel.close()


def _code_version() -> list[object]:
    """Changes with any file of runtab, and when a library is installed or removed."""
    version: list[object] = [os.stat(sysconfig.get_path("purelib")).st_mtime_ns]
    folders = [PACKAGE]
    for folder in folders:
        for entry in os.scandir(folder):
            if not entry.is_dir():
                version.append((entry.path, entry.stat().st_ctime_ns, entry.stat().st_size))
            elif entry.name != "__pycache__":
                folders.append(entry.path)
    return version


def main(file: str, path: str, inode: str) -> None:
    listener, loaded = Listener(socket.socket(fileno=int(file)), path, int(inode)), _code_version()
    os.chdir("/")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    gc.set_threshold(100_000)  # as in every command
    from ledger.runners.hook.resident import (
        worker as resident_worker,  # after the version is taken, so that no change goes unseen
    )

    def is_current() -> bool:
        with suppress(OSError):
            if _code_version() == loaded:
                return True
        listener.withdraw()
        return False

    resident_worker.load()
    gc.freeze()  # a collection in a worker would copy every page that it shares
    resident = Resident(listener, lambda channel: resident_worker.work(channel, is_current))
    resident.serve(seconds_in("RUNTAB_RESIDENT_SECONDS", IDLE_SECONDS) or IDLE_SECONDS)


if __name__ == "__main__":
    main(*sys.argv[1:])
