"""The geometry of the charts. Positions are percentages of the plot, from its top left."""

from bisect import bisect
from collections.abc import Iterable
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from itertools import accumulate
from math import ceil, floor, log10
from typing import NamedTuple

from sqlite_utils import Database

from ledger.common.calendar import Period, period_name
from ledger.common.money import dollars
from ledger.engine.boundary import BACKFILLED
from ledger.rules.budget.state import Tree
from ledger.views.totals import Total
from projections.queries.runs import lifetime
from projections.queries.scope import Scope
from projections.queries.spending import Spending
from projections.reports.timeline import expiries
from projections.times import EARLIEST

COLUMNS = 800  # a page's size does not grow with its events
MARKER_COLUMNS = 80
_DATED_AFTER = timedelta(hours=20)
Series = list[tuple[datetime, float | None]]


COLOURS = 6  # the groups past these share one more
MOST_BARS = 93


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
    """Spending rises when it was recorded, as the checks saw it. A backfilled run's rises when it was spent.

    A window outside the run's life has no chart.
    """

    def series(value: str, table: str, condition: str = "1", at: str = "at", order: str = "seq") -> Series:
        selected = f"{at} AS at, {value} AS value"
        rows = db.table(table).rows_where(f"tree = ? AND {condition}", [tree.name], order, selected)
        return [(datetime.fromisoformat(row["at"]), row["value"]) for row in rows]

    if tree.outcome != BACKFILLED:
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
    ticks = (0, 50, 100) if plot.span > _DATED_AFTER else (0, 33, 66, 100)  # a phone has room for three dates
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
        x_ticks=[(share, _time_label(start + plot.span * share / 100, plot.span, scope)) for share in ticks],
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
    form = "%b %d %H:%M" if span > _DATED_AFTER else "%H:%M" if span > timedelta(minutes=10) else "%H:%M:%S"
    return at.astimezone(scope.zone).strftime(form)


class Column(NamedTuple):
    name: str  # of its day, week or month
    cost: Total
    box: Rect
    stack: list[tuple[int, Rect]]  # by colour, from the bottom
    tick: str

    @property
    def figure(self) -> str:
        """Short enough to stand over a bar."""
        cost = self.cost.at_least
        short = f"${cost // 100 / 10:.1f}k" if cost >= 1000 else f"${int(cost)}" if cost >= 10 else dollars(cost)
        return short if self.cost.known else f"≥{short.removeprefix('<')}"


class PeriodChart(NamedTuple):
    """Spend over time, as columns stacked `by` a grouping. The figures are those of `runtab report --by`."""

    period: Period
    by: str | None
    colours: dict[str | None, int]
    columns: list[Column]
    y_ticks: list[tuple[float, str]]


def period_chart(spent: Spending, by: str | None) -> PeriodChart | None:
    """One day needs no chart."""
    if not spent.pieces:
        return None
    period, names = _periods(spent)
    if len(names) < 2:
        return None
    colours = {value: min(rank, COLOURS) for rank, (value,) in enumerate(spent.by(by))} if by else {}
    stacks: dict[str | None, dict[int, float]] = {}
    for (name, *value), (cost, _) in spent.by(period, *filter(None, [by])).items():
        stack, colour = stacks.setdefault(name, {}), colours[value[0]] if by else 0
        stack[colour] = stack.get(colour, 0) + max(float(cost.at_least), 0)  # a correction can leave less than nothing
    costs = {name: cost for (name,), (cost, _) in spent.by(period).items()}
    axis = _Axis(max(sum(stack.values()) for stack in stacks.values()))

    columns, width = [], 100 / len(names)
    for number, name in enumerate(names):
        top, boxes = 100.0, []
        for colour, amount in sorted(stacks.get(name, {}).items()):
            top -= (height := axis.height(amount))
            boxes.append((colour, Rect((number + 0.14) * width, top, width * 0.72, height)))
        tick = "" if (len(names) - 1 - number) % ceil(len(names) / 5) else _tick(name, period)
        columns.append(Column(name, costs.get(name, Total()), Rect(number * width, 0, width, 100), boxes, tick))
    return PeriodChart(period, by, colours, columns, axis.ticks())


def _periods(spent: Spending) -> tuple[Period, list[str]]:
    """The shortest kind of period of which the chart has room for all, and their names. Else the latest months."""
    scope, times = spent.scope, [piece.at for piece in spent.pieces]
    first, last = max(min(times), scope.since or EARLIEST), max(times)
    if scope.since:  # the days of the scope on which nothing was spent are shown too, if there is room
        end = max(last, min(scope.now, scope.until - timedelta(microseconds=1)) if scope.until else scope.now)
        first, last = (scope.since, end) if (end - scope.since).days < MOST_BARS else (first, last)
    start, end = (datetime.combine(at.astimezone(scope.zone), time(), UTC) for at in (first, last))
    days = (end - start).days + 1
    period: Period = "day" if days <= MOST_BARS else "week" if days <= 7 * (MOST_BARS - 1) else "month"
    names = {period_name(end - timedelta(back), period, UTC) for back in range(min(days, 31 * MOST_BARS))}
    return period, sorted(names)[-MOST_BARS:]


def _tick(name: str, period: Period) -> str:
    return name if period == "month" else f"{date.fromisoformat(name):%b %-d}"
