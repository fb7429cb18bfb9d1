"""What a runner pays."""

import json
import multiprocessing
import statistics
import time
from pathlib import Path

from figuard import FiGuardClient
from floe_guard import BudgetGuard, SqliteStore

from ledger import Ledger
from scripts.benchmarks.ledgers import ROOMY, grown, pair
from scripts.benchmarks.measure import Command, Row, Rows, at_least, at_most, floor, interleaved
from tests.support.distance import far_away
from tests.support.postgres import Server

SPENDS = 50_000
FRESH = "import sys; from ledger import Ledger; r = Ledger(sys.argv[1]).run('r')"
FRESH += "; r.spend('0.01', hold=r.check(estimate_cost='0.02', hold=True).hold)"


def peers() -> Rows:
    figuard = FiGuardClient(mode="embedded", database="figuard.db", log=False)
    budget = figuard.create_budget(user_id="r", total_limit=1e6, currency="USD")
    floe = BudgetGuard(limit_usd=1e6, window="utc-day", store=SqliteStore("floe.db"))
    contenders = {
        "floor": floor(),
        "runtab": pair(grown("ledger.db", 1000)),
        "figuard": lambda: figuard.confirm(figuard.authorize(budget=budget, amount=0.02).raise_if_denied(), 0.01),
        "floe-guard": lambda: floe.settle_tool("tool", 0.01, reserved=floe.reserve_tool(0.02)),
    }
    seconds = interleaved(contenders, rounds=25, times=100)
    for name, taken in seconds.items():
        yield Row(name, f"{taken * 1e3:.2f} ms, {taken / seconds['floor']:.1f}× the floor")
    faster = min(seconds["figuard"], seconds["floe-guard"])
    yield at_least("check with a hold, then spend", faster / seconds["runtab"], 3, "as fast as the faster peer")


def scale() -> Rows:
    sizes = {"small": (1000, 1), "a tree of 100,000 events": (100_000, 1), "a store of 10,000 trees": (1000, 10_000)}
    runs = {name: grown(f"{name}.db", *size) for name, size in sizes.items()}
    fresh = interleaved({name: Command("python", "-c", FRESH, f"{name}.db") for name in sizes}, rounds=21)
    warm = interleaved({name: pair(run) for name, run in runs.items()}, rounds=25, times=40)
    for name in list(sizes)[1:]:
        for how, seconds in {"": warm, ", fresh process": fresh}.items():
            yield at_most(f"the same in {name}{how}", seconds[name] / seconds["small"], 1.2, "its cost at 1,000 events")


def append() -> Rows:
    grown("ledger.db", 1)
    Path("spends.jsonl").write_text((json.dumps({"op": "spend", "run": "r", "cost": "0.01"}) + "\n") * SPENDS)
    insert, command = floor(), Command("runtab", "append", "spends.jsonl", "--store", "ledger.db")
    seconds = interleaved({"floor": lambda: [insert() for _ in range(SPENDS // 5)], "runtab": command}, rounds=5)
    yield at_least(f"append of {SPENDS:,} spends", 5 * seconds["floor"] / seconds["runtab"], 2, "the floor's rate")


def contention() -> Rows:
    grown("ledger.db", 1000)
    rounds = [(sum(_rates("ledger.db", ["r"])), _rates("ledger.db", ["r"] * 8)) for _ in range(5)]
    together = statistics.median(sum(crowd) / alone for alone, crowd in rounds)
    yield at_least("8 processes on one tree", together, 0.6, "one process's rate")
    yield at_least("the least served of them", min(min(c) * 8 / sum(c) for _, c in rounds), 0.5, "an even share")


def postgres() -> Rows:
    with Server() as server:
        store, names = server.new_database(), [f"r{number}" for number in range(8)]
        for name in names:
            Ledger(store).start(name, **ROOMY)
        crowds = {"1 writer": names[:1], "8 writers, a tree each": names, "8 writers, one tree": names[:1] * 8}
        rounds = [[sum(_rates(store, runs)) for runs in crowds.values()] for _ in range(3)]
        for crowd, rates in zip(crowds, zip(*rounds, strict=True), strict=True):
            yield Row(f"PostgreSQL, {crowd}", f"{2 * statistics.median(rates):,.0f} commands a second")


def distant_postgres() -> Rows:
    with Server() as server, far_away(server, server.new_database(), 0.002) as store:
        names = [f"r{number}" for number in range(8)]
        for name in names:
            Ledger(store).start(name, **ROOMY)
        yield from _side_by_side(store, names, "8 writers with a tree each")


def distant_caps() -> Rows:
    with Server() as server, far_away(server, server.new_database(), 0.002) as store:
        names = [f"r{number}" for number in range(8)]
        for name in names:
            Ledger(store).cap_set(name, cost=1_000_000, per="month", label={"team": name}, reason="a benchmark")
            Ledger(store).start(name, label={"team": name}, **ROOMY)
        yield from _side_by_side(store, names, "8 teams with a cap each")


def _side_by_side(store: str, names: list[str], crowd: str) -> Rows:
    rounds = [(sum(_rates(store, names[:1])), sum(_rates(store, names))) for _ in range(3)]
    alone, together = (f"{2 * statistics.median(rates):,.0f}" for rates in zip(*rounds, strict=True))
    ratio = statistics.median(together / alone for alone, together in rounds)
    yield at_least(f"PostgreSQL 2 ms away, {crowd}", ratio, 4, f"one writer: {together} commands a second to {alone}")


def _rates(store: str, runs: list[str]) -> list[float]:
    """Pairs a second, of one process for each run, all at once."""
    with multiprocessing.Pool(len(runs)) as pool:
        start = time.time() + 1
        return pool.starmap(_rate, [(store, run, start, 2.0) for run in runs], chunksize=1)


def _rate(store: str, run: str, start: float, seconds: float) -> float:
    work, done = pair(Ledger(store).run(run)), 0
    work()
    time.sleep(max(0, start - time.time()))
    while time.time() < start + seconds:
        work()
        done += 1
    return done / seconds
