"""The one way to ask about spending. `report`'s options and a page's address both make a `Query`."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, tzinfo
from typing import Self
from urllib.parse import urlencode

from ledger.common.calendar import PERIODS, zone_named
from ledger.common.errors import InvalidInput
from projections.breakdown import Key
from projections.queries.scope import LABEL, NONE, Filters, Scope, Window
from projections.queries.spending import groupings, is_grouping, no_such

MOST_FILTERS = 30
_TEXTS = "since", "until", "timezone"
_WITHOUT = "without"


@dataclass(frozen=True)
class Query:
    """As it was written. Every grouping is a filter too, a day, a week and a month included."""

    since: str | None = None
    until: str | None = None
    timezone: str | None = None
    filters: Filters = field(default_factory=dict)
    by: Sequence[str] = ()

    def __post_init__(self) -> None:
        if len(self.filters) > MOST_FILTERS or len(self.by) > MOST_FILTERS:
            raise InvalidInput(f"a query has at most {MOST_FILTERS} filters, and as many groupings")
        for by in self.filters:
            if not is_grouping(by):
                raise no_such("filter", by)
        self._periods()
        zone_named(self.timezone)

    @classmethod
    def from_address(cls, pairs: Iterable[tuple[str, str]]) -> Self:
        """From a query string's pairs. A form's blank fields ask nothing."""
        given = [(name, value) for name, value in pairs if value]
        asked: list[tuple[str, str | None]] = []
        for name, value in given:
            if name == _WITHOUT:
                asked.append((value, None))
            elif name == "label":
                asked.append(named_value(LABEL + value, "a label is written"))
            elif is_grouping(name):
                asked.append((name, value))
            elif name == "days":
                raise InvalidInput("for the last few days, write since=7d in place of days=7")
            elif name not in (*_TEXTS, "by"):  # or else a mistyped filter would show everyone's spending
                raise no_such("parameter", name, [*_TEXTS, "by", _WITHOUT])
        since, until, timezone = (dict(given).get(name, "").strip() or None for name in _TEXTS)
        by = groupings(value for name, value in given if name == "by")
        return cls(since, until, timezone, filters_of(asked), by)

    def address(self) -> str:
        """The query string, without its question mark."""
        pairs = [(name, text) for name in _TEXTS if (text := getattr(self, name))]
        pairs += [(by, value) if value else (_WITHOUT, by) for by, value in self.filters.items()]
        return urlencode([*pairs, *(("by", name) for name in self.by)], safe=":/")

    def opened(self, by: Sequence[str], key: Key, into: Sequence[str] = ()) -> Self:
        """The query whose rows, grouped by `into`, add up to the row with this key."""
        row = {name: value for name, value in zip(by, key, strict=True) if value or name not in PERIODS}
        return replace(self, filters={**self.filters, **row}, by=list(into))

    def dropping(self, *names: str) -> Self:
        return replace(self, filters={by: value for by, value in self.filters.items() if by not in names})

    @property
    def month(self) -> str | None:
        """If the dates are just one calendar month."""
        month = self.filters.get("month")
        return month if month and self.window == Window.of_month(month) else None

    @property
    def window(self) -> Window:
        """The dates that were given, or else the shortest period. It is empty if the query is for all time."""
        given = Window(self.since, self.until)
        return given if any(given) else next(iter(self._periods()), given)

    def scope(self, now: datetime, default_zone: tzinfo | None = None) -> Scope:
        zone = zone_named(self.timezone) or default_zone
        since, until = Window(self.since, self.until).times(now, zone)
        if since and until and since >= until:
            raise InvalidInput("the dates end before they begin: since must be earlier than until")
        for period in self._periods():
            first, last = period.times(now, zone)
            since, until = max(filter(None, [since, first])), min(filter(None, [until, last]))
        return Scope(now, since, until, {by: value for by, value in self.filters.items() if by not in PERIODS}, zone)

    def _periods(self) -> list[Window]:
        return [Window.of_period(by, self.filters[by] or "") for by in PERIODS if by in self.filters]


def named_value(text: str, what: str) -> tuple[str, str | None]:
    """NAME=VALUE. With nothing after the sign, it asks for what has no value."""
    name, sign, value = text.partition("=")
    if not sign or name in ("", LABEL):
        raise InvalidInput(f"{what} NAME=VALUE")
    return name, value or None


def filters_of(asked: Iterable[tuple[str, str | None]]) -> Filters:
    filters: dict[str, str | None] = {}
    for by, value in asked:
        if filters.setdefault(by, value) != value:
            both = f"{filters[by] or NONE} and {value or NONE}"
            raise InvalidInput(f"{by.removeprefix(LABEL)} cannot be both {both}; ask for one, or group by {by}")
    return filters
