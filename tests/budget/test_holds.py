from decimal import Decimal

import pytest

from ledger import Refused
from tests.support.story import Story


@pytest.fixture
def run():
    return Story(cost=5)


def held(run, amount=3, **options):
    return run.ask(estimate_cost=amount, hold=True, **options).hold


def test_a_hold_reserves_its_estimate(run):
    assert held(run) == "h2"
    refused = run.ask(estimate_cost="2.01", hold=True)
    assert (refused.rules, refused.hold) == (["AG-BUD-003"], None)
    assert held(run, 2) == "h4"
    assert (run.status.cost.held, run.status.cost.counted) == (5, 0)
    assert [(hold.hold, hold.run, hold.amount) for hold in run.status.holds] == [("h2", "r", 3), ("h4", "r", 2)]
    assert held(run, 0)
    assert run.ask(estimate_cost=0).hold is None


@pytest.mark.parametrize("bill", ["0.5", "3", "7"])
def test_a_hold_is_settled_once_for_any_amount(run, bill):
    hold = held(run)
    run.spend(cost=bill, hold=hold)
    assert (run.status.cost.held, run.status.used.cost) == (0, Decimal(bill))
    for again in (lambda: run.spend(cost=1, hold=hold), lambda: run.release(hold=hold)):
        with pytest.raises(Refused, match="already settled"):
            again()


def test_a_released_hold_may_still_be_billed_once(run):
    holds = [held(run, 0) for _ in range(20)]
    for hold in [*holds, holds[0]]:
        run.release(hold=hold)
    assert not run.status.holds
    for hold in holds:
        run.spend(cost=1, hold=hold)
        with pytest.raises(Refused):
            run.spend(cost=1, hold=hold)
    assert run.status.used.cost == 20


@pytest.mark.parametrize("name", ["h1", "h3", "h02", "x2", "2", "h", "h-2", "h" + "9" * 150])
def test_only_a_holds_own_id_settles_it(run, name):
    run.release(hold=held(run))
    with pytest.raises(Refused, match="has no hold"):
        run.spend(cost=1, hold=name)


@pytest.mark.parametrize(("op", "options"), [("spend", {"cost": 1}), ("release", {})])
def test_an_expired_hold_is_an_unknown_cost_until_its_late_bill(run, op, options):
    hold = held(run, unit="tests")
    run.wait(minutes=15, microseconds=-1)
    assert (run.status.cost.known, run.status.cost.held) == (True, 3)
    run.wait(microseconds=1)
    assert (run.status.used.cost, run.status.cost.held) == (None, 0)
    assert [flag[:5] for flag in run.tree.flags(run.clock.now)] == [
        (2, "r", "tests", "hold h2", "the hold expired unsettled")
    ]
    assert not run.tree.cost_is_known(run.clock.now)
    with pytest.raises(Refused, match="spend --hold h2"):
        run.spend(cost=1, resolves=2)
    getattr(run, op)(hold=hold, **options)
    assert run.status.cost.known


def test_a_hold_can_be_given_its_own_life(run):
    held(run, hold_seconds=5)
    run.wait(seconds=5)
    assert not run.status.cost.known


def test_a_lease_holds_no_money_and_is_an_unknown_cost_unless_it_is_renewed():
    run = Story(cost=10)
    lease = run.ask(lease_seconds=60, estimate_cost=3).hold
    run.wait(seconds=59)
    run.spend(cost=10)
    assert not run.ask(renew=lease, lease_seconds=60).allowed
    run.wait(seconds=59)
    assert (run.status.cost.known, run.status.cost.held) == (True, 0)
    run.wait(seconds=1)
    assert [flag.reason for flag in run.status.cost.unknown] == ["the invocation never reported its cost"]


def test_a_check_renews_no_hold_of_money():
    run = Story(cost=10)
    hold = run.ask(hold=True, estimate_cost=9, hold_seconds=60).hold
    run.wait(seconds=60)
    assert run.ask(renew=hold, lease_seconds=60).hold is None
    assert run.status.cost.held == 0
