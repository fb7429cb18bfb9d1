"""`loop`, with a script for the agent."""

import os
import signal
import subprocess
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from tests.support.commands import runtab, spawn, write

AGENT = """#!/bin/sh
case "$1" in Review*) turn=review ;; Do*) turn=task ;; Every*) turn=mend ;; *) turn=restore ;; esac
echo $turn >> ../turns; printf %s "$1" > ../$turn.prompt
tick() { awk '!done && sub(/\\[ \\]/, "[x]") { done = 1 } 1' plan.md > ../next && cp ../next plan.md; }
costs() { runtab spend --cost $1 > /dev/null; }
"""
TASKS = "- [ ] one\n- [ ] two\n"
LAND = "--land 'echo land >> ../turns'"


@pytest.fixture(autouse=True)
def plan():
    write("plan.md", TASKS)
    yield
    if Path(".runtab/ledger.db").exists():
        runtab("replay")


def agent(**turns):
    turns = {"task": "tick", "review": "echo PASS", "mend": "echo mended >> work", "restore": ":"} | turns
    cases = "".join(f"{turn}) {script} ;;\n" for turn, script in turns.items())
    write("../agent", f"{AGENT}case $turn in\n{cases}esac\n").chmod(0o755)


def loop(options="", status=0):
    return spawn(f"loop plan.md --agent ../agent --no-gateway --free {options}", status=status)


def turns():
    """Since it was last asked."""
    path = Path("../turns")
    taken = path.read_text().split() if path.exists() else []
    path.unlink(missing_ok=True)
    return taken


def status():
    return runtab("status plan --json").json


def assert_it_waits(ran):
    (waiting,) = runtab("report --json").json["waiting"]
    why = waiting["situation"]
    assert f"runtab: {why.lower()[:-1]}" in ran.err and why in ran.out and why in runtab("status plan").out


@pytest.mark.quick
def test_it_works_tests_reviews_and_lands_and_does_none_of_that_twice():
    agent()
    ran = loop(f"--test 'echo test >> ../turns' {LAND} --max-cost 60")
    assert turns() == ["task", "task", "test", "review", "land"]
    assert "can cost at most $72" in ran.err
    assert ran.out == runtab("report plan --brief").out
    assert (status()["state"], status()["outcome"]) == ("closed", "landed")
    assert "landed already" in loop(LAND).err
    write("plan.md", "- [ ] more\n")
    assert "--run" in loop(LAND, status=1).err
    assert turns() == []


def test_the_last_task_uses_up_the_money_so_the_review_gets_the_grace_and_the_landing_waits():
    agent(task="tick; costs 3", review="costs 1; echo PASS")
    ran = loop(f"--cost 5 --test true {LAND}", status=3)
    assert turns() == ["task", "task", "review"]
    assert "runtab raise plan --cost" in ran.out
    assert status()["grace"] and (status()["outcome"], status()["required"]) == (
        "verified",
        {"tests": True, "review": True},
    )
    loop("--test true")
    runtab("raise plan --cost 9 --reason reviewed")
    loop(f"--test true {LAND}")
    assert turns() == ["land"]


@pytest.mark.parametrize("in_git", [False, True])
def test_a_pass_lasts_until_the_work_or_the_test_changes(in_git):
    def git(line):
        if in_git:
            subprocess.run(f"git {line}", shell=True, check=True, capture_output=True)

    git("init")
    agent()
    loop()
    assert turns() == ["task", "task", "review"]
    git("add plan.md && git -c user.name=a -c user.email=a@b commit -m work")
    with open("night.log", "w") as log:
        argv = ["runtab", "loop", "plan.md", "--agent", "../agent", "--no-gateway", "--free"]
        subprocess.run(argv, stdout=log, stderr=log, check=True)
    assert turns() == []
    Path("night.log").rename("work")
    loop()
    assert turns() == ["review"]
    agent(review="echo FAIL")
    assert "needs its review" in loop(f"--test true --no-review {LAND}", status=1).err
    assert turns() == [] and status()["required"] == {"tests": True, "review": False}


def test_work_that_changes_is_no_longer_verified_even_if_there_is_no_money_to_check_it():
    agent(task="tick; costs 3", review="costs 3; echo PASS")
    loop("--cost 5")
    write("work", "changed")
    loop(status=3)
    assert (status()["outcome"], status()["required"]) == (None, {"review": False})


def test_with_tasks_left_it_stops_and_goes_on_after_a_raise():
    agent(task="tick; costs 6")
    loop("--cost 5", status=3)
    assert turns() == ["task"] and not status()["grace"] and not status()["outcome"]
    runtab("raise plan --cost 20 --reason more")
    loop()
    assert turns() == ["task", "review"]


def test_after_a_handoff_the_last_cents_go_to_no_fresh_agent():
    agent(task="costs 4.5; echo half done > plan.handoff.md")
    ran = loop("--cost 5", status=3)
    assert turns() == ["task"] and "plan.handoff.md" in Path("../task.prompt").read_text()
    assert "handoff is in plan.handoff.md" in ran.err and "runtab raise plan" in ran.out


def test_a_failure_is_mended_as_a_rerun_and_all_checks_run_again():
    agent(review="[ $(wc -l < work) -gt 1 ] && echo PASS || printf 'No 401.\\nFAIL\\n'")
    loop("--test 'echo test >> ../turns; cat work'")
    assert turns() == ["task", "task", "test", "mend", "test", "review", "mend", "test", "review"]
    assert "> No 401." in Path("../mend.prompt").read_text()
    assert (status()["used"]["reruns"], status()["outcome"]) == (2, "verified")


def test_mending_gets_no_grace_and_starts_from_the_same_findings_after_a_raise():
    agent(task="tick; costs 3", review="[ -f work ] && echo PASS || printf 'No 401.\\nFAIL\\n'")
    loop("--cost 5", status=3)
    assert turns() == ["task", "task", "review"]
    loop(status=3)
    assert turns() == []
    runtab("raise plan --cost 9 --reason mend")
    loop()
    assert turns() == ["mend", "review"] and "No 401." in Path("../mend.prompt").read_text()


def test_the_reruns_run_out():
    agent()
    assert "--reruns" in loop("--test false --reruns 2", status=3).out
    assert turns() == ["task", "task", "mend", "mend"]


@pytest.mark.parametrize(
    ("script", "taken", "outcome", "said"),
    [
        ({"task": "echo All done."}, "task task task", "no progress", "All done."),
        ({"task": "echo Please sign in >&2; exit 7"}, "task task task", "failed", "Please sign in"),
        ({"task": "echo '- [x] one' > plan.md"}, "task restore restore restore", "no progress", "lost 1 open task"),
        ({"task": "rm plan.md"}, "task restore restore", "no progress", "2 open tasks"),
        ({"review": "echo Overloaded; exit 1"}, "task task review", "failed", "no verdict"),
        ({"review": "echo FAIL; echo Error: rate limited"}, "task task review", "failed", "no verdict"),
        ({"review": "echo FAIL", "mend": ":"}, "task task" + " review mend" * 3, "no progress", "no change"),
    ],
)
def test_it_gives_up(script, taken, outcome, said):
    agent(**script)
    ran = loop(LAND, status=1)
    assert (turns(), status()["outcome"]) == (taken.split(), outcome)
    assert said in ran.err + ran.out
    assert_it_waits(ran)


def test_a_landing_that_fails_is_tried_again_with_no_new_review():
    agent()
    assert_it_waits(loop("--land false", status=1))
    assert status()["outcome"] == "failed" and turns()
    loop(LAND)
    assert turns() == ["land"] and not runtab("report --json").json["waiting"]


def test_a_test_that_the_shell_cannot_run_is_mended_only_once():
    agent()
    assert "cannot find or run" in loop("--test ./nonesuch", status=1).out
    assert turns() == ["task", "task", "mend"]


def test_another_reviewer_reviews_again():
    agent()
    loop()
    turns()
    for expected in ["other"], []:
        loop("--review 'echo other >> ../turns; echo PASS'")
        assert turns() == expected
    loop(f"--no-review {LAND}")
    assert turns() == ["land"]


def test_the_last_reruns_checks_need_no_grace():
    agent()
    ran = loop("--test 'cat work' --reruns 1")
    assert turns() == ["task", "task", "mend", "review"] and not status()["grace"] and "grace" not in ran.out


def test_the_brief_names_the_limit_that_needed_the_grace():
    agent()
    ran = loop("--invocations 2")
    assert "used, because the invocations ran out" in ran.out and "the grace was used" not in ran.out


def test_a_turn_that_the_budget_ends_gets_no_tick():
    agent(task="tick; costs 6; sleep 100")
    said = loop("--cost 5 --interval 0.05 --kill-after 0.5", status=3).err
    assert "✗ one: stopped by the budget" in said and "✓" not in said


@pytest.mark.parametrize(
    ("command", "cause"),
    [("freeze plan --reason now", "a freeze"), ("quota plan --window week --used 90 --resets {}", "the quota")],
)
def test_a_turn_that_something_else_ends_does_not_blame_the_budget(command, cause):
    resets = datetime.now(UTC) + timedelta(days=2)
    agent(task=f"runtab {command.format(resets.isoformat())}; sleep 100")
    assert f"✗ one: stopped by {cause}" in loop("--quota 80 --interval 0.05 --kill-after 0.5", status=3).err


def test_the_tests_run_again_if_the_reviewer_changes_the_work():
    agent(review="[ -f work ] || touch broken; echo PASS", mend="rm broken; touch work")
    loop("--test '! [ -f broken ]'")
    assert turns() == ["task", "task", "review", "mend", "review"]


def test_a_task_of_a_folder_comes_with_its_file():
    write("spec/tasks.md", "# Tasks\n\n- [ ] one\n")
    agent(task="echo '- [x] one' > spec/tasks.md")
    spawn("loop spec --agent ../agent --no-gateway --free")
    assert "(line 3 of spec/tasks.md)" in Path("../task.prompt").read_text()


def test_a_task_is_only_text_and_the_agent_reads_no_input():
    title = "--help $(touch a) `touch b` 'c\" ; touch d \x1b[2J\x07"
    write("plan.md", f"- [ ] {title}\n- [ ] {'long ' * 40_000}\n")
    agent(task='printf %s "$1" >> ../all; cat >> ../input; tick')
    ran = spawn("loop plan.md --agent ../agent --no-gateway --free --json", stdin="the script's next line")
    assert title in Path("../all").read_text() and "\x1b" not in ran.err and not Path("../input").read_text()
    assert sorted(os.listdir()) == [".runtab", "plan.md"] and ran.json["outcome"] == "verified"


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("nothing.md", "nothing.md"),
        ("empty.md", "has no checkboxes"),
        ("plan.md --test ''", "--test needs a command"),
        ('plan.md --agent "\'"', "--agent: no closing quotation"),
        ("plan.md --review true --no-review", "either"),
    ],
)
def test_bad_input_starts_no_run(line, said):
    write("empty.md", "# Soon\n")
    assert said in runtab(f"loop {line}", status=2).err
    assert not Path(".runtab").exists()


def test_a_default_name_never_takes_over_another_run():
    runtab("start plan")
    assert "--run" in runtab("loop plan.md", status=2).err


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_second_loop_is_refused_and_a_signal_ends_the_first(number):
    os.mkfifo("../started")
    agent(task="trap 'exit 0' INT TERM; echo > ../started; while :; do sleep 0.1; done")
    argv = ["runtab", "loop", "plan.md", "--agent", "../agent", "--no-gateway", "--free"]
    with subprocess.Popen(argv, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)) as first:
        Path("../started").read_text()
        assert "another loop" in loop(status=1).err
        first.send_signal(number)
    assert (first.returncode, turns(), status()["state"]) == (128 + number, ["task"], "paused")
    agent()
    loop()
