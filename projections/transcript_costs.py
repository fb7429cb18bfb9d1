"""The priced calls of some transcripts, added up for `runtab cost`."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from datetime import datetime, tzinfo
from operator import attrgetter
from types import EllipsisType
from typing import NamedTuple

from ledger.common.calendar import PERIODS, period_name
from ledger.common.money import ZERO
from ledger.metering.costing import Costing, Item, PlacedGap
from ledger.providers.models import family_of
from ledger.rules.budget.calls import Tokens
from ledger.views.totals import Total, Unknown, summed
from projections.breakdown import Key, Place, Reach, breakdown

_OF_ORIGIN = "session", "project", "agent"
GROUPINGS = (*PERIODS, "session", "project", "model", "agent", "agent_type")


class Sum(NamedTuple):
    calls: int
    tokens: Tokens
    cost: Total


def between(costing: Costing, since: datetime | None, until: datetime | None) -> Costing:
    """What was spent from `since` up to `until`, and the gaps that could fall there."""
    if not (since or until):
        return costing

    def overlaps(first: datetime | None, last: datetime | None) -> bool:
        return not (since and last and last < since) and not (until and first and first >= until)

    items = [item for item in costing.items if item.at and overlaps(item.at, item.at)]
    gaps = [gap for gap in costing.gaps if overlaps(gap.first, gap.last)]
    undated = dict.fromkeys(item.origin for item in costing.items if item.at is None)
    gaps += [
        PlacedGap(origin.session, f"session {origin.session} has costs with no time, which are left out", (origin,))
        for origin in undated
    ]
    return Costing(items, gaps)


def sums_by(costing: Costing, by: str, zone: tzinfo | None) -> dict[str | None, Sum]:
    """`None` comes last, and has what the transcripts do not place."""
    groups: dict[str | None, list[Item]] = defaultdict(list)
    key_of = _key(by, zone)
    for item in costing.items:
        groups[key_of(item)].append(item)
    unknowns: list[tuple[Place, Reach, Unknown]] = []
    for unknown, gap in _unknowns(costing).items():
        values, reach = _where(gap, by, zone)
        unknowns += [((value,), reach, unknown) for value in values]
        if by in _OF_ORIGIN:  # a session of which nothing could be read still has its row
            for value in values:
                if value is not ...:
                    groups.setdefault(value, [])
        elif gap.margin and by != "agent_type":  # and so has a request with no answer
            groups.setdefault(None if values[0] is ... else values[0], [])
    costs: dict[Key, Total] = {(key,): Total(sum([item.cost for item in items], ZERO)) for key, items in groups.items()}
    sums = {}
    for (key,), cost in sorted(breakdown(costs, unknowns, [by], zone).items(), key=lambda row: row[0] == (None,)):
        used = [item.tokens for item in groups[key] if item.model is not None]
        sums[key] = Sum(len(used), _together(used), cost)
    return sums


def total_of(costing: Costing, sums: dict[str | None, Sum]) -> Sum:
    """It has every unknown, even one that belongs to no row."""
    cost = summed([*(row.cost for row in sums.values()), Total(unknowns=frozenset(_unknowns(costing)))])
    return Sum(sum(row.calls for row in sums.values()), _together(row.tokens for row in sums.values()), cost)


def cache_misses(costing: Costing) -> tuple[int, Total]:
    """How many were seen, and what they lost. Whatever is unknown could have been lost too."""
    lost = [item.missed for item in costing.items if item.missed is not None]
    return len(lost), Total(sum(lost, ZERO), frozenset(_unknowns(costing)))


def _unknowns(costing: Costing) -> dict[Unknown, PlacedGap]:
    return {Unknown(gap.source, n, gap.margin): gap for n, gap in enumerate(costing.gaps) if gap.margin != 0}


def _together(used: Iterable[Tokens]) -> Tokens:
    return Tokens(*map(sum, zip(*used, strict=True)))


def _key(by: str, zone: tzinfo | None) -> Callable[[Item], str | None]:
    if by in PERIODS:
        return lambda item: period_name(item.at, by, zone) if item.at else None
    return attrgetter(f"origin.{by}" if by in _OF_ORIGIN else by)


def _where(gap: PlacedGap, by: str, zone: tzinfo | None) -> tuple[list[str | EllipsisType | None], Reach]:
    """The rows in which it was met, and its reach from there. What the transcripts do not tell could be anything."""
    if by in _OF_ORIGIN:
        return [getattr(origin, by) for origin in gap.origins] or [...], Reach()
    if by == "agent_type":
        return [...], Reach()
    reach = Reach.of_missing_calls(gap.models, gap.first, gap.last)
    if by in PERIODS:
        return [period_name(reach.span[0], by, zone) if reach.span else ...], Reach(span=reach.span)
    if gap.unpriced or (gap.margin and gap.models):  # the call itself is there
        return [*gap.models], Reach()
    return [*gap.models, None] if gap.models and all(map(family_of, gap.models)) else [...], reach._replace(span=None)
