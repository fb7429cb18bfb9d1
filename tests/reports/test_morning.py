"""The morning report, as the person on call reads it."""

import shlex
from pathlib import Path

import pytest

from tests.support.commands import runtab
from tests.support.loaded import note_loaded_trees


def exhaust(ledger, name, **options):
    run = ledger.start(name, cost=10, **options)
    run.spend(11)
    run.check()
    return run


def test_a_share_is_of_the_whole_cost_whatever_part_the_report_covers(ledger, clock):
    run = ledger.start("a", cost=10)
    run.spend(9)
    clock.wait(hours=3)
    ledger.start("a/web", parent="a", label={"team": "web"}).spend(2)
    for narrowed in ("--since 2026-12-02T00:00Z", "--label team=web"):
        (row,) = runtab(f"report --json {narrowed}").json["top_spenders"]
        assert (row["cost"]["cost"], row["whole_cost"]["cost"], row["used"]["percent"]) == ("2.00", "11.00", 110)


def test_runs_wait_whatever_the_window_and_no_other_tree_is_loaded(ledger, clock, monkeypatch):
    exhaust(ledger, "old", label={"team": "web"})
    exhaust(ledger, "other")
    ledger.start("quiet", label={"team": "web"})
    clock.wait(hours=5)
    runtab("runs")  # the projections catch up
    loaded = note_loaded_trees(monkeypatch)
    report = runtab("report --json --since 2h --label team=web").json
    assert [(row["run"], row["labels"]) for row in report["waiting"]] == [("old", {"team": "web"})]
    assert (report["summary"]["waiting"], report["stopped"], loaded) == (1, [], ["old"])


def test_a_block_by_a_policy_and_a_failed_review_wait_with_no_command(ledger):
    rule = "{rule_id: NEVER, verdict: BLOCK, message: not here, when: {field: context.tool, equals: drop}}"
    Path("policy.yaml").write_text(f"rules: [{rule}]")
    runtab("start blocked --policy policy.yaml")
    ledger.run("blocked").check(tool="drop")
    failed = ledger.start("failed", require=["review"])
    failed.attest("review", "fail")
    failed.check(stage="land")
    assert [(row["situation"], row["to_go_on"]) for row in runtab("report --json").json["waiting"]] == [
        ("Blocked by the policy: not here.", []),
        ('The check "review" failed: fix the work, then run that check again.', []),
    ]


def test_a_waiting_run_is_said_once_and_after_its_raise_must_be_resumed(ledger):
    exhaust(ledger, "a")
    report = runtab("report --json").json
    assert runtab("report").out.count("exhausted") == 1 and report["stopped"][0]["why"] == "budget exhausted: cost"
    runtab("", *shlex.split(report["waiting"][0]["to_go_on"][0])[1:])
    said = runtab("report").out
    assert "Resume the agent" in said and "exhausted" not in said and "escalated" not in said
    assert ledger.run("a").status().changes[-1].reason == "stopped at $11.00 of $10.00"


@pytest.mark.parametrize(
    ("labels", "note"),
    [
        ("team=wbe", "No run has the label team=wbe. Labels in use include team=web, env=ci."),
        ("team=web --label env=ci", "No run has all of these labels."),
    ],
)
def test_a_label_that_no_run_has_is_named(ledger, labels, note):
    ledger.start("a", label={"team": "web"})
    ledger.start("b", label={"env": "ci"})
    assert note in runtab(f"report --label {labels}").out
    assert note in runtab(f"report --format csv --label {labels}").err
    assert runtab("report --json --label team=web").json["notes"] == []


def test_a_very_large_plan_is_noted(ledger):
    ledger.start("large").plan(tasks=500)
    ledger.start("small").plan(tasks=5)
    (row,) = runtab("report --json").json["outsized_plans"]
    assert row["run"] == "large" and "budget_max" in row["note"]
