"""A call that several trees have read counts once in a total across them."""

from decimal import Decimal
from pathlib import Path

import pytest

from ledger.rules.budget.events import charges_of
from tests.support.commands import runtab, write
from tests.support.crowd import crowd
from tests.support.forgery import parsed, rehashed
from tests.support.stored import stored_log
from tests.support.transcripts import HAIKU, answer, cost_state, grow, session


def across_trees(ledger):
    log = stored_log()
    return sum(charge.net for tree in log.trees() for line in log.lines(tree) for charge in charges_of(line.record))


def test_a_resumed_session_adds_only_its_new_calls_and_each_run_keeps_its_whole_cost(ledger, store):
    path = session(answer("a", dollars=1), cost_state(1.5))
    ledger.start("first").read(path)
    grow(answer("b", dollars=2), cost_state(3.75))
    assert ledger.start("second").read(path).cost == Decimal("3.75") == across_trees(ledger)
    runtab("replay")


def test_a_fork_is_known_by_its_calls_whatever_it_calls_itself(ledger):
    ledger.start("first").read(session(answer("a", dollars=1), answer("b", dollars=2)))
    fork = [answer(name, dollars=dollars, session_id="fork") for name, dollars in (("b", 2), ("c", 4))]
    ledger.start("second").read(session(*fork, path="fork/fork.jsonl"))
    assert across_trees(ledger) == 7


def test_what_the_first_tree_saw_only_in_part_is_made_up_once(ledger):
    first, path = ledger.start("first"), session(answer("a", dollars=1))
    first.read(path)
    grow(answer("a", dollars=1, output_tokens=200_000))
    ledger.start("second").read(path)
    first.check()
    assert (across_trees(ledger), first.status().used.cost) == (2, 2)
    runtab("replay")


def test_different_calls_under_one_id_both_count(ledger):
    for name, dollars in (("first", 1), ("second", 2)):
        ledger.start(name).read(session(answer("msg_1", dollars=dollars), path=f"{name}/s.jsonl"))
    assert across_trees(ledger) == 3


@pytest.mark.parametrize(("second", "in_all"), [(10, 10), (5, 11)])
def test_a_stated_total_goes_on_from_another_trees_unless_it_has_restarted(ledger, second, in_all):
    ledger.start("first").spend(6, total_of="s")
    ledger.start("second").spend(second, total_of="s")
    assert across_trees(ledger) == in_all


def test_trees_that_read_a_session_at_once_count_it_once(ledger, store):
    path = session(*(answer(f"call{n}", dollars=0.25) for n in range(8)))
    crowd(6, lambda own, number: own.start(f"r{number}").read(path).seq)
    assert across_trees(ledger) == 2


def test_an_import_remembers_which_calls_are_counted(ledger):
    path = session(answer("a", dollars=1))
    for command in ("start first", f"read first --transcript {path}", "export --all --output all.jsonl"):
        runtab(command, "--store", "old.db")
    runtab("import all.jsonl")
    ledger.start("second").read(path)
    assert across_trees(ledger) == 1


def test_replay_finds_a_cost_passed_off_as_another_trees(ledger):
    ledger.start("first").spend(1)
    runtab("start second")
    runtab(f"spend second --call-id msg_c --model {HAIKU} --input-tokens 1000000")
    runtab("export --all --output all.jsonl")
    lines = Path("all.jsonl").read_bytes().splitlines()
    second = parsed(lines[2:])
    second[1]["data"]["charges"][0] |= {"counted_by": "first", "counted": "1.00"}
    forged = write("forged.jsonl", b"\n".join([*lines[:2], *rehashed(second)]))
    assert "second seq 2: it says that 'first' had counted" in runtab("replay --bundle", forged, status=1).out
    assert "Took 1 figure as stated" in runtab("replay second --bundle", forged).out


def test_a_tree_is_not_imported_ahead_of_the_tree_whose_calls_it_shares(ledger):
    first, path = ledger.start("first"), session(answer("a", dollars=1))
    runtab("export first --output early.jsonl")
    first.read(path)
    ledger.start("second").read(path)
    for name in ("first", "second"):
        runtab(f"export {name} --output {name}.jsonl")
    runtab("import early.jsonl --store new.db")
    assert "import that first" in runtab("import second.jsonl --store new.db", status=1).err
    for command in ("import first.jsonl", "import second.jsonl", "replay"):
        runtab(command, "--store", "new.db")
