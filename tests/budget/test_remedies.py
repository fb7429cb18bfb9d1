import pytest

from ledger.views.advice import Step, situation
from tests.support.story import Story, call

RULES = """
rules:
  - {rule_id: ASK, verdict: REQUIRE_APPROVAL, message: ask, when: {field: context.tool, equals: deploy}}
  - {rule_id: NEVER, verdict: BLOCK, message: never, when: {field: context.tool, equals: drop}}
  - {rule_id: BLIND, verdict: BLOCK, message: blind, when: {field: derived.budget.money_known, equals: false}}
"""


def steps(run):
    return [step.command for step in situation(run.tree, run.clock.now).steps]


def test_every_used_up_limit_is_raised_past_what_is_used():
    run = Story(cost=4, minutes=10, steps=8)
    run.spend(cost=8, steps=8)
    reason = "stopped at $8.00 of $4.00, 19 of 10 minutes, 8 of 8 steps"
    run.wait(minutes=19, seconds=30)
    assert steps(run) == []
    run.check()
    assert steps(run) == [f"runtab raise r --cost 10 --minutes 25 --steps 10 --reason '{reason}'"]
    run.raise_(cost=10, minutes=25, steps=10, reason="as told")
    assert steps(run) == []
    assert run.ask().allowed


def test_the_raise_makes_room_for_the_estimate_the_holds_and_what_is_only_a_floor():
    run = Story(cost=10)
    run.check(estimate_cost=4, hold=True)
    run.reads(call("a", 4), gaps=["cut"])
    run.check(estimate_cost=8)
    assert steps(run) == ["runtab raise r --cost 20 --reason 'stopped after at least $4.00 of $10.00'"]


def test_approvals_and_attestations_are_named():
    run = Story(policy=RULES, require=["code review"])
    run.check(stage="land", tool="deploy", estimate_unknown=True)
    assert steps(run) == ["runtab approve r --rule ASK", "runtab attest r --name 'code review' --result pass"]


@pytest.mark.parametrize(("spend", "tool"), [({"cost": 1}, "drop"), ({"unknown_cost": True}, "read")])
def test_no_raise_is_offered_where_none_would_help(spend, tool):
    run = Story(policy=RULES)
    run.spend(**spend)
    assert not run.ask(tool=tool).allowed
    assert steps(run) == []


def test_a_name_that_looks_like_an_option_stays_a_name():
    run = Story(run="-r", cost=1)
    run.spend("-r", cost=1)
    run.check("-r")
    assert steps(run) == ["runtab raise --cost 2 --reason 'stopped at $1.00 of $1.00' -- -r"]


def test_the_last_invocation_needs_no_raise_to_finish_and_a_closed_run_waits_for_nobody():
    run = Story(cost=4, invocations=1)
    run.spend(cost=4, invocations=1)
    run.check(underway=True)
    assert steps(run) == ["runtab raise r --cost 5 --reason 'stopped at $4.00 of $4.00'"]
    run.close()
    assert run.tree.stopped_by is None


def now(run):
    return situation(run.tree, run.clock.now)


def test_a_reviewed_run_waits_only_to_land_and_after_a_raise_to_be_resumed():
    run = Story(cost=4, require=["review"]).finish_the_work()
    run.attest(name="review", result="pass")
    run.spend(cost="4.5678")
    run.check(stage="land")
    landing = "The work is finished and reviewed; only landing waits."
    step = Step("raise", "r", {"cost": "6", "reason": "stopped at $4.56 of $4.00"})
    assert now(run) == (f"{landing} Budget exhausted: $4.56 of $4.00.", (step,), True, False)
    run.raise_(**step.options)
    assert not now(run).waits and "The limit was raised" in now(run).words and "Resume the agent" in now(run).words


def test_a_failed_review_is_named_and_no_pass_is_offered():
    run = Story(require=["review"])
    run.attest(name="review", result="fail")
    run.check(stage="land")
    assert now(run) == ('The check "review" failed: fix the work, then run that check again.', (), True, False)


def test_a_block_by_a_policy_waits_and_names_its_rule():
    run = Story(policy=RULES)
    run.check(tool="drop")
    assert now(run) == ("Blocked by the policy: never.", (), True, False)
