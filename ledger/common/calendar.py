"""Time zones, times as people write them, and the names of days, weeks and months."""

from datetime import UTC, datetime, timedelta, tzinfo
from typing import Literal
from zoneinfo import ZoneInfo, available_timezones

from ledger.common.durations import duration_in
from ledger.common.errors import InvalidInput, did_you_mean

Period = Literal["day", "week", "month"]
PERIODS: tuple[Period, ...] = ("day", "week", "month")
_FIRST = datetime.min.replace(tzinfo=UTC)


def zone_named(name: str | None) -> tzinfo | None:
    """`None` stands for this machine's zone, here and below."""
    try:
        return ZoneInfo(name) if name else None
    except (KeyError, ValueError, OSError):
        hint = did_you_mean(name, available_timezones()) or "; use a name such as Europe/Paris or UTC"
        raise InvalidInput(f"there is no time zone {name!r}{hint}") from None


def moment(text: str | None, now: datetime, zone: tzinfo | None, *, end_of_day: bool = False) -> datetime | None:
    """A date, an ISO time or a time ago (1h30m, 7d), in UTC."""
    if text is None:
        return None
    try:
        if (ago := duration_in(text)) is not None:
            return now - timedelta(seconds=ago)
        at = datetime.fromisoformat(text) + timedelta(days=end_of_day and len(text) <= len("2026-12-24"))
        return (at if at.tzinfo else at.replace(tzinfo=zone)).astimezone(UTC)
    except (ValueError, OverflowError):
        raise InvalidInput(f"{text!r} is not a time; write 2026-12-24, 2026-12-24T18:00 or 12h") from None


def comparable(at: datetime) -> datetime:
    """Formats 1 and 2 stored a gap's time as a client gave it: perhaps with no offset, or before UTC's year 1."""
    return max(at if at.tzinfo else at.replace(tzinfo=UTC), _FIRST)


def period_name(at: datetime, period: Period, zone: tzinfo | None) -> str:
    """2026-12-24 for a day and 2026-12 for a month. A week is named by its Monday."""
    day = at.astimezone(zone).date()
    if period == "week":
        day -= timedelta(days=day.weekday())
    return day.isoformat()[: len("2026-12")] if period == "month" else day.isoformat()
