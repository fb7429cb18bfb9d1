"""Claude Code deletes a transcript after 30 days."""

import os
import shutil

import pytest

from tests.support.transcripts import answer, cost_state, grow, session, subagent


def cost_once_deleted(run):
    shutil.rmtree("transcripts")
    run.check()
    return run.status().used.cost


@pytest.mark.parametrize("ending", ["said so", "its total", "a closed run", "a day idle"])
def test_a_finished_session_that_was_read_whole_stays_known(ledger, ending):
    run, path = ledger.start("r"), session(answer("a", dollars=1))
    child = subagent("x", answer("b", dollars=2))
    if ending == "its total":
        grow(cost_state(3))
    if ending == "a day idle":
        for file in (path, child):
            os.utime(file, (0, 0))
    run.read(path, finished=ending == "said so")
    if ending == "a closed run":
        run.close()
    assert cost_once_deleted(run) == 3


def test_a_session_that_may_have_gone_on_does_not(ledger):
    run = ledger.start("r")
    run.read(session(answer("a", dollars=1)))
    assert cost_once_deleted(run) is None


def test_nor_does_one_that_was_resumed_after_it_had_finished(ledger):
    run = ledger.start("r")
    run.read(session(answer("a", dollars=1)), finished=True)
    grow(answer("b", dollars=1))
    run.check()
    assert cost_once_deleted(run) is None


def test_nor_one_that_was_never_read_whole(ledger):
    run = ledger.start("r")
    run.read(session(answer("a", dollars=1), "{cut"), finished=True)
    assert cost_once_deleted(run) is None
