"""Priced calls added up by day, model and so on. An unknown marks only the rows that it could belong to."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from datetime import datetime, tzinfo
from decimal import Decimal
from operator import attrgetter
from typing import NamedTuple

from ledger.common.calendar import PERIODS, period_name
from ledger.common.money import ZERO, at_most_of
from ledger.metering.costing import Costing, Item, Unknown
from ledger.pricing.providers import family_of
from ledger.rules.budget.calls import Tokens

GROUPINGS = (*PERIODS, "session", "project", "model", "agent")


class Sum(NamedTuple):
    calls: int
    tokens: Tokens
    at_least: Decimal
    at_most: Decimal | None

    @property
    def known(self) -> bool:
        return self.at_least == self.at_most


def _add_up(items: list[Item], margins: Iterable[Decimal | None]) -> Sum:
    used, at_least = [item.tokens for item in items if item.model is not None], sum([item.cost for item in items], ZERO)
    return Sum(len(used), _together(used), at_least, at_most_of(at_least, margins))


def total_of(sums: Collection[Sum], unknown: list[Unknown]) -> Sum:
    tokens, at_least = _together([row.tokens for row in sums]), sum((row.at_least for row in sums), ZERO)
    return Sum(sum(row.calls for row in sums), tokens, at_least, at_most_of(at_least, [gap.margin for gap in unknown]))


def _together(used: list[Tokens]) -> Tokens:
    return Tokens(*map(sum, zip(*used, strict=True)))


def between(costing: Costing, since: datetime | None, until: datetime | None) -> Costing:
    """What was spent from `since` up to `until`, and the unknowns that could fall there."""
    if not (since or until):
        return costing

    def overlaps(first: datetime | None, last: datetime | None) -> bool:
        return not (since and last and last < since) and not (until and first and first >= until)

    items = [item for item in costing.items if item.at and overlaps(item.at, item.at)]
    unknown = [gap for gap in costing.unknown if overlaps(gap.first, gap.last)]
    undated = dict.fromkeys(item.origin for item in costing.items if item.at is None)
    unknown += [
        Unknown(origin.session, f"session {origin.session} has costs with no time, which are left out", (origin,))
        for origin in undated
    ]
    return Costing(items, unknown)


def rows(costing: Costing, by: str, zone: tzinfo | None) -> dict[str | None, Sum]:
    """Periods in order of time, and all else dearest first. `None` has what the transcripts do not place."""
    groups: dict[str | None, list[Item]] = defaultdict(list)
    key_of = _key(by, zone)
    for item in costing.items:
        groups[key_of(item)].append(item)
    for gap in costing.unknown:  # a session of which nothing could be read still has its row
        for origin in gap.origins if by in ("session", "project", "agent") else ():
            groups.setdefault(getattr(origin, by), [])
        if gap.margin and by == "model":  # and so has a request with no answer
            groups.setdefault(gap.models[0] if gap.models else None, [])
        elif gap.margin and by in PERIODS:
            groups.setdefault(period_name(gap.first, by, zone) if gap.first else None, [])
    margins = defaultdict(list)
    for gap in costing.unknown:
        for key in set(_could_be_in(gap, groups, by, zone)):
            margins[key].append(gap.margin)
    sums = {key: _add_up(items, margins[key]) for key, items in groups.items()}
    order = sorted(sums, key=lambda key: (key is None, ZERO if by in PERIODS else -sums[key].at_least, key))
    return {key: sums[key] for key in order}


def _key(by: str, zone: tzinfo | None) -> Callable[[Item], str | None]:
    if by in PERIODS:
        return lambda item: period_name(item.at, by, zone) if item.at else None
    return attrgetter("model" if by == "model" else f"origin.{by}")


def _could_be_in(gap: Unknown, keys: Iterable[str | None], by: str, zone: tzinfo | None) -> Iterable[str | None]:
    if by in PERIODS:
        if not (gap.first and gap.last):
            return keys
        first, last = period_name(gap.first, by, zone), period_name(gap.last, by, zone)
        return [key for key in keys if key and first <= key <= last]
    if by != "model":
        return [getattr(origin, by) for origin in gap.origins] or keys
    if gap.unpriced or (gap.margin and gap.models):
        return gap.models
    # What is missing from a session may have run on any model of the same maker.
    families = set(map(family_of, gap.models))
    return [key for key in keys if key is None or not families or family_of(key) in families]
