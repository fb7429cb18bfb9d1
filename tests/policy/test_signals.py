"""The fields that show a runaway, as a rule reads them."""

import json

import pytest

from tests.support.commands import runtab, write
from tests.support.needs import shared
from tests.support.transcripts import answer, session

FIELDS = {
    "hour": "derived.pace.money_last_hour_cents",
    "misses": "derived.pace.cache_misses",
    "done": "derived.plan.tasks_pct_done",
    "since": "derived.plan.money_pct_since_progress",
    "model": "context.model",
}
WATCH = "rules:\n- {rule_id: WATCH, message: m, verdict: BLOCK, mode: shadow, when: {any: [%s]}}"
MODEL = "claude-sonnet-4-5"


@pytest.fixture
def run(ledger, project):
    leaves = ", ".join(f"{{field: {path}, exists: true}}" for path in FIELDS.values())
    return ledger.start("r", cost=100, policy=write(project / "watch.yaml", WATCH % leaves))


def seen(run, name, **options):
    (hit,) = (hit for hit in run.check(explain=True, **options).hits if hit.rule_id == "WATCH")
    return hit.values[FIELDS[name]]


def test_the_last_hour_goes_by_when_money_was_spent(run, clock):
    began = clock()
    run.spend(1)
    clock.wait(minutes=40)
    run.spend("0.201")
    run.spend(4, at=began)
    assert seen(run, "hour") == 521
    clock.wait(minutes=21)
    run.spend(8, at=began)
    assert seen(run, "hour") == 21
    clock.wait(minutes=40)
    assert seen(run, "hour") == 0


def test_a_correction_changes_the_hour_and_the_task_that_it_belongs_to(run, clock):
    run.plan(tasks=4, criteria=0)
    old = run.spend(30).seq
    run.progress(done=1)
    clock.wait(minutes=90)
    new = run.spend(20).seq
    run.correct(seq=old, cost=3, reason="a typo")
    assert (seen(run, "hour"), seen(run, "since")) == (2000, 20)
    run.correct(seq=new, cost=2, reason="a typo")
    assert (seen(run, "hour"), seen(run, "since")) == (200, 2)


def test_each_large_call_counts_once_until_one_reads_the_cache(run):
    for call, output in ("a", 1), ("a", 50), ("b", 1):
        run.spend(model=MODEL, call_id=call, input_tokens=30_000, output_tokens=output)
    run.spend(model=MODEL, input_tokens=300)
    run.spend(1)
    assert seen(run, "misses") == 2
    run.spend(model=MODEL, input_tokens=10, cache_read_tokens=30_000)
    assert seen(run, "misses") == 0


def test_a_transcripts_calls_count(run):
    run.read(session(answer("a", dollars=1)))
    assert seen(run, "model").startswith("claude")


def test_progress_needs_a_plan_and_starts_the_share_again(run):
    run.spend(10)
    assert (seen(run, "done"), seen(run, "since")) == (None, None)
    run.plan(tasks=3, criteria=0)
    assert (seen(run, "done"), seen(run, "since")) == (0, 10)
    run.progress(done=2)
    run.spend(49)
    run.progress(done=2)
    assert (seen(run, "done"), seen(run, "since")) == (66, 49)
    assert "AG-BUD-007" not in run.check().rules
    run.spend(1)
    decision = run.check()
    assert decision.allowed and "AG-BUD-007" in decision.rules
    run.progress(done=3)
    run.spend(0)
    assert "AG-BUD-007" not in run.check().rules


def test_a_task_that_is_ticked_again_is_no_progress(run, project):
    for tick, since in (" ", 10), ("x", 10), (" ", 20), ("x", 30):
        run.plan(file=write(project / "plan.md", f"- [{tick}] one\n- [ ] two\n"), follow=True)
        run.spend(10)
        assert seen(run, "since") == since


def test_the_model_is_the_checks_or_else_the_latest_calls(run):
    assert seen(run, "model") is None
    run.spend(model=MODEL, input_tokens=10)
    assert (seen(run, "model"), seen(run, "model", model="gpt-5")) == (MODEL, "gpt-5")


def test_a_backtest_reads_them_from_a_run_that_had_no_such_rule(project):
    runtab("start r")
    runtab("spend r --cost 6")
    runtab("check r")
    rule = "{rule_id: FAST, message: m, verdict: BLOCK, when: {field: derived.pace.money_last_hour_cents, gt: 500}}"
    write(project / "fast.yaml", f"rules:\n- {rule}")
    assert runtab("policy backtest fast.yaml --json").json["runs"][0]["rules"] == ["FAST"]


def test_no_ordinary_session_ends_as_a_runaway():
    for name, case in json.loads(shared("transcripts/expected.json").read_text()).items():
        runtab("start", name)
        runtab("plan --tasks 1 --criteria 0", name)
        runtab("read", name, "--transcript", shared("transcripts") / case["entry"])
        assert runtab("check --json", name).json["rules"] == []
