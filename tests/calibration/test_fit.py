from decimal import Decimal
from random import Random

import pytest

from ledger.calibration.answer import lines
from ledger.calibration.fit import calibrate
from ledger.calibration.samples import Sample
from ledger.rules.budget.limits import FORMULA, Limits
from tests.support.laws import TODAY, as_recorded, percent_covered, whole_run


def costing(cost, *plans, **how):
    return Sample(plans, {"cost": Decimal(cost), "minutes": 0, "invocations": 0}, **how)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.slow
def test_a_fit_to_200_runs_covers_85_to_95_percent_of_fresh_ones(seed):
    random = Random(seed)
    result = calibrate([as_recorded(whole_run(random), random) for _ in range(200)], TODAY, 90)
    fresh = [whole_run(random) for _ in range(1500)]
    assert result.cut_off > 20 and result.unknown_cost
    assert 85 <= percent_covered(TODAY.model_copy(update={"formula": result.formula}), fresh) <= 95
    assert result.held_out["today"].stopped == result.cut_off
    assert 10 <= result.held_out["fitted"].estimated_stopped <= 35


def test_a_law_without_noise_is_found_through_parts_and_floors():
    random, runs = Random(0), []
    for _ in range(60):
        plans = [(random.randint(1, 20), random.randint(0, 20)) for _ in range(random.randint(1, 3))]
        cost = 15 + sum(max(15, 2 + 3 * tasks + criteria) for tasks, criteria in plans)
        runs.append(costing(cost - Decimal("0.01"), None, *plans))
    result = calibrate(runs, TODAY, 90)
    assert result.formula == FORMULA | {"cost": (2, 3, 1)}
    assert result.kept == ["minutes", "invocations"]


def test_no_coefficient_is_negative():
    result = calibrate([costing(200 - 3 * n, (n, n % 7)) for n in range(1, 41)], TODAY, 90)
    assert result.formula["cost"].per_task == 0 and min(result.formula["cost"]) >= 0


@pytest.mark.parametrize("how", [{"reached": False}, {"cost_known": False}])
def test_lower_bounds_lift_the_fit_above_them(how):
    runs = [costing(20 + n % 10, (5, 0)) for n in range(40)] + [costing(40, (5, 0), **how)] * 15
    base, per_task, _ = calibrate(runs, TODAY, 90).formula["cost"]
    assert base + 5 * per_task > 41


def test_the_fitted_figures_are_from_runs_that_the_fit_did_not_see():
    runs = [costing(20, (5, 0))] * 39 + [costing(500, (5, 1))]
    assert calibrate(runs, TODAY, 90).held_out["fitted"].stopped == 1


def test_budget_max_is_named_and_an_uncapped_limit_is_left_alone():
    today = TODAY.model_copy(update={"most": Limits(Decimal(50)), "floors": TODAY.floors._replace(minutes=None)})
    runs = [Sample(((n, 0),), {"cost": Decimal(2 * n), "minutes": 900, "invocations": n}) for n in range(1, 41)]
    result = calibrate(runs, today, 90)
    assert result.kept == ["minutes"] and result.held_out["fitted"].stopped >= 16
    assert "budget_max would stop 16 runs, whatever the formula." in lines(result)
