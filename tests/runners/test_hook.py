import json
import os
import subprocess
import sys

import pytest

from ledger import Ledger
from ledger.runners.hook.session import handle
from tests.support.commands import runtab, spawn, write
from tests.support.stored import stored_log
from tests.support.transcripts import answer, cost_state, grow, session, subagent

ASK_ABOUT_BASH = """rules:
- {rule_id: SHELL, verdict: REQUIRE_APPROVAL, message: shell needs a person, when: {field: context.tool, equals: Bash}}
"""


def event(name, **more):
    tool = {"tool_name": "Bash", "tool_input": {"command": "ls"}} if name == "PreToolUse" else {}
    path, here = os.path.abspath("transcripts/s.jsonl"), os.getcwd()
    return {"hook_event_name": name, "session_id": "s", "transcript_path": path, "cwd": here, **tool, **more}


def hook(name, **more):
    return handle(event(name, **more), None, 20)


def hook_process(stdin, **options):
    return json.loads(
        spawn("hook", stdin=stdin if isinstance(stdin, str) else json.dumps(stdin), **options).out or "{}"
    )


def status(run="s"):
    return Ledger().run(run).status()


def test_a_session_gets_a_run_whose_clock_stands_while_it_waits():
    assert hook("UserPromptSubmit") == hook("PreToolUse") == {}
    assert (status().cost.known, status().limits.cost, status().state) == (True, 15, "open")
    session(answer("a", dollars=1))
    assert hook("Stop", background_tasks=[{"id": "x"}]) == {} and status().state == "open"
    grow(answer("last", dollars=2))
    assert hook("Stop") == {} and (status().state, status().used.cost) == ("paused", 3)
    hook("UserPromptSubmit", prompt="<task-notification>done")
    hook("UserPromptSubmit", prompt="more")
    assert (status().state, status().used.invocations, status().used.steps) == ("open", 2, 1)


def test_a_wait_for_a_rate_limit_uses_no_minutes():
    hook("UserPromptSubmit")
    assert hook("StopFailure", error="rate_limit", agent_id="x") == {} and status().state == "open"
    assert hook("StopFailure", error="rate_limit") == {}
    assert (status().state, status().cost.known) == ("paused", True)


def test_only_the_end_of_a_session_says_that_its_transcript_is_finished():
    session(answer("a", dollars=1))
    assert hook("Stop") == hook("SessionEnd") == {}
    commands = [line.record.data.command for line in stored_log().lines("s")]
    assert [command.finished for command in commands if command.op == "read"] == [False, True]


def test_a_runners_run_and_stage_are_used_and_its_clock_is_left_alone(monkeypatch):
    run = Ledger().start("job", cost=1)
    run.plan(0)
    monkeypatch.setenv("RUNTAB_RUN", "job")
    monkeypatch.setenv("RUNTAB_STAGE", "verify")
    session(answer("a", dollars=1))
    assert hook("UserPromptSubmit") == hook("Stop") == {}
    assert (run.status().grace.seq, run.status().state, run.status().used.invocations) == (5, "open", 0)


@pytest.mark.parametrize("name", ["PreToolUse", "PostToolBatch", "UserPromptSubmit"])
def test_a_subagents_spending_halts_the_agent_and_tells_only_the_person_how_to_raise(name):
    session(answer("a", dollars=1))
    subagent("x", answer("b", dollars=14))
    said = hook_process(event(name))
    assert (said["continue"], said["stopReason"]) == (False, "runtab: budget exhausted: cost (run s)")
    assert said.get("hookSpecificOutput", {}).get("permissionDecision") == ("deny" if name == "PreToolUse" else None)
    for_the_person = said.pop("systemMessage")
    assert "$15.00 of $15.00" in for_the_person and "runtab raise s --cost 19" in for_the_person
    assert "raise" not in str(said)


def test_approval_asks_the_user():
    write(".runtab/policy.yaml", ASK_ABOUT_BASH)
    said = hook("PreToolUse")
    assert said["hookSpecificOutput"]["permissionDecision"] == "ask" and "continue" not in said


def test_a_yes_to_a_rule_about_a_tool_allows_only_that_call():
    write(".runtab/policy.yaml", ASK_ABOUT_BASH)
    assert "only this call" in question(hook("PreToolUse", tool_use_id="1"))
    hook("PostToolUse", tool_use_id="1")
    assert "runtab approve s --rule SHELL --reason" in question(hook("PreToolUse", tool_use_id="2"))


def question(said):
    return said["hookSpecificOutput"]["permissionDecisionReason"]


def test_a_question_names_the_limit_and_a_yes_to_that_call_settles_it():
    write(".runtab/policy.yaml", "rules: [{rule_id: AG-BUD-002, mode: enforce}]")
    runtab("start s --steps 10")
    runtab("spend s --steps 8 --cost 1")
    asked = question(hook("PreToolUse", tool_use_id="1"))
    assert "Steps: 8 of 10." in asked and "$" not in asked
    assert hook_process(event("PostToolUse", tool_use_id="another")) == {} and not status().approved
    assert hook_process(event("PostToolUse", tool_use_id="1")) == {} and status().approved == ["AG-BUD-002"]
    assert "hookSpecificOutput" not in hook("PreToolUse", tool_use_id="2")


def test_it_warns_once_near_a_limit_and_once_of_an_unknown_cost():
    session(answer("a", dollars=12))
    assert "Spent so far: $12.00 of $15.00" in hook("PreToolUse")["systemMessage"]
    assert hook("PreToolUse") == {}
    grow(answer("b", model="mystery", input_tokens=1))
    assert "no price for model mystery" in hook("PreToolUse")["systemMessage"]
    assert hook("PreToolUse") == {}


def test_a_bounded_cost_raises_no_warning_and_reads_as_a_range():
    runtab("start s")
    runtab("spend s --unknown-cost --at-most 1.10")
    assert hook("PreToolUse") == {}
    session(answer("a", dollars=12))
    assert hook("PreToolUse")["systemMessage"].endswith("Spent so far: between $12.00 and $13.10 of $15.00.")
    grow(answer("b", model="mystery", input_tokens=1))
    assert "unknown (at least $12.00) of $15.00: no price for model mystery" in hook("PreToolUse")["systemMessage"]


def test_a_transcript_that_is_missing_after_a_call_is_an_unknown_cost():
    assert "the file is missing" in hook("PostToolBatch")["systemMessage"]


def test_the_store_is_the_projects_wherever_the_agent_has_gone(project, tmp_path):
    env = os.environ | {"CLAUDE_PROJECT_DIR": str(project)}
    assert hook_process(event("PreToolUse", cwd=str(tmp_path / "home")), cwd=tmp_path / "home", env=env) == {}
    assert status().used.steps == 1


@pytest.mark.parametrize("stdin", ["", "not json", "[]", '{"hook_event_name": "PreToolUse"}'])
def test_input_that_makes_no_sense_refuses(stdin):
    assert hook_process(stdin)["hookSpecificOutput"]["permissionDecision"] == "deny"


def test_when_it_cannot_decide_it_refuses_unless_told_otherwise_and_never_keeps_an_agent_going():
    session(answer("a"))
    write(".runtab/ledger.db", "not a ledger " * 100)
    assert "not a runtab ledger" in hook_process(event("PreToolUse"))["stopReason"]
    assert list(hook_process(event("Stop"))) == ["systemMessage"]
    write(".runtab/settings.yaml", "hook: {on_error: allow}")
    assert list(hook_process(event("PreToolUse"))) == ["systemMessage"]


def test_it_keeps_a_deadline_of_its_own():
    env = os.environ | {"RUNTAB_HOOK_SECONDS": "0.2"}
    with subprocess.Popen(["runtab", "hook"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=env) as waiting:
        assert "no answer within 0.2 s" in json.loads(waiting.stdout.read())["stopReason"]


def test_a_locked_ledger_refuses_in_time():
    hook("UserPromptSubmit")
    with stored_log().database.write_lock(create=False):
        said = hook_process(event("PreToolUse"), env=os.environ | {"RUNTAB_HOOK_SECONDS": "2"})
    assert "could not check the budget" in said["stopReason"]


def test_its_usual_path_loads_no_heavy_library():
    session(answer("a", dollars=1))
    hook("PreToolUse")
    grow(answer("b", dollars=1))
    script = "import json, sys; from ledger.runners.hook.session import handle; handle(json.load(sys.stdin), None, 20)"
    loaded = subprocess.check_output(
        [sys.executable, "-c", f"{script}; print(*sys.modules)"], input=json.dumps(event("PreToolUse")), text=True
    )
    assert status().used.cost == 2
    assert not {"click", "yaml", "genai_prices", "sqlite_utils", "jinja2", "cryptography"}.intersection(loaded.split())
    assert not [name for name in loaded.split() if name.startswith("ledger.agents.") and name.endswith(".command")]


def test_the_status_line_finds_the_session_and_never_fails(project):
    stdin = json.dumps({"session_id": "s", "workspace": {"project_dir": str(project)}})
    assert runtab("status --line", stdin=stdin).out == runtab("status --line", stdin="?").out == "runtab: no run yet\n"
    session(answer("a", dollars=1.234))
    hook("Stop")
    assert (
        spawn("status --line", stdin=stdin, cwd=project.parent).out == "runtab $1.23 of $15.00 · 0/180 min · paused\n"
    )


@pytest.mark.parametrize("next_event", ["UserPromptSubmit", "SessionEnd"])
@pytest.mark.parametrize("run", ["", "night"])
def test_the_total_that_clear_writes_after_the_last_hook_is_read_by_the_next_session(run, next_event, monkeypatch):
    runtab("start night")
    monkeypatch.setenv("RUNTAB_RUN", run)
    following = {"session_id": "next", "transcript_path": os.path.abspath("transcripts/next.jsonl")}
    session(answer("a", dollars=1))
    hook("SessionEnd", reason="clear")
    hook(next_event, **following)  # too early
    grow(cost_state(1.5))
    hook(next_event, **following)
    assert (status(run or "s").used.cost, status(run or "s").state) == (1.5, "open" if run else "paused")
    assert not list(stored_log().side_folder.glob("late-totals/*"))
