"""Costs by day, model and the like. An unknown cost marks only the rows that it could belong to.

`runtab cost` and the reports both add up this way. The SQL views ask the same of the `flags` table.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from datetime import datetime, tzinfo
from types import EllipsisType
from typing import NamedTuple

from ledger.common.calendar import PERIODS, period_name
from ledger.providers.models import family_of
from ledger.views.totals import Total, Unknown
from projections.times import is_sound

Key = tuple[str | None, ...]  # a row's value in each of the columns that it is grouped by
Place = tuple[str | EllipsisType | None, ...]  # a key in which `...` stands for any value


class Reach(NamedTuple):
    """How far an unknown cost reaches. With no `models` or no `span`, it is any model or time of its source."""

    models: tuple[str, ...] = ()
    families: tuple[str, ...] = ()
    span: tuple[datetime, datetime] | None = None

    @classmethod
    def of_missing_calls(cls, models: Collection[str], first: datetime | None, last: datetime | None) -> "Reach":
        """They could belong to any day of their session, and to any model of the same maker."""
        families = tuple(sorted({family for model in models if (family := family_of(model))}))
        span = (first, last) if is_sound(first) and is_sound(last) and first <= last else None
        return cls(tuple(sorted(models)), families, span)

    def has_model(self, model: str | None) -> bool:
        if model is None:  # what a session's total has above its calls
            return bool(self.families) or not self.models
        return not self.models or model in self.models or family_of(model) in self.families

    def reaches_model(self, model: str | None) -> bool:
        """Even where its own source has no call to that model."""
        return bool(model and self.families) and self.has_model(model)

    def overlaps(self, first: datetime, last: datetime) -> bool:
        return self.span is None or (self.span[0] <= last and first <= self.span[1])


def breakdown(
    costs: Mapping[Key, Total], unknowns: Iterable[tuple[Place, Reach, Unknown]], by: Sequence[str], zone: tzinfo | None
) -> dict[Key, Total]:
    """Each unknown marks the row where it was met, and those that it reaches from there, whoever spent in them.

    Periods come in order of time, and all else dearest first.
    """
    fixed = [n for n, name in enumerate(by) if name not in ("model", "agent_type", *PERIODS)]
    alike: dict[Place, list[Key]] = defaultdict(list)
    for key in costs:
        alike[tuple(key[n] for n in fixed)].append(key)
    met: dict[tuple[Place, Reach], set[Unknown]] = defaultdict(set)
    for place, reach, unknown in unknowns:
        met[place, reach].add(unknown)
    marks: dict[Place, set[Unknown]] = defaultdict(set)
    for (place, reach), found in met.items():
        marks[place] |= found
        if reach.families or reach.span or ... in place:
            tests = [_could_be(name, value, reach, zone) for name, value in zip(by, place, strict=True)]
            group = tuple(place[n] for n in fixed)
            for key in costs if ... in group else alike[group]:
                if all(test(value) for test, value in zip(tests, key, strict=True)):
                    marks[key] |= found

    def order(key: Key) -> tuple[object, ...]:
        names = [name or "" for name in key]
        return names[:-1], 0 if by[-1] in PERIODS else -costs[key].at_least, names

    return {key: costs[key] + Total(unknowns=frozenset(marks[key])) for key in sorted(costs, key=order)}


def _could_be(
    column: str, met_at: str | EllipsisType | None, reach: Reach, zone: tzinfo | None
) -> Callable[[str | None], bool]:
    if met_at is ...:
        return lambda value: True
    if column == "model":
        return lambda value: value == met_at or reach.reaches_model(value)
    if column == "agent_type" and reach.families:  # the calls that are missing could be those of any subagent
        return lambda value: True
    if column in PERIODS and reach.span:
        first, last = (period_name(at, column, zone) for at in reach.span)
        return lambda value: value == met_at or (value is not None and first <= value <= last)
    return lambda value: value == met_at
