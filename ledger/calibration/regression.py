"""Censored quantile regression for one limit.

A lower bound is shared out over the values above it that a censored log-normal fit finds likely. The quantile
regression then weighs those beside the exact values, and assumes no distribution itself.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linprog, minimize, nnls
from scipy.special import log_ndtr, ndtri_exp

from ledger.calibration.samples import Sample
from ledger.rules.budget.limits import Limit

Floats = NDArray[np.float64]
DRAWS = 10
MARGIN = 0.01  # a limit is used up as soon as it is reached, so it must be above what a run needs
_ROUNDS = 3


class Regression:
    def __init__(self, samples: Sequence[Sample], name: Limit) -> None:
        planned = [(row, plan) for row, sample in enumerate(samples) for plan in sample.plans if plan]
        self._owners = np.array([row for row, _ in planned])
        self._parts = np.array([(1, *plan) for _, plan in planned], dtype=float)
        self._part_counts = np.array([len(sample.plans) for sample in samples])
        self._exact = np.array([sample.is_exact(name) for sample in samples])
        used = np.array([float(sample.used[name]) for sample in samples])
        # A row for each run, of equally likely values of what it needed.
        self.needs: Floats = np.repeat(used[:, None], DRAWS, axis=1)
        if not self._exact.all():
            step = MARGIN if name == "cost" else 0.5  # keeps the logarithm of nothing finite
            likely = _values_above(self._per_run(self._parts), used + step, self._exact) - step
            self.needs[~self._exact] = np.maximum(likely, used[:, None])[~self._exact]

    def coefficients(self, quantile: float, floor: float) -> Floats:
        """A part earns its floor or the formula, whichever is more. So fit, see which are on the floor, and refit."""
        fits, lifted = [], np.ones(len(self._parts), dtype=bool)
        for _ in range(_ROUNDS):
            from_floors = floor * (self._part_counts - self._per_run(lifted))
            sizes = self._per_run(self._parts * lifted[:, None])
            fits.append(self._solve(sizes, self.needs + MARGIN - from_floors[:, None], quantile))
            was, lifted = lifted, self._parts @ fits[-1] > floor
            if not lifted.any() or (was == lifted).all():
                break
        return min(fits, key=lambda fit: self._loss(fit, quantile, floor))

    def just_cleared(self, fit: Floats, floor: float) -> int:
        """The runs that the fit passes through, at most one a coefficient. Unseen, they would probably be stopped."""
        touched = np.isclose(self._overruns(fit, floor)[self._exact, 0], 0, atol=1e-6)
        return min(int(touched.sum()), int(np.count_nonzero(fit)))

    def _solve(self, sizes: Floats, needs: Floats, quantile: float) -> Floats:
        """The dual linear programme, which has one constraint for each coefficient, however many runs there are."""
        repeats = np.where(self._exact, 1, DRAWS)
        values, weights = needs[np.arange(DRAWS) < repeats[:, None]], np.repeat(1 / repeats, repeats)
        bounds = [((quantile - 1) * weight, quantile * weight) for weight in weights]
        columns = np.repeat(sizes, repeats, axis=0).T
        solved = linprog(-values, columns, np.zeros(3), bounds=bounds, options={"presolve": False})
        fit: Floats = np.abs(solved["ineqlin"].marginals)
        return fit

    def _loss(self, fit: Floats, quantile: float, floor: float) -> float:
        over = self._overruns(fit, floor)
        return float(np.maximum(quantile * over, (quantile - 1) * over).sum())

    def _overruns(self, fit: Floats, floor: float) -> Floats:
        limits = floor * self._part_counts + self._per_run(np.maximum(self._parts @ fit - floor, 0))
        return np.asarray(self.needs + MARGIN - limits[:, None], dtype=float)

    def _per_run(self, per_part: Floats | NDArray[np.bool_]) -> Floats:
        sums = np.zeros((len(self._part_counts), *per_part.shape[1:]))
        np.add.at(sums, self._owners, per_part)
        return sums


def _values_above(sizes: Floats, used: Floats, exact: NDArray[np.bool_]) -> Floats:
    """For each run, evenly spaced quantiles of its need, given that this is more than it used."""
    unit = np.median(used[exact])
    logs, sizes = np.log(used / unit), sizes / np.maximum(sizes.mean(axis=0), 1)

    def centre_and_spread(guess: Floats) -> tuple[Floats, Floats]:
        centre = np.log(sizes @ guess[:3])
        return centre, np.exp(guess[3] + guess[4] * centre)  # small plans often vary more, for their size

    def surprise(guess: Floats) -> float:
        centre, spread = centre_and_spread(guess)
        z = (logs - centre) / spread
        return float(np.where(exact, z**2 / 2 + np.log(spread), -log_ndtr(-z)).mean())

    start = np.array([*nnls(sizes[exact], np.exp(logs[exact]))[0] + 0.01, -1, 0])
    bounds = [(1e-4, None), (0, None), (0, None), (-5, 1), (-1, 0)]
    centre, spread = centre_and_spread(minimize(surprise, start, method="SLSQP", bounds=bounds).x)
    tails = log_ndtr((centre - logs) / spread)[:, None] + np.log((np.arange(DRAWS) + 0.5) / DRAWS)
    values: Floats = unit * np.exp(centre[:, None] - spread[:, None] * ndtri_exp(tails))
    return values
