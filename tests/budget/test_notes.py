"""When a model is told about its budget, and what it is told."""

from datetime import timedelta
from decimal import Decimal
from itertools import count

import pytest

from ledger.common.errors import InvalidInput
from ledger.rules.budget import note_text
from tests.support.commands import runtab, write

LAST = "This is the last note"
_ids = count()


@pytest.fixture(autouse=True)
def replays():
    yield
    runtab("replay")


def told(run, listener="a", stage="work", **more):
    return run.check(stage, listener=listener, underway=True, **more).note


def call(run, cost="0.10", **more):
    run.spend(Decimal(cost), call_id=f"call-{next(_ids)}", **more)


def left_at_the_last_note(run, before_each=lambda: None):
    while before_each() or LAST not in (told(run) or ""):
        call(run)
    status = run.status()
    return status.limits.cost - status.cost.at_least


def test_each_note_comes_once_and_is_on_record(ledger):
    run, notes = ledger.start("r", cost=5), {}
    for calls in range(50):
        if note := told(run):
            notes[calls] = note
        call(run)
    assert list(notes) == [25, 40, 44]
    assert notes[25].startswith("runtab: 50% of the limit on cost is used, and $2.50 of $5.00 is left.")
    assert "Commit your work now, write down what is left" in notes[44]
    history = runtab("history r").out
    assert all(note in history and "raise" not in note for note in notes.values())
    assert told(run, "b") is None, "a refusal has no note"


def test_only_a_listener_is_told_and_a_late_one_hears_the_most_urgent(ledger):
    run = ledger.start("r", cost=10, steps=100)
    run.spend(8, steps=50)
    assert run.check().note is None
    assert "80% of the limit on cost" in told(run) and told(run) is None
    assert "80% of the limit on cost" in told(run, "b")
    assert "report soon" in told(run, subagent="child")
    with pytest.raises(InvalidInput, match="needs listener"):
        run.check(subagent="child")


@pytest.mark.parametrize("limit", ["steps", "tokens", "invocations", "reruns"])
def test_every_limit_has_notes(ledger, limit):
    run = ledger.start("r", **{limit: 100})
    run.spend(0, **{limit: 50})
    assert f"50% of the limit on {limit} is used, and 50 of 100 is left" in told(run)


def test_the_last_note_on_time_leaves_a_few_turns_at_the_agents_pace(ledger, clock):
    run, notes = ledger.start("r", minutes=100), {}
    for minute in range(0, 100, 2):
        if note := told(run):
            notes[minute] = note
        clock.now += timedelta(minutes=2)
    assert list(notes) == [50, 80, 88] and "12 of 100 is left" in notes[88]


def test_a_raise_lets_a_note_come_again_and_takes_back_the_last(ledger):
    run = ledger.start("r", cost=10)
    run.spend(8)
    assert told(run)
    run.raise_limits(cost=12, reason="more")
    assert told(run) is None, "it has been told of half already"
    run.spend("1.6")
    assert "80%" in told(run)
    run.spend(2)
    assert LAST in told(run)
    run.raise_limits(cost=40, reason="more")
    assert "so go on" in told(run) and told(run) is None
    run.spend(9)
    assert "51%" in told(run)


def test_a_cap_has_notes_in_each_period(ledger, clock):
    ledger.cap_set("daily", cost=10, per="day", reason="test")
    run = ledger.start("r", cost=100, minutes=0)
    for _ in range(2):
        run.spend(5)
        assert "50% of cap daily is used, and $5.00 of $10.00 is left" in told(run) and told(run) is None
        clock.now += timedelta(days=1)


def test_one_dear_call_does_not_end_the_work_early(ledger):
    run = ledger.start("r", cost=5)
    call(run, 1)
    assert left_at_the_last_note(run) == Decimal("0.6")


def test_parallel_subagents_bring_the_last_note_forward(ledger):
    run = ledger.start("r", cost=5)
    assert left_at_the_last_note(run, lambda: [told(run, subagent=name) for name in "xy"].clear()) == Decimal("1.2")


def test_the_gateways_hold_must_still_fit_but_one_in_flight_counts_as_a_call(ledger):
    run = ledger.start("r", cost=5)
    assert run.check(runner="gateway", hold=True, estimate_cost=4, least_cost=1).held == 4
    call(run)
    assert left_at_the_last_note(run) == Decimal("0.6") + Decimal("1.2") + Decimal("0.1")


def test_held_money_is_not_left_until_it_is_released(ledger):
    run = ledger.start("r", cost=5)
    hold = run.check(hold=True, estimate_cost="4.9").hold
    assert "$0.10 of $5.00 is left" in told(run) and told(run) is None
    run.release(hold)
    assert "so go on" in told(run)


def test_the_advice_fits_the_plan_and_a_reviewer_is_measured_against_the_ceiling(ledger):
    write("plan.md", "- [x] one\n- [ ] two\n")
    run = ledger.start("r", plan="plan.md")
    run.spend("14.9")
    assert "Tasks done: 1 of 2." in (note := told(run)) and "tick only the tasks that are finished" in note
    write("plan.md", "- [x] one\n- [x] two\n")
    assert told(run, "b").endswith("Commit your work now, and stop.")
    assert "$3.10 of $18.00 is left" in told(run, "reviewer", "verify")
    assert run.status().grace is None, "a note takes no grace"
    run.spend(3)
    assert "Give your verdict now" in (note := told(run, "reviewer", "verify")) and "ommit" not in note


def test_other_words_are_no_difference_in_replay(ledger, monkeypatch):
    run = ledger.start("r", cost=5)
    run.spend("4.9")
    with monkeypatch.context() as patched:
        patched.setattr(note_text, "_LAST", "Older words.")
        assert "Older words." in told(run)
