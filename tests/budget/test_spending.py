from decimal import Decimal

import pytest

from ledger import Refused
from ledger.rules.budget.calls import Charge, Price, Tokens
from ledger.rules.budget.counting import by_model
from ledger.rules.budget.events import Reading
from ledger.rules.budget.readings import changes_anything
from ledger.views.answers import answer
from tests.support.story import Story, call

MISSING = "a subagent is missing"


@pytest.fixture
def run():
    return Story(cost=10)


def costs(run):
    return run.status.used.cost, run.status.cost.counted, run.status.cost.at_least


def test_amounts_add_exactly(run):
    for _ in range(10):
        run.spend(cost=0.1)
    run.spend(cost="0.0000000001")
    assert run.status.used.cost == Decimal("1.000000001")


def test_each_kind_of_token_has_its_own_rate():
    price = Price(*map(Decimal, (1, 10, 100, 1000, 10_000, 100, 1000)))
    assert price.of(Tokens(1, 2, 3, 4, 5, 6)) == Decimal("1.654321")
    assert (Tokens(1, 20, 300, 4000, 50_000, 7).prompt, Tokens(1, 20, 300, 4000, 50_000, 7).total) == (54301, 54321)


def test_a_model_and_its_tokens_are_priced(run):
    price = Price(*map(Decimal, (1, 10, 100, 1000)))
    counts = {"input_tokens": 1, "output_tokens": 2, "cache_read_tokens": 3, "cache_write_tokens": 4}
    spent = answer(run.spend(inputs=price, model="m", **counts)[0], 2)
    assert (spent.cost, spent.at_least, spent.tokens, spent.unknown) == (*[Decimal("0.004321")] * 2, 10, [])


def test_counts_alone_cost_nothing_and_add_up(run):
    for _ in range(2):
        run.spend(tokens=1, steps=2, invocations=3, reruns=4)
    used = run.status.used
    assert (used.cost, used.tokens, used.steps, used.invocations, used.reruns) == (0, 2, 4, 6, 8)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"unknown_cost": True}, "the cost was not reported"),
        ({"model": "x", "input_tokens": 5}, "no price for model x"),
    ],
)
def test_an_unknown_spend_stands_until_its_amount_is_stated(run, options, reason):
    run.spend(cost=1)
    spent = answer(run.spend(unit="review", **options)[0], 3)
    assert (spent.cost, spent.at_least, spent.unknown) == (None, 0, [reason])
    assert [flag[:5] for flag in run.tree.flags(run.clock.now)] == [(3, "r", "review", "spend at seq 3", reason)]
    run.spend(unknown_cost=True)
    run.spend(cost=2, resolves=3)
    assert (costs(run), [flag.seq for flag in run.status.cost.unknown]) == ((None, 3, 3), [4])
    with pytest.raises(Refused, match=r"no unknown cost stands at seq 3; those that do: 4$"):
        run.spend(cost=2, resolves=3)
    run.spend(cost=0, resolves=4)
    assert costs(run) == (3, 3, 3)


def test_a_flag_never_reopens_an_exhausted_run(run):
    run.spend(cost=10)
    run.spend(unknown_cost=True)
    assert run.ask().message == "budget exhausted: cost"


def test_a_call_counts_once_in_a_tree_and_only_ever_grows(run):
    assert by_model(run.reads(call("a", 1), call("b", 2)).charges) == (Charge("m", 3, 3),)
    assert by_model(run.reads(call("a", 4), call("b", 1), path="/fork.jsonl").charges) == (Charge("m", 3, 3),)
    assert (costs(run), run.status.used.tokens) == ((6, 6, 6), 6)


def test_a_call_keeps_the_price_first_recorded(run):
    run.reads(call("a", 1))
    run.reads(call("a", 2, Price(input=Decimal(1))), call("b", 3, Price(input=Decimal(2_000_000)), model="n"))
    run.reads(call("b", 4, None))
    assert costs(run) == (10, 10, 10)


def test_an_incomplete_reading_is_only_a_floor_until_a_complete_one(run):
    run.reads(call("a", 1))
    spent = answer(run.reads(call("b", 20), gaps=[MISSING], unit="u"), 3)
    assert (spent.cost, spent.at_least, spent.tokens, spent.unknown) == (None, 20, 20, [MISSING])
    run.reads(call("c", 1), gaps=[MISSING], unit="u")
    assert costs(run) == (None, 1, 22)
    assert [flag[:5] for flag in run.tree.flags(run.clock.now)] == [(3, "r", "u", "/t.jsonl", MISSING)]
    assert (run.ask().decision, run.ask().would_decision, run.ask(runner="exec").decision) == (
        "ALLOW",
        "BLOCK",
        "BLOCK",
    )
    assert answer(run.reads(call("d", 1)), 9).cost == 1
    assert (costs(run), run.ask().rules) == ((23, 23, 23), ["AG-BUD-001"])


@pytest.mark.parametrize("seq", [2, 3])
def test_a_resolved_gap_raises_no_flag_again_but_a_new_one_does(run, seq):
    run.reads(call("a", 1), gaps=[MISSING])
    run.reads(gaps=[MISSING])
    run.spend(cost=2, resolves=seq)
    assert costs(run) == (3, 3, 3)
    with pytest.raises(Refused, match="those that do: none"):
        run.spend(cost=2, resolves=seq)
    run.reads(call("b", 1), gaps=[MISSING])
    assert costs(run) == (4, 4, 4)
    assert run.reads(gaps=[MISSING, "line 7 is cut"]).gaps == ("line 7 is cut",)


def test_an_unpriced_call_is_flagged_until_it_has_a_price(run):
    run.reads(call("a", 2, None)._replace(mode="fast"))
    assert run.reads().gaps == ("no price for model m fast",)
    assert 'prices: {"m fast": {input: N' in run.status.cost.unknown[0].reason
    run.reads(call("a", 2))
    assert (costs(run), run.status.used.tokens) == ((2, 2, 2), 2)


def test_resolving_pays_for_the_unpriced_calls_so_far_and_not_for_later_ones(run):
    run.reads(call("a", 2, None))
    run.spend(cost=1, resolves=2)
    run.reads(call("a", 2))
    assert costs(run) == (1, 1, 1)
    assert run.reads(call("b", 2, None)).gaps == ("no price for model m",)


def test_the_agents_own_total_counts_where_it_is_higher_and_is_never_paid_twice(run):
    assert by_model(run.reads(call("a", 1), totals={"s": 3}).charges) == (Charge("m", 1, 1), Charge(None, 2, 0))
    assert by_model(run.reads(call("b", 1), call("c", 2, model="n")).charges) == (Charge("m", 1, 1), Charge("n", 0, 2))
    run.reads(call("d", 1, session="other"), totals={"s": 2})
    assert costs(run) == (5, 5, 5)


def test_a_running_total_adds_only_what_is_new(run):
    assert [run.spend(cost=total, total_of="s")[0].cost for total in (2, 2, 6, 1, 3, 5)] == [2, 0, 4, 1, 2, 2]
    run.reads(call("a", 4))
    assert costs(run) == (11, 11, 11)


def test_a_rereading_is_news_only_if_something_changed(run):
    run.reads(call("a", 1), gaps=[MISSING])
    same = Reading(host="here", path="/t.jsonl", gaps=(MISSING,))
    changes = {}, {"gaps": ()}, {"calls": (call("b", 1),)}, {"totals": {"s": Decimal(2)}}
    assert [changes_anything(run.tree, same.model_copy(update=change)) for change in changes] == [
        False,
        True,
        True,
        True,
    ]


def test_one_reading_of_two_sessions_charges_for_both():
    run = Story()
    run.reads(call("a", 1, session="one"), call("b", 2, session="two"))
    assert run.status.used.cost == 3


def test_resolving_a_reading_adds_its_amount_and_nothing_else():
    run = Story()
    run.reads(call("a", 1, price=None))
    run.spend(cost=2, resolves=run.tree.seq)
    used = run.status.used
    assert (used.cost, used.tokens, used.steps, used.invocations, used.reruns) == (2, 1, 0, 0, 0)


def test_a_transcript_belongs_to_the_run_that_last_read_it():
    run = Story()
    run.start("child", parent="r")
    run.reads(call("a", 1))
    run.reads(run="child", gaps=[MISSING])
    assert [flag.run for flag in run.status.cost.unknown] == ["child"]


def test_a_call_that_grows_finds_its_own_price_among_several():
    run = Story()
    dear = Price(input=Decimal(5_000_000))
    run.reads(call("a", 1), call("b", 1), call("c", 1, price=dear), call("d", 1, price=dear))
    run.reads(call("d", 2, price=None))
    assert run.status.used.cost == 17
    assert [run.tree.calls.call(name).price for name in "cd"] == [dear, dear]


def test_resolving_the_wrong_seq_names_the_right_ones():
    run = Story()
    run.check(estimate_cost=1, hold=True)
    run.spend(unknown_cost=True)
    with pytest.raises(Refused, match=r"those that do: 3$"):
        run.spend(cost=1, resolves=1)
