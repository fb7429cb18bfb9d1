"""This machine's time zone, by a name that another machine knows."""

import os
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo, available_timezones

from ledger.common.errors import InvalidInput


def zone_name() -> str:
    """The first whose clocks agree with this machine's. In a container, /etc/localtime may belie its name."""
    now, alike = datetime.now(UTC), None
    ours = [(now - timedelta(weeks=weeks)).astimezone() for weeks in range(-5, 105)]
    for name in _candidates():
        with suppress(KeyError, ValueError, OSError):
            zone = ZoneInfo(name)
            if all(at.astimezone(zone).utcoffset() == at.utcoffset() for at in ours):
                if all(at.astimezone(zone).tzname() == at.tzname() for at in ours):
                    return name
                alike = alike or name
    if alike:
        return alike
    raise InvalidInput("the service cannot know this machine's time zone; set TZ to a name such as Europe/Paris")


def _candidates() -> Iterator[str]:
    stated = os.environ.get("TZ", os.path.realpath("/etc/localtime")).removeprefix(":").rpartition("zoneinfo/")[2]
    yield from (stated, "UTC")
    yield from sorted(available_timezones() - {"localtime"})
