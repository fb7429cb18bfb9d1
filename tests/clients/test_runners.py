"""`exec` and the hook, through the service."""

import json
import os
import signal
import subprocess
from decimal import Decimal
from pathlib import Path

import pytest

from ledger import Ledger, StoreError
from ledger.client.client import Client
from ledger.rules.access.tokens import ListTokens, RevokeToken
from tests.runners.test_codex_and_gemini import PRO, cost, pretend, stats
from tests.runners.test_hook import event, hook, hook_process
from tests.support.commands import runtab, spawn, write
from tests.support.other_agents import HEADER, message
from tests.support.stored import stored_log
from tests.support.transcripts import answer, grow, session
from tests.support.waiting import waiting

QUICK = "exec r --interval 0.05 --kill-after 0.5"


def tokens(service):
    return [token.name for token in Client(service.store).ask(ListTokens()).tokens]


def records(run):
    return [line.record for line in stored_log().lines(run)]


@pytest.mark.parametrize("role", ["runner", "admin"])
@pytest.mark.quick
def test_the_command_gets_an_agents_token_that_ends_with_it(service, act_as, monkeypatch, role):
    own = act_as(role)
    monkeypatch.setenv("CI_SECRET", own)
    script = """env > seen; runtab spend --cost 2; runtab check --stage land
        runtab raise --cost 500 --reason more; runtab start other"""
    ran = spawn("exec r --stage verify -- sh -c", script, status=1)
    assert "may not raise a limit" in ran.err and "may not start a tree" in ran.err
    assert ran.err.endswith("runtab: r has spent $2.00 of $15.00\n")
    assert own not in Path("seen").read_text()
    spend, check = (record for record in records("r") if record.role == "agent")
    assert spend.writer.startswith("runner/exec-" if role == "runner" else "exec-")
    assert check.data.command.stage == "verify"
    given = next(line for line in Path("seen").read_text().splitlines() if line.startswith("RUNTAB_TOKEN="))
    with pytest.raises(StoreError, match="revoked"):
        Ledger(token=given.partition("=")[2]).run("r").check()
    assert (tokens(service), Ledger().run("r").status().state) == ([role], "paused")


def test_with_no_service_the_command_gets_no_token(monkeypatch):
    monkeypatch.setenv("RUNTAB_TOKEN", "for-some-service")
    assert spawn("exec r --free -- sh -c", 'echo "${RUNTAB_TOKEN-none}"').out == "none\n"


def test_the_watchdog_ends_the_token_of_a_killed_exec(service, act_as):
    act_as("runner")
    argv = ["runtab", *QUICK.split(), "--", "sh", "-c", "echo ready; sleep 100"]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as running:
        running.stdout.readline()
        assert len(tokens(service)) == 2
        running.send_signal(signal.SIGKILL)
        assert running.communicate(timeout=60)[1] == b""
    status = Ledger().run("r").status()
    assert (tokens(service), status.state, status.cost.known) == (["runner"], "paused", False)


def test_a_command_that_cannot_be_launched_leaves_no_token(service, act_as):
    act_as("runner")
    write("broken", b"\0").chmod(0o755)
    spawn("exec r -- ./broken", status=1)
    assert (tokens(service), Ledger().run("r").status().cost.known) == (["runner"], True)


def test_an_exec_inside_an_exec_runs_a_child(service, act_as):
    act_as("runner")
    spawn("exec r -- runtab exec lint --parent r -- runtab spend --cost 3")
    assert (Ledger().run("r").status().used.cost, tokens(service)) == (3, ["runner"])


def test_a_service_that_goes_down_ends_the_command(service, act_as, monkeypatch):
    act_as("runner")
    monkeypatch.setenv("RUNTAB_TIMEOUT", "3")
    ran = spawn(QUICK, "--", "sh", "-c", f"kill -9 {service.process.pid}; sleep 100; echo survived", status=1)
    assert "cannot reach" in ran.err and "runtab token revoke runner/exec-" in ran.err and not ran.out


def test_a_wait_outlasts_a_restart_and_ends_with_an_approvers_raise(service, act_as):
    act_as("runner")
    Ledger().start("r", cost=1).spend(1)
    impatient = os.environ | {"RUNTAB_TIMEOUT": "2"}
    with waiting("runtab", "exec", "r", "--wait", "2m", "--free", "--", "echo", "ran", env=impatient) as process:
        service.process.kill()
        service.process.wait()
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(4)
        service.start()
        Ledger(token=service.token("lead", "approver")).run("r").raise_limits(cost=2, reason="more")
        assert (process.communicate(timeout=60)[0], process.returncode) == ("ran\n", 0)


def test_a_wait_ends_when_its_token_is_revoked(service, act_as):
    act_as("runner")
    Ledger().start("r", cost=1).spend(1)
    with waiting("runtab", "check", "r", "--wait", "1h") as process:
        Client(service.store).ask(RevokeToken(name="runner"))
        assert "revoked" in process.communicate(timeout=60)[1] and process.returncode == 1


def test_the_hook_under_execs_token_halts_at_the_limit(act_as):
    act_as("runner")
    session(answer("a", dollars=20))
    ran = spawn("exec r -- runtab hook", stdin=json.dumps(event("PreToolUse")), status=3)
    assert json.loads(ran.out)["continue"] is False
    assert Ledger().run("r").status().used.cost == 20


def test_the_hook_under_a_runners_token_gives_each_session_a_run(act_as):
    act_as("ana", "runner", label={"team": "core"})
    assert hook("UserPromptSubmit") == hook("PreToolUse") == {}
    session(answer("a", dollars=1))
    assert hook("Stop") == {}
    status = Ledger().run("s").status()
    assert (status.state, status.used.cost, status.used.steps) == ("paused", 1, 1)
    assert records("s")[0].data.command.label == {"project": "project", "team": "core"}
    grow(answer("b", dollars=20))
    assert hook("PreToolUse")["continue"] is False

    act_as("bo", "runner")  # on the same machine, and not told that Ana's run has vanished
    assert hook("UserPromptSubmit", session_id="t", transcript_path="t.jsonl") == {}


def test_the_hook_halts_while_the_service_is_down(service, act_as, monkeypatch):
    act_as("runner")
    assert hook("PreToolUse") == {}
    service.stop()
    monkeypatch.setenv("RUNTAB_HOOK_SECONDS", "6")
    halted = hook_process(event("PreToolUse"))
    assert halted["continue"] is False and halted["hookSpecificOutput"]["permissionDecision"] == "deny"


def test_the_labels_in_the_clients_settings_go_on_its_runs(act_as, tmp_path, monkeypatch):
    act_as("runner")
    write(tmp_path / "elsewhere/.runtab/settings.yaml", "labels: {project: shop, team: a}\nbudget: {cost: 99}")
    monkeypatch.chdir(tmp_path / "elsewhere")
    runtab("start r --label team=b")
    assert records("r")[0].data.command.label == {"project": "shop", "team": "b"}
    assert Ledger().run("r").status().limits.cost == 15  # the floors are the server's


def test_a_runners_token_may_pay_for_geminis_searches_from_its_stats(service, act_as, monkeypatch):
    act_as("runner")
    monkeypatch.delenv("GEMINI_CLI_HOME", raising=False)
    search = {"id": "s", "name": "google_web_search", "status": "success"}
    call = message("a", model=PRO, timestamp="2099-09-01T00:00:00.000Z", toolCalls=[search])
    session(HEADER, call, path=Path.home() / ".gemini/tmp/p/chats/session-1-g.jsonl")
    pretend("gemini", stats(PRO, 100_000, 2, tools={"byName": {"google_web_search": {"success": 1}}}), "-o", "json")
    assert cost() == (True, Decimal("0.214"))
