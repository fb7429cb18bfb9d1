"""Where a period begins and ends, and which one a cost falls in."""

from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest

from tests.support.transcripts import answer, cost_state, grow, session

pytestmark = pytest.mark.usefixtures("proven")
TICK = timedelta(microseconds=1)


def utc(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


@pytest.mark.parametrize(
    ("per", "zone", "begins", "hours"),
    [
        ("hour", "UTC", "2026-12-31T00:00", 1),
        ("hour", "Asia/Kathmandu", "2026-12-01T18:15", 1),
        ("hour", "Europe/Paris", "2027-10-31T00:00", 1),  # the first of two that begin at 02:00
        ("hour", "Europe/Paris", "2027-10-31T01:00", 1),
        ("hour", "Australia/Lord_Howe", "2026-10-03T14:30", 1.5),
        ("hour", "Australia/Lord_Howe", "2027-04-03T14:00", 1.5),
        ("day", "UTC", "2026-12-31T00:00", 24),
        ("day", "Asia/Kathmandu", "2026-12-01T18:15", 24),
        ("day", "Europe/Paris", "2027-03-27T23:00", 23),
        ("day", "Europe/Paris", "2027-10-30T22:00", 25),
        ("day", "America/Havana", "2026-03-08T05:00", 23),  # it has no midnight
        ("day", "America/Havana", "2026-11-01T04:00", 25),  # it has two
        ("day", "America/Santiago", "2026-04-04T03:00", 25),  # its last hour comes twice
        ("day", "Australia/Lord_Howe", "2026-10-03T13:30", 23.5),
        ("week", "UTC", "2026-12-28T00:00", 7 * 24),
        ("week", "America/New_York", "2027-03-08T05:00", 7 * 24 - 1),
        ("month", "UTC", "2027-01-01T00:00", 31 * 24),
        ("month", "UTC", "2027-02-01T00:00", 28 * 24),
        ("month", "UTC", "2028-02-01T00:00", 29 * 24),
        ("month", "Europe/Paris", "2027-09-30T22:00", 31 * 24 + 1),
        ("month", "Pacific/Kiritimati", "2026-11-30T10:00", 31 * 24),
    ],
)
def test_a_period_has_its_first_and_last_instant_and_no_other(ledger, caps, clock, per, zone, begins, hours):
    first = utc(begins)
    resets = first + timedelta(hours=hours)
    clock.now = first - TICK
    caps.set("early", 3, per, timezone=zone)
    for cost, clock.now in ((8, first - TICK), (1, first), (2, resets - TICK)):
        run = ledger.start(f"r{cost}")
        run.spend(cost)
    caps.set("late", 3, per, timezone=zone)
    assert [(cap.from_, cap.resets, cap.at_least) for cap in run.status().caps] == [(first, resets, 3)] * 2
    assert run.check().decision == "BLOCK"
    clock.now = resets
    assert [(cap.from_, cap.at_least) for cap in run.status().caps] == [(resets, 0)] * 2
    assert run.check().decision == "ALLOW"


@pytest.mark.parametrize("set_first", [True, False])
def test_a_call_made_at_2359_and_read_at_0001_counts_in_the_earlier_day(ledger, caps, clock, store, set_first):
    def set_caps():
        caps.set("day", 5, timezone="Europe/Paris")
        caps.set("month", 50, "month", timezone="Europe/Paris")

    run = ledger.start("r")
    if set_first:
        set_caps()
    clock.now = utc("2026-12-01T23:01")
    run.read(
        session(answer("a", dollars=5, at="2026-12-01T22:59:00Z"), answer("b", dollars=1, at="2026-12-01T23:00:30Z"))
    )
    if not set_first:
        set_caps()
    assert (caps["day"].at_least, caps["month"].at_least, run.check().decision) == (1, 6, "ALLOW")


def test_what_a_total_adds_counts_with_the_calls_before_it(ledger, caps, clock):
    caps.set("day", 5)
    run = ledger.start("r")
    run.read(session(answer("a", dollars=1, at="2026-12-01T22:00:00Z"), cost_state(1.5)))
    clock.now = utc("2026-12-02T00:01")
    grow(answer("b", dollars=2, at="2026-12-02T00:00:30Z"), cost_state(3.75))
    assert run.check().caps[0].at_least == Decimal("2.25")


def test_a_call_dated_in_the_future_counts_now(ledger, caps):
    caps.set("day", 5)
    run = ledger.start("r")
    run.read(session(answer("a", dollars=5, at="2026-12-09T00:00:00Z")))
    assert run.check().decision == "BLOCK"


def test_a_hold_stands_across_midnight_and_its_spend_counts_in_the_new_day(ledger, caps, clock):
    clock.now = utc("2026-12-01T23:59")
    caps.set("day", 5)
    run = ledger.start("r")
    hold = run.check(estimate_cost=4, hold=True).hold
    clock.wait(minutes=2)
    assert ledger.start("other").check(estimate_cost=2).decision == "BLOCK"
    run.spend(3, hold=hold)
    assert (caps["day"].at_least, caps["day"].held) == (3, 0)


@pytest.mark.parametrize("days", [-400, 400])
def test_one_wrong_clock_does_not_empty_todays_balance(ledger, caps, clock, days):
    caps.set("day", 5)
    run = ledger.start("r")
    run.spend(5)
    clock.wait(days=days)
    ledger.start("astray").spend(1)
    clock.wait(days=-days)
    assert run.check().decision == "BLOCK"


def test_a_tree_that_once_met_a_fast_clock_still_spends_from_today(ledger, caps, clock):
    caps.set("day", 5)
    run = ledger.start("r", minutes=0)
    clock.wait(days=400)
    run.check()
    clock.wait(days=-400)
    run.spend(5)
    assert (caps["day"].at_least, run.check().decision) == (5, "BLOCK")


def test_a_slightly_slow_clock_at_midnight_loses_nothing_of_the_new_day(ledger, caps, clock):
    caps.set("day", 5)
    run = ledger.start("r", minutes=0)
    clock.now = utc("2026-12-02T00:00:01")
    run.spend(2)
    clock.wait(seconds=-2)
    run.spend(3)
    assert run.check().decision == "BLOCK"
    clock.wait(seconds=2)
    assert caps["day"].at_least == 5
