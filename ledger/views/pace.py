"""When a cap will be used up, if spending goes on at the period's average rate so far."""

from datetime import datetime
from zoneinfo import ZoneInfo

from ledger.views.caps import CapView


def used_up_at(cap: CapView, now: datetime) -> datetime | None:
    """In the cap's time zone. `None` if the cap lasts until it resets, or is used up already."""
    if not 0 < cap.at_least < cap.amount or now <= cap.from_:
        return None
    elapsed, share = now - cap.from_, float(cap.at_least) / float(cap.amount)
    if share <= elapsed / (cap.resets - cap.from_):
        return None
    return (cap.from_ + elapsed / share).astimezone(ZoneInfo(cap.timezone))
