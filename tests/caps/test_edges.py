"""Balances under clocks that disagree about the day, and what a cap's block answers."""

from datetime import UTC, datetime

import pytest

from ledger.client.client import Client
from ledger.rules.budget.commands import Check, Plan, Spend, Start
from ledger.rules.caps.commands import SetCap

BEFORE_MIDNIGHT, AFTER_MIDNIGHT = datetime(2026, 12, 1, 23, 59, tzinfo=UTC), datetime(2026, 12, 2, 0, 1, tzinfo=UTC)


@pytest.fixture
def client(sqlite_store, clock):
    client = Client(clock=clock)
    client.execute(Start(run="a"))
    yield client
    client.close()


def set_cap(client, name="daily"):
    client.execute(SetCap(name=name, cost="5", per="day", reason="a test"))


@pytest.mark.parametrize(("runner", "admin"), [(BEFORE_MIDNIGHT, AFTER_MIDNIGHT), (AFTER_MIDNIGHT, BEFORE_MIDNIGHT)])
def test_a_cap_set_by_a_clock_on_the_other_side_of_midnight_counts_what_was_spent(client, clock, runner, admin):
    clock.now = runner
    client.execute(Spend(run="a", cost="6"))
    clock.now = admin
    set_cap(client)
    clock.now = runner
    assert client.execute(Check(run="a")).rules == ["CAP-001"]


def test_a_cost_that_is_still_unknown_after_it_is_resolved_keeps_its_day(client, clock):
    set_cap(client)
    first = client.execute(Spend(run="a", unknown_cost=True))
    clock.now = AFTER_MIDNIGHT
    second = client.execute(Spend(run="a", unknown_cost=True, resolves=first.seq))
    assert client.caps().caps[0].known
    client.execute(Spend(run="a", cost="2", resolves=second.seq))
    assert client.caps().caps[0].at_least == 0


def test_a_block_by_two_caps_names_its_rule_once_and_tells_of_an_earlier_grace(client):
    client.execute(Plan(run="a", tasks=0))
    client.execute(Spend(run="a", cost="15"))
    assert client.execute(Check(run="a", stage="verify")).grace
    set_cap(client, "one")
    set_cap(client, "two")
    answer = client.execute(Check(run="a", stage="verify"))
    assert (answer.rules, answer.grace) == (["CAP-001"], True)
