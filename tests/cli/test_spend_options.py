from datetime import UTC, datetime

import pytest

from ledger.rules.budget.events import charges_of
from tests.support.commands import runtab, write
from tests.support.stored import stored_log
from tests.support.transcripts import HAIKU, answer, cost_state, session

A_DOLLAR = f"--model {HAIKU} --input-tokens 1000000"


@pytest.fixture(autouse=True)
def started():
    runtab("start r")
    yield
    runtab("replay")


def spend(options):
    return runtab(f"spend r --json {options}").json["cost"]


def cost():
    got = runtab("status r --json").json["cost"]
    return got["known"], got["counted"], got["at_least"]


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("how", [A_DOLLAR, "--cost 1"])
def test_a_call_counts_once_under_its_id(order, how):
    path = session(answer("c", dollars=1), cost_state(1))
    for command in [f"spend r --call-id c {how}", f"read r --transcript {path}"][::order] * 2:
        runtab(command)
    assert cost() == (True, "1.00", "1.00")


def test_a_sessions_own_total_adds_only_its_excess_over_its_calls():
    spend(f"--call-id c --session s {A_DOLLAR}")
    assert spend("--total-of s --cost 1.25") == "0.25"


def test_two_calls_that_a_relay_gave_one_id_both_count():
    calls = [f"--call-id c --model {HAIKU} --input-tokens {n}000000" for n in (1, 2, 2, 1)]
    assert list(map(spend, calls)) == ["1.00", "2.00", "0.00", "0.00"]


def test_an_unpriced_call_is_flagged_once():
    assert [spend("--call-id c --model new --input-tokens 5") for _ in range(2)] == [None, "0.00"]


def test_one_hour_writes_searches_and_tiers_are_priced():
    assert spend(f"--model {HAIKU} --cache-write-1h-tokens 1000000 --web-searches 10") == "2.10"
    assert spend(f"{A_DOLLAR} --tier warp") is None
    assert f'"{HAIKU} warp"' in runtab("status r").out


def test_a_floor_is_in_at_least_until_the_rest_is_stated():
    assert spend("--unknown-cost --at-least 2") is None
    assert cost() == (False, "0.00", "2.00")
    spend("--cost 0.50 --resolves 2")
    assert cost() == (True, "2.50", "2.50")


def test_a_priced_cost_is_never_under_its_floor():
    assert [spend(f"{A_DOLLAR} --at-least {floor}") for floor in ("0.5", "3")] == ["1.00", "3.00"]


def test_what_was_seen_of_a_cut_call_is_its_floor():
    assert spend(f"{A_DOLLAR} --unknown-cost --at-least 0") is None
    assert cost() == (False, "0.00", "1.00")


def test_a_discounted_session_is_not_topped_up_to_its_total_at_list_prices():
    write(".runtab/settings.yaml", "discounts: {anthropic: 20}")
    runtab("read r --transcript", session(answer("c", dollars=1), cost_state(1.5)))
    assert cost() == (True, "1.20", "1.20")
    assert spend("--total-of s --cost 2") == "0.40"


def test_a_spend_has_its_own_time_but_none_in_the_future():
    spend("--cost 1 --at 2026-04-01T12:00+02:00")
    spend("--cost 1 --at 2999-01-01")
    _, past, future = (line.record for line in stored_log().lines("r"))
    assert [charges_of(record)[0].at for record in (past, future)] == [datetime(2026, 4, 1, 10, tzinfo=UTC), future.at]


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ("--cost 1 --at yesterday", "expected a time"),
        ("--cost 1 --at-least 1", "at_least goes with"),
        ("--cost 1 --session s", "session needs call_id"),
        ("--cost 1 --call-id c --total-of s", "cannot go with"),
    ],
)
def test_options_that_make_no_sense_together(options, said):
    assert said in runtab(f"spend r {options}", status=2).err


def test_tokens_of_no_stated_kind_are_not_free():
    assert spend(f"{A_DOLLAR} --tokens 2000000") is None
    assert cost() == (False, "0.00", "1.00")


def test_a_call_that_is_cut_after_a_spend_so_far_is_unknown():
    hold = runtab("check r --estimate-cost 1 --hold --json").json["hold"]
    spend(f"--hold {hold} --so-far --call-id c --cost 0.10")
    assert spend(f"--hold {hold} --call-id c --unknown-cost") is None
