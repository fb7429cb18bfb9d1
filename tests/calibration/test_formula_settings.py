from decimal import Decimal

import pytest

from tests.support.commands import runtab, write


def limits_after_a_plan(ledger, name):
    run = ledger.start(name)
    run.plan(10, 20)
    limits = runtab(f"status {name} --json").json["limits"]
    return Decimal(limits["cost"]), limits["minutes"], limits["invocations"]


def test_a_partial_formula_keeps_the_other_coefficients(ledger):
    write(
        ".runtab/settings.yaml",
        "formula:\n  cost: {per_task: 3}\n  minutes: {base: 0, per_task: 20.25}\n  invocations:\n",
    )
    assert limits_after_a_plan(ledger, "a") == (50, 303, 90)


def test_the_files_are_merged_by_coefficient(ledger):
    write(".runtab/settings.yaml", "formula: {cost: {base: 1, per_task: 3}}")
    write(".runtab/settings.local.yaml", "formula: {cost: {base: 2}, invocations: {base: 30}}")
    assert limits_after_a_plan(ledger, "a") == (42, 310, 100)


def test_a_formula_of_nothing_leaves_the_floor_and_does_not_uncap(ledger):
    write(".runtab/settings.yaml", "formula: {cost: {base: 0, per_task: 0, per_criterion: 0}}")
    assert limits_after_a_plan(ledger, "a") == (15, 310, 90)


def test_a_tree_keeps_the_formula_that_it_started_with(ledger):
    write(".runtab/settings.yaml", "formula: {cost: {per_task: 3}}")
    run = ledger.start("a")
    write(".runtab/settings.yaml", "formula: {cost: {per_task: 9}}")
    run.plan(10, 20)
    assert runtab("status a --json").json["limits"]["cost"] == "50.00"
    assert runtab("replay --json").json["ok"]


@pytest.mark.parametrize(
    ("formula", "said"),
    [
        ("{minutes: {base: -1}}", "formula.minutes.base: expected a number from 0"),
        ("{cost: {base: .nan}}", "formula.cost.base: expected a number from 0"),
        ("{cost: {per_tasks: 1}}", "'per_task'"),
        ("{steps: {base: 1}}", "unknown key 'formula.steps'"),
        ("{cost: 5}", "formula.cost: should be a mapping"),
    ],
)
def test_a_mistake_is_named(formula, said):
    write(".runtab/settings.yaml", f"formula: {formula}")
    assert said in runtab("start a", status=2).err
