from decimal import Decimal

import pytest

from ledger import Refused
from ledger.rules.budget.events import LimitRaised
from ledger.rules.budget.limits import Limits
from tests.support.story import Story


def test_a_run_starts_at_the_floors():
    assert Story().tree.limits == Limits(15, 180, 60, 6, None, None)


@pytest.mark.parametrize(
    ("tasks", "criteria", "cost", "minutes", "invocations"),
    [(0, 0, "15", 180, 60), (3, 1, "15", 180, 60), (3, 2, "15.5", 180, 60), (8, 14, "29", 250, 74)],
)
def test_a_plan_earns_the_formula_but_never_less_than_the_floor(tasks, criteria, cost, minutes, invocations):
    run = Story()
    run.plan(tasks=tasks, criteria=criteria)
    assert run.tree.limits == Limits(Decimal(cost), minutes, invocations, 6)


def test_each_rise_is_an_event_and_a_change():
    run, why = Story(spec="128"), "plan for spec 128: tasks 8, criteria 14"
    _, *raised = run.plan(tasks=8, criteria=14)
    assert raised == [
        LimitRaised(limit="cost", from_=Decimal(15), to=Decimal(29), reason=why),
        LimitRaised(limit="minutes", from_=180, to=250, reason=why),
        LimitRaised(limit="invocations", from_=60, to=74, reason=why),
    ]
    first = run.status.model_dump(mode="json")["changes"][0]
    assert first == {"seq": 3, "limit": "cost", "from": "15.00", "to": "29.00", "reason": why}


def test_a_smaller_plan_lowers_nothing_and_cuts_what_is_done():
    run = Story()
    run.plan(tasks=8, criteria=14)
    run.progress(done=7)
    assert len(run.plan(tasks=2)) == 1
    (part,) = run.status.parts
    assert (part.tasks, part.criteria, part.done, part.limits.cost, run.tree.limits.cost) == (2, 0, 2, 29, 29)


def test_a_plan_rises_limit_by_limit():
    run = Story()
    run.plan(tasks=10)
    run.plan(tasks=0, criteria=32)
    assert run.tree.limits[:3] == (26, 220, 70)


def test_settings_replace_floors_and_zero_is_uncapped():
    run = Story({"budget": {"cost": 40, "minutes": 0, "steps": 100}})
    run.plan(tasks=8, criteria=14)
    assert run.tree.limits == Limits(40, None, 74, 6, 100)


def test_parts_never_lift_a_limit_past_budget_max_but_a_raise_can():
    run = Story({"budget_max": {"cost": 20, "steps": 50}})
    run.plan(tasks=8, criteria=14)
    assert run.tree.limits == Limits(20, 250, 74, 6, 50)
    run.raise_(cost=25, reason="agreed")
    run.ship(repo=["api"])
    assert run.tree.limits.cost == 25


def test_an_option_pins_its_limit_and_no_other():
    run = Story(cost=2, reruns=0)
    run.plan(tasks=8, criteria=14)
    assert run.tree.limits == Limits(2, 250, 74, None)


def test_the_limit_is_the_larger_of_what_it_was_and_the_sum_of_the_parts():
    run = Story()
    run.raise_(cost=40, reason="agreed")
    run.plan(tasks=8, criteria=14)
    assert run.tree.limits.cost == 40
    run.ship(repo=["api"])
    assert run.tree.limits.cost == 44


def test_a_raise_gives_an_event_for_each_limit():
    run = Story()
    _, *raised = run.raise_(cost="15.01", reruns=0, reason="flaky CI")
    assert raised == [
        LimitRaised(limit="cost", from_=Decimal(15), to=Decimal("15.01"), reason="flaky CI"),
        LimitRaised(limit="reruns", from_=6, to=None, reason="flaky CI"),
    ]
    assert run.tree.limits == Limits(Decimal("15.01"), 180, 60, None)


@pytest.mark.parametrize("values", [{"cost": 15}, {"cost": 14}, {"steps": 5}, {"steps": 0}, {"cost": 99, "reruns": 1}])
def test_a_raise_that_is_not_higher_is_refused_whole(values):
    with pytest.raises(Refused, match="only rises"):
        Story().raise_(reason="why not", **values)
