"""The geometry of the charts. Positions are percentages of the plot, from its top left."""

from bisect import bisect
from collections.abc import Iterable
from datetime import date, datetime, timedelta
from decimal import Decimal
from itertools import accumulate
from math import ceil, floor, log10
from typing import NamedTuple

from sqlite_utils import Database

from ledger.common.money import dollars
from ledger.rules.budget.state import Tree
from ledger.views.totals import Total, unknown_if
from projections.projector import load_trees, unreadable_trees
from projections.queries.runs import lifetime
from projections.queries.scope import Scope, active_trees
from projections.queries.spending import NONE, costs_by, slices, total
from projections.reports.timeline import expiries

COLUMNS = 800  # a page's size does not grow with its events
MARKER_COLUMNS = 80
Series = list[tuple[datetime, float | None]]


COLOURS = 6  # the groups past these share one more
MOST_SHOWN = 10


class Rect(NamedTuple):
    x: float
    y: float
    width: float
    height: float


class _Axis:
    """Dollars, from nothing up to a round amount a little above the highest."""

    def __init__(self, highest: float) -> None:
        rough = max(highest * 1.04, 0.04) / 5
        power = 10.0 ** floor(log10(rough))
        step = max(0.01, next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough))
        self._steps = [step * number for number in range(ceil(rough * 5 / step) + 1)]

    def height(self, amount: float) -> float:
        return min(amount / self._steps[-1], 1) * 100

    def y(self, amount: float) -> float:
        return round(100 - self.height(amount), 2)

    def ticks(self) -> list[tuple[float, str]]:
        return [(self.y(step), dollars(Decimal(f"{step:.2f}")).removesuffix(".00")) for step in self._steps]


class RunChart(NamedTuple):
    """A tree's spend over time, against its limit."""

    spend: str
    limit: str
    grace: list[Rect]
    unknown: list[Rect]
    stops: list[tuple[float, float, int]]  # with how many checks each marker stands for
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]


class Expiry(Rect):
    """The moment when a hold expired unsettled, which is drawn over the unknown stretch that it is in."""

    is_expiry = True


class _Plot(NamedTuple):
    start: datetime
    span: timedelta
    axis: _Axis

    def x(self, at: datetime) -> float:
        return round(min(max((at - self.start) / self.span, 0), 1) * COLUMNS) * 100 / COLUMNS

    def levels(self, series: Series) -> list[tuple[float, float, float]]:
        """Each stretch over which the series has one value: from, to, and the value."""
        last = {self.x(at): amount for at, amount in series}
        ends = [*list(last)[1:], 100.0]
        return [(x, end, amount) for (x, amount), end in zip(last.items(), ends, strict=False) if amount is not None]

    def steps(self, series: Series) -> str:
        points = (
            f"{x:g},{self.axis.y(amount):g} {end:g},{self.axis.y(amount):g}" for x, end, amount in self.levels(series)
        )
        return " ".join(points)


def run_chart(db: Database, tree: Tree, scope: Scope) -> RunChart | None:
    """Spending rises when it was recorded, as the checks saw it. With no checks, as in a backfill, when it was spent.

    A window outside the run's life has no chart.
    """

    def series(value: str, table: str, condition: str = "1", at: str = "at", order: str = "seq") -> Series:
        selected = f"{at} AS at, {value} AS value"
        rows = db.table(table).rows_where(f"tree = ? AND {condition}", [tree.name], order, selected)
        return [(datetime.fromisoformat(row["at"]), row["value"]) for row in rows]

    if db.table("decisions").count_where("tree = ?", [tree.name]):
        ((started, _),), ended = series("0", "timeline", "seq = 1"), tree.at
        added = [(started, 0.0), *series("at_least_nanos / 1e9", "spends", at="recorded_at")]
    else:
        started, ended = lifetime(db, tree.name)
        added = [(started, 0.0), *series("at_least_nanos / 1e9", "spends", order="at, seq")]
    spend: Series = list(zip((at for at, _ in added), accumulate(amount or 0 for _, amount in added), strict=True))
    first = next((change.old for change in tree.changes if change.limit == "cost"), tree.limits.cost)
    limit: Series = [(started, float(first) if first else None), *series("new", "changes", "name = 'cost'")]
    ceiling = float(tree.grace.ceilings.cost or 0) if tree.grace else 0

    unbounded = [row for row in expiries(db, tree, scope.now) if row["margin_nanos"] is None]
    expired = {datetime.fromisoformat(row["at"]): row["seq"] for row in unbounded}
    certainty = series("bounded", "certainty", order="seq, step")
    certainty += [(at, 0) for at, seq in expired.items() if seq > tree.seq][:1]

    last = max([ended, *expired])
    start, end = max(started, scope.since or started), min(last, scope.until or last)
    if start > end:
        return None
    axis = _Axis(max(ceiling, *(amount or 0 for _, amount in [*spend, *limit])))
    # A little room after the last event, so that its step can be seen.
    plot = _Plot(start, max(end - start, timedelta(milliseconds=1)) * 1.03, axis)
    graced = [plot.x(at) for at, _ in series("0", "timeline", "type = 'grace.granted'")]
    stops = [at for at, _ in series("0", "decisions", "decision != 'ALLOW'") if start <= at <= end]
    marks = {round(plot.x(at) * MARKER_COLUMNS / 100): plot.x(at) for at in expired if start <= at <= end}
    return RunChart(
        spend=plot.steps(spend),
        limit=plot.steps(limit),
        grace=[
            Rect(
                max(x, since),
                plot.axis.y(ceiling),
                max(to - max(x, since), 0.4),
                plot.axis.y(amount) - plot.axis.y(ceiling),
            )
            for since in graced
            for x, to, amount in plot.levels(limit)
            if to >= since and amount < ceiling
        ],
        unknown=[*_unknown_stretches(plot, certainty), *(Expiry(x, 0, 0, 100) for x in marks.values())],
        stops=_markers(plot, stops, spend),
        x_ticks=[(share, _time_label(start + plot.span * share / 100, plot.span, scope)) for share in (0, 33, 66, 100)],
        y_ticks=axis.ticks(),
    )


def _unknown_stretches(plot: _Plot, certainty: Series) -> list[Rect]:
    ends = [*(plot.x(at) for at, _ in certainty[1:]), 100.0]
    widest = {plot.x(at): end for (at, known), end in zip(certainty, ends, strict=False) if not known}
    return [Rect(x, 0, max(end - x, 0.3), 100) for x, end in widest.items()]


def _markers(plot: _Plot, stops: Iterable[datetime], spend: Series) -> list[tuple[float, float, int]]:
    near: dict[int, list[datetime]] = {}
    for at in stops:
        near.setdefault(round(plot.x(at) * MARKER_COLUMNS / 100), []).append(at)
    times = [at for at, _ in spend]
    return [(plot.x(ats[0]), plot.axis.y(spend[bisect(times, ats[0]) - 1][1] or 0), len(ats)) for ats in near.values()]


def _time_label(at: datetime, span: timedelta, scope: Scope) -> str:
    form = "%b %d %H:%M" if span > timedelta(hours=20) else "%H:%M" if span > timedelta(minutes=10) else "%H:%M:%S"
    return at.astimezone(scope.zone).strftime(form)


class Group(NamedTuple):
    name: str
    cost: Total
    colour: int


class Column(NamedTuple):
    day: date
    cost: Total
    box: Rect
    stack: list[tuple[Group, Rect]]


class DailyChart(NamedTuple):
    """All spend by day, as stacked columns. The figures are those of `runtab report --by`."""

    cost: Total
    groups: list[Group]
    runs: list[tuple[str, Total]]
    columns: list[Column]
    y_ticks: list[tuple[float, str]]


def daily_chart(db: Database, now: datetime, days: int, by: str) -> DailyChart:
    since = now.replace(hour=0, minute=0, second=0, microsecond=0) - timedelta(days=days - 1)
    scope, unreadable = Scope(now, since, since + timedelta(days=days), zone=now.tzinfo), unreadable_trees(db)
    pieces = slices(db, load_trees(db, active_trees(db, scope)), scope)

    def costs(*names: str) -> dict[tuple[str, ...], Total]:
        rows = costs_by(pieces, names, scope, unreadable).items()
        return {tuple(name or NONE for name in key): cost for key, (cost, _) in rows}

    groups = [Group(name, cost, min(rank, COLOURS)) for rank, ((name,), cost) in enumerate(costs(by).items())]
    colours = {group.name: group.colour for group in groups}
    stacks: dict[str, dict[int, Total]] = {}
    for (day, name), cost in costs("day", by).items():
        stack = stacks.setdefault(day, {})
        stack[colours[name]] = stack.get(colours[name], Total()) + cost
    daily, nothing = costs("day"), unknown_if(unreadable)
    axis = _Axis(max((float(cost.at_least) for cost in daily.values()), default=0))

    columns, width = [], 100 / days
    for number in range(days):
        when, top, boxes = since.date() + timedelta(days=number), 100.0, []
        for colour, cost in sorted(stacks.get(str(when), {}).items()):
            top -= (height := axis.height(float(cost.at_least)))
            group = Group(groups[colour].name if colour < COLOURS else "Others", cost, colour)
            boxes.append((group, Rect((number + 0.14) * width, top, width * 0.72, height)))
        columns.append(Column(when, daily.get((str(when),), nothing), Rect(number * width, 0, width, 100), boxes))
    runs = [(name, cost) for (name,), cost in costs("run").items()]
    return DailyChart(total(pieces) + nothing, groups, runs[:MOST_SHOWN], columns, axis.ticks())
