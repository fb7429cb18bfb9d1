import json
from decimal import Decimal

import pytest

from tests.support.commands import runtab, write
from tests.support.stored import stored_tree
from tests.support.transcripts import answer, grow, subagent, tool_result
from tests.transcripts.test_cost import call, claude


def backfill(*more, status=0):
    got = runtab("backfill t --json", *more, status=status).json
    return got["added"], got["updated"], got["skipped"]


def cost(run):
    status = runtab("status --json", run).json["cost"]
    return Decimal(status["at_least"]), status["known"]


def test_each_session_becomes_a_closed_run_once(store):
    claude("a", call("1", 100, "04-01"))
    claude("b", call("2", 2, "04-02"))
    assert backfill("--label", "team=x") == (["backfill/a", "backfill/b"], [], 0)
    made = stored_tree("backfill/a")
    assert (made.phase, made.at_least) == ("closed", 100)
    assert made.runs["backfill/a"].labels == {"agent": "claude-code", "project": "shop", "team": "x"}
    assert backfill() == ([], [], 2)
    assert stored_tree("backfill/a").seq == made.seq
    runtab("replay")


def test_a_session_that_a_run_has_is_skipped_but_not_its_fork():
    runtab("start night")
    runtab("read night --transcript", claude("a", call("1", 1, "04-01")))
    assert backfill() == ([], [], 1)
    claude("fork", call("1", 1, "04-01") | {"requestSessionId": "a"}, call("2", 2, "04-02"))
    assert backfill() == (["backfill/a"], [], 0)
    assert "$3.00" in runtab("report").out
    assert backfill() == ([], [], 1)


def test_a_session_that_is_being_written_is_completed_later():
    path, line = claude("a", call("1", 1, "04-01")), json.dumps(answer("2", dollars=2, session_id="a"))
    whole = path.read_text()
    write(path, whole + line[:30])
    backfill()
    assert cost("backfill/a") == (1, False)
    assert backfill() == ([], [], 1)
    write(path, f"{whole}{line}\n")
    assert backfill() == ([], ["backfill/a"], 0)
    assert cost("backfill/a") == (3, True)
    grow("not JSON", path=path)
    assert backfill() == ([], ["backfill/a"], 0)
    assert cost("backfill/a") == (3, False)


def test_a_subagent_that_is_deleted_later_changes_nothing():
    claude("s", call("1", 1, "04-01"), tool_result(agentId="x"), folder="transcripts")
    child = subagent("x", call("2", 2, "04-01"))
    runtab("backfill transcripts")
    child.unlink()
    assert runtab("backfill transcripts --json").json["skipped"] == 1
    assert cost("backfill/s") == (3, True)


def test_sessions_whose_relay_repeats_an_id_are_recorded_once():
    claude("a", call("same", 1, "04-01"))
    claude("b", call("same", 2, "04-02"))
    backfill()
    assert "$3.00" in runtab("report").out
    assert backfill() == ([], [], 2)


@pytest.mark.parametrize("steps", [1, 2])
def test_it_goes_on_after_an_interruption(steps):
    path = claude("a", call("1", 1, "04-01"))
    for line in ["start backfill/a", f"read backfill/a --transcript {path}"][:steps]:
        runtab(line)
    assert backfill() == (["backfill/a"], [], 0)
    assert (stored_tree("backfill/a").phase, cost("backfill/a")) == ("closed", (1, True))


def test_a_file_of_no_session_is_named():
    claude("a", call("1", 1, "04-01"))
    write("t/junk.jsonl", "?\n")
    for _ in range(2):
        assert "junk.jsonl" in runtab("backfill t", status=1).out
    assert cost("backfill/a") == (1, True)


def test_nothing_to_record_makes_no_ledger(project):
    assert "Found no model calls" in runtab("backfill").out
    assert "NAME=VALUE" in runtab("backfill --label x", status=2).err
    assert not list(project.iterdir())
