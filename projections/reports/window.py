"""The stretch of time that a report is asked for."""

import re
from calendar import monthrange
from datetime import datetime, tzinfo
from typing import NamedTuple

from ledger.common.calendar import moment
from ledger.common.errors import InvalidInput


class Window(NamedTuple):
    """As it was written, since a date begins at a different moment for each cap."""

    since: str | None = None
    until: str | None = None

    @classmethod
    def of_month(cls, month: str) -> "Window":
        if not (found := re.fullmatch(r"([1-9][0-9]{3})-(0[1-9]|1[0-2])", month)):
            raise InvalidInput(f"{month!r} is not a month; write 2026-12")
        return cls(f"{month}-01", f"{month}-{monthrange(int(found[1]), int(found[2]))[1]}")

    def times(
        self, now: datetime, zone: tzinfo | None, dates_in: tzinfo | None = None
    ) -> tuple[datetime | None, datetime | None]:
        def zone_for(text: str | None) -> tzinfo | None:
            return dates_in if dates_in and text and len(text) <= len("2026-12-24") else zone

        since, until = self
        return moment(since, now, zone_for(since)), moment(until, now, zone_for(until), end_of_day=True)
