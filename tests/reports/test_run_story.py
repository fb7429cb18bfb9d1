"""What a run's page tells of a long or troubled run."""

import pytest

from tests.support.commands import runtab


def told(*options):
    return [row["event"] for row in runtab("report r --json", *options).json["timeline"]]


def test_a_long_timeline_keeps_its_landmarks_and_marks_each_gap(ledger):
    run = ledger.start("r", cost=10)

    def blocks():
        for number in range(110):
            run.check(tool=f"tool{number}")

    run.plan(1)
    run.spend(run.status().limits.cost)
    blocks()
    run.progress(1)
    assert run.check("verify").grace
    run.spend(1, resolves=run.spend(unknown_cost=True).seq)
    run.raise_limits(minutes=999, reason="slow review")
    blocks()
    events = told()
    for words in ("granted the grace", "an unknown amount", "known again, at $11.00 in all", "slow review"):
        assert sum(words in event for event in events) == 1
    assert [event for event in events if "left out" in event] == [
        "… 64 events left out",
        "… 10 events left out",
    ]


def test_identical_blocks_are_one_line(ledger, clock):
    run = ledger.start("r", cost=1)
    run.spend(2)
    for _ in range(100):
        clock.wait(seconds=6)
        run.check()
    _, blocked = told("--timezone", "UTC")
    assert blocked.endswith("budget exhausted: cost (100 times, the last at 2026-12-01 22:10:00)")


def test_a_hold_that_expired_and_was_then_settled_is_told(ledger, clock):
    run = ledger.start("r")
    hold = run.check(estimate_cost=2, hold=True).hold
    clock.wait(days=1)
    run.spend(1, hold=hold)
    assert told()[1:] == [
        "h2: the hold expired unsettled; cost unknown",
        "spent $1.00, settling hold h2; the cost is known again, at $1.00 in all",
    ]


def test_a_period_does_not_shrink_the_share_of_the_limit(ledger, clock):
    run = ledger.start("r", cost=10)
    run.spend("8.20")
    clock.wait(hours=3)
    run.spend("1.80")
    summary = runtab("report r --json --since 2026-12-01T23:00Z").json["summary"]
    assert (summary["cost"]["cost"], summary["whole_cost"]["cost"]) == ("1.80", "10.00")
    said = runtab("report r --since 2026-12-01T23:00Z").out
    assert "100%" in said and "18%" not in said


@pytest.mark.parametrize("command", ["status r", "report r"])
def test_words_say_where_the_run_stands(ledger, command):
    run = ledger.start("r", require=["review"])
    run.progress(run.plan(1).tasks)
    run.attest("review", "fail")
    assert 'The check "review" failed' in runtab(command).out
    run.attest("review", "pass")
    run.spend(16)
    run.check("land")
    said = runtab(command).out
    assert "$16.00 of $15.00" in said and "finished and reviewed; only landing waits" in said
    assert "Resume the agent" in runtab("raise r --cost 20 --reason reviewed").out
    said = runtab(command).out
    assert "Resume the agent" in said and "runtab raise" not in said
