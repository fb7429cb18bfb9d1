"""Long histories of several shapes: what they cost to replay, and to report on."""

import os
import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import partial
from hashlib import sha256
from itertools import islice

from ledger import Ledger
from ledger.audit.replay import replay, stored_histories
from ledger.client.client import Client
from ledger.common.money import CENT
from ledger.engine.append import append
from ledger.rules.budget import commands as c
from ledger.rules.budget.calls import Call, Price, Tokens
from ledger.rules.budget.decide import decide
from ledger.rules.budget.events import Reading, RecordedInputs, RunStarted
from ledger.rules.budget.holds import hold_id
from ledger.store.batch import writing
from ledger.store.lines import Stamp
from ledger.store.repository import Repository
from scripts.benchmarks.ledgers import ROOMY
from scripts.benchmarks.measure import Command, Row, Rows, at_most, interleaved

Steps = Iterable[tuple[c.Command, datetime]]
LONG_AGO = datetime(2026, 1, 1, tzinfo=UTC)


def replay_trees() -> Rows:
    _write("trees.db", (step for number in range(2500) for step in _pairs(f"t{number}", 200, LONG_AGO)))
    command = Command("runtab", "replay", "--store", "trees.db")
    seconds = interleaved({"raw": partial(read_and_hash, "trees.db"), "replay": command}, rounds=3)
    ratio = seconds["replay"] / seconds["raw"]
    yield at_most("replay of 1,000,000 events in 2,500 trees", ratio, 15, "reading and hashing the rows")


def replay_calls() -> Rows:
    def reading(seq: int) -> Reading:
        tokens, price = Tokens(100, 50, 20_000), Price(Decimal(3), Decimal(15), Decimal("0.3"))
        calls = (Call(f"msg_{seq:08}{n:016}", f"s{seq}", "model", tokens, price, at=LONG_AGO) for n in range(1000))
        return Reading(host="host", path=f"/s{seq}.jsonl", calls=tuple(calls))

    reads = [c.Read(run="t", transcript=f"/s{seq}.jsonl") for seq in range(1, 101)]
    _write("calls.db", [(command, LONG_AGO) for command in (_start("t"), *reads)], reading)
    command = Command("runtab", "replay", "--store", "calls.db")
    command.with_memory()
    yield command.memory_row("replay of 100,000 transcript calls")


def replay_holds() -> Rows:
    def audit(holds: int) -> None:
        log = Client(f"{holds}.db").log
        assert not replay(stored_histories(log, log.heads())).findings

    check = c.Check(run="t", estimate_cost=CENT, hold=True, hold_seconds=1)
    for holds in (1000, 4000):
        checks = ((check, LONG_AGO + timedelta(seconds=2 * n)) for n in range(holds))
        _write(f"{holds}.db", [(_start("t"), LONG_AGO), *checks])
    seconds = interleaved({holds: partial(audit, holds) for holds in (1000, 4000)}, 3, clock=time.process_time)
    yield at_most("replay of 4,000 expired holds", seconds[4000] / seconds[1000], 5, "that of 1,000")


def morning() -> Rows:
    """The old trees all count towards this month's cap, which the report shows whole."""
    now = datetime.now(UTC)
    earlier, reports = now - timedelta(hours=13), {}
    for old in (1000, 10_000):
        store = f"{old}.db"
        _write(store, (step for n in range(old) for step in _pairs(f"old{n}", 1, earlier, team=n % 10)))
        _write(store, (step for n in range(20) for step in _pairs(f"new{n}", 10, now, team=n % 10)))
        with Ledger(store) as ledger:
            ledger.cap_set("teams", cost=1000, per="month", each="label:team", reason="budget")
        reports[old] = Command("runtab", "report", "--since", "12h", "--store", store)
        reports[old]()  # the projections catch up
    seconds = interleaved({old: report.with_memory for old, report in reports.items()}, rounds=5)
    yield Row("the morning report with 10,000 old trees", f"{seconds[10_000]:.2f} s")
    yield at_most("the same", seconds[10_000] / seconds[1000], 1.5, "that with 1,000")
    yield reports[10_000].memory_row("the same")


def read_and_hash(store: str) -> None:
    for (text,) in sqlite3.connect(store).execute("SELECT state FROM runtab_events"):
        sha256(text).hexdigest()


def _start(run: str, team: int = 0) -> c.Command:
    return c.parse(c.Start, {"run": run, "label": {"team": str(team)}, **ROOMY})


def _pairs(run: str, pairs: int, at: datetime, team: int = 0) -> Iterator[tuple[c.Command, datetime]]:
    yield _start(run, team), at
    for seq in range(2, 2 + 2 * pairs, 2):
        yield c.Check(run=run, estimate_cost=2 * CENT, hold=True), at
        yield c.Spend(run=run, cost=CENT, hold=hold_id(seq)), at


def _write(store: str, steps: Steps, given: Callable[[int], RecordedInputs] = lambda seq: None) -> None:
    """The commands share commits, which only makes this quicker. `given` has the inputs after each seq."""
    client, steps = Client(store), iter(steps)
    if not os.path.exists(store):
        client.execute(_start("first"))  # for the settings and the policy that a start records
    started = next(client.log.lines("first")).record.data
    assert isinstance(started, RunStarted)
    while some := list(islice(steps, 5000)):
        with writing(client.log, Repository(client.log)) as batch:
            for command, at in some:
                run, before = command.run, batch.tree(command.run)
                events = decide(before.tree, command, at, given(before.seq) if before.tree else started.inputs)
                append(batch, run, events, Stamp(run, at, "bench@host"))
    client.close()
