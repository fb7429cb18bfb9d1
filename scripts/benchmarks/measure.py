"""Timing side by side, and the table that it ends in."""

import os
import sqlite3
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple, TypeVar

K = TypeVar("K")


class Row(NamedTuple):
    work: str
    measured: str
    target: str = ""
    met: bool = True


Rows = Iterator[Row]


def at_most(work: str, ratio: float, bound: float, of: str) -> Row:
    return Row(work, f"{ratio:.2f}× {of}", f"≤ {bound:g}×", ratio <= bound)


def at_least(work: str, ratio: float, bound: float, of: str) -> Row:
    return Row(work, f"{ratio:.2f}× {of}", f"≥ {bound:g}×", ratio >= bound)


def interleaved(
    contenders: Mapping[K, Callable[[], object]],
    rounds: int,
    times: int = 1,
    clock: Callable[[], float] = time.perf_counter,
) -> dict[K, float]:
    """Each one's median seconds a call. They take turns, so that the machine's moods fall on all alike."""
    taken: dict[K, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, work in contenders.items():
            start = clock()
            for _ in range(times):
                work()
            taken[name].append((clock() - start) / times)
    return {name: statistics.median(seconds) for name, seconds in taken.items()}


class Command:
    """A whole process, and the most memory that it has ever used."""

    def __init__(self, *argv: str | Path, stdin: str = "", **env: str) -> None:
        self._argv, self._stdin, self._env = argv, stdin.encode(), os.environ | env
        self.output = b""

    def __call__(self, *before: str) -> None:
        argv = [*before, *self._argv]
        self.output = subprocess.run(argv, input=self._stdin, env=self._env, stdout=subprocess.PIPE, check=True).stdout

    def with_memory(self) -> None:
        # Through a small parent: a child's peak counts that of the process which forked it.
        self("python", "-S", "-c", _PEAK)
        self.output, _, peak = self.output.rstrip().rpartition(b"\n")
        self._megabytes = int(peak) * 1024 / 1e6

    def memory_row(self, work: str) -> Row:
        return Row(f"{work}: memory", f"{self._megabytes:.0f} MB", "< 150 MB", self._megabytes < 150)


_PEAK = """import os, sys
_, status, used = os.wait4(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ), 0)
print(used.ru_maxrss)
sys.exit(bool(status))"""


def floor() -> Callable[[], object]:
    """One raw insert and commit of 300 bytes, as durable as the ledger's."""
    connection = sqlite3.connect("floor.db", isolation_level=None)
    connection.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE t (x)")
    return lambda: connection.execute("INSERT INTO t VALUES (?)", [b"x" * 300])
