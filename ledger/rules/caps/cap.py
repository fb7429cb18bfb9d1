"""A cap: which trees it covers, how it divides them, and its periods."""

from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta, timezone
from functools import lru_cache
from typing import Literal
from zoneinfo import ZoneInfo

from ledger.common.calendar import Period, period_name
from ledger.common.models import Dollars
from ledger.rules.budget.events import Owner

Per = Literal["hour", Period]

EACH_LABEL = "label:"
MEMBERS_CAP = "member-daily"  # the ledger sets it, for the members whom no other cap bounds
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)  # a time in year 1 has no date in some zones
_QUARTER = timedelta(minutes=15)  # every zone's hour begins on one


@dataclass(frozen=True)
class Cap:
    cost: Dollars
    per: Per
    timezone: str = "UTC"
    labels: dict[str, str] = field(default_factory=dict)
    repo: str | None = None
    each: str | None = None
    for_members: bool = False

    def covers(self, owner: Owner) -> bool:
        if self.for_members:
            return owner.is_member
        return self.repo in (None, owner.repo) and self.labels.items() <= owner.labels.items()

    def goes_by(self, label: str) -> bool:
        return label in self.labels or self.each == EACH_LABEL + label

    def value_for(self, owner: Owner) -> str | None:
        """Whose allowance the tree spends from. `None` is the shared one."""
        if self.each is None:
            return None
        if self.each.startswith(EACH_LABEL):
            return owner.labels.get(self.each.removeprefix(EACH_LABEL))
        return owner.user if self.each == "user" else owner.repo

    def period_of(self, at: datetime) -> date:
        """A period is known by its first day, and an hour by its start in UTC: a clock may show one twice."""
        if self.per == "hour":
            return _full_hour(_EPOCH + (max(at, _EPOCH) - _EPOCH) // _QUARTER * _QUARTER, -_QUARTER, self.timezone)
        day = max(at, _EPOCH).astimezone(ZoneInfo(self.timezone)).date()
        if self.per == "day":
            return day
        return day - timedelta(days=day.weekday()) if self.per == "week" else day.replace(day=1)

    def bounds(self, period: date) -> tuple[datetime, datetime]:
        return _bounds(period, self.per, self.timezone)

    def name_of(self, begins: datetime) -> str:
        """`begins` is as `bounds` gives it."""
        return (
            begins.isoformat(timespec="minutes") if self.per == "hour" else period_name(begins, self.per, begins.tzinfo)
        )


@lru_cache(maxsize=256)
def _bounds(first: date, per: Per, zone: str) -> tuple[datetime, datetime]:
    if isinstance(first, datetime):
        return _local(first, zone), _local(_full_hour(first + _QUARTER, _QUARTER, zone), zone)
    days = {"day": 1, "week": 7, "month": 31}[per]
    after = first + timedelta(days=days)
    return _dawn(first, zone), _dawn(after.replace(day=1) if per == "month" else after, zone)


@lru_cache(maxsize=256)
def _full_hour(at: datetime, step: timedelta, zone: str) -> datetime:
    """The nearest in the direction of `step`. Where the clocks move by half an hour, that hour has 90 minutes."""
    while timedelta(minutes=at.astimezone(ZoneInfo(zone)).minute) >= _QUARTER:
        at += step
    return at


def _dawn(day: date, zone: str) -> datetime:
    return _local(datetime.combine(day, time(), ZoneInfo(zone)), zone)


def _local(at: datetime, zone: str) -> datetime:
    # By way of UTC, since some days have no midnight. A fixed offset makes it compare and subtract as an instant.
    local = at.astimezone(UTC).astimezone(ZoneInfo(zone))
    return local.astimezone(timezone(local.utcoffset() or timedelta()))
