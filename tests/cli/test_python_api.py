import inspect
import pickle
from contextlib import suppress
from datetime import datetime, timedelta, timezone
from decimal import Decimal

import pytest

from ledger import Blocked, InvalidInput, Ledger, Refused, Run
from ledger.rules.budget.commands import COMMANDS
from tests.support.commands import json_lines, runtab
from tests.support.stored import stored_log


@pytest.mark.parametrize("op", COMMANDS)
def test_a_method_takes_exactly_the_options_of_its_command(op):
    method = Ledger.start if op == "start" else getattr(Run, {"raise": "raise_limits"}.get(op, op))
    options = COMMANDS[op].model_fields.keys() | ({"wait"} if op == "check" else set())
    assert inspect.signature(method).parameters.keys() - {"self"} | {"run"} == options


def test_the_three_doors_give_one_answer():
    for store in ("cli.db", "append.db", "api.db"):
        Ledger(store).start("r", cost=1)
    by_command = runtab("check r --estimate-cost 0.40 --hold --json --store cli.db").json
    line = json_lines({"op": "check", "run": "r", "estimate_cost": 0.4, "hold": True})
    by_method = Ledger("api.db").run("r").check(estimate_cost=Decimal("0.4"), hold=True)
    assert by_command == runtab("append --store append.db", stdin=line).json
    assert by_command == by_method.model_dump(mode="json")
    assert all(hasattr(by_method, key) for key in by_command)


def test_a_decision_is_true_only_for_allow(ledger):
    run = ledger.start("r", cost=1)
    assert run.check() and not run.check(estimate_cost=2)


def test_errors_are_typed(ledger):
    with pytest.raises(InvalidInput, match="cost: expected dollars"):
        ledger.start("r").spend(float("nan"))
    with pytest.raises(Refused, match="no run 'nobody'"):
        ledger.run("nobody").check()


def test_holding_settles_on_a_spend_or_a_release(ledger):
    run = ledger.start("r")
    with run.holding("0.40", unit="tests") as hold:
        assert run.status().cost.held == Decimal("0.40")
        hold.spend("0.55")
    with run.holding("0.40") as hold:
        hold.release()
    assert (run.status().used.cost, run.status().holds) == (Decimal("0.55"), [])


@pytest.mark.parametrize("fails", [True, False])
def test_holding_that_ends_any_other_way_leaves_an_unknown_cost(ledger, fails):
    run = ledger.start("r")
    with suppress(KeyboardInterrupt), run.holding("0.40"):
        if fails:
            raise KeyboardInterrupt
    assert (run.status().used.cost, run.status().holds) == (None, [])


def test_holding_more_than_remains_never_enters_the_block(ledger):
    with pytest.raises(Blocked) as stopped, ledger.start("r", cost=1).holding(2):
        pytest.fail("the block ran")
    assert pickle.loads(pickle.dumps(stopped.value)).decision.rules == ["AG-BUD-003"]


def test_holding_records_every_spend_and_a_settled_key_admits_no_second_block(ledger):
    run = ledger.start("r")
    with run.holding(4, key="call") as hold:
        hold.spend(1)
        hold.spend(2)
    with pytest.raises(Refused, match="use a new key"), run.holding(4, key="call"):
        pytest.fail("nothing is held")
    assert run.status().used.cost == 3


def test_tokens_at_a_null_cost_are_unknown_through_both_doors(ledger):
    run = ledger.start("r")
    lines = json_lines(*({"op": "spend", "run": "r", "tokens": 5000} | cost for cost in ({"cost": None}, {})))
    assert [answer["cost"] for answer in runtab("append", stdin=lines).answers] == [None, "0.00"]
    assert [run.spend(None, tokens=5000).cost, run.spend(tokens=5000).cost] == [None, 0]


def test_a_clock_in_any_zone_is_kept_in_utc_and_one_without_a_zone_is_refused():
    evening = datetime(2026, 12, 1, 23, tzinfo=timezone(timedelta(hours=1)))
    Ledger(clock=lambda: evening).start("r")
    assert next(stored_log().lines("r")).record.at.isoformat() == "2026-12-01T22:00:00+00:00"
    with pytest.raises(InvalidInput, match="time zone"):
        Ledger(clock=datetime.now).run("r").check()
