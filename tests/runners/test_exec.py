import json
import os
import pty
import signal
import subprocess
import time
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from pathlib import Path

import pytest

from ledger import Ledger
from ledger.agents.claude.command import ClaudeCommand
from ledger.client.client import Client
from tests.support.commands import runtab, spawn, write
from tests.support.stored import stored_log, stored_tree
from tests.support.transcripts import answer, session

QUICK = "exec r --interval 0.05 --kill-after 0.5"


def status(run="r"):
    return Ledger().run(run).status()


@pytest.mark.quick
def test_streams_environment_and_exit_status_pass_through(project):
    script = 'cat; echo "$RUNTAB_RUN $RUNTAB_STAGE $RUNTAB_UNIT $RUNTAB_STORE"; echo oops >&2; exit 7'
    ran = spawn("exec r --stage verify --unit tests --free -- sh -c", script, stdin="in\n", status=7)
    assert ran.out == f"in\nr verify tests {project}/.runtab/ledger.db\n"
    assert ran.err == "oops\nruntab: r has spent $0.00 of $15.00\n"
    assert (status().state, status().used.invocations) == ("paused", 1)


def test_a_command_that_reports_no_cost_leaves_an_unknown_one():
    assert "reported no cost; use --transcript" in spawn("exec r -- runtab spend --steps 1").err
    assert not status().cost.known


def test_a_spend_from_inside_is_the_cost_and_a_run_that_it_did_not_start_stays_open():
    runtab("start r")
    assert "kept its own limits" in spawn("exec r --cost 99 -- sh -c 'cd / && runtab spend --cost 2'").err
    assert (status().used.cost, status().state, status().limits.cost) == (2, "open", 15)


def test_an_exhausted_run_starts_nothing():
    Ledger().start("r", cost=1).spend(1)
    assert "runtab raise r --cost 2" in spawn("exec r -- touch ran", status=3).err
    assert not Path("ran").exists()


def test_a_growing_transcript_ends_the_whole_process_group_politely_first():
    session(answer("a", dollars=20), path="draft.jsonl")
    script = """
        (trap '' TERM; sleep 100) &
        trap 'echo asked; exit 0' TERM
        mkdir out; mv draft.jsonl out/; wait"""
    # The stubborn child holds the output pipe, so this returns only once that has been killed.
    assert spawn(QUICK, "--transcript", "out", "--", "sh", "-c", script, status=3).out == "asked\n"
    assert (status().used.cost, status().state) == (20, "escalated")


def test_a_transcript_that_never_comes_is_an_unknown_cost():
    spawn("exec r --transcript never.jsonl -- true")
    assert "missing" in status().cost.unknown[0].reason


def test_a_ledger_that_fails_ends_the_command():
    ran = spawn(QUICK, "--", "sh", "-c", 'rm "$RUNTAB_STORE"; sleep 100; echo survived', status=1)
    assert "no ledger" in ran.err and not ran.out


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_reaches_the_command_and_the_run_is_still_put_in_order(number):
    argv = ["runtab", "exec", "r", "--", "python", "-c", "import time; print(flush=True); time.sleep(100)"]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as running:
        running.stdout.readline()
        running.send_signal(number)
    assert (running.returncode, status().state, status().cost.known) == (128 + number, "paused", False)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_an_exec_that_was_told_to_end_does_not_pass_on_a_0(number):
    script = "trap 'exit 0' INT TERM HUP; echo; while :; do sleep 0.1; done"
    with subprocess.Popen(["runtab", "exec", "r", "--", "sh", "-c", script], stdout=subprocess.PIPE) as running:
        running.stdout.readline()
        running.send_signal(number)
    assert running.returncode == 128 + number


def test_under_nohup_a_hangup_changes_nothing():
    spawn("exec r --free -- sh -c", "kill -HUP $PPID; sleep 0.3", before=["nohup"])


@pytest.mark.parametrize("shell", ["sh", "bash"])
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_the_command_ends_with_the_script_that_waits_for_exec(shell, number):
    script = f"runtab {QUICK} --free -- sh -c \"trap '' TERM; echo; sleep 100; echo survived\"; echo next"
    with subprocess.Popen([shell, "-c", script], stdout=subprocess.PIPE) as running:
        running.stdout.readline()
        running.send_signal(number)
        assert running.communicate(timeout=60)[0] == b""
    assert status().state == "paused"


@pytest.mark.parametrize("script", ["{} & read _", "nohup {} & read _", "nohup {}; :", "setsid {}; :"])
def test_an_exec_that_was_detached_outlives_its_shell(script):
    command = f"runtab {QUICK} --free -- sh -c 'echo; until [ -e go ]; do sleep 0.1; done; sleep 1; echo survived'"
    argv = ["bash", "-c", script.format(command)]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as running:
        running.stdout.readline()
        running.kill()
        running.wait()
        Path("go").touch()
        assert running.stdout.read() == b"survived\n"


STUBBORN = "(trap '' TERM; echo ready; sleep 100) & wait"


@pytest.mark.parametrize(("kill", "free"), [(os.kill, False), (os.killpg, False), (os.kill, True)])
def test_a_killed_exec_takes_its_command_along_and_leaves_an_unknown_cost(kill, free):
    argv = ["runtab", *QUICK.split(), *["--free"] * free, "--", "sh", "-c", STUBBORN]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.PIPE, process_group=0) as running:
        running.stdout.readline()
        kill(running.pid, signal.SIGKILL)
        assert running.communicate(timeout=60)[1] == b""  # the pipes close once the command and the watchdog are gone
    assert (status().state, status().cost.known, stored_tree("r").holds) == ("paused", free, {})


def test_if_the_machine_dies_the_lease_that_each_check_renewed_expires_into_an_unknown_cost():
    argv = ["runtab", *QUICK.split(), "--", "sh", "-c", "echo; read -r _; runtab spend --cost 1"]
    tomorrow = Client(clock=lambda: datetime.now(UTC) + timedelta(days=1))
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as running:
        running.stdout.readline()
        first = stored_tree("r").holds
        while stored_tree("r").holds == first:
            time.sleep(0.05)
        assert status().cost.known
        assert "never reported" in tomorrow.status("r").cost.unknown[0].reason
    assert tomorrow.status("r").cost.known and status().used.cost == 1


def test_a_command_that_cannot_be_launched_cost_nothing():
    write("broken", b"\0").chmod(0o755)
    assert "format" in spawn("exec r -- ./broken", status=1).err
    assert (status().cost.known, stored_tree("r").holds) == (True, {})


def test_the_last_reading_of_a_transcript_says_that_it_is_finished():
    spawn("exec r --transcript", session(answer("a", dollars=1)), "--", "true")
    commands = [line.record.data.command for line in stored_log().lines("r")]
    assert [command.finished for command in commands if command.op == "read"] == [True]


def test_an_interactive_command_gets_the_terminal():
    pid, terminal = pty.fork()
    if not pid:
        os.execvp("runtab", ["runtab", "exec", "r", "--free", "--", "sh", "-c", 'read -r word; [ "$word" = hello ]'])
    os.write(terminal, b"hello\n")
    assert os.waitpid(pid, 0)[1] == 0
    os.close(terminal)


def test_a_command_that_is_not_there_starts_no_run():
    assert "no such command" in spawn("exec r -- no-such-agent", status=127).err
    assert "give the command after --" in spawn("exec r claude -p go", status=2).err
    assert not Path(".runtab").exists()


@pytest.mark.parametrize(
    ("words", "caps"),
    [
        ("-p", ["2.50"]),
        ("-cp go", ["2.50"]),
        ("-p --max-budget-usd 9", ["2.50"]),
        ("-p --max-budget-usd 1", ["1"]),
        ("-p --max-budget-usd 1 --max-budget-usd 9", ["2.50"]),
        ("", []),
    ],
)
def test_claude_gets_the_lower_cap_and_only_in_print_mode(words, caps):
    argv = ClaudeCommand(["claude", *words.split()], Decimal("2.50")).argv
    assert [argv[at + 1] for at, word in enumerate(argv) if word == "--max-budget-usd"] == caps


@pytest.mark.parametrize(
    ("words", "prints", "session"),
    [
        ("-cp go", True, None),
        ("-pc go", True, None),
        ("-pr abc go", True, "abc"),
        ("-prabc go", True, "abc"),
        ("--resume=abc --print", True, "abc"),
        ("-r -p go", True, None),
        ("-rp", False, "p"),
        ("-pn -c go", True, "new"),
        ("-wspec", False, "new"),
        ("--append-system-prompt -precise", False, "new"),
        ("-cp --fork-session", True, "new"),
        ("-- -cp", False, "new"),
    ],
)
def test_claudes_flags_are_read_as_it_reads_them_and_passed_on_as_typed(words, prints, session, monkeypatch):
    monkeypatch.setattr("ledger.agents.claude.command.uuid4", lambda: "new")
    claude = ClaudeCommand(["claude", *words.split()], None)
    assert (claude.prints, claude.session, "--session-id" in claude.argv) == (prints, session, session == "new")
    assert " ".join(claude.argv).endswith(words)


def test_claude_keeps_the_users_own_settings_and_gets_the_hook_only_once():
    argv = ClaudeCommand(["claude", "--settings", str(write("mine.json", '{"model": "opus"}'))], None).argv
    assert argv.count("--settings") == 1 and json.loads(argv[-1]).keys() == {"model", "hooks", "permissions"}
    runtab("hook install")
    assert "--settings" not in ClaudeCommand(["claude"], None).argv
