"""What `calibrate` answers, as data and in words."""

from collections.abc import Iterator
from decimal import Decimal
from typing import Annotated

from ledger.common.models import KEYED
from ledger.common.text import columns
from ledger.rules.budget.limits import Growth, Limit
from ledger.views.answers import View
from ledger.views.descriptions import counted
from ledger.views.tables import Cell, Table


class Trial(View):
    """How a formula does. A lower bound that is within its limits is `undecided`."""

    covered: int
    stopped: int
    undecided: int
    estimated_stopped: int
    median_unused: dict[Limit, Decimal | None]


class Calibration(View):
    ok: bool = True
    cover: float
    runs: int
    exact: int
    cut_off: int
    unknown_cost: int
    without_plan: int
    needed: int
    formula: dict[Limit, Annotated[Growth, KEYED]] | None = None
    kept: list[Limit] = []
    held_out: dict[str, Trial] | None = None
    above_budget_max: int = 0


def lines(result: Calibration) -> Iterator[str]:
    yield f"Found {counted(result.runs, 'run')} with a plan."
    kinds = [
        (result.exact, "reached verification at a known cost"),
        (result.unknown_cost, "reached it at an unknown cost (a lower bound)"),
        (result.cut_off, "did not reach it (a lower bound)"),
    ]
    yield from columns([kind for kind in kinds if kind[0]], right={0}, indent="  ")
    if result.without_plan:
        yield f"Left out {counted(result.without_plan, 'run')} with no plan, to which no formula applies."
    yield ""
    if result.formula is None or result.held_out is None:
        yield f"Too few runs to propose a formula. Covering {result.cover:g}% takes at least {result.needed:,}"
        yield f"that reached verification at a known cost, and this has {result.exact:,}."
        return
    yield from _comparison(result.held_out, result.runs).lines()
    yield from _cautions(result)
    yield from ("", f"To cover {result.cover:g}% of runs, put this in .runtab/settings.yaml:", "", "formula:")
    for name, growth in result.formula.items():
        yield f"  {name}: {{{', '.join(f'{key}: {number:f}' for key, number in growth._asdict().items())}}}"


def _comparison(held_out: dict[str, Trial], runs: int) -> Table:
    trials = held_out.values()

    def share(count: int) -> str:
        return f"{count:,} ({count / runs:.0%})"

    def room(name: Limit, amount: Decimal | None) -> Cell:
        return "-" if amount is None else amount if name == "cost" else round(amount)

    rows: list[list[Cell]] = [["  stopped", *(share(t.stopped) for t in trials)]]
    if any(trial.undecided for trial in trials):
        rows.append(["  perhaps stopped (lower bounds)", *(share(t.undecided) for t in trials)])
        rows.append(["  stopped in all, estimated", *(share(t.estimated_stopped) for t in trials)])
    for name in held_out["today"].median_unused:
        rows.append([f"  {name} left unused, median", *(room(name, t.median_unused[name]) for t in trials)])
    return Table("held_out", "", ("On runs that the fit did not see", *held_out), rows)


def _cautions(result: Calibration) -> Iterator[str]:
    if result.kept:
        yield from ("", f"Kept as today, being uncapped or used by no run: {', '.join(result.kept)}.")
    if result.above_budget_max:
        yield from ("", f"budget_max would stop {counted(result.above_budget_max, 'run')}, whatever the formula.")
    if result.exact < result.runs * result.cover / 100:
        yield ""
        yield f"More than {100 - result.cover:g}% of the runs are lower bounds, so the fit has to estimate what"
        yield "they would have needed. Calibrate again when more runs have finished."
