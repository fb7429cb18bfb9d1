"""What a run's page tells of a long or troubled run."""

import pytest

from tests.support.commands import runtab
from tests.support.transcripts import answer, session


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
        "… 62 events left out",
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


def test_the_report_says_whose_run_it_is_and_who_did_what(ledger):
    labels = {f"name{number}": "value" for number in range(9)}
    run = ledger.start("r", label=labels)
    ledger.start("child", parent="r", label={"step": "lint"})
    run.plan(2)
    run.spend(1, resolves=run.spend(unknown_cost=True).seq)
    run.pause("failed", reason="the disk was full")
    run.close("abandoned")
    report = runtab("report r --json").json
    (about,) = report["about"]
    assert labels.items() <= about["labels"].items()
    assert [row["own_labels"] for row in report["runs"]] == [{}, {"step": "lint"}]
    for words in ("planned 2 tasks", "resolving an unknown cost", "failed: the disk was full", "closed: abandoned"):
        (who,) = (row["who"] for row in report["timeline"] if words in row["event"])
        assert who.startswith(about["user"])


def test_the_first_block_and_each_cause_outlast_a_long_story(ledger, clock):
    run = ledger.start("r", minutes=5)
    for number in range(60):
        run.pause(f"step {number}")
    assert run.check()
    clock.wait(minutes=9)
    assert not run.check() and not run.check()
    for number in range(120):
        run.pause(f"step {number}")
    run.close("abandoned")
    report = runtab("report r --json").json
    assert [(row["why"], row["checks"]) for row in report["stops"]] == [("budget exhausted: minutes", 2)]
    assert sum("budget exhausted: minutes" in row["event"] for row in report["timeline"]) == 1


def test_a_backfilled_run_has_the_dates_of_its_work(ledger):
    session(answer("a", dollars=1, at="2026-03-02T09:00:00Z"), answer("b", dollars=2, at="2026-03-04T17:00:00Z"))
    (name,) = runtab("backfill transcripts --json").json["added"]
    (about,) = runtab("report --json", name).json["about"]
    assert (about["began"], about["last_active"]) == ("2026-03-02T09:00:00Z", "2026-03-04T17:00:00Z")
    assert ">Mar 02 09:00<" in runtab("report --format html --timezone UTC", name).out
