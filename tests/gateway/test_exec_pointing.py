"""The real agents reach the gateway of `exec`, whatever their own settings say."""

import json
import os

import pytest

from ledger.engine.client import Client
from ledger.runners.claude_command import GO_ON
from tests.support.commands import runtab, spawn, write
from tests.support.needs import program
from tests.support.waiting import waiting


@pytest.fixture
def env(providers):
    env = {name: os.environ[name] for name in ("PATH", "HOME", "CLAUDE_CONFIG_DIR", "RUNTAB_RESIDENT")}
    env |= {"ANTHROPIC_BASE_URL": providers.url, "OPENAI_BASE_URL": f"{providers.url}/v1"}
    env |= {"GOOGLE_GEMINI_BASE_URL": providers.url, "GEMINI_CLI_TRUST_WORKSPACE": "true"}
    return env | {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}


def assert_all_came_through(providers, header, value):
    events = [line.record.data for line in Client().log.lines("r")]
    held = [event for event in events if getattr(event, "hold", None) and event.command.runner == "gateway"]
    assert [call.headers[header] for call in providers.calls] == [value] * len(held) != []
    assert not any(call.headers["x-runtab-token"] for call in providers.calls)


@pytest.mark.parametrize(
    ("variable", "header", "value"),
    [("ANTHROPIC_API_KEY", "x-api-key", "dummy"), ("CLAUDE_CODE_OAUTH_TOKEN", "authorization", "Bearer dummy")],
)
def test_claude_with_an_env_block_in_every_settings_file(providers, env, variable, header, value):
    around = json.dumps({"env": {"ANTHROPIC_BASE_URL": f"{providers.url}/around"}})
    for path in "../home/.claude/settings.json", ".claude/settings.json", ".claude/settings.local.json":
        write(path, around)
    words = "-p", "go", "--model", "claude-sonnet-4-6", "--settings", around
    spawn("exec r --gateway --", program("claude"), *words, env=env | {variable: "dummy"})
    assert_all_came_through(providers, header, value)


def test_claude_is_resumed_once_its_refused_call_would_fit(providers, env):
    argv = "runtab", "exec", "r", "--gateway", "--cost", "0.02", "--wait", "5m", "--", program("claude"), "-p", "go"
    with waiting(*argv, env=env | {"ANTHROPIC_API_KEY": "dummy"}) as process:
        assert not providers.calls
        runtab("raise r --cost 5 --reason enough")
        assert (process.communicate(timeout=120)[0], process.returncode) == ("finished\n", 0)
    assert GO_ON.encode() in providers.calls[-1].body and not Client().tree("r").holds


@pytest.mark.parametrize(
    "words", [["-c", 'model="gpt-5"', "exec", "go"], ["exec", "-c", 'model_provider="own"', "--", "go"]]
)
def test_codex_with_a_provider_of_its_own(providers, env, words):
    own = f'{{name="own",base_url="{providers.url}/around/v1",wire_api="responses"}}'
    write("../home/.codex/config.toml", f'model="gpt-6.3-astra"\nmodel_provider="own"\nmodel_providers.own={own}')
    words.insert(words.index("exec") + 1, "--skip-git-repo-check")
    spawn("exec r --gateway --", program("codex"), *words, env=env | {"OPENAI_API_KEY": "dummy"})
    assert_all_came_through(providers, "authorization", "Bearer dummy")
    assert (providers.calls[0].json["model"] == "gpt-5") == ('model="gpt-5"' in words)


def test_gemini_with_no_choice_of_sign_in_and_its_settings_left_alone(providers, env):
    text = json.dumps({"privacy": {"usageStatisticsEnabled": False}})
    settings = write("../home/.gemini/settings.json", text)
    words = "-p", "go", "-m", "gemini-2.5-flash"
    spawn("exec r --gateway --", program("gemini"), *words, env=env | {"GEMINI_API_KEY": "dummy"})
    assert_all_came_through(providers, "x-goog-api-key", "dummy")
    assert settings.read_text() == text


def test_codex_with_a_stored_sign_in(providers, env):
    write("../home/.codex/auth.json", json.dumps({"OPENAI_API_KEY": "stored"}))
    spawn("exec r --gateway --", program("codex"), "exec", "--skip-git-repo-check", "-m", "gpt-5", "go", env=env)
    assert_all_came_through(providers, "authorization", "Bearer stored")
