"""Lengths of time: as people write them, and between attempts."""

import re
from collections.abc import Iterator

_SECONDS = {"d": 86_400, "h": 3600, "m": 60, "s": 1}
_PART = re.compile(r"(\d+(?:\.\d+)?) ?([dhms]) ?")
_DURATION = re.compile(f"(?:{_PART.pattern})+")


def duration_in(text: str) -> float | None:
    """The seconds in a text such as `90s`, `1h30m` or `1.5d`. `None` if it is no duration."""
    text = text.strip().lower()
    if not _DURATION.fullmatch(text):
        return None
    return sum(float(number) * _SECONDS[unit] for number, unit in _PART.findall(text))


def back_off(first: float, longest: float) -> Iterator[float]:
    """The pause after each failure in a row, in seconds."""
    pause = min(first, longest)
    while True:
        yield pause
        pause = min(2 * pause, longest)
