"""What is asked about today does not load the trees of other days."""

from datetime import UTC
from decimal import Decimal

import pytest

from ledger.client.client import Client
from projections import projector
from projections.queries.caps import CapsNow
from projections.queries.query import Query
from projections.queries.scope import Scope, Window
from projections.queries.spending import Spending, spending
from projections.queries.tally import tally
from projections.reports.fleet import fleet_report
from projections.reports.statement import statement
from tests.support.loaded import note_loaded_trees
from tests.support.stored import stored_log


@pytest.fixture
def ask(ledger, clock, monkeypatch):
    """Gives a query's answer, and the trees that it loaded."""
    ledger.cap_set("teams", cost=900, per="month", each="label:team", reason="budget")
    for number in range(12):
        ledger.start(f"old{number}", label={"team": "ab"[number % 2], "ticket": str(number)}).spend("0.25")
    ledger.start("held", label={"team": "b"}).check(estimate_cost=1, hold=True)
    clock.wait(days=1)
    ledger.start("new", label={"team": "a"}).spend(1)
    projections = projector.Projector(stored_log())
    projections.read(lambda db: None)
    loaded = note_loaded_trees(monkeypatch)
    return lambda query: (projections.read(lambda db: query(db, clock())), set(loaded))


def test_the_morning_report(ask, clock):
    caps = CapsNow(Client(clock=clock))
    report, loaded = ask(
        lambda db, now: fleet_report(db, spending(db, Scope(now, *Window("12h").times(now, None))), [], caps)
    )
    assert (report.facts["cost"].at_least, loaded) == (1, {"new"})


def test_a_caps_whole_period_loads_one_settled_tree_of_each_team(ask):
    made, loaded = ask(lambda db, now: statement(db, Window("12h"), Spending(Scope(now), {}, [], {})))
    costs = {row[1]: (row[5].at_least, row[5].known) for row in made.tables[0].rows}
    assert costs == {"a": (Decimal("2.50"), True), "b": (Decimal("1.50"), False)}
    assert len(loaded - {"held"}) == 2


def test_todays_spending(ask):
    spent, loaded = ask(lambda db, now: spending(db, Query(filters={"day": str(now.date())}).scope(now, UTC)))
    assert spent.cost.at_least == 1 and not any(name.startswith("old") for name in loaded)


def test_the_tally_still_sees_a_hold_expire(ask, clock):
    assert ask(lambda db, now: tally(db, CapsNow(Client(clock=clock)), now)[:3]) == (({"open": 14}, 0, 1), {"held"})
