"""A server that starts on a year's ledger: its first page, and its checks while readers wait for the projection."""

import statistics
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import cycle, islice
from threading import Event

from scripts.benchmarks import year
from scripts.benchmarks.measure import Row, Rows, at_most, interleaved
from tests.support.postgres import Server
from tests.support.service import Served, served

READERS, CHECKS, PAUSE_SECONDS = 40, 200, 0.02
_READS = "/", "/metrics", "/spend.csv", "/runs", "/metrics"
_AUDITOR, _RUNNER = year.secret("auditor"), year.secret(year.RUNNER)


def cold() -> Rows:
    yield from _starting("SQLite", year.on_sqlite())
    with Server() as server:
        yield from _starting("PostgreSQL", year.on_postgres(server.new_database()))


def _starting(name: str, store: str) -> Rows:
    with served(store) as server:
        began = time.perf_counter()
        yield _first_page(f"{name}: the first page, with no projection", server, 503)
        server.command(_RUNNER, "start", run="now", minutes=10_000)
        with _readers(server):
            waiting = _checks(server)
        if _is_built(server):
            raise RuntimeError("the projection was built before the checks were over; raise BENCH_RUNS")
        while not _is_built(server):
            time.sleep(1)
        yield Row("building it, in the background", f"{time.perf_counter() - began:.0f} s")
        idle, work = _checks(server), f"a check while {READERS} readers wait for that"
        yield at_most(work, statistics.median(waiting) / statistics.median(idle), 2, "its idle time")
        yield Row("the slowest of them", f"{max(waiting) * 1000:.0f} ms, and {max(idle) * 1000:.0f} ms when idle")
        server.stop()
        server.start()
        yield _first_page("the first page after a restart", server, 200)
        warm = interleaved({"page": lambda: _get(server, "/"), "metrics": lambda: _get(server, "/metrics")}, rounds=5)
        yield Row("that page, and `/metrics`, from then on", " and ".join(f"{s * 1000:.0f} ms" for s in warm.values()))


def _get(server: Served, path: str, status: int = 200) -> bytes:
    if (answer := server.request(path, _AUDITOR)).status != status:
        raise RuntimeError(f"{path} answered {answer.status}")
    return answer.body


def _first_page(work: str, server: Served, status: int) -> Row:
    (seconds,) = interleaved({work: lambda: _get(server, "/", status)}, rounds=1).values()
    return Row(work, f"{seconds:.2f} s", "≤ 1 s", seconds <= 1)


def _is_built(server: Served) -> bool:
    return b"runtab_projection_progress_ratio 1.0" in _get(server, "/metrics")


def _checks(server: Served) -> list[float]:
    taken = []
    for _ in range(CHECKS):
        time.sleep(PAUSE_SECONDS)
        start = time.perf_counter()
        answer = server.command(_RUNNER, "check", run="now")
        taken.append(time.perf_counter() - start)
        if answer.json["decision"] != "ALLOW":
            raise RuntimeError(f"a check was stopped: {answer.json['message']}")
    return taken


@contextmanager
def _readers(server: Served) -> Iterator[None]:
    """They all come at once, and each asks again as soon as it has an answer."""
    stop = Event()

    def read(path: str) -> None:
        while not stop.is_set():
            server.request(path, _AUDITOR)

    with ThreadPoolExecutor(READERS) as threads:
        reading = threads.map(read, islice(cycle(_READS), READERS))
        try:
            yield
        finally:
            stop.set()
        list(reading)
