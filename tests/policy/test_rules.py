import json
from itertools import permutations

import pytest

from ledger import Refused
from tests.support.story import Story, policy_of

STEPS = "derived.budget.steps_remaining"


def rule(rule_id="R", when=None, verdict="BLOCK", **more):
    when = when or {"field": "context.stage", "equals": "work"}
    return {"rule_id": rule_id, "when": when, "verdict": verdict, "message": f"{rule_id} says no", **more}


def under(*rules, **options):
    return Story(policy=json.dumps({"rules": rules}), **options)


@pytest.mark.parametrize(
    ("field", "test", "hits"),
    [
        *[
            (STEPS, {op: 5}, op in ("equals", "gte", "lte"))
            for op in ("equals", "not_equals", "gt", "gte", "lt", "lte")
        ],
        *[
            (STEPS, {op: 4}, op in ("not_equals", "gt", "gte"))
            for op in ("equals", "not_equals", "gt", "gte", "lt", "lte")
        ],
        ("context.tool", {"in": ["Bash", "Edit"]}, True),
        ("context.tool", {"not_in": ["Bash"]}, False),
        ("context.tool", {"not_in": ["Edit"]}, True),
        ("context.tool", {"glob": "B*h"}, True),
        ("context.tool", {"glob": "b*"}, False),
        ("context.tool", {"exists": True}, True),
        ("context.tool", {"exists": False}, False),
        ("context.unit", {"equals": "tests"}, True),
        ("context.cost_estimate.money_cents", {"equals": 41}, True),
        ("context.cost_estimate.tokens", {"equals": 900}, True),
        ("run.labels.team.name", {"equals": "core"}, True),
        ("run.labels.absent", {"not_equals": "core"}, False),
        ("run.labels.absent", {"not_in": ["core"]}, False),
        ("run.labels.absent", {"exists": False}, True),
        ("context.runner", {"exists": True}, False),
        ("derived.budget.tokens_pct_used", {"lt": 50}, False),
    ],
)
def test_a_leaf(field, test, hits):
    leaf = {"field": field, **test}
    run = under(rule("IS", leaf), rule("NOT", {"not": leaf}), steps=5, label={"team.name": "core"})
    answer = run.ask(tool="Bash", unit="tests", estimate_cost="0.401", estimate_tokens=900)
    assert answer.rules == ["IS" if hits else "NOT"]


def test_a_check_with_no_estimate_has_a_known_one_of_nothing():
    leaves = [{"field": f"context.cost_estimate.{name}", "exists": True} for name in ("money_cents", "tokens", "known")]
    assert list(under(rule(when={"all": leaves})).ask().hits[0].values.values()) == [0, 0, True]


@pytest.mark.parametrize(("tool", "unit", "hits"), [("a", "b", ["ALL", "ANY"]), ("x", "b", ["ANY"]), ("x", "x", [])])
def test_any_and_all(tool, unit, hits):
    leaves = [{"field": "context.tool", "equals": "a"}, {"field": "context.unit", "equals": "b"}]
    assert under(rule("ANY", {"any": leaves}), rule("ALL", {"all": leaves})).ask(tool=tool, unit=unit).rules == hits


@pytest.mark.parametrize("names", [*permutations("ABC")])
def test_the_order_and_the_names_of_rules_never_matter(names):
    asks, blocks, shadow = names
    rules = rule(asks, verdict="REQUIRE_APPROVAL"), rule(blocks), rule(shadow, mode="shadow")
    for order in permutations(rules):
        answer = under(*order).ask()
        assert (answer.decision, answer.rules, answer.message) == ("BLOCK", ["A", "B", "C"], f"{blocks} says no")


def test_a_shadow_rule_only_says_what_it_would_do():
    answer = under(rule(mode="shadow")).ask()
    assert (answer.decision, answer.would_decision, answer.message) == ("ALLOW", "BLOCK", "within budget")


def test_an_approval_lifts_its_rule_for_the_whole_tree():
    run = under(rule("A", verdict="REQUIRE_APPROVAL"), rule("B", verdict="REQUIRE_APPROVAL"))
    run.start("child", parent="r")
    answer = run.ask()
    assert (answer.decision, answer.message, run.status.state) == ("REQUIRE_APPROVAL", "A says no; B says no", "paused")
    run.approve(rule="B")
    assert run.ask(run="child").rules == ["A"]
    run.approve("child", rule="A")
    assert (run.ask().allowed, run.status.approved) == (True, ["A", "B"])


def test_an_approval_does_not_lift_a_rule_that_has_become_a_block():
    run = under(rule(verdict="REQUIRE_APPROVAL"))
    run.approve(rule="R")
    stricter = policy_of(json.dumps({"rules": [rule()]}))
    run.policy_apply(inputs=stricter)
    (decided,) = run.check()
    assert (decided.decision, decided.policy, run.status.policy) == ("BLOCK", stricter.hash, stricter.hash)


@pytest.mark.parametrize(
    ("name", "hint"),
    [("AG-BUD-003", "those that do: AG-BUD-002, AG-BUD-004"), ("RUN-002", "those that do"), ("AG-BUD-02", "did you")],
)
def test_only_a_rule_that_asks_can_be_approved(name, hint):
    with pytest.raises(Refused, match=hint):
        Story().approve(rule=name)


def test_a_child_has_its_parents_labels_under_its_own():
    leaves = [{"field": f"run.labels.{name}", "exists": True} for name in ("team", "risk")]
    run = under(rule(when={"all": leaves}), label={"team": "core", "risk": "low"})
    run.start("child", parent="r", label={"risk": "high"})
    assert run.ask(run="child").hits[0].values == {"run.labels.team": "core", "run.labels.risk": "high"}


def test_an_entry_with_a_baseline_id_changes_only_the_keys_that_it_gives():
    run = under({"rule_id": "AG-BUD-002", "mode": "enforce"})
    run.spend(cost=12)
    assert (run.ask().decision, run.ask().message) == ("REQUIRE_APPROVAL", "80% of a limit is used")


def test_an_estimate_is_in_cents_and_a_labels_value_may_hold_an_equals_sign():
    cents, label = (
        {"field": "context.cost_estimate.money_cents", "equals": 500},
        {"field": "run.labels.q", "equals": "a=b"},
    )
    assert under(rule("BOTH", {"all": [cents, label]}), label="q=a=b").ask(estimate_cost=5).rules == ["BOTH"]
