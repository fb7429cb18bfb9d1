"""Real processes under the same caps. Their clock stands still, so that no midnight falls in a race."""

from decimal import Decimal

import pytest

from tests.support.crowd import crowd

pytestmark = pytest.mark.usefixtures("store", "proven")


def test_16_trees_under_two_overlapping_caps_get_exactly_the_holds_that_fit(ledger, caps, clock):
    caps.set("left", 3, label={"left": "yes"})
    caps.set("right", 5, "month", label={"right": "yes"})
    sides = [["left"]] * 4 + [["left", "right"]] * 8 + [["right"]] * 4
    for number, own in enumerate(sides):
        ledger.start(f"r{number}", label=dict.fromkeys(own, "yes"))

    def work(own, number):
        run = own.run(f"r{number}")
        return [run.check(estimate_cost="0.10", hold=True) for _ in range(15)]

    decisions = [decision for own in crowd(16, work, clock=clock) for decision in own]
    assert {hit.rule_id for decision in decisions for hit in decision.hits} == {"CAP-002"}
    for name, fit in (("left", 30), ("right", 50)):
        seen = [cap.held for decision in decisions if decision.hold for cap in decision.caps if cap.name == name]
        assert sorted(seen) == [Decimal("0.10") * before for before in range(fit)]
        assert caps[name].held == caps[name].amount


def test_a_cap_set_again_and_again_while_trees_spend_misses_nothing(ledger, caps, clock):
    def work(own, number):
        if number:
            run = own.start(f"r{number}")
            return [run.spend("0.01", hold=run.check(estimate_cost="0.02", hold=True).hold).seq for _ in range(25)]
        return [type(caps)(own).set("c", 100 + turn).seq for turn in range(8)]

    crowd(5, work, clock=clock)
    assert (caps["c"].at_least, caps["c"].held) == (1, 0)


def test_first_caps_and_first_runs_race_to_create_the_ledger(ledger, caps, clock):
    def work(own, number):
        if number % 2:
            return own.start(f"r{number}").spend(1).seq
        return type(caps)(own).set(f"c{number}", 100).seq

    crowd(8, work, clock=clock)
    assert [cap.at_least for cap in ledger.cap_list().caps] == [4] * 4
