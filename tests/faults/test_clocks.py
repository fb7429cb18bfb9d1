"""One command from a clock that is a year ahead."""

import pytest

from tests.support.commands import runtab


@pytest.fixture
def run(ledger, clock):
    run = ledger.start("r", minutes=60)
    run.pause()
    clock.wait(days=365)
    run.spend(1)
    clock.wait(days=-365)
    return run


def test_minutes_still_run_out(run, clock):
    assert run.check()
    clock.wait(minutes=59)
    assert run.check() and run.status().used.minutes == 59
    clock.wait(minutes=1)
    assert run.check().message == "budget exhausted: minutes"
    runtab("replay")


def test_holds_still_expire(run, clock):
    run.check(estimate_cost=5, hold=True, hold_seconds=60)
    assert run.status().cost.held == 5
    clock.wait(seconds=60)
    assert (run.status().cost.held, run.status().cost.known) == (0, False)


def test_later_spending_is_reported_on_its_own_day(run):
    run.spend(2)
    assert "2026-12-01,2.00" in runtab("report --by day --timezone UTC --format csv").out
