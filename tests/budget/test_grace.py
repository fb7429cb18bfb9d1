from decimal import Decimal

import pytest

from ledger.rules.budget.check import money_left
from ledger.rules.budget.events import GraceGranted
from ledger.rules.budget.limits import Limits, grace_ceilings
from tests.support.story import Story, call


@pytest.fixture
def run():
    """Every task is done, and the money is gone."""
    story = Story(cost=10).finish_the_work()
    story.spend(cost=10)
    return story


def test_verification_gets_the_grace(run):
    decided, granted = run.check(stage="verify")
    assert (decided.decision, decided.grace) == ("ALLOW", True)
    assert granted == GraceGranted(ceilings=Limits(Decimal(13), 216, 72, 8))
    assert (run.status.grace.seq, run.status.grace.ceilings.cost, run.status.limits.cost) == (6, 13, 10)


def test_a_ceiling_is_a_fifth_more_rounded_up_and_at_least_the_minimum():
    assert grace_ceilings(Limits(Decimal(1), 1, 1, 1, 1, 1)) == (4, 31, 11, 2, 2, 2)
    assert grace_ceilings(Limits(Decimal("29.01"), 251, 74, 5, None, 1001)) == (
        Decimal("34.812"),
        302,
        89,
        6,
        None,
        1202,
    )


@pytest.mark.parametrize("stage", ["work", "land"])
def test_other_stages_are_held_to_the_limits(run, stage):
    assert len(run.check(stage=stage)) == 1
    run.check(stage="verify")
    stop = run.ask(stage)
    assert (stop.message, stop.grace) == ("budget exhausted: cost", False)


def test_there_is_one_grace_and_its_ceilings_are_fixed(run):
    run.check(stage="verify")
    run.spend(cost=3)
    assert run.ask("verify").message == "budget exhausted: cost (grace used)"
    run.raise_(cost=14, reason="nearly there")
    assert (run.ask("verify").allowed, run.ask("verify").grace) == (True, True)
    run.spend(cost=1)
    (decided,) = run.check(stage="verify")
    assert (decided.decision, run.status.grace.ceilings.cost) == ("BLOCK", 13)


def test_a_grace_that_is_already_overspent_is_granted_and_blocks(run):
    run.spend(cost=5)
    decided, _ = run.check(stage="verify")
    assert decided.hits[0].message == "budget exhausted: cost (grace used)"


def test_no_grace_is_spent_while_there_is_budget():
    run = Story().finish_the_work()
    assert (run.ask("verify").grace, run.status.grace) == (False, None)


@pytest.mark.parametrize(
    ("options", "decision", "grace"),
    [
        ({"estimate_cost": 1}, "ALLOW", False),
        ({"estimate_cost": "1.01"}, "ALLOW", True),
        ({"estimate_cost": 4}, "ALLOW", True),
        ({"estimate_cost": "4.01"}, "BLOCK", False),
        ({"estimate_cost": 2, "estimate_unknown": True}, "ALLOW", False),
    ],
)
def test_an_estimate_earns_the_grace_only_if_it_needs_it_and_fits_under_it(options, decision, grace):
    run = Story(cost=10).finish_the_work()
    run.spend(cost=9)
    answer = run.ask("verify", **options)
    assert (answer.decision, answer.grace, run.status.grace is not None) == (decision, grace, grace)


def test_an_incomplete_reading_that_reaches_the_limit_earns_it():
    run = Story(cost=10).finish_the_work()
    run.reads(call("a", 10), gaps=["a subagent is missing"])
    answer = run.ask("verify", runner="exec")
    assert (answer.allowed, answer.grace) == (True, True)


def test_the_last_invocation_does_not_spend_it():
    run = Story(invocations=1).finish_the_work()
    run.check(count="invocation")
    assert not run.ask("verify", underway=True).grace
    assert run.ask("verify").grace


@pytest.mark.parametrize(
    ("steps", "eligible"),
    [
        ([], False),
        ([("plan", {"tasks": 0})], True),
        ([("plan", {"tasks": 2}), ("progress", {"done": 1})], False),
        ([("plan", {"tasks": 0}), ("ship", {"repo": ["api"]})], False),
        ([("ship", {"repo": ["api"]}), ("plan", {"tasks": 0, "repo": "api"})], True),
        ([("plan", {"tasks": 0, "repo": "api"})], False),
        ([("ship", {"repo": ["app"]})], False),
        ([("ship", {"run": "child", "repo": ["api"]}), ("plan", {"tasks": 0, "repo": "api"})], False),
    ],
)
def test_every_part_must_be_planned_and_done_but_for_the_shippers_own(steps, eligible):
    run = Story(cost=1, repo="app")
    run.start("child", parent="r")
    for op, options in steps:
        getattr(run, op)(**options)
    run.spend(cost=1)
    assert run.ask("verify").allowed == eligible


def test_new_work_suspends_the_grace(run):
    run.check(stage="verify")
    run.plan(tasks=2)
    assert run.ask("verify").message == "budget exhausted: cost"


def test_money_left_is_what_the_stage_could_still_spend():
    run = Story(cost=10).finish_the_work()
    run.check(estimate_cost=1, hold=True)
    run.reads(call("a", 2), gaps=["cut"])
    assert [money_left(run.tree, stage, run.clock.now) for stage in ("work", "verify")] == [7, 10]
    run.spend(cost=8)
    assert money_left(run.tree, "work", run.clock.now) == 0
    assert money_left(Story(cost=0).tree, "work", run.clock.now) is None
