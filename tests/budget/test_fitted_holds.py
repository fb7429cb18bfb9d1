"""Holds that take as much as fits, and spends against a call that is still under way."""

from datetime import timedelta

import pytest
from msgspec.structs import replace

from ledger.common.errors import Busy, Forbidden
from ledger.rules.access.guards import authorise
from ledger.rules.access.tokens import Token
from ledger.rules.budget.commands import Spend
from ledger.rules.budget.events import Owner
from tests.support.story import A_DOLLAR_A_TOKEN, Story, call

NO_OVERRUN_RULE = "rules: [{rule_id: AG-BUD-003, mode: shadow}]"


def admit(run, most, least=1, **options):
    return run.ask(runner="gateway", hold=True, estimate_cost=most, least_cost=least, **options)


def settle(run, hold, tokens, **options):
    spend = {"call_id": "a", "session": "s", "model": "m", "input_tokens": tokens}
    return run.spend(inputs=A_DOLLAR_A_TOKEN, hold=hold, **spend, **options)[0].cost


@pytest.mark.parametrize("policy", ["", NO_OVERRUN_RULE])
def test_it_holds_what_fits_down_to_the_least_whatever_the_policy_says(policy):
    run = Story(cost=10, policy=policy)
    assert [admit(run, 7, least=2).held for _ in range(3)] == [7, 3, None]
    assert run.status.cost.held == 10


def test_the_floor_of_an_unknown_cost_takes_room_too():
    run = Story(cost=10)
    run.spend(unknown_cost=True, at_least=8)
    assert admit(run, 7, least=3).rules == ["RUN-003"]


def test_it_waits_only_for_money_that_others_hold():
    run = Story(cost=10)
    hold = admit(run, 8).hold
    with pytest.raises(Busy):
        admit(run, 8, least_while_busy=4)
    assert admit(run, 12, least=11, least_while_busy=12).decision == "BLOCK"
    run.spend(cost=8, hold=hold)
    assert admit(run, 8, least_while_busy=4).held == 2


def test_verification_has_room_up_to_the_ceiling():
    run = Story(cost=10).finish_the_work()
    run.spend(cost=10)
    assert (admit(run, 7).held, admit(run, 7, stage="verify").held) == (None, 3)


def test_a_spend_so_far_lowers_and_renews_the_hold_and_is_not_counted_again():
    run = Story(cost=10)
    hold = admit(run, 8, hold_seconds=60).hold
    run.wait(seconds=50)
    assert settle(run, hold, 2, so_far=True) == 2
    run.wait(seconds=50)
    assert (run.status.cost.held, settle(run, hold, 3), run.status.used.cost) == (6, 1, 3)


def test_the_gateways_calls_count_in_full_under_one_id_and_after_a_total():
    run = Story(cost=100)
    run.spend(cost=10, total_of="s")
    assert [settle(run, admit(run, 8).hold, 2) for _ in range(2)] == [2, 2]


@pytest.mark.parametrize(("dated", "adds"), [(timedelta(), 2), (timedelta(days=-1), 3)])
def test_a_transcripts_early_sight_of_the_call_counts_only_if_it_is_dated_then(dated, adds):
    run = Story(cost=100)
    hold = admit(run, 8).hold
    run.reads(call("a", 1)._replace(at=run.clock.now + dated))
    assert settle(run, hold, 3) == adds


def test_a_runner_cannot_resolve_what_anothers_gateway_left_unknown():
    run = Story(cost=10)
    run.spend(unknown_cost=True, hold=admit(run, 8).hold)
    tree = replace(run.tree, owner=Owner("ci", is_token=True))
    runner = Token(name="ci", role="runner", hash="", created=run.clock.now, created_by="admin")
    with pytest.raises(Forbidden, match="is the gateway's"):
        authorise(runner, Spend(run="r", cost=0, total_of="s", resolves=tree.seq), tree, tree.at)


def test_whole_only_records_nothing_where_a_smaller_estimate_would_do():
    run = Story(cost=10)
    with pytest.raises(Busy):
        admit(run, 12, least=11, whole_only=True)
    assert admit(run, 10, whole_only=True).held == 10
    run.spend(cost=10)
    assert admit(run, 12, whole_only=True).decision == "BLOCK"
