"""`exec --gateway` with plain scripts, against the mock providers."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from decimal import Decimal
from pathlib import Path

import pytest

from ledger import Ledger
from tests.support.commands import runtab, spawn, write
from tests.support.stored import stored_log, stored_tree
from tests.support.waiting import waiting

QUICK = "exec r --gateway --interval 0.05 --kill-after 0.5"
PRELUDE = """
import json, os, sys, time, urllib.error, urllib.request

def post(url, body, headers):
    request = urllib.request.Request(url, json.dumps(body).encode(), headers)
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as answer:
            return answer.read() and answer.status
    except urllib.error.HTTPError as error:
        return error.code

def call(model="claude-sonnet-4-6", base=None, headers=None, **more):
    body = {"model": model, "max_tokens": 32000, "messages": [{"role": "user", "content": "go"}], **more}
    headers = headers or {"x-api-key": os.environ.get("ANTHROPIC_API_KEY", "")}
    return post((base or os.environ["ANTHROPIC_BASE_URL"]) + "/v1/messages", body, headers)

def show_keys():
    print([name for name, value in os.environ.items() if value.startswith("real-")])

def until(name):
    while not os.path.exists(name):
        time.sleep(0.02)
"""


@pytest.fixture(autouse=True)
def upstreams(project, providers, monkeypatch):
    providers.input_tokens = 10  # so a call costs $0.03003
    for name, path in ("ANTHROPIC", ""), ("OPENAI", "/v1"), ("GOOGLE_GEMINI", ""):
        monkeypatch.setenv(f"{name}_BASE_URL", providers.url + path)
        monkeypatch.setenv(f"{name.removeprefix('GOOGLE_')}_API_KEY", f"real-{name}")


def script(text):
    return "--", sys.executable, str(write("agent.py", PRELUDE + text))


def status():
    return Ledger().run("r").status()


def assert_settled(providers):
    assert (status().cost.known, status().cost.at_least, stored_tree("r").holds) == (True, providers.bill, {})


def records(kind):
    return [line.record.data for line in stored_log().lines("r") if type(line.record.data).__name__ == kind]


@contextmanager
def running(line, text):
    argv = ["runtab", *line.split(), *script(text)]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_each_provider_gets_its_real_key_and_the_command_gets_none(providers, monkeypatch):
    monkeypatch.setenv("COPY", "real-OPENAI")
    monkeypatch.setenv("GOOGLE_API_KEY", "real-spare")
    ran = spawn(
        "exec r --gateway --stage verify --unit docs --by ci",
        *script("""
show_keys()
call()
chat = {"model": "gpt-5", "messages": []}
bearer = {"authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
post(os.environ["OPENAI_BASE_URL"] + "/chat/completions", chat, bearer)
gemini = os.environ["GOOGLE_GEMINI_BASE_URL"] + "/v1beta/models/gemini-2.5-flash:generateContent"
post(gemini, {"contents": []}, {"x-goog-api-key": os.environ["GEMINI_API_KEY"]})
sys.exit(7)"""),
        status=7,
    )
    assert ran.out == "[]\n" and ran.err == "runtab: r has spent $0.05 of $15.00\n"
    keys = [
        call.headers[name]
        for call, name in zip(providers.calls, ("x-api-key", "authorization", "x-goog-api-key"), strict=True)
    ]
    assert keys == ["real-ANTHROPIC", "Bearer real-OPENAI", "real-GOOGLE_GEMINI"]
    assert {(event.command.stage, event.command.unit, event.command.by) for event in records("CheckDecided")} == {
        ("verify", "docs", "ci")
    }
    assert_settled(providers)
    runtab("replay")


def test_the_settings_name_the_upstream_and_key_where_no_variable_does(providers, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_BASE_URL")
    monkeypatch.setenv("TEAM_KEY", "real-team")
    write(".runtab/settings.yaml", f"gateway: {{anthropic: {{url: '{providers.url}/team', key_env: TEAM_KEY}}}}")
    assert spawn(QUICK, *script("show_keys(); call()")).out == "[]\n"
    assert [(call.path, call.headers["x-api-key"]) for call in providers.calls] == [("/team/v1/messages", "real-team")]


def test_a_sign_in_passes_through_and_a_bearer_token_is_kept_like_a_key(providers, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    words = script(
        "show_keys(); assert 'ANTHROPIC_API_KEY' not in os.environ; call(headers={'authorization': 'Bearer signed-in'})"
    )
    spawn(QUICK, *words)
    monkeypatch.setenv("ANTHROPIC_AUTH_TOKEN", "real-bearer")
    assert spawn(QUICK, *words).out == "[]\n"
    sent = [(call.headers["authorization"], call.headers["x-api-key"]) for call in providers.calls]
    assert sent == [("Bearer signed-in", None), ("Bearer real-bearer", None)]
    assert_settled(providers)


def test_a_caller_without_the_secret_is_turned_away(providers):
    ran = spawn(QUICK, *script("print(call(base=os.environ['ANTHROPIC_BASE_URL'].rsplit('/', 2)[0] + '/anthropic'))"))
    assert (ran.out, providers.requests) == ("401\n", [])


def bare(**variables):
    """An environment with none of this machine's keys."""
    kept = {name: os.environ[name] for name in ("PATH", "HOME", "ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL")}
    return kept | variables


def test_a_command_that_made_no_call_and_had_no_key_cost_nothing(providers):
    write("../home/.claude.json", '{"customApiKeyResponses": {"approved": ["runtab-gateway"]}}')
    ran = spawn(QUICK, "--", "false", env=bare(COPY="real-ANTHROPIC", GITHUB_TOKEN="x"), status=1)
    assert ran.err == "runtab: r has spent $0.00 of $15.00\n"
    assert_settled(providers)


@pytest.mark.parametrize(
    ("variables", "files", "command"),
    [
        ({"ANTHROPIC_API_KEY": ""}, {}, "true"),
        ({"CLAUDE_CODE_OAUTH_TOKEN": "dummy"}, {}, "true"),
        ({"OPENROUTER_API_KEY": "dummy"}, {}, "true"),
        ({"SPARE": "sk-ant-dummy-dummy"}, {}, "true"),
        ({}, {}, "env MISTRAL_API_KEY=dummy true"),
        ({}, {"../home/.claude/.credentials.json": "{}"}, "true"),
        ({}, {"../home/.claude.json": '{"oauthAccount": {}}'}, "true"),
        ({}, {".claude/settings.json": '{"apiKeyHelper": "./key"}'}, "true"),
        ({}, {"../home/.codex/auth.json": "{}"}, "true"),
        ({}, {".env": "GROQ_API_KEY=dummy"}, "true"),
        ({}, {"codex": "#!/bin/sh"}, "./codex exec"),
    ],
)
def test_no_call_is_an_unknown_cost_if_the_command_could_have_paid_another_way(variables, files, command):
    for path, text in files.items():
        write(path, text).chmod(0o700)
    assert "made no call through the gateway" in spawn(f"{QUICK} -- {command}", env=bare(**variables)).err
    assert not status().cost.known


@pytest.mark.parametrize("ending", ["", "while True: call()"])
def test_a_refusal_is_exit_3_whether_the_command_gives_up_or_not(providers, ending):
    ran = spawn(QUICK, "--cost", "0.2", *script(f"while call() == 200: pass\n{ending}"), status=3)
    assert "runtab raise r --cost" in ran.err and Decimal("0.18") < providers.bill <= Decimal("0.2")
    assert_settled(providers)


def test_a_first_call_that_is_refused_cost_nothing(providers):
    spawn(QUICK, "--cost", "0.01", *script("call()"), status=3)
    assert not providers.calls
    assert_settled(providers)


def test_a_model_with_no_price_is_named_even_if_the_command_takes_no_notice(providers):
    ran = spawn(QUICK, *script("call('house-model')"), status=1)
    assert "the gateway refused a call: there is no price for" in ran.err and not providers.calls


@pytest.mark.parametrize(("wanted", "exit_status"), [(2000, 0), (20_000, 3)])
def test_a_lowered_cap_stops_the_command_only_if_its_last_answer_ran_into_it(providers, wanted, exit_status):
    providers.output_tokens = wanted
    ran = spawn(QUICK, "--cost", "0.1", *script("call()"), status=exit_status)
    assert providers.calls[0].cap < 7000
    assert ("cut short" in ran.err) == ("runtab raise" in ran.err) == bool(exit_status)
    assert_settled(providers)


def test_a_call_that_the_command_leaves_behind_is_read_to_its_end(providers):
    twist = providers.next_call(stall_after=1)
    leaves = "import threading; threading.Thread(target=lambda: call(stream=True), daemon=True).start(); until('go')"
    with running(QUICK, leaves) as process:
        assert twist.stalled.wait(60)
        Path("go").touch()
        assert "waiting for the last calls" in process.stderr.readline()
        twist.resume.set()
        assert process.wait(60) == 0
    assert_settled(providers)


def test_a_blocked_check_does_not_cut_a_call_that_is_paid_for(providers):
    twist = providers.next_call(stall_after=1)
    with running(QUICK + " --steps 1", "print(call(stream=True), flush=True); time.sleep(100)") as process:
        assert twist.stalled.wait(60)
        runtab("spend r --steps 1")
        until(lambda: sum(event.decision == "BLOCK" for event in records("CheckDecided")) > 30)  # past --kill-after
        twist.resume.set()
        assert (process.communicate(timeout=60)[0], process.returncode) == ("200\n", 3)
    assert_settled(providers)


def test_after_kill_9_the_watchdog_settles_only_its_own_holds_as_unknown(providers):
    runtab("start r")
    other = Ledger().run("r").check(estimate_cost=1, hold=True, runner="gateway").hold
    twist = providers.next_call(stall_after=1)
    with running(QUICK + " --free", "call(stream=True)") as process:
        assert twist.stalled.wait(60)
        os.kill(process.pid, signal.SIGKILL)
        process.communicate(timeout=60)  # the pipes close once the command and the watchdog are gone
    assert (list(stored_tree("r").holds), status().cost.known) == ([other], False)
    assert status().cost.at_least < providers.bill <= status().cost.at_most


def test_a_call_that_was_cut_leaves_a_range(providers):
    providers.next_call(cut_after=1)
    ran = spawn(QUICK, *script("try: call(stream=True)\nexcept Exception: pass"))
    assert ran.err.startswith("runtab: r has spent between $")
    assert status().cost.at_least < providers.bill <= status().cost.at_most


def test_wait_goes_on_only_once_the_refused_call_would_fit(providers):
    with waiting("runtab", *QUICK.split(), "--cost", "0.01", "--wait", "5m", *script("print(call())")) as process:
        runtab("raise r --cost 0.011 --reason little")
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(2)
        assert not providers.calls
        runtab("raise r --cost 5 --reason enough")
        assert (process.communicate(timeout=60)[0], process.returncode) == ("200\n", 0)
    assert [call.cap for call in providers.calls] == [32000]
    assert_settled(providers)


def test_when_the_wait_runs_out_the_command_hears_the_refusal(providers):
    assert spawn(QUICK, "--cost", "0.01", "--wait", "1s", *script("print(call())"), status=3).out == "402\n"
    assert_settled(providers)


def test_with_the_service_it_settles_with_the_runners_token(providers, service, monkeypatch):
    monkeypatch.setenv("RUNTAB_TOKEN", service.token("ci", "runner"))
    monkeypatch.setenv("RUNTAB_STORE", service.url)
    spawn(QUICK, "--cost", "0.1", *script("while call() == 200: pass"), status=3)
    assert providers.calls
    assert_settled(providers)


@pytest.mark.parametrize(
    ("variables", "files", "command", "message"),
    [
        ({"CLAUDE_CODE_USE_BEDROCK": "1"}, {}, "./claude -p go", "USE_BEDROCK is set, and the gateway needs"),
        ({"GOOGLE_GENAI_USE_VERTEXAI": "true"}, {}, "true", "GOOGLE_GENAI_USE_VERTEXAI is set"),
        ({}, {}, "env CLAUDE_CODE_USE_VERTEX=1 ./claude", "CLAUDE_CODE_USE_VERTEX is set"),
        ({}, {".claude/settings.json": {"env": {"CLAUDE_CODE_USE_VERTEX": 1}}}, "./claude", "needs Vertex's project"),
        (
            {"ANTHROPIC_BASE_URL": ""},
            {".claude/settings.json": {"env": {"ANTHROPIC_BASE_URL": "x"}}},
            "./claude",
            "their own",
        ),
        ({}, {"../home/.gemini/settings.json": {"selectedType": "vertex-ai"}}, "./gemini", "needs Vertex's project"),
        (
            {"GEMINI_API_KEY": ""},
            {"../home/.gemini/settings.json": {"selectedType": "oauth-personal"}},
            "./gemini",
            "set GEMINI_API_KEY",
        ),
        ({}, {}, "./codex exec --oss", "Codex has --oss"),
        ({"OPENAI_BASE_URL": ""}, {}, "./codex -c model_provider=azure", "a provider of its own"),
        ({}, {}, "env OPENAI_API_KEY=real true", "set OPENAI_API_KEY before"),
        ({}, {}, "env NO_PROXY=example.com true", "set NO_PROXY before"),
        ({"OPENAI_BASE_URL": "localhost"}, {}, "true", "OPENAI_BASE_URL should look like"),
        ({"RUNTAB_GATEWAY_SECRET": "outer"}, {}, "true", "already behind a gateway"),
    ],
)
def test_what_cannot_go_through_the_gateway_is_refused_before_the_run_starts(
    monkeypatch, variables, files, command, message
):
    for name in "claude", "codex", "gemini":
        write(name, "#!/bin/sh").chmod(0o755)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    for path, settings in files.items():
        write(path, "\ufeff" + json.dumps(settings, indent=2).replace("\n", "\r\n"))
    assert message in runtab(f"exec r --gateway -- {command}", status=2).err
    assert not Path(".runtab/ledger.db").exists()


def test_an_openai_address_need_not_end_in_v1(providers, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", f"{providers.url}/api/v4/")
    chat = "post(os.environ['OPENAI_BASE_URL'] + '/chat/completions', {'model': 'gpt-5', 'messages': []}, {})"
    spawn(QUICK, *script(chat))
    assert [call.path for call in providers.calls] == ["/api/v4/chat/completions"]


def test_a_review_whose_answer_was_cut_short_is_no_pass(providers):
    providers.output_tokens = 32_000
    _, *review = script("call(); print('PASS')")
    ran = spawn(QUICK, "--cost", "0.1", "--review", " ".join(review), "--", "true", status=3)
    assert "cut short" in ran.err and stored_tree("r").unattested == ["review"]


def test_a_call_is_held_to_the_limit_that_the_plan_has_just_lifted(providers):
    write(".runtab/settings.yaml", "budget: {cost: 0.01}")
    plans = "open('plan.md', 'w').write('- [ ] Build'); print(call())"
    assert spawn("exec r --gateway --interval 1000 --plan plan.md --max-cost 5", *script(plans)).out == "200\n"
    assert providers.calls[0].cap == 32_000


def test_running_out_of_money_reads_as_it_does_without_the_gateway(providers):
    said = spawn(f"{QUICK} --cost 0.10", *script("while call() == 200: pass"), status=3).err
    told = said + runtab("status r").out + runtab("report r").out
    assert "runtab: BLOCK: budget exhausted: cost" in said and "Budget exhausted: $0.09 of $0.10." in told
    assert "AG-BUD" not in told and "policy" not in told
