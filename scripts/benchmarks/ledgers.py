"""Ledgers to measure on, and the unit of work: a check with a hold, then the spend that settles it."""

from collections.abc import Callable

from ledger import Ledger, Run
from ledger.client.client import Client
from ledger.common.money import CENT
from ledger.engine.append import append
from ledger.rules.budget import commands as c
from ledger.rules.budget.decide import decide
from ledger.rules.budget.holds import hold_id
from ledger.store.batch import writing
from ledger.store.lines import Stamp
from ledger.store.repository import Repository

ROOMY = {"cost": 1_000_000, "minutes": 1_000_000}


def pair(run: Run) -> Callable[[], object]:
    return lambda: run.spend("0.01", hold=run.check(estimate_cost="0.02", hold=True).hold)


def grown(store: str, events: int, trees: int = 1) -> Run:
    """The run `r`, among others that have only started. Its pairs share commits, which only makes this quicker."""
    with Ledger(store) as ledger:
        for number in range(trees):
            ledger.start(f"r{number or ''}", **ROOMY)
    client, check = Client(store), c.Check(run="r", estimate_cost=2 * CENT, hold=True)
    while (seq := client.status("r").seq) < events:
        with writing(client.log, Repository(client.log)) as batch:
            for hold in map(hold_id, range(seq + 1, min(seq + 5000, events + 1), 2)):
                for command in (check, c.Spend(run="r", cost=CENT, hold=hold)):
                    now = client.now()
                    append(batch, "r", decide(batch.tree("r").tree, command, now), Stamp("r", now, "bench@host"))
    client.close()
    return Ledger(store).run("r")
