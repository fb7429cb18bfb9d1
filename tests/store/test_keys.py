import pytest

from ledger import Refused
from tests.support.commands import write
from tests.support.transcripts import answer, grow, session


@pytest.fixture
def run(store, ledger):
    return ledger.start("r", cost=5, steps=1, key="start")


def test_a_retry_gets_the_first_answer_and_appends_nothing(run, ledger):
    first = run.check(estimate_cost=1, hold=True, count="step", key="k")
    run.spend(1)
    assert run.check(estimate_cost="1.00", hold=True, count="step", key="k") == first.model_copy(
        update={"repeat": True}
    )
    ledger.start("r", cost=5, steps=1, key="start")
    assert run.status().seq == 3


def test_a_key_with_other_arguments_is_refused(run):
    run.spend(1, key="k")
    for other in (lambda: run.spend(2, key="k"), lambda: run.pause(key="k")):
        with pytest.raises(Refused, match="used at seq 2 with other arguments"):
            other()


def test_a_key_belongs_to_its_run(run, ledger):
    child = ledger.start("child", parent="r")
    assert [each.spend(1, key="k").repeat for each in (run, child, child)] == [False, False, True]


def test_a_refused_command_does_not_use_up_its_key(run):
    with pytest.raises(Refused):
        run.progress(1, key="k")
    run.plan(1)
    assert not run.progress(1, key="k").repeat


@pytest.mark.parametrize(
    "since", [lambda run: run.spend(5), lambda run: run.close(), lambda run: run.read(session(answer("a", dollars=5)))]
)
def test_an_old_allow_is_not_repeated_once_the_run_must_stop(run, since):
    run.check(key="k")
    since(run)
    with pytest.raises(Refused, match="was allowed, but"):
        run.check(key="k")


def test_a_retry_needs_none_of_the_files_that_the_first_try_read(run):
    plan = write("plan.md", "- [ ] one\n")
    run.plan(file=plan, key="k")
    plan.unlink()
    assert run.plan(file=plan, key="k").tasks == 1


def test_the_retry_of_a_check_reads_nothing_into_the_log(run):
    run.read(session(answer("a", dollars=1)))
    first = run.check(key="k")
    grow(answer("b", dollars=1))
    assert (run.check(key="k").seq, run.status().seq) == (first.seq, first.seq)


def test_asking_for_an_explanation_is_the_same_check(ledger):
    run = ledger.start("r")
    run.check(key="k")
    assert run.check(key="k", explain=True).repeat


def test_a_retry_is_held_to_the_same_bounds_as_the_first_try(ledger):
    run = ledger.start("r", cost=5, invocations=1)
    run.check(key="underway", underway=True)
    run.spend(invocations=1)
    assert run.check(key="underway", underway=True).repeat
    run.plan(0)
    assert run.check("verify", key="grace").grace
    run.spend(6)
    assert run.check("verify", key="grace").repeat


@pytest.mark.parametrize("ending", ["release", "spend", "expiry"])
def test_a_retry_never_passes_on_a_hold_that_has_ended(ledger, clock, ending):
    run = ledger.start("r", cost=10)
    hold = run.check(estimate_cost=9, hold=True, key="k").hold
    assert run.check(estimate_cost=9, hold=True, key="k").hold == hold
    if ending == "expiry":
        clock.wait(hours=1)
    else:
        run.release(hold) if ending == "release" else run.spend(0, hold=hold)
    assert run.check(estimate_cost=9, hold=True)
    with pytest.raises(Refused, match="no longer held"):
        run.check(estimate_cost=9, hold=True, key="k")
    with pytest.raises(Refused, match="no longer held"), run.holding(9, key="k"):
        pytest.fail("the block ran on a dead hold")
