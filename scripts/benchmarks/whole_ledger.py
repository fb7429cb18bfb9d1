"""Commands that concern all of a year's ledger, and how long they keep a writer waiting."""

import json
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Event

from ledger import Ledger
from scripts.benchmarks import year
from scripts.benchmarks.ledgers import ROOMY, pair
from scripts.benchmarks.measure import Command, Row, Rows, at_most, interleaved
from tests.support.postgres import Server
from tests.support.service import served

PACE = 0.05  # seconds between a writer's calls
_OTHERS = "freeze --user user1", "unfreeze --user user1", "cap remove all"


def year_caps() -> Rows:
    yield from _cap_commands("SQLite", year.on_sqlite())
    with Server() as server:
        yield from _cap_commands("PostgreSQL", year.on_postgres(server.new_database()))


def year_import() -> Rows:
    Command("runtab", "export", "--all", "--output", "year.jsonl", "--store", source := year.on_sqlite())()
    yield from _import("SQLite", source, "new.db")
    with Server() as server:
        yield from _import("PostgreSQL", year.on_postgres(server.new_database()), server.new_database())


def _cap_commands(kind: str, store: str) -> Rows:
    with served(store) as service, Ledger(service.url, token=year.secret(year.RUNNER)) as ledger:

        def runtab(words: str) -> Command:
            return Command(
                "runtab", *words.split(), "--json", "--store", service.url, RUNTAB_TOKEN=year.secret("admin")
            )

        work = pair(ledger.start("writer", cost=250))
        setting = runtab("cap set all --cost 1000000 --per month --each user --reason trial")
        with _waits_of(work) as waits:
            seconds = interleaved({"set": setting}, rounds=1)["set"]
        is_true = json.loads(setting.output)["runs"] == year.RUNS + 1
        yield Row(f"`cap set` on a year's ledger, {kind}", f"answered in {seconds:.1f} s", "a true answer", is_true)
        yield _wait_row("a writer's longest wait meanwhile", waits)
        with _waits_of(work) as waits:
            for words in _OTHERS:
                runtab(f"{words} --reason trial")()
        yield _wait_row("the same during `freeze`, `unfreeze` and `cap remove`", waits)


def _import(kind: str, source: str, target: str) -> Rows:
    """The ledger that takes it has a writer, whose run must then be counted under the bundle's caps."""
    replay = Command("runtab", "replay", "--store", source)
    restore = Command("runtab", "import", "year.jsonl", "--restore", "--store", target)
    seconds = interleaved({"replay": replay}, rounds=1)
    with Ledger(target, timeout=600) as ledger, _waits_of(pair(ledger.start("writer", **ROOMY))) as waits:
        seconds |= interleaved({"import": restore}, rounds=1)
    yield Row(f"`import` of a year's ledger, {kind}", f"{seconds['import']:.0f} s")
    yield at_most("the same", seconds["import"] / seconds["replay"], 1.5, "its replay")
    *_, second, longest = sorted(waits)
    yield Row("a writer's two longest waits meanwhile", f"{longest:.2f} s and {second:.2f} s")


def _wait_row(work: str, waits: list[float]) -> Row:
    return Row(work, f"{max(waits):.2f} s", "< 1 s", max(waits) < 1)


@contextmanager
def _waits_of(work: Callable[[], object]) -> Iterator[list[float]]:
    """How long each call took, of those that a thread makes during the block."""
    waits, done = list[float](), Event()

    def write() -> None:
        while not done.wait(PACE):
            began = time.perf_counter()
            work()
            waits.append(time.perf_counter() - began)

    with ThreadPoolExecutor(1) as thread:
        writing = thread.submit(write)
        try:
            yield waits
        finally:
            done.set()
        writing.result()
