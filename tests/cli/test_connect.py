import json
import os
import subprocess
from pathlib import Path

import pytest

from ledger.system.login import Login, keep_login
from tests.support.commands import runtab, write
from tests.support.gateway import gateway_before
from tests.support.needs import program
from tests.support.providers import Providers

URL, SETTINGS = "https://runtab.example", Path("../home/.claude/settings.json")
THEIRS = {"model": "opus", "apiKeyHelper": "vault read", "env": {"ANTHROPIC_API_KEY": "their-own", "EDITOR": "é"}}


@pytest.fixture(autouse=True)
def signed_in(project):
    keep_login(Login(URL, "ana", "rt_the.key", None))


def settings():
    return json.loads(SETTINGS.read_text())


@pytest.mark.parametrize("theirs", [{}, {"env": {}}, THEIRS])
@pytest.mark.parametrize("ways", [["--gateway", "--gateway"], ["--gateway", "--hook"], ["--hook", "--gateway"]])
def test_disconnect_puts_back_what_was_there(theirs, ways):
    write(SETTINGS, json.dumps(theirs))
    for way in ways:
        runtab(f"connect claude {way}")
        assert (URL in SETTINGS.read_text()) == (way == "--gateway") and "rt_the.key" not in SETTINGS.read_text()
        assert settings().get("model") == theirs.get("model")
    assert runtab("disconnect --json").json["changed"]
    assert settings() == theirs
    assert not runtab("disconnect claude --json").json["changed"]


def test_what_the_user_changed_since_stays():
    runtab("connect claude")
    write(SETTINGS, json.dumps(settings() | {"apiKeyHelper": "mine", "model": "opus"}))
    runtab("disconnect")
    assert settings() == {"apiKeyHelper": "mine", "model": "opus"}


def test_a_subscription_gets_the_hook():
    write(SETTINGS.with_name(".credentials.json"), "{}")
    assert runtab("connect claude --json").json["through"] == "hook"
    assert "PreToolUse" in settings()["hooks"] and "apiKeyHelper" not in settings()


@pytest.mark.parametrize("text", ["{", '{"env": []}', '{"env": {"CLAUDE_CODE_USE_BEDROCK": "1"}}'])
def test_settings_that_would_not_work_are_left_alone(text):
    write(SETTINGS, text)
    runtab("connect claude", status=2)
    assert SETTINGS.read_text() == text


def test_print_changes_nothing_and_names_no_path_of_this_machine():
    printed = runtab("connect claude --print --url other.example").json
    assert printed["apiKeyHelper"] == "runtab key https://other.example" and not SETTINGS.exists()


@pytest.mark.parametrize("agent", ["codex", "gemini"])
def test_the_printed_settings_lead_the_real_client_to_the_gateway(agent, sqlite_store):
    program(agent)
    with Providers() as providers, gateway_before(providers, sqlite_store) as service:
        providers.turns = 0
        runtab(f"login {service.url}", stdin=service.token("ana", "member", expires="1h"))
        printed = runtab(f"connect {agent}").out
        if agent == "codex":
            write("../home/.codex/config.toml", printed)
            script = "codex exec --skip-git-repo-check -m gpt-5 go"
        else:
            write("../home/.gemini/settings.json", json.dumps({"privacy": {"usageStatisticsEnabled": False}}))
            script = f"{printed}\nGEMINI_CLI_TRUST_WORKSPACE=true gemini -m gemini-3.8-flash -p go"
        env = {name: os.environ[name] for name in ("PATH", "HOME")}
        subprocess.run(["sh", "-c", script], env=env, stdin=subprocess.DEVNULL, check=True, timeout=120)
        assert providers.calls
