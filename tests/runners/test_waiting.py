import json
import signal
import subprocess
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from pathlib import Path

import pytest

from ledger import Ledger
from ledger.agents.claude.command import GO_ON, ClaudeCommand
from ledger.client.client import Client
from ledger.client.waiting import Waiter, seconds_of
from ledger.common.errors import StoreError
from ledger.rules.budget.commands import Check
from tests.support.commands import runtab, spawn
from tests.support.stored import stored_log, stored_tree
from tests.support.waiting import waiting

EXEC = ["runtab", "exec", "r", "--cost", "1", "--interval", "0.05", "--kill-after", "0.5", "--wait"]
OVERSPENDS = [
    "--",
    "sh",
    "-c",
    "echo $$ >pid; runtab spend --cost 2 >/dev/null; until [ -e go ]; do sleep 0.1; done; echo done",
]


def decisions():
    events = [line.record.data for line in stored_log().lines("r")]
    return [event.decision for event in events if event.type == "check.decided"]


def test_durations():
    assert [seconds_of(text) for text in ("90", 1.5, "1h30m", "2D", "1h 5s")] == [90, 1.5, 5400, 172_800, 3605]


@pytest.mark.parametrize("text", ["", "soon", "-1", "5ms", "nan", "91d", "1h30"])
def test_a_bad_duration_is_refused(text):
    assert "wait: " in runtab("check r --wait", text, status=2).err


def test_a_check_goes_on_after_a_raise_and_its_key_finds_that_answer_again():
    Ledger().start("r", cost=1).spend(1)
    check = "check r --wait 1h --key k --hold --estimate-cost 2 --json"
    with waiting("runtab", *check.split()) as running:
        assert "runtab raise r" in running.said
        runtab("raise r --cost 3 --reason more")
        answer = json.loads(running.communicate(timeout=60)[0])
    assert (running.returncode, answer["decision"]) == (0, "ALLOW")
    assert runtab(check).json == answer | {"repeat": True}
    assert decisions() == ["BLOCK", "ALLOW"]


def test_a_wait_ends_when_its_time_is_up_or_the_run_is_closed():
    Ledger().start("r", cost=1).spend(1)
    runtab("check r --wait 0.1s", status=3)
    assert decisions() == ["BLOCK"]
    with waiting("runtab", "check", "r", "--wait", "1h") as running:
        runtab("close r")
        assert "closed" in running.communicate(timeout=60)[0]
    assert "waiting" not in runtab("check r --wait 1h", status=3).err


def test_a_wait_for_the_next_period_uses_no_minutes_and_outlasts_an_outage(monkeypatch):
    runtab("cap set daily --cost 1 --per day --reason test")
    Ledger().start("r").spend(1)
    now, outages = [datetime.now(UTC)], [StoreError("down")]
    client = Client(clock=lambda: now[0])
    monkeypatch.setattr("ledger.client.waiting.time.sleep", lambda _: now.__setitem__(0, now[0] + timedelta(hours=1)))
    execute = client.execute

    def loses_an_answer(command):
        answer = execute(command)
        if answer.allowed and outages:
            raise outages.pop()
        return answer

    monkeypatch.setattr(client, "execute", loses_an_answer)
    assert Waiter(client, seconds_of("2d")).check(Check(run="r", count="step")).allowed
    tree = stored_tree("r")
    assert (decisions(), tree.steps, outages) == (["BLOCK", "ALLOW"], 1, [])
    assert tree.elapsed < timedelta(hours=1)


def test_a_command_is_suspended_with_its_lease_and_goes_on():
    with waiting(*EXEC, "2d", *OVERSPENDS) as running:
        state = subprocess.check_output(["ps", "-o", "state=", "-p", Path("pid").read_text().strip()], text=True)
        assert state[0] in "TD"  # a shell whose child was stopped in mid-fork shows D
        assert Client(clock=lambda: datetime.now(UTC) + timedelta(days=1)).status("r").cost.known
        Path("go").touch()
        runtab("raise r --cost 5 --reason more")
        assert running.communicate(timeout=60)[0] == "done\n"
    assert (running.returncode, stored_tree("r").holds, stored_tree("r").invocations) == (0, {}, 1)
    assert decisions().count("BLOCK") == 2


def test_a_suspended_command_is_ended_by_a_signal_or_when_the_time_is_up():
    with waiting(*EXEC, "1h", *OVERSPENDS) as running:
        running.send_signal(signal.SIGTERM)
        assert running.communicate(timeout=60)[0] == ""
    assert (running.returncode, stored_tree("r").holds) == (3, {})
    runtab("raise r --cost 3 --reason more")
    assert "waiting" in spawn("", *EXEC[1:], "0.1s", *OVERSPENDS, status=3).err


def test_exec_warns_once_near_a_cap_and_stops_at_it(project):
    runtab(f"cap set team --cost 10 --per month --reason test --label project={project.name}")
    script = "runtab spend --cost 8; runtab status; runtab status; runtab spend --cost 2; sleep 100"
    said = spawn("exec r --interval 0.05 -- sh -c", script, status=3).err
    assert said.count("cap team is 80% used") == 1
    assert "cap team is used up: $10.00 of $10.00, and it resets at" in said and "runtab cap extend team" in said


def test_a_session_that_cannot_be_resumed_is_refused_before_it_spends(tmp_path):
    (tmp_path / "claude").touch(0o755)
    ran = spawn("exec r --wait 1h --", tmp_path / "claude", "-p", "--no-session-persistence", status=2)
    assert "cannot resume" in ran.err and not Path(".runtab").exists()


@pytest.mark.parametrize(
    ("words", "resumed"),
    [
        ("-cp go", "--print --print go"),
        ("-pr abc --model m", "--print --print --model m"),
        ("-p --tools Bash --session-id abc go", "-p --tools Bash --print go"),
        ("-p --session-id=abc --max-budget-usd 5", "--max-budget-usd 3 -p --print --print"),
    ],
)
def test_a_resumed_claude_keeps_its_options_and_what_is_left_of_its_own_cap(words, resumed):
    argv = ClaudeCommand(["claude", *words.split()]).resumed(Decimal(2), ["/p/abc.jsonl", "/p/abc/subagents/a.jsonl"])
    assert argv == ["claude", GO_ON, "--resume", "abc", *resumed.split()]
