"""How one question about spending leads to the next. Each amount carries the query whose rows add up to it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from ledger.common.calendar import PERIODS
from ledger.views.totals import Total, summed
from projections.queries.query import Query
from projections.queries.spending import Spending

MOST_ROWS, MOST_BESIDE, MOST_DAYS = 200, 10, 31
_OF_THE_FLEET = "tree", "model", "day"
_OF_A_RUN = "day", "model", "task", "agent_type"
_IF_SEVERAL = "run", "unit"


class Row(NamedTuple):
    value: str | None
    cost: Total
    opens: Query
    parts: "Breakdown | None"


class Breakdown(NamedTuple):
    """Rows by the first grouping of `query`. With `rest`, they add up to its whole cost."""

    query: Query
    rows: list[Row]
    rest: list[Total]

    @property
    def by(self) -> str:
        return self.query.by[0]

    @property
    def rest_cost(self) -> Total:
        return summed(self.rest)

    def width(self, row: Row) -> float:
        """As a percentage of the dearest row."""
        most = max(each.cost.at_least for each in self.rows)
        return round(float(row.cost.at_least / most) * 100, 1) if row.cost.at_least > 0 else 0


def is_of_one_run(query: Query) -> bool:
    return "tree" in query.filters or "run" in query.filters


def _unanswered(query: Query) -> list[str]:
    return [by for by in (_OF_A_RUN if is_of_one_run(query) else _OF_THE_FLEET) if by not in query.filters]


def next_grouping(query: Query) -> str:
    return next(iter(_unanswered(query)), "run")


def opened(query: Query, by: str, value: str | None) -> Query:
    """A month opens its days, a day or a team its runs, and a run its days."""
    row = query.opened([by], (value,))
    is_long = by in PERIODS and "day" not in row.filters
    return replace(row, by=["day" if is_long else next_grouping(row)])


def breakdown(spent: Spending, query: Query, most: int = MOST_ROWS) -> Breakdown:
    """By the query's one or two groupings."""
    by, *then = query.by
    parts: dict[str | None, dict[str | None, Total]] = {}
    for (value, part), (cost, _) in spent.by(by, *then).items() if then else ():
        parts.setdefault(value, {})[part] = cost
    whole = _listed(query, {value: cost for (value,), (cost, _) in spent.by(by).items()}, most)
    if not then:
        return whole
    rows = [row._replace(opens=query.opened([by], (row.value,), then)) for row in whole.rows]
    rows = [row._replace(parts=_listed(row.opens, parts.get(row.value, {}), _most_beside(then[0]))) for row in rows]
    return whole._replace(rows=rows)


def other_breakdowns(spent: Spending, query: Query, but: Sequence[str] = ()) -> list[Breakdown]:
    """The answers that people ask for next, so that they take no click."""
    names = [*_unanswered(query), *(_IF_SEVERAL if is_of_one_run(query) else ())]
    found = (breakdown(spent, replace(query, by=[by]), _most_beside(by)) for by in names if by not in but)
    return [each for each in found if len(each.rows) > (each.by in _IF_SEVERAL)]


def _most_beside(by: str) -> int:
    return MOST_DAYS if by in PERIODS else MOST_BESIDE


def _listed(query: Query, costs: dict[str | None, Total], most: int) -> Breakdown:
    """The dearest first, or the latest."""
    by = query.by[0]
    ordered = list(costs.items())[:: -1 if by in PERIODS else 1]
    rows = [Row(value, cost, opened(query, by, value), None) for value, cost in ordered[:most]]
    return Breakdown(query, rows, [cost for _, cost in ordered[most:]])
