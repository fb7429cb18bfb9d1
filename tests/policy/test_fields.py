from datetime import timedelta
from decimal import Decimal
from typing import Annotated

import msgspec
import pytest

from ledger.rules.budget.limits import Limits
from ledger.rules.policy import fields
from ledger.rules.policy.fields import Usage, compute_derived
from tests.support.commands import runtab, write

BOUNDS = Limits(Decimal(10), 50, 1000, 1000, 1000, 1000)
NOTHING = Usage(Decimal(0), timedelta(), 0, 0, 0, 0, Decimal(0), Decimal(0), True)
PER_MILLE = {
    "money": ("counted", Decimal("0.01")),
    "money_at_least": ("at_least", Decimal("0.01")),
    "seconds": ("time", timedelta(seconds=3)),
    **{name: (name, 1) for name in ("invocations", "reruns", "steps", "tokens")},
}


def derived(estimate=None, bounds=BOUNDS, **used):
    return compute_derived(bounds, msgspec.structs.replace(NOTHING, **used), estimate and Decimal(estimate))


@pytest.mark.parametrize("name", PER_MILLE)
@pytest.mark.parametrize(("per_mille", "percent"), [(799, 79), (800, 80), (999, 99), (1000, 100), (2500, 100)])
def test_a_percentage_is_truncated_and_stops_at_100(name, per_mille, percent):
    field, unit = PER_MILLE[name]
    values = msgspec.structs.asdict(derived(**{field: unit * per_mille}))
    assert {key: value for key, value in values.items() if "pct" in key and value} == {f"{name}_pct_used": percent}


@pytest.mark.parametrize("name", ["invocations", "reruns", "steps", "tokens"])
@pytest.mark.parametrize(("used", "left"), [(0, 1000), (999, 1), (1000, 0), (1001, 0)])
def test_a_count_that_remains_is_never_negative(name, used, left):
    assert getattr(derived(**{name: used}), f"{name}_remaining") == left


@pytest.mark.parametrize(
    ("used", "cents"), [("0", 1000), ("9.989", 2), ("9.99", 1), ("9.999", 1), ("10", 0), ("11", 0)]
)
def test_money_that_remains_is_rounded_up(used, cents):
    assert derived(counted=Decimal(used)).money_remaining_cents == cents


@pytest.mark.parametrize(("used", "left"), [(0, 3000), (0.5, 3000), (2999.999999, 1), (3000, 0), (3001, 0)])
def test_seconds_that_remain_are_rounded_up(used, left):
    assert derived(time=timedelta(seconds=used)).seconds_remaining == left


@pytest.mark.parametrize(
    ("estimate", "counted", "held", "overrun"),
    [("4", 6, 0, False), ("4.000000001", 6, 0, True), ("1", 6, 3, False), ("1.01", 6, 3, True), ("0", 6, 9, False)],
)
def test_an_estimate_equal_to_what_remains_is_no_overrun(estimate, counted, held, overrun):
    assert derived(estimate, counted=Decimal(counted), held=Decimal(held)).money_overrun is overrun


def test_an_unknown_estimate_is_no_overrun():
    assert derived(None, counted=Decimal(11)).money_overrun is False


@pytest.mark.parametrize("bounds", [Limits(), Limits(Decimal(0), 0, 0, 0, 0, 0)])
@pytest.mark.parametrize("known", [True, False])
def test_a_cap_of_0_makes_every_field_null_but_money_known(bounds, known):
    values = msgspec.structs.asdict(derived("5", bounds, counted=Decimal(1), known=known))
    assert {name: value for name, value in values.items() if value is not None} == {"money_known": known}


def test_a_field_added_to_the_model_is_lintable_and_documented_with_no_other_edit(monkeypatch):
    class Budget(fields.BudgetFacts, frozen=True):
        holds_open: Annotated[int, msgspec.Meta(ge=0, description="Holds that are not settled")]

    class Derived(fields.Derived, frozen=True, kw_only=True):
        budget: Budget

    class Facts(fields.Facts, frozen=True):
        derived: Derived

    rule = "rules: [{rule_id: %s, message: m, verdict: BLOCK, when: {field: derived.budget.holds_open, gt: %d}}]"
    assert "unknown path" in runtab("policy lint", write("before.yaml", rule % ("A", 3)), status=1).out
    monkeypatch.setattr(fields, "Facts", Facts)
    runtab("policy lint", write("after.yaml", rule % ("B", 3)))
    assert "outside the range" in runtab("policy lint", write("after.yaml", rule % ("C", -1)), status=1).out
    row = {"path": "derived.budget.holds_open", "type": "integer ≥ 0", "meaning": "Holds that are not settled"}
    assert row in runtab("policy fields --json").json["fields"]
