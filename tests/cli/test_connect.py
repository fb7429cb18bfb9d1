import json
import os
import stat
import subprocess
from pathlib import Path

import pytest

from ledger.system.login import Login, keep_login
from tests.support.commands import runtab, write
from tests.support.gateway import gateway_before
from tests.support.needs import program
from tests.support.providers import Providers
from tests.support.service import served

URL, SETTINGS = "https://runtab.example", Path("../home/.claude/settings.json")
STATE = Path("../home/.claude/.claude.json")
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
    assert settings() == theirs and "rt_the.key" not in STATE.read_text()
    assert not runtab("disconnect claude --json").json["changed"]


def test_what_the_user_changed_since_stays():
    runtab("connect claude")
    write(SETTINGS, json.dumps(settings() | {"apiKeyHelper": "mine", "model": "opus"}))
    runtab("disconnect")
    assert settings() == {"apiKeyHelper": "mine", "model": "opus"}


def test_the_key_for_bare_is_private_and_follows_the_login(sqlite_store, monkeypatch):
    def key():
        return json.loads(STATE.read_text())["env"]["ANTHROPIC_API_KEY"]

    write(STATE, json.dumps({"theme": "dark", "env": {"ANTHROPIC_API_KEY": "their-own"}}))
    runtab("connect claude")
    assert key() == "rt_the.key" and stat.S_IMODE(STATE.stat().st_mode) == 0o600
    with served(sqlite_store) as service:
        runtab(f"login {service.url}", stdin=service.token("ana", "member", expires="1h"))
        assert key() == ""  # it is still connected to the other service
        runtab("connect claude")
        with monkeypatch.context() as another_shell:
            another_shell.setenv("CLAUDE_CONFIG_DIR", "elsewhere")
            runtab(f"login {service.url}", stdin=(second := service.token("ana-2", "member", expires="1h")))
        assert key() == second
        runtab("logout")
        assert key() == ""
    runtab("disconnect")
    assert key() == "their-own" and json.loads(STATE.read_text())["theme"] == "dark"


def test_a_gateway_for_another_ledger_says_what_is_in_its_way():
    runtab("connect claude")
    write("claude", "#!/bin/sh\n").chmod(0o755)
    refused = runtab("exec r --store own.db --gateway -- ./claude -p go", status=2)
    assert f"connected to the gateway at {URL}" in refused.err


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
