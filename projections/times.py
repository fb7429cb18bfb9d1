"""Times as the tables keep them. A stored event may hold one that no calendar can show."""

from datetime import UTC, datetime
from typing import TypeGuard

EARLIEST, _LATEST = datetime(1970, 1, 1, tzinfo=UTC), datetime(9000, 1, 1, tzinfo=UTC)


def time_text(moment: datetime) -> str:
    """Sorts as time does."""
    return moment.astimezone(UTC).isoformat(timespec="microseconds")[:-6] + "Z"


def is_sound(moment: datetime | None) -> TypeGuard[datetime]:
    """It can be compared with others, and shown in any time zone."""
    return moment is not None and moment.utcoffset() is not None and EARLIEST <= moment < _LATEST
