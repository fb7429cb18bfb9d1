"""A client that uses the store itself, and has seen more than a restored store has."""

import shutil
from pathlib import Path

from ledger import Ledger
from tests.support.commands import runtab, write
from tests.support.restoring import back_up


def unknowns(run):
    return [flag["reason"] for flag in runtab("status --json", run).json["cost"]["unknown"]]


def test_its_tree_is_flagged_once_and_no_other(store):
    runtab("start r")
    runtab("start other")
    restore = back_up(store)
    runtab("spend r --cost 1")
    restore()
    for run in "r", "r", "other":
        runtab("check", run)
    (why,) = unknowns("r")
    assert "the store has lost" in why and unknowns("other") == []
    runtab("spend r --cost 1 --resolves 2")
    runtab("check r")
    assert unknowns("r") == []
    runtab("replay")


def test_a_tree_that_has_grown_again_is_flagged_and_the_lost_hold_settles_no_other(store, monkeypatch):
    def on(machine, line):
        monkeypatch.setenv("XDG_STATE_HOME", str(Path(machine).absolute()))
        return runtab(f"{line} --json").json

    on("a", "start r")
    restore = back_up(store)
    old = on("a", "check r --hold --estimate-cost 2")["hold"]
    restore()
    assert on("b", "check r --hold --estimate-cost 3")["hold"] == old  # nothing has told the store yet
    on("a", f"spend r --cost 1 --hold {old}")
    status = on("a", "status r")
    assert ([hold["amount"] for hold in status["holds"]], status["cost"]["at_least"]) == (["3.00"], "1.00")
    assert len(unknowns("r")) == 1
    on("b", f"spend r --cost 1 --hold {old}")
    assert on("b", "status r")["holds"] == [] and len(unknowns("r")) == 1
    runtab("replay")


def test_later_holds_get_ids_that_were_never_given(store):
    run = Ledger().start("r")
    restore = back_up(store)
    old = [run.check(hold=True, estimate_cost=1).hold for _ in range(3)]
    restore()
    new = run.check(hold=True, estimate_cost=1).hold
    for hold in old:
        run.spend(1, hold=hold)
    assert [hold.hold for hold in run.status().holds] == [new] and run.status().cost.at_least == 3


def test_a_process_remembers_without_a_state_folder(sqlite_store):
    write(Path.home() / ".local", "a file")
    run = Ledger().start("r")
    restore = back_up(sqlite_store)
    run.spend(1)
    restore()
    run.check()
    assert len(unknowns("r")) == 1


def test_a_new_ledger_at_the_same_path_starts_clean():
    run = Ledger().start("r")
    run.spend(1)
    shutil.rmtree(".runtab")
    runtab("start r")
    runtab("spend r --cost 2")
    assert run.check() and unknowns("r") == []
