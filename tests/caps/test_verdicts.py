"""What a check answers under a cap, and the commands that change the answer."""

import pytest

from ledger import Blocked, InvalidInput, Refused
from tests.support.commands import write

pytestmark = pytest.mark.usefixtures("proven")


def rules(decision):
    return [hit.rule_id for hit in decision.hits]


def policy(when, verdict="BLOCK"):
    return write("p.yaml", f"rules: [{{rule_id: OURS, message: stop, verdict: {verdict}, when: {when}}}]")


@pytest.fixture
def run(ledger, caps):
    """Under a cap of $10 a day, of which another tree has spent $6."""
    caps.set("team", 10)
    ledger.start("other").spend(6)
    return ledger.start("r", cost=100)


def test_a_balance_at_the_amount_blocks_and_says_both_figures_and_when_it_resets(run, caps):
    run.spend("3.999999")
    assert run.check().decision == "ALLOW"
    run.spend("0.000001")
    assert (run.check().decision, rules(run.check())) == ("BLOCK", ["CAP-001"])
    run.spend(2)
    assert run.check().message == "cap team is used up: $12.00 of $10.00, and it resets at 2026-12-02 00:00+00:00"
    assert (caps["team"].at_least, run.status().state) == (12, "paused")


def test_an_estimate_must_fit_beside_every_trees_holds(ledger, run):
    other = ledger.run("other")
    hold = other.check(estimate_cost=3, hold=True).hold
    assert run.check(estimate_cost=1).decision == "ALLOW"
    blocked = run.check(estimate_cost="1.01", hold=True)
    assert (blocked.decision, rules(blocked), blocked.hold) == ("BLOCK", ["CAP-002"], None)
    assert all(part in blocked.message for part in ("team", "$1.01", "$6.00 of $10.00", "$3.00 held", "2026-12-02"))
    assert [(seen.name, seen.at_least, seen.held) for seen in blocked.caps] == [("team", 6, 3)]
    other.release(hold)
    assert run.check(estimate_cost=4, hold=True).hold


def test_an_unknown_estimate_is_no_overrun(run):
    assert "CAP-002" not in rules(run.check(estimate_unknown=True))


def test_holding_stops_at_a_cap(run):
    with pytest.raises(Blocked, match="cap team has no room"), run.holding(5):
        pytest.fail("the block ran")


def test_every_cap_that_stops_a_check_is_named(run, caps):
    caps.set("month", 6, "month")
    caps.set("roomy", 50)
    assert rules(run.check(estimate_cost=5)) == ["CAP-001", "CAP-002"]


def test_the_trees_own_limits_are_asked_first(ledger, run):
    small = ledger.start("small", cost=4)
    small.spend(4)
    assert (rules(small.check()), small.status().state) == (["AG-BUD-001"], "escalated")


def test_a_paused_tree_goes_on_in_the_next_period_having_used_no_minutes(run, clock):
    run.spend(4)
    run.check()
    clock.wait(hours=2, microseconds=-1)
    assert run.check().decision == "BLOCK"
    clock.wait(microseconds=1)
    assert (run.check().decision, run.status().state, run.status().used.minutes) == ("ALLOW", "open", 0)


def test_the_grace_neither_passes_a_cap_nor_is_used_up_by_it(ledger, run, clock):
    done = ledger.start("done", cost=4)
    done.plan(0)
    done.spend(4)
    blocked = done.check("verify")
    assert (rules(blocked), blocked.grace, done.status().grace) == (["CAP-001"], False, None)
    clock.wait(hours=2)
    assert done.check("verify").grace


def test_no_approval_or_raise_passes_a_cap(run):
    run.spend(4)
    with pytest.raises((Refused, InvalidInput)):
        run.approve("CAP-001")
    run.raise_limits(cost=200, reason="more")
    assert rules(run.check()) == ["CAP-001"]


@pytest.mark.parametrize(
    "when", ["{field: derived.cap.money_pct_used, gte: 70}", "{field: derived.cap.money_remaining_cents, lte: 100}"]
)
def test_rules_read_the_fullest_cap_and_the_least_left(ledger, caps, when):
    run = ledger.start("r", cost=1000, label={"size": "small"}, policy=policy(when))
    assert rules(run.check()) == []
    ledger.start("other", cost=1000).spend(69)
    caps.set("fullest", 100)
    caps.set("least", 2, label={"size": "small"})
    run.spend("0.99")
    assert rules(run.check()) == []
    run.spend("0.01")
    assert rules(run.check()) == ["OURS"]
    caps.remove("fullest" if "pct" in when else "least")
    assert rules(run.check()) == []


def test_an_extension_lasts_for_the_current_period(run, caps, clock):
    run.spend(4)
    assert [caps.extend("team", 1).caps[0].amount for _ in range(2)] == [11, 12]
    assert run.check(estimate_cost=2).decision == "ALLOW"
    clock.wait(hours=2)
    assert caps["team"].amount == 10


def test_setting_again_replaces_the_cap_higher_or_lower(run, caps):
    caps.extend("team", 5)
    caps.set("team", 6)
    assert (caps["team"].amount, rules(run.check())) == (6, ["CAP-001"])
    caps.set("team", 7)
    assert run.check().decision == "ALLOW"


def test_what_is_spent_while_a_cap_is_lifted_counts_when_it_is_back(run, caps):
    caps.remove("team")
    run.spend(5)
    assert (run.check().decision, run.status().caps) == ("ALLOW", [])
    assert caps.set("team", 10).caps[0].at_least == 11


@pytest.mark.parametrize(
    ("options", "why"),
    [
        ({"cost": 0}, "more than 0"),
        ({"cost": -1}, "cost"),
        ({"per": "year"}, "day"),
        ({"timezone": "Europe/Pariss"}, "Europe/Pariss"),
        ({"timezone": "localtime"}, "every machine"),
        ({"each": "team"}, "label:NAME"),
        ({"each": "label:"}, "label:NAME"),
        ({"name": ""}, "name"),
        ({"reason": ""}, "reason"),
    ],
)
def test_a_bad_cap_is_refused_with_the_cause(run, caps, options, why):
    with pytest.raises(InvalidInput, match=why):
        caps.set(**{"name": "team", "cost": 5} | options)
    assert caps["team"].amount == 10


def test_only_a_cap_that_is_set_can_be_changed(run, caps):
    for change in (lambda: caps.extend("teem", 1), lambda: caps.remove("teem")):
        with pytest.raises(Refused, match=r"no cap 'teem'.*team"):
            change()
    with pytest.raises(Refused, match="one allowance"):
        caps.extend("team", 1, value="ann")


def test_a_retry_under_a_key_counts_once(store, run, caps):
    for repeat in (False, True):
        assert caps.set("team", 20, key="set").repeat == repeat
        assert caps.extend("team", 1, key="more").repeat == repeat
        assert run.spend(1, key="bill").repeat == repeat
        assert run.check(estimate_cost=2, hold=True, key="ask").repeat == repeat
    assert (caps["team"].amount, caps["team"].at_least, caps["team"].held) == (21, 7, 2)
    with pytest.raises(Refused, match="other arguments"):
        caps.extend("team", 2, key="more")
    assert [caps.remove("team", key="lift").repeat for _ in range(2)] == [False, True]


def test_a_retry_does_not_carry_an_allow_past_a_cap(ledger, run):
    run.check(key="ask")
    ledger.run("other").spend(4)
    with pytest.raises(Refused, match="cap team is used up"):
        run.check(key="ask")
