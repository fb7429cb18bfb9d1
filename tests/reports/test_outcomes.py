"""How a run ended, and how a followed plan got there, wherever people read of it."""

import pytest

from tests.reports.test_brief import verified_on_the_grace
from tests.support.commands import runtab, write

SHOWN = ["status night", "status night --line", "runs", "report", "report night", "report night --format html"]


@pytest.mark.parametrize("line", SHOWN)
def test_people_read_the_outcome_in_place_of_paused(ledger, line):
    run = ledger.start("night")
    run.spend(1)
    run.pause("succeeded")
    said = runtab(line).out.split("</style>")[-1]
    assert "succeeded" in said and "paused" not in said


def test_programs_get_the_state_and_the_outcome(ledger):
    run = ledger.start("night")
    run.spend(1)
    run.pause("succeeded")
    rows = [
        runtab("status night --json").json,
        *runtab("runs --json").json["runs"],
        *runtab("report --json").json["top_spenders"],
        runtab("report night --json").json["summary"],
    ]
    assert [(row["state"], row["outcome"]) for row in rows] == [("paused", "succeeded")] * 4


def test_a_verified_run_waits_only_if_its_landing_is_held(ledger):
    run = verified_on_the_grace(ledger)
    assert not run.check()
    run.pause("verified")
    report = runtab("report --json").json
    assert (report["waiting"], report["stopped"], runtab("report night --json").json["stopped"]) == ([], [], [])
    assert "To go on" not in runtab("status night").out and " verified " in runtab("runs").out
    assert not run.check("land")
    (waiting,) = runtab("report --json").json["waiting"]
    assert waiting["situation"].startswith("The work is finished and reviewed; only landing waits.")
    assert "verified, landing waits" in runtab("runs").out


def test_status_tells_a_pending_check_from_a_failed_one(ledger):
    run = ledger.start("night")
    for name, result in [("review", "pass"), ("review", "pending"), ("tests", "pending"), ("tests", "fail")]:
        run.attest(name, result)
    assert runtab("status night").out.endswith("Mandatory checks\n  review  no result yet\n  tests   failed\n")


def test_a_plan_that_changes_at_every_check_takes_one_line_of_the_timeline(ledger):
    run = ledger.start("night", plan="tasks.md", max_cost=200)
    for tasks, done in [*((n, 0) for n in range(1, 31)), *((30, n) for n in range(1, 31))]:
        write("tasks.md", "".join(f"- [{'x' if n < done else ' '}] task {n}\n" for n in range(tasks)))
        assert run.check()
        run.pause()
    report = runtab("report night --json").json
    _, reading = (row["event"] for row in report["timeline"])
    assert reading.startswith("read the plan of the run: 30 of 30 tasks done (61 readings")
    assert len(report["raises"]) > 30


@pytest.mark.parametrize(("options", "noted"), [({}, True), ({"max_cost": 200}, False)])
def test_a_very_large_plan_is_no_news_to_whoever_bounded_it(ledger, options, noted):
    write("tasks.md", "".join(f"- [ ] task {n}\n" for n in range(100)))
    ledger.start("night", plan="tasks.md", **options)
    assert bool(runtab("report --json").json["outsized_plans"]) == noted


def test_start_says_that_a_cost_keeps_its_plan_from_raising_the_limit():
    write("tasks.md", "".join(f"- [ ] task {n}\n" for n in range(20)))
    assert "cost stays at $20.00. In a new run, --max-cost" in runtab("start a --plan tasks.md --cost 20").out
    assert "stays" not in runtab("start b --plan tasks.md --max-cost 20").out


def test_an_earlier_success_does_not_hide_that_new_work_was_refused(ledger):
    run = verified_on_the_grace(ledger)
    run.pause("verified")
    assert not run.check()
    run.pause()
    assert runtab("status night").out.startswith("night: escalated")
    assert runtab("report night --brief --json").json["waits"]
