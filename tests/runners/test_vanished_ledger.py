import os
import shutil
from pathlib import Path

import pytest

from ledger.system.environment import state_folder
from tests.runners.test_hook import event, hook, hook_process, status
from tests.support.commands import runtab, spawn, write
from tests.support.transcripts import answer, session


@pytest.fixture(params=["cleaned", "emptied"])
def lose_the_ledger(request):
    return lambda: shutil.rmtree(".runtab") if request.param == "cleaned" else write(".runtab/ledger.db", "")


def test_the_hook_halts_the_session_until_its_run_is_started_again(lose_the_ledger):
    session(answer("a", dollars=2))
    hook("PreToolUse")
    lose_the_ledger()
    assert list(hook_process(event("Stop"))) == ["systemMessage"]
    assert "earlier ledger" in hook("UserPromptSubmit", session_id="newer")["systemMessage"]
    said = hook_process(event("PreToolUse"))
    assert said["continue"] is False and "is gone" in said["stopReason"] and "`runtab start s`" in said["stopReason"]
    runtab("start s")
    assert hook("PreToolUse") == {} and status().used.cost == 2


def test_start_goes_on_and_says_so_once_for_the_ledger_and_once_for_each_lost_run(lose_the_ledger):
    assert runtab("start a").err == runtab("start b").err == ""
    lose_the_ledger()
    assert "earlier ledger, which had run b, is gone" in runtab("start c").err
    assert runtab("start d").err == ""
    assert "`runtab import`" in runtab("start a --key k").err
    assert runtab("start a --key k").err == ""


def test_exec_goes_on_and_says_so_first(lose_the_ledger):
    runtab("start r")
    lose_the_ledger()
    first, second, _ = spawn("exec r --free -- sh -c 'echo ran >&2'").err.splitlines()
    assert "is gone" in first and second == "ran"


def test_a_restored_ledger_and_another_ledger_are_no_loss():
    hook("UserPromptSubmit")
    runtab("export --all --output backup.jsonl")
    shutil.rmtree(".runtab")
    runtab("import backup.jsonl")
    assert hook("PreToolUse") == {}
    assert runtab("start s --store other.db").err == ""


def test_only_the_markers_in_use_are_kept():
    hook("UserPromptSubmit")
    for number in range(4):
        for file in state_folder().rglob("*"):
            os.utime(file, (number, number))
        hook("PreToolUse")
        runtab(f"start r{number}")
    assert len(list((state_folder() / "markers").iterdir())) == 3  # s, r3 and the one that names the latest
    shutil.rmtree(".runtab")
    assert "which had run s," in runtab("start s").err


def test_a_state_folder_that_cannot_be_made_breaks_nothing():
    write(Path.home() / ".local", "a file")
    assert runtab("start r").err == "" and hook("PreToolUse") == {}
