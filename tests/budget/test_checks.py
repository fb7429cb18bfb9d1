import pytest

from ledger import Refused
from tests.support.story import Story

SMALL = {"cost": 2, "minutes": 2, "invocations": 2, "reruns": 2, "steps": 2, "tokens": 2}


def use(run, limit, amount):
    return run.wait(minutes=amount) if limit == "minutes" else run.spend(**{limit: amount})


@pytest.mark.parametrize("limit", SMALL)
def test_a_limit_is_used_up_at_exactly_its_value(limit):
    run = Story(**SMALL)
    use(run, limit, 1)
    assert run.ask().allowed
    use(run, limit, 1)
    stop = run.ask()
    assert (stop.decision, stop.rules, stop.message) == ("BLOCK", ["AG-BUD-001"], f"budget exhausted: {limit}")
    assert (run.status.state, run.status.used[limit]) == ("escalated", 2)


def test_a_billionth_of_a_dollar_and_a_microsecond_are_still_something():
    run = Story(**SMALL)
    run.spend(cost="1.999999999")
    run.wait(minutes=2, microseconds=-1)
    assert run.ask().allowed


@pytest.mark.parametrize("first", range(6))
def test_the_first_used_up_limit_is_named(first):
    run, names = Story(**SMALL), list(SMALL)[first:]
    for name in names:
        use(run, name, 2)
    assert run.ask().message == f"budget exhausted: {names[0]}"


@pytest.mark.parametrize("count", ["invocation", "rerun"])
def test_the_last_invocation_or_rerun_may_finish(count):
    run = Story(**SMALL)
    assert [run.ask(count=count).allowed for _ in range(3)] == [True, True, False]
    assert run.ask(underway=True).allowed
    use(run, f"{count}s", 1)
    assert not run.ask(underway=True).allowed


def test_only_an_allowed_check_counts_and_only_what_it_names():
    run = Story(steps=2)
    assert [run.ask(count="step", underway=True).allowed for _ in range(3)] == [True, True, False]
    assert (run.status.used.steps, run.status.used.invocations, run.status.used.reruns) == (2, 0, 0)


def test_an_escalation_lasts_until_a_check_is_allowed():
    run = Story(cost=1)
    run.spend(cost=1)
    run.check()
    run.pause()
    run.raise_(cost=2, reason="go on")
    assert run.ask(estimate_cost=5).rules == ["AG-BUD-003"]
    assert run.status.state == "escalated"
    assert run.ask().allowed
    assert (run.status.state, run.tree.stopped_by) == ("open", None)


@pytest.mark.parametrize("stop", [lambda run: run.pause(), lambda run: run.check(estimate_cost=99)])
def test_a_night_spent_waiting_costs_nothing(stop):
    run = Story()
    run.wait(minutes=10)
    stop(run)
    run.wait(hours=9)
    stop(run)
    assert (run.status.state, run.status.used.minutes) == ("paused", 10)
    assert run.ask().allowed
    run.wait(seconds=75)
    run.check()
    run.wait(seconds=75)
    assert run.status.used.minutes == 12.5


def test_a_closed_tree_blocks_and_stands_still_but_still_takes_the_bill():
    run = Story()
    hold = run.ask(estimate_cost=1, hold=True).hold
    run.wait(minutes=1)
    run.close(outcome="landed")
    run.wait(minutes=1)
    run.spend(cost=99)
    run.release(hold=hold)
    run.reads()
    assert (run.ask().rules, run.ask().decision, run.ask().message) == (["RUN-001"], "BLOCK", "the run is closed")
    status = run.status
    assert (status.state, status.outcome, status.used.minutes, status.used.cost) == ("closed", "landed", 1, 99)


@pytest.mark.parametrize(
    ("op", "options"),
    [("plan", {"tasks": 1}), ("raise_", {"cost": 99, "reason": "x"}), ("close", {}), ("start", {"parent": "r"})],
)
def test_a_closed_tree_refuses_the_rest(op, options):
    run = Story()
    run.close()
    with pytest.raises(Refused, match="is closed"):
        getattr(run, op)(**options)


def test_landing_needs_the_latest_attestation_of_every_mandatory_check_to_pass():
    run = Story(require=["review"])
    run.start("child", parent="r", require=["tests", "review"])
    assert run.ask("verify").allowed
    stop = run.ask("land")
    assert (stop.rules, stop.message) == (["RUN-002"], "mandatory check not passed: review, tests")
    assert run.status.state == "paused"
    for name in ("review", "tests", "unrequired"):
        run.attest(name=name, result="pass")
    assert run.ask("land").allowed
    run.attest("child", name="tests", result="fail")
    assert run.ask("land").decision == "BLOCK"
    assert run.status.required == {"review": True, "tests": False}


def test_exhaustion_answers_alone():
    run = Story(cost=1, require=["review"])
    run.spend(cost=1)
    assert run.ask("land", estimate_cost=5, runner="exec").rules == ["AG-BUD-001"]


def test_a_mandatory_check_that_nobody_attested_has_not_passed():
    assert Story(require="review").status.required == {"review": False}
