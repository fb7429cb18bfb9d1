"""The statement: for each cap, its amount by period, who changed it and why, and what was spent under it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from itertools import groupby
from typing import NamedTuple

from sqlite_utils import Database

from ledger.common.money import ZERO, dollars
from ledger.views.tables import Cell, Table
from ledger.views.totals import Total, share, unknown_if
from projections.queries.cap_periods import CapChange, CapPeriod, cap_periods
from projections.queries.scope import Scope, Window
from projections.queries.spending import LABEL, TEAM, Slice, Spending, grouped, total
from projections.reports.interventions import cap_changes
from projections.reports.sections import cost_table

_BY_TEAM = LABEL + TEAM


class Statement(NamedTuple):
    tables: list[Table]
    sheet: Table  # all of it in one table, for a spreadsheet


class _Allowance(NamedTuple):
    period: CapPeriod
    value: str | None
    pieces: list[Slice]
    extensions: list[CapChange]

    def cells(self) -> list[Cell]:
        cap, (begins, _) = self.period.cap, self.period.cap.bounds(self.period.first_day)
        return [self.period.name, self.value, cap.name_of(begins), cap.per, cap.timezone]

    def overlaps(self, counting: dict[str, list[CapPeriod]]) -> list[str]:
        """The other caps that count its trees at the same time."""
        begins, ends = _span(self.period)
        trees = {piece.tree.name for piece in self.pieces}
        others = {id(each): each for tree in trees for each in counting[tree] if each.name != self.period.name}
        return sorted({each.name for each in others.values() if (span := _span(each))[0] < ends and begins < span[1]})


_ALLOWANCE = "cap", "value", "period", "per", "timezone"


def statement(db: Database, window: Window, covered: Spending) -> Statement:
    """With filters, it has only the allowances under which something passes them."""
    scope, periods = covered.scope, cap_periods(db, window, covered.scope, covered.trees)
    periods = [each for each in periods if each.pieces or each.unreadable or not scope.filters]
    periods = [each for each in periods if not _is_idle_hour(each)]
    every = (allowance for period in periods for allowance in _allowances(period))
    allowances = [each for each in every if each.pieces or each.period.unreadable or not scope.filters]
    amounts, sheet, counting = [], [], _counting(periods)
    for each in allowances:
        period = each.period
        extended = sum((change.cost or ZERO for change in each.extensions), ZERO)
        amount = period.cap.cost + extended if period.sure else None
        cost = total(each.pieces) + _unread([period])
        amounts.append([*each.cells(), cost, amount or "unknown", share(cost, amount), extended or None, period.ended])
        why = "; ".join(f"{dollars(c.cost or ZERO, exact=True)} by {c.who}: {c.why}" for c in each.extensions)
        also_under = "; ".join(each.overlaps(counting))
        for row in _split(each.pieces, [_BY_TEAM, "model"], [period], scope) or [[None, None, cost, 0]]:
            sheet.append([*each.cells(), amount or "unknown", why, *row, also_under])
    by_period = *_ALLOWANCE, "cost", "amount", "used", "extended", "ended"
    note = "The cost and the share are only those of what the filters pass." if scope.filters else ""
    tables = [
        replace(_whole("cap_periods", "Caps by period", by_period, amounts), note=note),
        _changes(db, periods, allowances, scope),
        _spending(periods, "team", _BY_TEAM, scope),
        _spending(periods, "model", "model", scope),
    ]
    columns = *_ALLOWANCE, "amount", "extensions", "team", "model", "cost", "tokens", "also_under"
    return Statement(tables, _whole("by_cap", "Cost by cap", columns, sheet))


def _counting(periods: list[CapPeriod]) -> dict[str, list[CapPeriod]]:
    """By tree."""
    found = defaultdict(list)
    for period in periods:
        for tree in {piece.tree.name for piece in period.pieces}:
            found[tree].append(period)
    return found


def _span(period: CapPeriod) -> tuple[datetime, datetime]:
    begins, resets = period.cap.bounds(period.first_day)
    return begins, period.ended or resets


def _is_idle_hour(period: CapPeriod) -> bool:
    """A month has hundreds, and they would bury the rest."""
    cap = period.cap
    if cap.per != "hour" or period.pieces or period.unreadable:
        return False
    return all(cap.period_of(change.at) != period.first_day for change in period.changes())


def _allowances(period: CapPeriod) -> Iterator[_Allowance]:
    """Those in use, or else just the shared one. Setting a cap again ends its extensions."""
    spent = grouped(period.pieces, lambda piece: period.cap.value_for(piece.tree.owner) or None)
    extensions = period.extensions(period.terms[-1])
    for value in sorted({*spent, *(each.value for each in extensions)} or {None}, key=lambda value: value or ""):
        yield _Allowance(period, value, spent.get(value, []), [each for each in extensions if each.value == value])


def _changes(db: Database, periods: list[CapPeriod], allowances: list[_Allowance], scope: Scope) -> Table:
    shown = {(each.period.name, value) for each in allowances for value in (None, each.value)}
    changes = (change for period in periods for change in period.changes())
    seqs = sorted({change.seq for change in changes if not scope.filters or (change.name, change.value) in shown})
    return cap_changes(map(db.table("cap_changes").get, seqs), most_shown=len(seqs))


def _spending(periods: list[CapPeriod], title: str, by: str, scope: Scope) -> Table:
    rows: list[list[Cell]] = []
    # A cap that was redefined may count the same spending before and after, so the two are not added together.
    for _, run in groupby(periods, lambda p: (p.name, p.cap.per, p.cap.timezone, p.cap.labels, p.cap.repo, p.cap.each)):
        alike = list(run)
        first, last = alike[0], alike[-1]
        first_day = first.cap.bounds(first.first_day)[0].date()
        last_day = (last.cap.bounds(last.first_day)[1] - timedelta.resolution).date()
        pieces = [piece for period in alike for piece in period.pieces]
        rows += [[first.name, str(first_day), str(last_day), *row] for row in _split(pieces, [by], alike, scope)]
    columns = "cap", "from", "to", title, "cost", "tokens"
    return _whole(f"caps_by_{title}", f"Spent under each cap, by {title}", columns, rows)


def _split(pieces: list[Slice], by: list[str], periods: list[CapPeriod], scope: Scope) -> list[list[Cell]]:
    unread = _unread(periods)
    rows = cost_table(pieces, by, scope).rows
    return [[cell + unread if isinstance(cell, Total) else cell for cell in row] for row in rows]


def _unread(periods: list[CapPeriod]) -> Total:
    return unknown_if(any(period.unreadable or not period.sure for period in periods))


def _whole(key: str, title: str, columns: Sequence[str], rows: list[list[Cell]]) -> Table:
    """A statement is never cut short."""
    return Table(key, title, columns, rows, most_shown=len(rows))
