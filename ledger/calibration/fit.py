"""A formula that covers a share of the runs in all its limits at once, and how it does on runs that it did not see."""

from collections.abc import Sequence
from decimal import Decimal
from math import ceil
from statistics import median

import numpy as np

from ledger.calibration.answer import Calibration, Trial
from ledger.calibration.regression import Floats, Regression
from ledger.calibration.samples import Sample, limits_for
from ledger.common.money import CENT
from ledger.rules.budget.limits import Amount, BudgetSettings, Growth, Limit, Limits, is_higher

FOLDS = 5
_HALVINGS = 7
Granted = Sequence[dict[Limit, Amount | None]]  # each run's limits


def calibrate(found: Sequence[Sample], today: BudgetSettings, cover: float) -> Calibration:
    samples = [sample for sample in found if any(sample.plans)]
    exact = [sample for sample in samples if sample.is_exact("cost")]
    counts = Calibration(
        cover=cover,
        runs=len(samples),
        exact=len(exact),
        cut_off=sum(not sample.reached for sample in samples),
        unknown_cost=sum(sample.reached and not sample.cost_known for sample in samples),
        without_plan=len(found) - len(samples),
        needed=max(20, ceil(round(300 / (100 - cover), 6))),  # enough to expect three runs beyond the limits
    )
    if counts.exact < counts.needed:
        return counts
    names = [name for name in today.formula if today.floors.named()[name] and any(s.used[name] for s in exact)]
    # Each fold gets its share of the exact runs.
    samples.sort(key=lambda sample: sample.is_exact("cost"))
    folds = [
        _fitted([sample for n, sample in enumerate(samples) if n % FOLDS != fold], names, today, cover)
        for fold in range(FOLDS)
    ]
    unseen = [limits_for(sample.plans, folds[n % FOLDS]) for n, sample in enumerate(samples)]
    needs = {name: Regression(samples, name).needs for name in names}
    trials = {"today": _granted(samples, today), "fitted": unseen}
    fitted = {
        "formula": _fitted(samples, names, today, cover).formula,
        "kept": [name for name in today.formula if name not in names],
        "held_out": {which: _trial(samples, needs, granted) for which, granted in trials.items()},
        "above_budget_max": sum(_is_stopped(sample, today.most.named()) for sample in samples),
    }
    return counts.model_copy(update=fitted)


def _fitted(samples: Sequence[Sample], names: Sequence[Limit], today: BudgetSettings, cover: float) -> BudgetSettings:
    """Any limit can stop a run, so this looks for the lowest quantile of each that is enough for all together."""
    regressions = {name: Regression(samples, name) for name in names}
    needs = {name: regression.needs for name, regression in regressions.items()}
    floors = {name: float(today.floors.named()[name] or 0) for name in names}

    def at(quantile: float) -> tuple[BudgetSettings, float]:
        """The settings, and how many of as many new runs they would stop."""
        fits = {name: regressions[name].coefficients(quantile, floors[name]) for name in names}
        formula = today.formula | {name: _growth(fit) for name, fit in fits.items()}
        # No formula can make up for `budget_max`, so the fit does not try to.
        granted = _granted(samples, BudgetSettings(floors=today.floors, most=Limits(), formula=formula))
        lucky = sum(regressions[name].just_cleared(fit, floors[name]) for name, fit in fits.items())
        return today.model_copy(update={"formula": formula}), _expected_stops(needs, granted) + lucky

    low, high = 0.25, 1 - 0.25 / len(samples)
    for _ in range(_HALVINGS):
        middle = 1 - ((1 - low) * (1 - high)) ** 0.5
        is_enough = at(middle)[1] <= len(samples) * (100 - cover) / 100
        low, high = (low, middle) if is_enough else (middle, high)
    return at(high)[0]


def _growth(coefficients: Floats) -> Growth:
    return Growth._make(ceil(round(number * 100, 4)) * CENT for number in coefficients)


def _granted(samples: Sequence[Sample], settings: BudgetSettings) -> Granted:
    by_plans = {plans: limits_for(plans, settings) for plans in {sample.plans for sample in samples}}
    return [by_plans[sample.plans] for sample in samples]


def _expected_stops(needs: dict[Limit, Floats], granted: Granted) -> float:
    """A lower bound counts for its chance of being stopped."""
    chances = np.zeros(len(granted))
    for name, values in needs.items():
        limits = np.array([float(each[name] or np.inf) for each in granted])
        chances = np.maximum(chances, (values >= limits[:, None]).mean(axis=1))
    return float(chances.sum())


def _is_stopped(sample: Sample, limits: dict[Limit, Amount | None]) -> bool:
    return any(not is_higher(limits[name], used) for name, used in sample.used.items())


def _trial(samples: Sequence[Sample], needs: dict[Limit, Floats], granted: Granted) -> Trial:
    left = [
        (sample, limits) for sample, limits in zip(samples, granted, strict=True) if not _is_stopped(sample, limits)
    ]
    covered = [(sample, limits) for sample, limits in left if sample.is_exact("cost")]
    stopped = len(samples) - len(left)

    def unused(name: Limit) -> Decimal | None:
        rooms = [Decimal(limit - sample.used[name]) for sample, limits in covered if (limit := limits[name])]
        return median(rooms).quantize(CENT) if rooms else None

    return Trial(
        covered=len(covered),
        stopped=stopped,
        undecided=len(left) - len(covered),
        estimated_stopped=max(stopped, round(_expected_stops(needs, granted))),
        median_unused={name: unused(name) for name in samples[0].used},
    )
