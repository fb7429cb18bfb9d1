"""`exec` with Codex CLI and Gemini CLI: the real clients, then output that is hard to provoke."""

import json
import os
from decimal import Decimal

import pytest

from tests.support.commands import json_lines, runtab, spawn, write
from tests.support.needs import program
from tests.support.other_agents import HEADER, count, line, message, usage
from tests.support.other_apis import OtherApis
from tests.support.transcripts import session

PRO = "gemini-3.1-pro-preview"  # $2 for a million input tokens, and twice that in a prompt of over 200,000


@pytest.fixture(autouse=True)
def usual_folders(monkeypatch):
    for name in ("CODEX_HOME", "GEMINI_CLI_HOME"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def api():
    with OtherApis() as serving:
        yield serving


def cost():
    got = runtab("status job --json").json["cost"]
    return got["known"], Decimal(got["at_least"])


def real(name, *words, **env):
    spawn("exec job --", program(name), *words, env={name: os.environ[name] for name in ("PATH", "HOME")} | env)


def test_gemini_pays_for_its_routing_call_and_its_retries_also_when_resumed(api):
    settings = {"security": {"auth": {"selectedType": "gemini-api-key"}}, "privacy": {"usageStatisticsEnabled": False}}
    write("../home/.gemini/settings.json", json.dumps(settings))
    rates = "{input: 1, cache_read: 0.5, output: 20}"  # $0.10 a call
    write(".runtab/settings.yaml", f"prices: {{gemini-3.5-flash-lite: {rates}, gemini-3.8-flash: {rates}}}")
    env = {"GEMINI_API_KEY": "dummy", "GOOGLE_GEMINI_BASE_URL": api.url, "GEMINI_CLI_TRUST_WORKSPACE": "true"}
    api.empty_answers = 1
    real("gemini", "-p", "go", "-o", "json", **env)
    assert (api.calls, cost()) == (3, (True, Decimal("0.30")))
    api.empty_answers = 1
    real("gemini", "-p", "go", "--output-format=stream-json", "--resume", "latest", "-m", PRO, **env)
    assert (api.calls, cost()) == (5, (True, Decimal("0.30") + 2 * Decimal("0.14")))
    runtab("replay")


def test_codex_counts_each_call_once_and_without_a_rollout_gives_a_floor(api):
    provider = f'{{name="mock",base_url="{api.url}/v1",env_key="OPENAI_API_KEY",wire_api="responses"}}'
    write("../home/.codex/config.toml", f'model_provider="mock"\nmodel_providers.mock={provider}')
    words = "exec", "--skip-git-repo-check", "--json", "-m", "gpt-5"  # $0.09 a call
    real("codex", *words, "go", OPENAI_API_KEY="dummy")
    real("codex", *words, "resume", "--last", "go", OPENAI_API_KEY="dummy")
    assert (api.calls, cost()) == (2, (True, Decimal("0.18")))
    real("codex", *words, "--ephemeral", "go", OPENAI_API_KEY="dummy")
    assert (api.calls, cost()) == (3, (False, Decimal("0.27")))


def pretend(name, output, *words, before=""):
    write("output", output)
    write(name, "#!/bin/sh\ncat output").chmod(0o755)
    assert spawn(f"exec job {before or '--'} ./{name}", *words).out == output


def stats(model, prompt, requests, **more):
    tokens = {"prompt": prompt, "cached": 0, "candidates": 0, "thoughts": 0, "tool": 0}
    models = {model: {"api": {"totalRequests": requests}, "tokens": tokens}}
    return json.dumps({"session_id": "g", "stats": {"models": models, **more}}, indent=2)


@pytest.mark.parametrize(
    ("output", "known", "at_least"),
    [
        (stats(PRO, 100_000, 5), True, "0.2"),
        (stats(PRO, 400_000, 1), True, "1.6"),
        (stats(PRO, 400_000, 5), False, "0.8"),
        (stats("gemini-nonesuch", 1000, 1), False, "0"),
        (stats(PRO, "many", 1), False, "0"),
        ("no JSON", False, "0"),
    ],
    ids=["short prompts", "one long prompt", "maybe a long prompt", "no price", "unreadable", "no stats"],
)
def test_geminis_stats_are_a_known_cost_only_where_their_price_is_certain(output, known, at_least):
    pretend("gemini", output, "-o", "json")
    assert cost() == (known, Decimal(at_least))


@pytest.mark.parametrize(("year", "known", "at_least"), [(2099, True, "0.214"), (2026, False, "0.234")])
def test_geminis_stats_pay_for_its_searches_but_not_for_those_before_a_resume(year, known, at_least):
    search = {"id": "s", "name": "google_web_search", "status": "success"}
    call = message("a", model=PRO, timestamp=f"{year}-09-01T00:00:00.000Z", toolCalls=[search])
    session(HEADER, call, path="../home/.gemini/tmp/p/chats/session-1-g.jsonl")
    pretend("gemini", stats(PRO, 100_000, 2, tools={"byName": {"google_web_search": {"success": 1}}}), "-o", "json")
    assert cost() == (known, Decimal(at_least))


@pytest.mark.parametrize("before", ["--transcript elsewhere --", "-- env GEMINI_CLI_HOME=elsewhere"])
def test_a_chat_in_another_folder_or_under_another_model_name_is_not_added_twice(before):
    call = message("a", model=PRO, timestamp="2099-01-01T00:00:00.000Z")
    session(HEADER, call, path="elsewhere/.gemini/tmp/p/chats/session-1-g.jsonl")
    pretend("gemini", stats(f"{PRO}-customtools", 10_000, 1), "-o", "json", before=before)
    assert cost() == (True, Decimal("0.02"))


def codex_output(units):
    return json_lines({"type": "thread.started", "thread_id": "t"}, {"type": "turn.completed", "usage": usage(units)})


def test_codex_adds_what_its_rollout_lacks():
    lines = line("session_meta", id="t"), line("turn_context", model="gpt-5"), count(1, 1)
    session(*lines, path="../home/.codex/sessions/2026/12/01/rollout-1-t.jsonl")
    pretend("codex", codex_output(3), "exec", "--json")
    assert cost() == (True, Decimal("0.375"))


def test_codex_usage_with_no_model_is_unknown():
    pretend("codex", codex_output(3), "exec", "--json")
    assert cost() == (False, 0)


@pytest.mark.parametrize("agent", ["codex", "gemini"])
def test_a_raise_from_the_agents_shell_is_marked(api, agent):
    api.commands = ["runtab raise job --cost 500 --reason mine"]
    if agent == "codex":
        provider = f'{{name="mock",base_url="{api.url}/v1",env_key="OPENAI_API_KEY",wire_api="responses"}}'
        write("../home/.codex/config.toml", f'model_provider="mock"\nmodel_providers.mock={provider}')
        words = "exec", "--skip-git-repo-check", "--sandbox", "workspace-write", "--json", "-m", "gpt-5", "go"
        real(agent, *words, OPENAI_API_KEY="dummy")
    else:
        auth = {"security": {"auth": {"selectedType": "gemini-api-key"}}, "privacy": {"usageStatisticsEnabled": False}}
        write("../home/.gemini/settings.json", json.dumps(auth))
        env = {"GEMINI_API_KEY": "dummy", "GOOGLE_GEMINI_BASE_URL": api.url, "GEMINI_CLI_TRUST_WORKSPACE": "true"}
        real(agent, "-p", "go", "-o", "json", "-m", PRO, "--allowed-tools", "run_shell_command", **env)
    assert [made["inside_agent"] for made in runtab("report --json").json["raises"]] == [True]
