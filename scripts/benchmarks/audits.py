"""What an auditor pays."""

import os
import shutil
from functools import partial

from scripts.benchmarks.histories import read_and_hash
from scripts.benchmarks.ledgers import grown
from scripts.benchmarks.measure import Command, Row, Rows, at_most, interleaved

EVENTS = int(os.environ.get("BENCH_EVENTS", 1_000_000))


def replay() -> Rows:
    grown("ledger.db", EVENTS)
    commands = {name: Command("runtab", name, "--store", "ledger.db") for name in ("replay", "rebuild")}
    raw = partial(read_and_hash, "ledger.db")
    seconds = interleaved({"raw": raw} | {name: each.with_memory for name, each in commands.items()}, rounds=1)
    yield Row(f"replay of {EVENTS:,} events", f"{seconds['replay']:.1f} s")
    yield at_most("replay of one tree", seconds["replay"] / seconds["raw"], 20, "reading and hashing the rows")
    yield at_most("rebuild", seconds["rebuild"] / seconds["replay"], 2, "replay")
    yield from (each.memory_row(name) for name, each in commands.items())


def page() -> Rows:
    def from_nothing(store: str) -> None:
        shutil.rmtree(f"{store}-cache", ignore_errors=True)
        Command("runtab", "report", "r", "--store", store, "--output", f"{store}.html")()

    for events in (10_000, 100_000):
        grown(f"{events}.db", events)
    seconds = interleaved({events: partial(from_nothing, f"{events}.db") for events in (10_000, 100_000)}, rounds=3)
    size = os.path.getsize("100000.db.html") / 1e6
    yield Row("run page for 100,000 events", f"{size:.2f} MB", "< 2 MB", size < 2)
    yield at_most("its time, projecting included", seconds[100_000] / seconds[10_000], 10, "that for 10,000 events")
