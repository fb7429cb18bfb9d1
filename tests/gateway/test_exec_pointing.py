"""The real agents reach the gateway of `exec`, whatever their own settings say."""

import json
import os
import sys
from socketserver import StreamRequestHandler

import pytest

from ledger.agents.claude.command import GO_ON
from ledger.agents.codex.command import CodexCommand
from ledger.config.settings import GatewaySettings
from ledger.config.upstreams import Upstreams
from ledger.runners.exec.loopback import upstreams_for
from tests.support.commands import runtab, spawn, write
from tests.support.mock_server import MockServer
from tests.support.needs import program
from tests.support.stored import stored_log, stored_tree
from tests.support.waiting import waiting


@pytest.fixture
def env(providers):
    env = {name: os.environ[name] for name in ("PATH", "HOME", "CLAUDE_CONFIG_DIR", "RUNTAB_RESIDENT")}
    env |= {"ANTHROPIC_BASE_URL": providers.url, "OPENAI_BASE_URL": f"{providers.url}/v1"}
    env |= {"GOOGLE_GEMINI_BASE_URL": providers.url, "GEMINI_CLI_TRUST_WORKSPACE": "true"}
    return env | {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}


class _Proxy(StreamRequestHandler):
    def handle(self):
        self.server.asked.append(self.rfile.readline().decode())
        while self.rfile.readline().strip():
            pass
        self.wfile.write(b"HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\nConnection: close\r\n\r\n")


@pytest.fixture
def proxy():
    """It forwards nothing. `asked` has the first line of each request."""
    with MockServer(_Proxy) as server:
        server.asked = []
        yield server


def assert_all_came_through(providers, header, value):
    events = [line.record.data for line in stored_log().lines("r")]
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
    assert GO_ON.encode() in providers.calls[-1].body and not stored_tree("r").holds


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


@pytest.mark.parametrize("names", ["HTTPS_PROXY", "HTTP_PROXY", "http_proxy https_proxy all_proxy ALL_PROXY"])
@pytest.mark.parametrize(
    "words",
    ["claude -p go", "codex exec --skip-git-repo-check -m gpt-5 go", "gemini -p go -m gemini-2.5-flash"],
    ids=lambda words: words.split()[0],
)
def test_an_agent_sends_a_proxy_nothing_that_is_for_the_gateway(providers, env, proxy, words, names):
    write("../home/.gemini/settings.json", json.dumps({"privacy": {"usageStatisticsEnabled": False}}))
    env |= dict.fromkeys(names.split(), proxy.url) | {"NO_PROXY": "inside.invalid"}
    env |= dict.fromkeys(("ANTHROPIC_API_KEY", "OPENAI_API_KEY", "GEMINI_API_KEY"), "dummy")
    name, *rest = words.split()
    spawn("exec r --gateway --", program(name), *rest, env=env)
    assert providers.calls and not [line for line in proxy.asked if "127.0.0.1" in line]


def test_claude_with_a_proxy_in_its_settings(providers, env, proxy):
    theirs = {"HTTPS_PROXY": proxy.url, "HTTP_PROXY": proxy.url, "NO_PROXY": "a.invalid", "no_proxy": "b.invalid"}
    write(".claude/settings.json", json.dumps({"env": theirs}))
    spawn("exec r --gateway --", program("claude"), "-p", "go", env=env | {"ANTHROPIC_API_KEY": "dummy"})
    assert providers.calls and not [line for line in proxy.asked if "127.0.0.1" in line]


SDK = """
import anthropic, contextlib, os, urllib.request
anthropic.Anthropic().messages.create(model="claude-sonnet-4-6", max_tokens=99, messages=[])
with contextlib.suppress(OSError):
    urllib.request.urlopen("http://elsewhere.invalid/")
print(os.environ["no_proxy"], os.environ["NO_PROXY"])
"""


def test_other_traffic_still_uses_the_proxy_and_the_users_exceptions_stay(providers, env, proxy):
    env |= {"HTTP_PROXY": proxy.url, "ALL_PROXY": proxy.url, "NO_PROXY": "a.invalid, b.invalid"}
    ran = spawn("exec r --gateway --", sys.executable, "-c", SDK, env=env | {"ANTHROPIC_API_KEY": "dummy"})
    assert (len(providers.calls), proxy.asked) == (1, ["GET http://elsewhere.invalid/ HTTP/1.1\r\n"])
    assert ran.out.split() == ["a.invalid,b.invalid,127.0.0.1"] * 2
    assert spawn("exec r --gateway -- printenv no_proxy", env=env | {"NO_PROXY": "*"}).out == "*\n"


@pytest.mark.parametrize(
    ("variables", "url"),
    [
        ({}, "https://chatgpt.com/backend-api/codex"),
        ({"OPENAI_API_KEY": "dummy"}, "https://api.openai.com"),
        ({"OPENAI_BASE_URL": "https://relay.example/v1"}, "https://relay.example/v1"),
    ],
)
def test_a_subscription_has_its_own_address_unless_a_key_or_an_address_is_given(variables, url):
    home = write("codex/auth.json", json.dumps({"tokens": {"access_token": "dummy"}})).parent
    codex = CodexCommand(["env", f"CODEX_HOME={home}", "codex"])
    assert upstreams_for(codex, Upstreams.found_in(variables, GatewaySettings()))["openai"].url == url
