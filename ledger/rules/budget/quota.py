"""A subscription's quota: how full its windows have been seen to be, and what that means for a check.

Within a window, use only grows. So the fullest reading stands until its reset, and no later one can take it back.
An agent that makes up a reading can only stop itself sooner.
"""

from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Literal, NamedTuple

from ledger.rules.policy.fields import QuotaFacts
from ledger.rules.policy.rules import QUOTA_REACHED, Hit

Window = Literal["five_hour", "week"]
LENGTHS: dict[Window, timedelta] = {"five_hour": timedelta(hours=5), "week": timedelta(days=7)}
_SLACK = timedelta(hours=1)  # vendors round a window's length and its reset


class QuotaReading(NamedTuple):
    window: Window
    used: int  # percent, truncated
    resets: datetime

    def covers(self, other: "QuotaReading") -> bool:
        return self.window == other.window and self.used >= other.used and self.resets >= other.resets

    @property
    def text(self) -> str:
        name = "weekly" if self.window == "week" else "five-hour"
        return f"the {name} quota is {self.used}% used, and resets at {self.resets:%Y-%m-%d %H:%M} UTC"


QuotaReadings = tuple[QuotaReading, ...]


def reading_of(window: Window | None, used: object, resets: object, *, whole: int = 100) -> QuotaReadings:
    """From a vendor's numbers, or their texts: `used` out of `whole`, and seconds since 1970. Empty for nonsense."""
    try:
        percent = round(Decimal(float(str(used))) * 100 / whole, 6)  # as a float, 0.29 is a little less
        at = datetime.fromtimestamp(float(str(resets)), UTC)
        is_sane = percent >= 0 and 2000 <= at.year < 9000
        return (QuotaReading(window, min(100, int(percent)), at),) if window and is_sane else ()
    except (ArithmeticError, ValueError, OSError):
        return ()


def window_lasting(minutes: object) -> Window | None:
    try:
        length = timedelta(minutes=float(str(minutes)))
    except (ArithmeticError, ValueError):
        return None
    return next((window for window, usual in LENGTHS.items() if abs(length - usual) < _SLACK), None)


def is_news(known: Iterable[QuotaReading], reading: QuotaReading) -> bool:
    return not any(each.covers(reading) for each in known)


def including(known: QuotaReadings, reading: QuotaReading, now: datetime) -> QuotaReadings:
    """A wrong reset stops a run for one window at most. No two that are kept have the same window and percentage."""
    reading = reading._replace(resets=min(reading.resets, now + LENGTHS[reading.window] + _SLACK))
    return (*(each for each in known if not reading.covers(each)), reading) if is_news(known, reading) else known


def standing(known: QuotaReadings, now: datetime) -> QuotaReadings:
    """The fullest of each window that has yet to reset."""
    current = sorted(each for each in known if now < each.resets)
    return tuple({each.window: each for each in current}.values())


def quota_hits(quota: int | None, seen: QuotaReadings) -> list[Hit]:
    reached = [each for each in seen if each.window == "week" and quota and each.used >= quota]
    return [Hit(QUOTA_REACHED, "BLOCK", f"{each.text}; this run stops at {quota}%") for each in reached]


def quota_facts(seen: QuotaReadings) -> QuotaFacts:
    if not seen:
        return _NOT_SEEN
    used = {each.window: each.used for each in seen}
    return QuotaFacts(used.get("five_hour"), used.get("week"))


_NOT_SEEN = QuotaFacts(None, None)
