"""A recorded cost falls only by a correction, which flows to limits, caps and reports, and which replay proves."""

import json
from decimal import Decimal

import pytest

from ledger import Ledger, Refused
from tests.support.commands import runtab, write
from tests.support.transcripts import HAIKU, answer, cost_state, grow, session

OURS = "our-model"


@pytest.fixture(autouse=True)
def clean_replay():
    yield
    runtab("replay")


def set_price(per_million):
    write(".runtab/settings.yaml", json.dumps({"prices": {OURS: {"input": per_million, "output": per_million}}}))


def used(ledger, run="r"):
    cost = ledger.run(run).status().cost
    return cost.at_least if cost.known else (cost.at_least, cost.at_most)


def reported(by="model"):
    rows = runtab(f"report --by {by} --timezone UTC --format csv").out.splitlines()
    names = rows[0].split(",")
    return {row[0]: Decimal(row[names.index("at_least")]) for row in (line.split(",") for line in rows[1:])}


def test_a_typing_mistake_is_taken_back_from_the_limit_the_cap_and_its_own_day(store, ledger, clock):
    ledger.cap_set("team", cost=2000, per="month", reason="test")
    run = ledger.start("r", cost=100)
    typo = run.spend(1500)
    assert not run.check()
    clock.wait(days=2)
    made = run.correct(typo.seq, cost="15.00", reason="a missing point")
    assert (made.was, made.cost, made.change) == (1500, 15, -1485)
    assert run.check() and used(ledger) == 15
    assert ledger.cap_list().caps[0].at_least == 15
    assert reported("day") == {"2026-12-01": 15}
    assert run.status(at=typo.seq).cost.at_least == 1500


def test_last_months_correction_gives_this_month_nothing(ledger, clock):
    ledger.cap_set("team", cost=100, per="month", reason="test")
    run = ledger.start("r", cost=0)
    typo = run.spend(90)
    clock.wait(days=40)
    run.spend(100)
    run.correct(typo.seq, cost=9, reason="test")
    assert not run.check() and ledger.cap_list().caps[0].at_least == 100


def test_a_closed_run_is_corrected_as_often_as_it_takes(ledger):
    run = ledger.start("r")
    seq = run.spend(5).seq
    run.close()
    for cost in 0, 7, 3:
        run.correct(seq, cost=cost, reason="test")
        assert used(ledger) == cost == sum(reported().values())
    with pytest.raises(Refused, match="already stands"):
        run.correct(seq, cost=3, reason="test")
    with pytest.raises(Refused, match="not a spend"):
        run.correct(1, cost=3, reason="test")


def test_no_grace_returns_and_no_limit_falls(ledger):
    run = ledger.start("r", cost=10)
    run.plan(0)
    seq = run.spend(10).seq
    assert run.check("verify").grace
    before = run.status()
    run.correct(seq, cost=1, reason="test")
    assert (run.status().grace, run.status().limits) == (before.grace, before.limits)


def test_an_unknown_cost_becomes_known_even_below_its_floor(ledger):
    run = ledger.start("r")
    run.correct(run.spend(unknown_cost=True, at_least=50).seq, cost=5, reason="test")
    assert used(ledger) == 5


def test_a_corrected_total_swallows_no_later_one(ledger):
    run = ledger.start("r")
    run.correct(run.spend(1500, total_of="s").seq, cost=15, reason="test")
    run.spend(20, total_of="s")
    assert used(ledger) == 20


def test_a_transcript_does_not_undo_a_correction(ledger):
    run = ledger.start("r")
    seq = run.spend(model="claude-haiku-4-5", input_tokens=9_000_000, call_id="msg_1", session="s").seq
    run.correct(seq, cost=1, reason="credited")
    run.read(session(answer("msg_1", dollars=9)))
    assert used(ledger) == 1


def test_a_call_under_way_is_not_corrected(ledger):
    run = ledger.start("r")
    hold = run.check(estimate_cost=5, hold=True).hold
    seq = run.spend(1, call_id="c", hold=hold, so_far=True).seq
    with pytest.raises(Refused, match="under way"):
        run.correct(seq, cost=0, reason="test")


def test_a_price_ten_times_too_high_is_put_right_once(store, ledger):
    ledger.cap_set("team", cost=100, per="month", reason="test")
    set_price(10)
    run = ledger.start("r", cost=0)
    run.spend(model=OURS, input_tokens=1_000_000)
    ledger.start("c", parent="r").spend(model=OURS, input_tokens=1_000_000, call_id="msg_a")
    run.read(session(answer("msg_b", dollars=1, model=OURS)))
    run.spend(3, model=OURS, input_tokens=1_000_000)
    run.correct(run.spend(model=OURS, input_tokens=1_000_000).seq, cost=4, reason="test")
    set_price(1)
    (planned,) = ledger.reprice(OURS, reason="test", dry_run=True).runs
    assert (planned.calls, planned.was, planned.cost, used(ledger)) == (3, 30, 3, 37)
    assert ledger.reprice(OURS, reason="test").runs == [planned]
    assert (used(ledger), ledger.cap_list().caps[0].at_least, reported("run")) == (10, 10, {"r": 9, "c": 1})
    assert ledger.reprice(OURS, reason="test").runs == []
    grow(answer("msg_b", dollars=1, model=OURS, output_tokens=1_000_000))
    assert run.check() and used(ledger) == 11


def test_only_the_dates_asked_for_are_repriced(ledger, clock):
    set_price(10)
    run = ledger.start("r")
    for _ in range(3):
        run.spend(model=OURS, input_tokens=1_000_000)
        clock.wait(days=1)
    set_price(1)
    ledger.reprice(OURS, since="2026-12-02T00:00Z", until="2026-12-03T00:00Z", reason="test")
    assert list(reported("day").values()) == [10, 1, 10]


def test_calls_that_had_no_price_get_one_unless_somebody_resolved_them(ledger):
    run = ledger.start("r", cost=0)
    run.spend(model=OURS, input_tokens=1_000_000)
    run.spend(model=OURS, input_tokens=1_000_000, call_id="msg_a")
    run.spend(5, resolves=run.spend(model=OURS, input_tokens=1_000_000).seq)
    run.read(path := session(answer("msg_b", dollars=1, model=OURS), answer("msg_c", dollars=10)), finished=True)
    run.close()
    path.unlink()
    assert (ledger.reprice(OURS, reason="test").unpriced, used(ledger)) == (3, (15, None))
    set_price(2)
    ledger.reprice(OURS, reason="test")
    assert used(ledger) == 21 == sum(reported().values())


@pytest.mark.parametrize("is_logged", [False, True])
def test_a_call_that_had_no_price_is_not_said_to_have_cost_nothing(ledger, is_logged):
    run = ledger.start("r")
    if is_logged:
        run.read(session(answer("msg_a", dollars=1, model=OURS)))
    else:
        run.spend(model=OURS, input_tokens=1_000_000)
    for price, was_known in (2, False), (3, True):
        set_price(price)
        assert [each.was_known for each in ledger.reprice(OURS, reason="test").runs] == [was_known]


def test_an_agents_own_total_has_paid_for_calls_that_get_a_price(ledger):
    run = ledger.start("r")
    run.read(session(answer("msg_a", dollars=1, model=OURS), cost_state(3)))
    set_price(2)
    ledger.reprice(OURS, reason="test")
    assert (used(ledger), reported()[OURS], sum(reported().values())) == (3, 2, 3)


@pytest.mark.parametrize("wrong", [2, 10])
@pytest.mark.parametrize("in_one_reading", [False, True])
def test_a_call_that_only_the_agents_total_shows_outlasts_a_wrong_price(ledger, wrong, in_one_reading):
    set_price(wrong)
    run = ledger.start("r", cost=0)
    path = session(answer("msg_a", dollars=1, model=OURS))
    for line in cost_state(3), answer("msg_b", dollars=2, model=OURS, at="2026-12-01T23:00:00.000Z"):
        if not in_one_reading:
            run.read(path)
        grow(line)
    run.read(path)
    set_price(1)
    ledger.reprice(OURS, reason="test")
    assert ledger.start("as it should have been").read(path).at_least == 5
    assert (used(ledger), reported()[OURS], sum(reported().values())) == (5, 3, 5)


@pytest.mark.parametrize("total_first", [False, True])
def test_a_stated_total_outlasts_a_wrong_price(ledger, total_first):
    set_price(10)
    run = ledger.start("r", cost=0)
    steps = [lambda: run.read(session(answer("msg_a", dollars=1, model=OURS))), lambda: run.spend(3, total_of="s")]
    for step in steps[::-1] if total_first else steps:
        step()
    set_price(1)
    ledger.reprice(OURS, reason="test")
    assert used(ledger) == 3 == sum(reported().values())


def test_a_new_discount_reaches_the_agents_total_too(ledger):
    ledger.start("r").read(session(answer("msg_a", dollars=2), cost_state(3)))
    write(".runtab/settings.yaml", "discounts: {anthropic: 50}")
    ledger.reprice(HAIKU, reason="test")
    assert used(ledger) == Decimal("1.5")


def test_a_range_moves_with_the_price_and_stays_a_range(ledger):
    set_price(1)
    ledger.start("r").spend(unknown_cost=True, model=OURS, input_tokens=1_000_000, at_least=0, at_most=2)
    set_price(3)
    ledger.reprice(OURS, reason="test")
    assert used(ledger) == (3, 6)


def test_a_call_kept_in_the_us_keeps_its_surcharge(ledger):
    set_price(10)
    ledger.start("r").read(session(answer("msg_a", dollars=1, model=OURS, inference_geo="us")))
    set_price(1)
    ledger.reprice(OURS, reason="test")
    assert used(ledger) == Decimal("1.1")


@pytest.mark.parametrize("first", [None, 20])
@pytest.mark.parametrize("imported", [False, True])
def test_a_call_in_two_trees_is_corrected_once_across_them(ledger, clock, first, imported):
    if first:
        set_price(first)
    path = session(answer("msg_a", dollars=1, model=OURS))
    ledger.start("r").read(path)
    Ledger("other.db" if imported else None, clock=clock).start("resumed").read(path)
    if imported:
        runtab("export --all --store other.db --output other.jsonl")
        runtab("import other.jsonl")
    for price in 2, 5:
        set_price(price)
        ledger.reprice(OURS, reason="test")
        assert (used(ledger), used(ledger, "resumed"), reported()) == (price, price, {OURS: price})
    ledger.cap_set("team", cost=100, per="month", reason="test")
    ledger.start("later").read(path)
    assert (ledger.cap_list().caps[0].at_least, reported()) == (5, {OURS: 5})


@pytest.mark.parametrize("is_logged", [False, True])
def test_naming_a_call_again_under_a_cheaper_model_does_not_choose_its_price(ledger, is_logged):
    set_price(1)
    run = ledger.start("r")
    if is_logged:
        run.read(session(answer("msg_a", dollars=1, model="claude-opus-4-5", at="2026-12-01T21:00:00Z")))
    else:
        run.spend(model="claude-opus-4-5", input_tokens=1_000_000, call_id="msg_a")
    run.spend(model=OURS, input_tokens=1_000_000, call_id="msg_a")
    set_price(2)
    ledger.reprice(OURS, reason="test")
    assert used(ledger) == 5
