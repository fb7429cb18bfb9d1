"""`exec` follows a plan, and a script of the user's own gets the limits and the grace."""

import os
from pathlib import Path

import pytest

from tests.support.commands import runtab, spawn, write
from tests.support.stored import stored_tree
from tests.support.transcripts import answer, session

EXEC = "exec r --plan plan.md --interval 0.05 --kill-after 6"
DONE_AND_SPENT = "echo '- [x] Build' > plan.md; runtab spend --cost 15"


@pytest.fixture(autouse=True)
def plan():
    write("plan.md", "- [ ] Build\n")


def test_a_run_that_has_started_takes_the_plan_and_only_other_options_are_warned_of():
    runtab("start r --max-cost 60 --label a=b")
    said = spawn(f"{EXEC} --max-cost 60 --label a=b --free -- sh -c 'echo working >&2'").err
    assert said.startswith("runtab: This run can cost at most $72.00, grace included.\nworking\n")
    assert stored_tree("r").parts[0].tasks == 1
    assert "kept its own limits" in spawn(f"{EXEC} --max-cost 90 --free -- true").err


def test_an_agents_own_list_is_attached_once():
    spawn("exec r --plan agent --free -- true")
    first = stored_tree("r").plans
    spawn("exec r --plan agent --free -- true")
    assert stored_tree("r").plans[0].seen.source == first[0].seen.source


def test_under_the_service_a_change_is_recorded_without_waiting_for_the_interval(service):
    env = os.environ | {"RUNTAB_STORE": service.url, "RUNTAB_TOKEN": service.token("night", "runner")}
    script = """
        seq -f '- [ ] Task %g' 10 > plan.md; runtab spend --cost 16
        runtab check --wait 60s && seq -f '- [x] Task %g' 10 > plan.md"""
    spawn("exec r --plan plan.md --interval 1000 -- sh -c", script, env=env)
    tree = stored_tree("r", service.store)
    assert (tree.limits.cost, tree.parts[0].done) == (25, 10)


@pytest.mark.parametrize(
    "verifies",
    [
        "runtab exec --stage verify -- sh -c 'sleep 7; runtab spend --cost 1'",
        "runtab check --stage verify && sleep 7 && runtab spend --cost 1",
    ],
)
def test_a_script_verifies_on_the_grace_and_is_not_ended_meanwhile(verifies):
    spawn(f"{EXEC} -- sh -c", f"{DONE_AND_SPENT}; sleep 0.3; {verifies}")
    tree = stored_tree("r")
    assert tree.at_least == 16 and tree.grace
    runtab("replay")


@pytest.mark.parametrize(
    "work", ["runtab check", "echo '- [ ] More' >> plan.md", "mv draft.jsonl out/", "runtab spend --cost 3"]
)
def test_a_script_that_goes_back_to_work_or_uses_up_the_grace_is_ended(work):
    session(answer("a", dollars=1), path="draft.jsonl")
    Path("out").mkdir()
    script = f"{DONE_AND_SPENT}; runtab check --stage verify && touch began; {work}; sleep 1000"
    spawn(f"{EXEC} --transcript out -- sh -c", script, status=3)
    assert Path("began").exists()


def test_an_agent_cannot_give_itself_the_grace_by_saying_that_it_verifies():
    write("codex", f"#!/bin/sh\n{DONE_AND_SPENT}; runtab check --stage verify; sleep 1000").chmod(0o755)
    spawn(f"{EXEC} -- ./codex", status=3)


@pytest.mark.parametrize("started_with", ["", "--max-cost 60"])
def test_a_max_cost_that_the_run_cannot_keep_is_refused_before_its_plan_counts(started_with):
    write("plan.md", "- [ ] task\n" * 40)
    runtab(f"start r {started_with}")
    assert "name a new run" in spawn("exec r --plan plan.md --max-cost 20 --free -- true", status=1).err
    assert runtab("status r --json").json["limits"]["cost"] == "15.00"
