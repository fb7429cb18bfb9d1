"""Each period in which a cap was in force, with its extensions and what the trees that it covered spent."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import date, datetime
from decimal import Decimal
from functools import cache
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

from sqlite_utils import Database

from ledger.common.money import ZERO
from ledger.rules.budget.state import Tree
from ledger.rules.caps.cap import Cap
from projections.projector import load_trees, unreadable_cap_change
from projections.queries.scope import Scope, Window, active_trees, candidates
from projections.queries.spending import Slice, settled_under, slices, unreadable_in, unsettled_trees
from projections.rows import UNREADABLE, from_nanos


class CapChange(NamedTuple):
    seq: int
    at: datetime
    name: str
    change: str
    value: str | None
    cost: Decimal | None
    who: str
    why: str


@dataclass
class Term:
    """A cap from when it was set until it was set again or removed."""

    cap: Cap
    set: CapChange
    extensions: list[CapChange] = field(default_factory=list)
    end: CapChange | None = None


@dataclass
class CapPeriod:
    """`terms` differ only in their cost, and the last one gives the amount."""

    first_day: date
    terms: list[Term]
    sure: bool = True  # no unreadable change could have fallen in it
    pieces: list[Slice] = field(default_factory=list)
    unreadable: list[str] = field(default_factory=list)  # the trees that may have spent more in it

    @property
    def name(self) -> str:
        return self.terms[-1].set.name

    @property
    def cap(self) -> Cap:
        return self.terms[-1].cap

    @property
    def ended(self) -> datetime | None:
        """When the cap stopped applying, if that was before the period's end."""
        end = self.terms[-1].end
        return end.at if end and end.at < self.cap.bounds(self.first_day)[1] else None

    def extensions(self, term: Term) -> list[CapChange]:
        return [each for each in term.extensions if self.cap.period_of(each.at) == self.first_day]

    def changes(self) -> Iterator[CapChange]:
        for term in self.terms:
            yield from (term.set, *self.extensions(term))
            if term.end and term.end.change == "removed" and self.cap.period_of(term.end.at) == self.first_day:
                yield term.end


def cap_periods(db: Database, window: Window, scope: Scope, loaded: Mapping[str, Tree]) -> list[CapPeriod]:
    """A period that touches the window is counted whole, as its cap counts it. `loaded` trees are not read again."""
    terms, last_read = _terms(db)
    periods: list[CapPeriod] = []
    for term in sorted(terms, key=lambda term: term.set.name):
        for day in _first_days(term, window, scope):
            if periods and _goes_on(periods[-1], term, day):
                periods[-1].terms.append(term)
            else:
                periods.append(CapPeriod(day, [term]))
    periods = [period for period in periods if _was_in_force(period, window, scope)]
    if last_read and unreadable_cap_change(db):
        for period in periods:
            period.sure = (period.ended or period.cap.bounds(period.first_day)[1]) <= last_read
    _count(db, periods, scope, loaded)
    return periods


def _terms(db: Database) -> tuple[list[Term], datetime | None]:
    """Also the time of the last change that could be read."""
    terms: list[Term] = []
    current: dict[str, Term] = {}
    at = None
    for row in db.table("cap_changes").rows_where(order_by="seq"):
        if row["change"] == UNREADABLE:
            break
        change = _change(row)
        at, term = change.at, current.get(change.name)
        if term and change.change == "extended":
            term.extensions.append(change)
        elif term:
            current.pop(change.name).end = change
        if change.change == "set" and change.cost:
            cap = Cap(change.cost, row["per"], row["timezone"], json.loads(row["labels"]), row["repo"], row["each"])
            current[change.name] = Term(cap, change)
            terms.append(current[change.name])
    return terms, at


def _change(row: Mapping[str, Any]) -> CapChange:
    at, cost = datetime.fromisoformat(row["at"]), from_nanos(row["cost_nanos"])
    return CapChange(row["seq"], at, row["name"], row["change"], row["value"], cost, row["who"], row["reason"])


def _first_days(term: Term, window: Window, scope: Scope) -> Iterator[date]:
    cap, last = term.cap, term.end.at if term.end else max(scope.now, term.set.at)
    since, until = window.times(scope.now, scope.zone, dates_in=ZoneInfo(cap.timezone))
    day = cap.period_of(max(term.set.at, min(since or term.set.at, last)))
    while True:
        begins, resets = cap.bounds(day)
        if begins > last or (until and begins >= until):
            return
        if not since or since < resets:
            yield day
        day = cap.period_of(resets)


def _goes_on(period: CapPeriod, term: Term, day: date) -> bool:
    same = replace(period.cap, cost=ZERO) == replace(term.cap, cost=ZERO)
    return same and (period.name, period.first_day) == (term.set.name, day)


def _was_in_force(period: CapPeriod, window: Window, scope: Scope) -> bool:
    since, until = window.times(scope.now, scope.zone, dates_in=ZoneInfo(period.cap.timezone))
    ended_before = since and period.ended and period.ended < since
    return not ended_before and not (until and period.terms[0].set.at >= until)


def _count(db: Database, periods: list[CapPeriod], asked: Scope, loaded: Mapping[str, Tree]) -> None:
    if not periods:
        return

    @cache
    def tree_named(name: str) -> Tree | None:
        return loaded.get(name) or load_trees(db, [name]).get(name)

    unreadable, unsettled = unreadable_in(db, asked), unsettled_trees(db)
    # A hold can expire, and so become an unknown cost, in a period after its tree's last event.
    holding = [row["tree"] for row in db.query("SELECT tree FROM trees WHERE held_nanos > 0")]
    for period in periods:
        begins, resets = period.cap.bounds(period.first_day)
        scope, covers = asked._replace(since=begins, until=period.ended or resets), period.cap.covers
        if scope.filters:  # the settled trees' sums are too coarse to filter
            names, settled = candidates(db, [*active_trees(db, scope), *holding], scope), []
        else:
            names = [name for name in (*active_trees(db, scope), *holding) if name in unsettled] if unsettled else []
            settled = settled_under(db, period.cap, scope, tree_named)
        trees = {name: tree for name in names if (tree := tree_named(name)) and covers(tree.owner)}
        period.pieces = slices(db, trees, scope) + settled
        period.unreadable = [name for name in unreadable if not (tree := tree_named(name)) or covers(tree.owner)]
