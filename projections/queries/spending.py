"""Spend over time, as stacked columns. The figures are those of `runtab report --by`."""

from datetime import date, datetime, timedelta
from typing import NamedTuple, cast

from sqlite_utils import Database

from ledger.views.totals import Total, unknown_if
from projections.projector import load_trees, unreadable_trees
from projections.reports.breakdown import cost_table
from projections.reports.chart import round_steps
from projections.reports.costs import Scope, slices, total
from projections.reports.document import Box
from projections.reports.fleet import active_trees

COLOURS = 6  # the groups past these share one more
MOST_SHOWN = 10


class Group(NamedTuple):
    name: str
    cost: Total
    colour: int


class Column(NamedTuple):
    """A day. Positions are percentages of the plot, from its top left."""

    day: date
    cost: Total
    box: Box
    stack: list[tuple[Group, Box]]


class Spending(NamedTuple):
    cost: Total
    groups: list[Group]
    runs: list[tuple[str, Total]]
    columns: list[Column]
    y_ticks: list[tuple[float, str]]


def spending(db: Database, now: datetime, days: int, by: str) -> Spending:
    since = now.replace(hour=0, minute=0, second=0, microsecond=0) - timedelta(days=days - 1)
    scope, unreadable = Scope(now, since, since + timedelta(days=days), zone=now.tzinfo), unreadable_trees(db)
    pieces = slices(db, load_trees(db, active_trees(db, scope)), scope)

    def costs(*names: str) -> dict[tuple[str, ...], Total]:
        rows = cost_table(pieces, names, scope, unreadable).rows
        return {tuple(map(str, row[:-2])): cast(Total, row[-2]) for row in rows}

    groups = [Group(name, cost, min(rank, COLOURS)) for rank, ((name,), cost) in enumerate(costs(by).items())]
    colours = {group.name: group.colour for group in groups}
    stacks: dict[str, dict[int, Total]] = {}
    for (day, name), cost in costs("day", by).items():
        stack = stacks.setdefault(day, {})
        stack[colours[name]] = stack.get(colours[name], Total()) + cost
    daily, nothing = costs("day"), unknown_if(unreadable)
    ticks = round_steps(max((float(cost.at_least) for cost in daily.values()), default=0))

    columns, width = [], 100 / days
    for number in range(days):
        when, top, boxes = since.date() + timedelta(days=number), 100.0, []
        for colour, cost in sorted(stacks.get(str(when), {}).items()):
            top -= (height := float(cost.at_least) / ticks[-1] * 100)
            group = Group(groups[colour].name if colour < COLOURS else "Others", cost, colour)
            boxes.append((group, Box((number + 0.14) * width, top, width * 0.72, height)))
        columns.append(Column(when, daily.get((str(when),), nothing), Box(number * width, 0, width, 100), boxes))
    runs = [(name, cost) for (name,), cost in costs("run").items()]
    y_ticks = [(100 - tick / ticks[-1] * 100, f"${tick:,.2f}".removesuffix(".00")) for tick in ticks]
    return Spending(total(pieces) + nothing, groups, runs[:MOST_SHOWN], columns, y_ticks)
