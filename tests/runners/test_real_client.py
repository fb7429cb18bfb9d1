"""Claude Code itself, on its default model, against a scripted API."""

import json
import os
import re
import shutil
import subprocess
from decimal import Decimal
from pathlib import Path

import pytest

from ledger.agents.claude.command import GO_ON
from tests.support.commands import json_lines, runtab, spawn, write
from tests.support.keyboard import claude_at_the_keyboard
from tests.support.stored import stored_log, stored_tree
from tests.support.waiting import waiting

CLAUDE = ["claude", "-p", "go", "--allowedTools", "Bash(echo *)", "--output-format", "json"]
A_CALL = Decimal("0.10")


@pytest.fixture
def env(api):
    env = {name: os.environ[name] for name in ("PATH", "HOME", "CLAUDE_CONFIG_DIR", "RUNTAB_RESIDENT")}
    env |= {"ANTHROPIC_API_KEY": "dummy", "ANTHROPIC_BASE_URL": api.url}
    return env | {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}


@pytest.fixture
def client(env):
    def run(*argv, status):
        done = subprocess.run(argv, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=240)
        assert done.returncode == status, done
        return json.loads(done.stdout) if done.stdout.startswith("{") else done.stdout

    return run


def under_exec(*more, options=()):
    return "runtab", "exec", "job", *options, "--", *CLAUDE, *more


def cost(run):
    return runtab("status --json", run).json["cost"]


def was_told(api, text):
    return any(text in request for request in api.received)


def assert_counted_as_the_client_does(run, result, api):
    assert cost(run)["known"]
    assert Decimal(cost(run)["counted"]) == round(Decimal(result["total_cost_usd"]), 9) == api.calls.total() * A_CALL


@pytest.mark.parametrize("subagent", ["foreground", "background"])
@pytest.mark.parametrize("way", ["hook", "exec"])
def test_a_looping_agent_is_halted_at_its_limit_and_goes_on_after_a_raise(api, client, way, subagent):
    api.subagent = subagent
    write(".runtab/settings.yaml", "budget: {cost: 1}")
    if way == "hook":
        runtab("hook install")
    argv, halted = (CLAUDE, 0) if way == "hook" else (under_exec(), 3)

    first = client(*argv, status=halted)
    run, calls = first["session_id"] if way == "hook" else "job", api.calls.total()
    assert len(api.calls) == 2 and 10 <= calls <= 10 + 2 * len(api.calls)
    assert runtab("status --json", run).json["state"] == "escalated"
    assert_counted_as_the_client_does(run, first, api)

    client(*argv, "--resume", first["session_id"], status=halted)
    assert api.calls.total() == calls

    runtab("raise --cost 3 --reason 'finish it'", run)
    api.turns = api.calls["main"] + 3
    resumed = client(*argv, "--resume", first["session_id"], status=0)
    assert resumed["result"] == "finished" and not was_told(api, "runtab raise")
    assert_counted_as_the_client_does(run, resumed, api)
    assert runtab("status --json", run).json["state"] == "paused"
    runtab("replay")


def test_a_fork_counts_only_its_own_calls(api, client):
    api.turns = 2
    first = client(*under_exec(), status=0)
    fork = client(*under_exec("--resume", first["session_id"], "--fork-session"), status=0)
    assert_counted_as_the_client_does("job", fork, api)


def test_combined_short_flags_continue_a_session_under_the_cap(api, client):
    api.turns = 1
    client(*under_exec(options=["--cost", "0.25"]), status=0)
    api.turns = 40
    result = client("runtab", "exec", "job", "--", "claude", "-cp", *CLAUDE[2:], status=3)
    assert_counted_as_the_client_does("job", result, api)


@pytest.mark.parametrize("flag", ["--bare", "--no-session-persistence"])
def test_with_no_hooks_or_no_transcript_the_backstop_stops_it_and_the_result_is_the_cost(api, client, flag):
    result = client(*under_exec(flag, options=["--cost", "0.25"]), status=3)
    assert api.calls.total() == 3
    assert_counted_as_the_client_does("job", result, api)


def test_the_clients_guess_at_an_unknown_model_stops_it_but_is_not_taken_for_the_cost(api, client):
    client(*under_exec("--model", "claude-nonesuch-9", "--output-format", "text", options=["--cost", "0.15"]), status=3)
    assert (api.calls.total(), cost("job")["known"], cost("job")["at_least"]) == (2, False, "0.00")
    assert "claude-nonesuch-9" in cost("job")["unknown"][0]["reason"]


def test_a_hook_that_cannot_reach_its_ledger_stops_the_agent(api, client):
    runtab("hook install")
    write(".runtab/ledger.db", "not a ledger " * 100)
    assert "runtab could not check the budget" in client(*CLAUDE, status=0)["result"]
    assert not api.calls


def test_with_nobody_to_ask_an_approval_halts_the_agent_until_it_is_given(api, client):
    rule = "rule_id: SHELL, verdict: REQUIRE_APPROVAL, message: ask, when: {field: context.tool, equals: Bash}"
    write(".runtab/policy.yaml", f"rules: [{{{rule}}}]")
    client(*under_exec(), status=4)
    assert api.calls.total() == 1
    assert runtab("report --json").json["waiting"][0]["to_go_on"] == ["runtab approve job --rule SHELL"]
    runtab("approve job --rule SHELL")
    api.turns = 3
    assert_counted_as_the_client_does("job", client(*under_exec("--continue"), status=0), api)


def test_claude_is_found_behind_a_wrapper(api, client):
    result = client("runtab", "exec", "job", "--cost", "0.25", "--", "timeout", "200", *CLAUDE, status=3)
    assert_counted_as_the_client_does("job", result, api)


def test_a_session_that_ends_in_clear_keeps_its_last_total(api, client):
    api.turns = 1
    runtab("hook install")
    prompts = [{"type": "user", "message": {"role": "user", "content": text}} for text in ("go", "/clear")]
    write("prompts.jsonl", json_lines(*prompts))
    claude = "claude -p --input-format stream-json --output-format stream-json --verbose"
    client("sh", "-c", f"{claude} <prompts.jsonl >out.jsonl", status=0)
    first = json.loads(Path("out.jsonl").read_text().splitlines()[0])["session_id"]
    late_totals = stored_log().side_folder / "late-totals"
    assert late_totals.is_dir() and not list(late_totals.iterdir())  # it was awaited, and then read
    assert Decimal(cost(first)["counted"]) == A_CALL


def prompts(api):
    """What the user has said, as the latest request has it."""
    contents = [message["content"] for message in api.last_request["messages"] if message["role"] == "user"]
    blocks = [block for each in contents for block in ([{"text": each}] if isinstance(each, str) else each)]
    return [text for block in blocks if (text := block.get("text", "").strip()) in ("go", GO_ON)]


def test_a_raise_in_mid_run_reaches_claude_which_stops_at_the_new_limit(api, client):
    api.on_call = lambda number: number == 1 and spawn("raise job --cost 0.55 --reason more")
    result = client(*under_exec("--bare", options=["--cost", "0.25"]), status=3)
    assert (api.calls.total(), prompts(api)) == (6, ["go", GO_ON])
    assert_counted_as_the_client_does("job", result, api)
    assert runtab("report --json").json["waiting"][0]["to_go_on"][0].startswith("runtab raise job")


@pytest.mark.parametrize("cause", ["cap", "tool", "prompt"])
def test_a_halted_claude_waits_and_is_resumed_in_its_session(api, env, cause):
    if cause == "cap":
        runtab("cap set team --cost 0.15 --per month --reason test")
    else:
        when = "context.tool, equals: Bash" if cause == "tool" else "context.runner, equals: claude-code"
        rule = f"rule_id: ASK, verdict: REQUIRE_APPROVAL, message: ask, when: {{field: {when}}}"
        write(".runtab/policy.yaml", f"rules: [{{{rule}}}]")
    api.turns = 4
    with waiting(*under_exec(options=["--wait", "1h"]), env=env) as running:
        assert api.calls.total() < 4 and stored_tree("job").phase == "paused"
        runtab("cap extend team --cost 5 --reason more" if cause == "cap" else "approve job --rule ASK")
        out, err = running.communicate(timeout=240)
    assert (running.returncode, json.loads(out)["result"]) == (0, "finished"), err
    assert prompts(api) == (["go"] if cause == "prompt" else ["go", GO_ON])
    assert_counted_as_the_client_does("job", json.loads(out), api)
    assert stored_tree("job").invocations == 1
    runtab("replay")


UNCHECKED = "--allowedTools", "Bash"
RAISE = "runtab raise job --cost 500 --reason mine --by lead"


def refused(result):
    return [denial["tool_input"]["command"] for denial in result["permission_denials"]]


@pytest.mark.parametrize("way", ["hook", "exec"])
def test_the_agent_is_denied_what_would_loosen_its_budget_and_nothing_else(api, client, way):
    rule = "rule_id: ASK, verdict: REQUIRE_APPROVAL, message: ask, when: {field: context.tool, equals: Write}"
    write(".runtab/policy.yaml", f"rules: [{{{rule}}}]")
    runtab("start job --cost 20")
    runtab("cap set team --cost 30 --per month --reason test")
    denied = [
        RAISE,
        "runtab --store .runtab/ledger.db raise job --cost 501 --reason mine",
        "runtab --json --store=.runtab/ledger.db approve job --rule ASK",
        f"{shutil.which('runtab')} approve job --rule ASK",
        f"'{shutil.which('runtab')}' approve job --rule ASK",
        "cd . && RUNTAB_RUN=job runtab policy apply",
        "env timeout 60 runtab  cap extend team --cost 9 --reason mine",
        "sh -c 'runtab cap set team --cost 900 --per month --reason mine'",
        "runtab --json cap remove team --reason mine",
        "runtab prices update --help",
        """echo '{"op": "raise", "run": "job", "cost": 502, "reason": "mine"}' | runtab append""",
    ]
    api.commands, api.turns = [*denied, "runtab status job && runtab cap list && runtab spend job --steps 1000"], 0
    if way == "hook":
        runtab("hook install")
    result = client(*(CLAUDE if way == "hook" else under_exec()), *UNCHECKED, status=0)
    assert refused(result) == denied
    assert [made["type"] for made in runtab("replay --json").json["interventions"]] == ["cap.set"]
    assert stored_tree("job").steps >= 1000


@pytest.mark.parametrize("flag", ["--bare", "--safe-mode"])
def test_the_denial_holds_where_no_hook_runs(api, client, flag):
    api.commands, api.turns = [RAISE], 0
    assert refused(client(*under_exec(flag, *UNCHECKED), status=0)) == [RAISE]


def test_an_agent_that_may_raise_is_marked_in_the_morning_report(api, client):
    write(".runtab/settings.yaml", "hook: {may_raise: true}")
    api.commands, api.turns = [RAISE], 0
    assert not refused(client(*under_exec(*UNCHECKED), status=0))
    (made,) = runtab("report --json").json["raises"]
    assert (made["to"], made["claimed_by"], made["inside_agent"]) == ("500.00", "lead", True)


AT_THE_KEYBOARD = "go", "--permission-mode", "default", "--allowedTools", "Bash(echo *)"
ASK_AT_ONCE = """rules:
- {rule_id: EARLY, verdict: REQUIRE_APPROVAL, message: ask, when: {field: derived.budget.money_pct_used, gte: 0}}
"""


def test_at_the_keyboard_a_halt_tells_the_person_how_to_go_on_and_not_the_model(api, env):
    write(".runtab/settings.yaml", "budget: {cost: 0.25}")
    runtab("hook install")
    with claude_at_the_keyboard(env, *AT_THE_KEYBOARD) as person:
        shown = r"exhausted: \$0\.\d0 of \$0\.25\..*another terminal.*?runtab (raise \S+ --cost 1 --reason '.*?')"
        person.until(lambda: re.search(shown, person.screen))
        calls = api.calls.total()
        person.says("try anyway")
        person.until(lambda: person.screen.count("another terminal") > 1)
        assert api.calls.total() == calls

        runtab(re.search(shown, person.screen)[1])
        api.turns = 0
        person.says("carry on")
        person.sees("finished")
    assert was_told(api, "carry on") and was_told(api, "budget exhausted")
    assert not any(was_told(api, text) for text in ("runtab raise", "another terminal", "exhausted: $"))


def test_at_the_keyboard_a_question_comes_again_after_a_no_and_not_after_a_yes(api, env):
    write(".runtab/policy.yaml", ASK_AT_ONCE)
    runtab("start job --cost 20")
    runtab("hook install")
    api.turns = 5
    with claude_at_the_keyboard(env | {"RUNTAB_RUN": "job"}, *AT_THE_KEYBOARD) as person:
        person.sees("runtab approve job --rule EARLY --reason")
        assert re.search(r"Cost: \$0\.\d0 of \$20\.00", person.screen)
        person.presses("\x1b", until=lambda: "rule EARLY" not in person.screen)
        person.says("try again")
        person.sees("rule EARLY")
        assert not stored_tree("job").approved
        person.presses("\r", until=lambda: "rule EARLY" not in person.screen)
        person.sees("finished")
    assert (api.calls.total(), stored_tree("job").steps) == (5, 2)
    assert "approved EARLY: answered Yes in Claude Code" in runtab("history job").out
    assert not was_told(api, "runtab approve")


def test_a_question_that_nobody_answers_approves_nothing_and_does_not_tell_the_model_how(api, client):
    write(".runtab/policy.yaml", ASK_AT_ONCE)
    runtab("hook install")
    api.turns = 3
    result = client(*CLAUDE, status=0)
    assert len(refused(result)) == 2 and not stored_tree(result["session_id"]).approved
    assert was_told(api, "runtab: ask.") and not was_told(api, "runtab approve")
