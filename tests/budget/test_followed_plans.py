"""A check first records what has changed in a followed plan."""

import json

import pytest

from ledger.common.errors import Refused
from tests.support.commands import runtab, write


@pytest.fixture(autouse=True)
def replays():
    yield
    runtab("replay")


def plan(ticks, names=None):
    """Such as "xx " for three tasks, of which the last is open."""
    names = names or [f"task number {n}" for n in range(len(ticks))]
    write("plan.md", "".join(f"- [{tick}] {name}\n" for tick, name in zip(ticks, names, strict=True)))


def progress(run):
    run.check()
    (part,) = run.status().parts
    return part.done, part.tasks


def gets_the_grace(run):
    run.spend(run.status().limits.cost)
    return run.check("verify").grace


def test_the_limits_and_the_grace_follow_the_file(ledger):
    run = ledger.start("r", plan="plan.md")
    assert (progress(run), run.status().limits.cost) == ((0, None), 15)
    plan(" " * 12)
    assert (progress(run), run.status().limits.cost) == ((0, 12), 28)
    before = run.status().seq
    assert run.check().seq == before + 1, "a plan that has not changed is not recorded again"
    plan("x" * 12)
    assert gets_the_grace(run)


@pytest.mark.parametrize(
    "states",
    [
        ["xxx"],
        [""],
        ["", "xxx"],
        ["x", "xxx"],  # caught half-written, and then whole but for its open task
    ],
)
def test_a_plan_that_lost_its_open_task_is_not_all_done(ledger, states):
    plan("xxx ")
    run = ledger.start("r", plan="plan.md")
    for ticks in states:
        plan(ticks)
        run.check()
    assert not gets_the_grace(run)
    plan("xxxx")
    assert run.check("verify").grace


@pytest.mark.parametrize("end", ["", "\n"])
def test_a_plan_cut_at_any_byte_is_not_all_done_and_leaves_no_trace(ledger, end):
    whole = "- [x] parse\n  with care\n- [x] index\n- [ ] search" + end
    write("plan.md", whole)
    run = ledger.start("r", plan="plan.md")
    for size in range(len(whole) + 1):
        write("plan.md", whole[:size])
        done, tasks = progress(run)
        assert done < tasks, whole[:size]
    write("plan.md", whole[:-3])
    run.check()
    write("plan.md", whole.replace("[ ]", "[x]") + "\n")
    assert progress(run) == (3, 3)


def test_half_a_json_plan_changes_nothing(ledger):
    whole = json.dumps({"userStories": [{"id": "1", "passes": True}, {"id": "2", "passes": False}]})
    write("prd.json", whole)
    run = ledger.start("r", plan="prd.json")
    write("prd.json", whole[:50])
    assert progress(run) == (1, 2)
    assert "cannot read" in runtab("status r").out


def test_a_task_may_be_reworded_and_a_done_one_cleared_away(ledger):
    plan("x  ", ["a", "b", "c"])
    run = ledger.start("r", plan="plan.md")
    plan("x ", ["b, in src/b.py", "c"])
    assert progress(run) == (1, 2)
    plan("x", ["c"])
    assert gets_the_grace(run)


def test_a_person_can_accept_a_shorter_plan(ledger):
    plan("x  ")
    run = ledger.start("r", plan="plan.md")
    plan("x ")
    assert progress(run) == (1, 3)
    assert "lost 1 open task" in runtab("status r").out
    run.plan(file="plan.md")
    plan("xx")
    assert progress(run) == (2, 2)


@pytest.mark.parametrize(
    ("at_first", "options", "settings", "cost", "minutes"),
    [
        (0, {}, "", 45, 540),
        (12, {}, "", 84, 720),
        (100, {}, "", 250, 4680),
        (0, {"max_cost": 400}, "", 400, 540),
        (0, {"max_cost": 10}, "budget_max: {cost: 100}", 10, 540),
        (0, {}, "budget_max: {cost: 300, minutes: 1000}", 300, 1000),
        (0, {"cost": 20}, "", 20, 540),
    ],
)
def test_an_agent_that_pads_its_plan_gains_a_bounded_amount(ledger, at_first, options, settings, cost, minutes):
    write(".runtab/settings.yaml", settings)
    plan(" " * at_first)
    run = ledger.start("r", plan="plan.md", **options)
    said = run.status().most_cost
    for tasks in (500, 1000):
        plan(" " * tasks)
        run.plan(file="plan.md", follow=True)  # to attach it again starts nothing afresh
    assert (run.status().limits.cost, run.status().limits.minutes) == (cost, minutes)
    assert float(said) == cost + max(3, cost / 5)


def test_several_followed_plans_stay_under_the_most_together(ledger):
    plan(" " * 100)
    run = ledger.start("r", plan="plan.md")
    ledger.start("child", parent="r", spec="2", repo="other", plan="plan.md")
    assert run.status().limits.cost == 250
    with pytest.raises(Refused, match="no limits"):
        ledger.start("greedy", parent="r", max_cost=1000)


def test_a_recorded_plan_is_not_bounded(ledger):
    run = ledger.start("r", plan="plan.md")
    run.plan(tasks=200)
    assert run.status().limits.cost == 310


def test_the_start_says_the_most_that_the_run_can_cost():
    plan("x   ")
    said = runtab("start r --plan plan.md --max-cost 60").out
    assert "1 of 4 tasks done" in said
    assert "at most $72.00, grace included" in said


def test_under_the_service_only_a_runner_records_the_plan(service, monkeypatch):
    monkeypatch.setenv("RUNTAB_STORE", service.url)
    monkeypatch.setenv("RUNTAB_TOKEN", runner := service.token("ci", "runner"))
    runtab("start r --plan plan.md --max-cost 9999")
    plan(" " * 1000)
    for token, limit in (service.token("bot", "agent", run="r"), "15.00"), (runner, "250.00"):
        monkeypatch.setenv("RUNTAB_TOKEN", token)
        runtab("check r")
        assert runtab("status r --json").json["limits"]["cost"] == limit
    monkeypatch.setenv("RUNTAB_STORE", "served.db")


def test_a_pending_check_holds_the_landing_and_an_outcome_lasts_until_the_run_goes_on(ledger):
    run = ledger.start("r")
    run.attest("tests", "pass")
    run.attest("tests", "pending")
    run.pause("verified")
    assert (run.status().outcome, run.check("land").rules) == ("verified", ["RUN-002"])
    run.check()
    assert run.status().outcome is None
