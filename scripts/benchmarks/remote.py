"""Reports through a service that has a year's ledger. They run in this process, or its start would hide them."""

import os
from collections.abc import Callable
from functools import partial
from tempfile import mkdtemp

from scripts.benchmarks import year
from scripts.benchmarks.measure import Rows, at_most, interleaved
from tests.support.commands import runtab
from tests.support.postgres import Server
from tests.support.service import Served, served

SMALL = 100  # runs. The runner has as many of its own in each ledger.


def remote_reports() -> Rows:
    yield from _compared("SQLite", lambda runs: year.on_sqlite(f"{runs}.db", runs))
    with Server() as server:
        yield from _compared("PostgreSQL", lambda runs: year.on_postgres(server.new_database(), runs))


def _compared(kind: str, make: Callable[[int], str]) -> Rows:
    with served(make(SMALL)) as small, served(make(year.RUNS)) as large:
        sizes = {small: SMALL, large: year.RUNS}
        for service in sizes:
            _run(service, year.RUNNER, "runs")  # which waits until the service has read its ledger
        for line in "report RUN", "runs", "status --latest":
            lines = {service: line.replace("RUN", year.run_name(runs - 1)) for service, runs in sizes.items()}
            taken = interleaved({service: partial(_run, service, year.RUNNER, lines[service]) for service in sizes}, 15)
            of = f"a small ledger ({taken[large] * 1000:.0f} ms)"
            yield at_most(f"{kind}, a year: `{line}` with a runner's token", taken[large] / taken[small], 1.5, of)

        last = year.run_name(year.RUNS - 1)
        for line, path in (f"report {last}", f"/run?name={last}"), ("report --since 30d", "/spend?since=30d"):
            work = {"page": partial(_page, large, path), "report": partial(_first, large, line)}
            work["page"]()
            taken = interleaved(work, 3)
            of, line = f"the warm page ({taken['report'] * 1000:.0f} ms)", line.replace(last, "RUN")
            yield at_most(f"{kind}, a year: an auditor's first `{line}`", taken["report"] / taken["page"], 2, of)


def _run(service: Served, token: str, line: str) -> None:
    os.environ["RUNTAB_TOKEN"] = year.secret(token)
    try:
        runtab(line, "--store", service.url)
    finally:
        del os.environ["RUNTAB_TOKEN"]


def _first(service: Served, line: str) -> None:
    """On a machine that has nothing cached."""
    os.environ["HOME"] = mkdtemp(dir=os.getcwd())
    _run(service, "auditor", line)


def _page(service: Served, path: str) -> None:
    answered = service.request(path, year.secret("auditor"))
    assert answered.status == 200, answered
