"""Parses the files of a large first read on every core.

Workers only move bookmarks. The scan follows close behind them. It finds the same sessions and gaps as it would alone,
and itself reads whatever a worker did not deliver.
"""

import gc
import os
import signal
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from ledger.system import cache
from ledger.transcripts.reader import Bookmarks, TranscriptReader, bookmarks_type

BYTES_A_WORKER = 8_000_000  # less is read sooner than a process starts and reports back
MOST_WORKERS = 8
_PACKET = 32 * 1024  # each write wakes the other side


@contextmanager
def read_ahead(reader: TranscriptReader, files: list[Path], meanwhile: Callable[[], object]) -> Iterator[None]:
    """This process does `meanwhile` as the workers begin. With little to read, or one core, nothing happens."""
    sizes = dict(_unread(reader, files))
    workers = min(_cores(), MOST_WORKERS, len(sizes), sum(sizes.values()) // BYTES_A_WORKER)
    with ExitStack() as stack:
        if workers > 1:
            gc.freeze()  # or a worker's collector would copy every page that it shares with this process
            stack.callback(gc.freeze)  # nor need Python search all that was loaded as it exits
            with suppress(OSError):  # the machine allows no more processes
                for share in _shares(sizes, workers):
                    share.sort(key=str)  # about the order of the scan
                    reader.expect(share, stack.enter_context(_worker(reader, share)))
            meanwhile()
        yield


def _unread(reader: TranscriptReader, files: list[Path]) -> Iterator[tuple[Path, int]]:
    for file in files:
        with suppress(OSError):  # the scan reports it
            if size := reader.unread(file):
                yield file, size


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _shares(sizes: dict[Path, int], workers: int) -> list[list[Path]]:
    """Largest first, each to the worker that has least so far."""
    shares: list[list[Path]] = [[] for _ in range(workers)]
    loads = [0] * workers
    for file in sorted(sizes, key=sizes.__getitem__, reverse=True):
        least = loads.index(min(loads))
        shares[least].append(file)
        loads[least] += sizes[file]
    return shares


@contextmanager
def _worker(reader: TranscriptReader, files: list[Path]) -> Iterator[Iterator[Bookmarks]]:
    """A pipe of its own, unlike a pool's queue, lets neither side wait for one that has died."""
    kind, (out, into) = bookmarks_type(reader.formats), os.pipe()
    with open(out, "rb") as lines:
        with open(into, "wb", buffering=0) as pipe:
            if not (pid := os.fork()):
                try:
                    lines.close()
                    _work(reader, files, pipe)
                finally:
                    os._exit(0)
        try:
            yield (cache.decode(line[:-1], kind) or {} for line in lines)
        finally:
            with suppress(ProcessLookupError, ChildProcessError):  # where SIGCHLD is ignored, it leaves no trace
                os.kill(pid, signal.SIGKILL)
                os.waitpid(pid, 0)


def _work(reader: TranscriptReader, files: list[Path], pipe: BinaryIO) -> None:
    """Sends a line for each file, and reads on while the pipe is full."""
    unsent = bytearray()
    os.set_blocking(pipe.fileno(), False)
    for file in files:
        reader.bookmarks.clear()
        reader.parse(file)
        with suppress(UnicodeError):  # a text cannot go in a bookmark
            unsent += cache.encode(reader.bookmarks)
        unsent += b"\n"
        if len(unsent) > _PACKET:
            del unsent[: pipe.write(unsent) or 0]
    os.set_blocking(pipe.fileno(), True)
    while unsent:
        del unsent[: pipe.write(unsent)]
