"""Parses the files of a large first read on every core.

Workers only move bookmarks. The scan that follows finds the same sessions and gaps as it would alone, and itself reads
whatever a worker did not deliver.
"""

import gc
import os
import signal
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from ledger.system import cache
from ledger.transcripts.reader import TranscriptReader, bookmarks_type

if TYPE_CHECKING:
    from multiprocessing.connection import Connection

BYTES_A_WORKER = 8_000_000  # less is read sooner than a process starts and reports back
MOST_WORKERS = 8


def read_ahead(reader: TranscriptReader, files: list[Path], meanwhile: Callable[[], object]) -> None:
    """This process does `meanwhile` as the workers read. With little to read, or one core, nothing happens."""
    sizes = dict(_unread(reader, files))
    workers = min(_cores(), MOST_WORKERS, len(sizes), sum(sizes.values()) // BYTES_A_WORKER)
    if workers < 2:
        return
    gc.freeze()  # or a worker's collector would copy every page that it shares with this process
    with ExitStack() as stack:
        results = []
        with suppress(OSError):  # the machine allows no more processes
            for share in _shares(sizes, workers):
                results.append(stack.enter_context(_worker(reader, share)))
        meanwhile()
        for result in results:
            with suppress(EOFError, OSError):  # it was killed
                reader.adopt(cache.decode(result.recv_bytes(), bookmarks_type(reader.formats)) or {})
    gc.freeze()  # nor need Python search all that was loaded as it exits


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
def _worker(reader: TranscriptReader, files: list[Path]) -> Iterator["Connection"]:
    """A pipe of its own, unlike a pool's queue, lets neither side wait for one that has died."""
    import multiprocessing  # small inputs do not pay for it

    result, sender = multiprocessing.Pipe(duplex=False)

    def work() -> None:
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # no traceback from each worker
        result.close()
        for file in files:
            reader.parse(file)
        with suppress(BrokenPipeError, UnicodeError):  # nobody waits, or a text cannot go in a bookmark
            sender.send_bytes(cache.encode(reader.bookmarks))

    process = multiprocessing.get_context("fork").Process(target=work)
    with result:
        with sender:
            process.start()
        try:
            yield result
        finally:
            process.kill()
            process.join()
