"""What caps add to a hold and its spend."""

import time

from ledger import Run
from ledger.client.client import Client
from ledger.common.money import CENT
from ledger.rules.budget.commands import Spend
from ledger.rules.caps.commands import SetCap
from scripts.benchmarks.ledgers import ROOMY, grown, pair
from scripts.benchmarks.measure import Row, Rows, at_most, interleaved

NOISE = 1.05  # what "no more" allows for the noise of timing


def caps() -> Rows:
    runs = {"none": grown("none.db", 1000, 10), "few": _capped("few.db", 10), "many": _capped("many.db", 10_000)}
    pairs = {name: pair(run) for name, run in runs.items()}
    # A turn is long enough to include its share of the snapshots and the carries.
    seconds = interleaved(pairs, rounds=9, times=256)
    cpu = interleaved(pairs, rounds=9, times=256, clock=time.process_time)
    yield Row("a hold and its spend under two caps", f"{seconds['few'] * 1e3:.2f} ms")
    yield at_most("the same", seconds["few"] / seconds["none"], 1.5, "its cost under none")
    yield Row("the same in CPU time", f"{cpu['few'] / cpu['none']:.2f}× its cost under none")
    yield at_most("the same with 10,000 covered trees", seconds["many"] / seconds["few"], NOISE, "its cost with 10")
    yield Row("the same in CPU time", f"{cpu['many'] / cpu['few']:.2f}× its cost with 10")


def _capped(store: str, trees: int) -> Run:
    """Every tree has spent under both caps."""
    run, client = grown(store, 1000, trees), Client(store)
    for cap in ({"name": "team", "per": "month"}, {"name": "person", "per": "day", "each": "user"}):
        client.execute(SetCap.model_validate(cap | {"cost": ROOMY["cost"], "reason": "a benchmark"}))
    for spent in client.submit([Spend(run=f"r{number}", cost=CENT) for number in range(1, trees)]):
        if isinstance(spent, Exception):
            raise spent
    client.close()
    return run
