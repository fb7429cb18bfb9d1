"""An unknown cost is a range, and the gateway's stays reserved."""

from decimal import Decimal

import pytest

from ledger.common.errors import InvalidInput
from ledger.common.money import dollars
from tests.support.commands import runtab

pytestmark = pytest.mark.usefixtures("proven")


def call(run, most, bounded=True):
    return run.check(runner="gateway", hold=True, estimate_cost=most, least_cost=most, bounded=bounded)


def figures(cost):
    return [amount if amount is None else float(amount) for amount in (cost.at_least, cost.at_most, cost.reserved)]


@pytest.mark.parametrize("bounded", [True, False])
@pytest.mark.parametrize("bound", ["limit", "cap"])
def test_calls_of_unknown_cost_cannot_pass_a_limit_or_a_cap(ledger, caps, bound, bounded):
    caps.set("c", 1 if bound == "cap" else 100)
    run, made = ledger.start("r", cost=1 if bound == "limit" else 100), 0
    while made < 10 and (admitted := call(run, "0.30", bounded)):
        run.spend(unknown_cost=True, hold=admitted.hold)
        made += 1
    assert made == 3
    assert figures(run.status().cost) == figures(caps["c"]) == [0, 0.9 if bounded else None, 0.9]
    assert bound == "cap" or "--resolves 3 --cost USD" in runtab("status r").out  # by the real clock, the cap has reset
    assert run.check(), "it is no spend, and exhausts nothing"


@pytest.mark.parametrize(
    ("seen", "expected"),
    [
        ({"at_least": "0.25"}, [0.25, 1, 0.75]),
        ({"at_least": "0.25", "at_most": "0.50"}, [0.25, 0.5, 0.25]),
        ({"at_most": "7"}, [0, 7, 7]),  # the answer showed that the hold was too low
        ({"at_least": "2"}, [2, None, 0]),  # so the hold was no bound
        ({"model": "unheard-of", "input_tokens": 5, "at_least": 0}, [0, None, 1]),
    ],
)
def test_what_was_seen_narrows_the_range(ledger, caps, seen, expected):
    caps.set("c", 100)
    run = ledger.start("r")
    run.spend(unknown_cost=True, hold=call(run, 1).hold, **seen)
    assert figures(run.status().cost) == figures(caps["c"]) == expected


def test_the_hold_of_a_gateway_that_died_stays_reserved(ledger, caps, clock):
    run = ledger.start("r", cost=1)
    hold = call(run, "0.75").hold
    clock.wait(minutes=20)
    caps.set("c", 100)
    assert figures(run.status().cost) == figures(caps["c"]) == [0, 0.75, 0.75]
    assert not call(run, "0.50")
    run.spend("0.10", hold=hold)
    assert figures(run.status().cost) == figures(caps["c"]) == [0.1, 0.1, 0]


def test_a_cap_lets_go_when_its_period_ends_and_a_limit_when_it_is_resolved(ledger, caps, clock):
    caps.set("c", 100)
    run = ledger.start("r", minutes=0)
    unknown = run.spend(unknown_cost=True, hold=call(run, 2).hold, why="the upstream answered 502")
    assert (unknown.at_most, unknown.unknown) == (2, ["the upstream answered 502"])
    clock.wait(days=1)
    assert (figures(run.status().cost), figures(caps["c"])) == ([0, 2, 2], [0, 0, 0])
    run.spend("0.50", resolves=unknown.seq)
    assert (figures(run.status().cost), figures(caps["c"])) == ([0.5, 0.5, 0], [0, 0, 0])


def test_anyone_can_state_a_range_which_reserves_nothing(ledger):
    runtab("start r")
    runtab("spend r --cost 12")
    assert "between $12.00 and $13.10" in runtab("spend r --unknown-cost --at-most 1.091").out
    assert "between $12.00 and $13.10 of $15.00" in (shown := runtab("status r").out)
    assert "--resolves" not in shown
    runtab("check r --estimate-cost 3")
    assert "less than" in runtab("spend r --unknown-cost --at-least 2 --at-most 1", status=2).err


def test_a_range_is_rounded_outward(ledger):
    ledger.start("r")
    assert dollars(Decimal("1412.009"), Decimal("1413.091")) == "between $1,412.00 and $1,413.10"


def test_closing_a_run_ends_its_holds_but_not_the_calls_in_flight(ledger, caps):
    caps.set("c", 10)
    run = ledger.start("r")
    call(run, 1)
    hold = run.check(estimate_cost=9, hold=True, hold_seconds=366 * 86_400).hold
    run.close()
    assert (caps["c"].held, caps["c"].known) == (1, False)
    run.spend(2, hold=hold)
    assert (caps["c"].at_least, caps["c"].known) == (2, True)


def test_labels_are_bounded_with_those_that_a_child_inherits(ledger):
    with pytest.raises(InvalidInput, match="at most 64 labels"):
        ledger.start("many", label={f"k{n}": "v" for n in range(65)})
    ledger.start("r", label={"a": "x" * 4000, "b": "x" * 4000})
    with pytest.raises(InvalidInput, match="8,192 characters"):
        ledger.start("child", parent="r", label={"c": "x" * 4000})
