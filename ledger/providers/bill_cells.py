"""Dates and amounts as a spreadsheet saves them. A whole column is read one way, and never by a guess."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from datetime import date, datetime
from decimal import Decimal
from functools import partial
from typing import TypeVar

from ledger.common.errors import InvalidInput
from ledger.common.money import MOST
from ledger.providers.bills import DAY

T = TypeVar("T")
Column = Mapping[int, str]  # by line number

_MIDNIGHT = re.compile(r"[T ](0?0:00(:00(\.0+)?)?|12:00(:00)? AM)(Z| UTC|\+00:?00)?$")
_ORDERS = ("%d %m %Y", "%m %d %Y", "%d %m %y", "%m %d %y", "%Y %m %d")
_WITH_NAMES = ("%d %b %Y", "%d %b %y", "%d %B %Y", "%b %d %Y", "%B %d %Y")
_SECONDS_A_DAY = 86_400


def read_days(column: Column, expected: Collection[date] = ()) -> dict[str, date]:
    """The day that each text means. The `expected` days can settle whether the day or the month comes first."""
    ways: list[Callable[[str], date]] = [unix_day, _serial_day]
    ways += [partial(_written_day, form) for form in (*_ORDERS, *_WITH_NAMES)]
    advice = "write dates as 2026-02-14, or use the file as it was downloaded"
    readings = _readings(column, ways, f"is not a UTC day, or not written like the others; {advice}")
    likely = [reading for reading in readings if all(day in expected for day in reading.values())]
    return _only(column, likely or readings, advice)


def read_amounts(column: Column, *, commas_separate: bool) -> dict[str, Decimal]:
    """The dollars that each text means. Where commas separate the cells, a point is a decimal point."""
    ways = [partial(_amount, ".", ","), partial(_amount, ",", ".")]
    advice = "write amounts as 1234.50, or use the file as it was downloaded"
    readings = _readings(column, ways, f"is not an amount, or not written like the others; {advice}")
    as_downloaded = commas_separate and not any("," in text for text in column.values())
    return _only(column, readings[:1] if as_downloaded else readings, advice)


def unix_day(text: str) -> date:
    if not re.fullmatch(r"\d{10}", text) or int(text) % _SECONDS_A_DAY:
        raise ValueError(text)
    return date(1970, 1, 1) + DAY * (int(text) // _SECONDS_A_DAY)


def _serial_day(text: str) -> date:
    if not re.fullmatch(r"[4-6]\d{4}", text):
        raise ValueError(text)
    return date(1899, 12, 30) + DAY * int(text)


def _written_day(form: str, text: str) -> date:
    day = datetime.strptime(re.sub(r"[-/., ]+", " ", _MIDNIGHT.sub("", text)), form).date()
    if not 2000 <= day.year < 2200:
        raise ValueError(text)
    return day


def _amount(point: str, comma: str, text: str) -> Decimal:
    bare = re.sub(r" ?(US\$|\$|USD) ?", "", text, count=1)
    whole = rf"\d+|[1-9]\d{{0,2}}([{comma} ']\d{{3}})+"
    if not re.fullmatch(rf"-?({whole})([{point}]\d+)?([eE][-+]?\d{{1,4}})?", bare):
        raise ValueError(text)
    amount = Decimal(re.sub(f"[{comma} ']", "", bare).replace(point, "."))
    if abs(amount) > MOST:
        raise ValueError(text)
    return amount


def _readings(column: Column, ways: Iterable[Callable[[str], T]], complaint: str) -> list[dict[str, T]]:
    """The column in each way that reads all of it. If none does, the cell that stopped the best one is at fault."""
    texts = list(dict.fromkeys(column.values()))
    tried = []
    for way in ways:
        reading = {}
        with suppress(ValueError):
            for text in texts:
                reading[text] = way(text)
        tried.append(reading)
    if (furthest := max(map(len, tried))) < len(texts):
        raise InvalidInput(f"{_place(column, texts[furthest])} {complaint}")
    return [reading for reading in tried if len(reading) == len(texts)]


def _only(column: Column, readings: list[dict[str, T]], advice: str) -> dict[str, T]:
    first, *others = readings
    for other in others:
        for text, value in first.items():
            if other[text] != value:
                raise InvalidInput(f"{_place(column, text)} could be {value} or {other[text]}; {advice}")
    return first


def _place(column: Column, text: str) -> str:
    return f"line {next(number for number, cell in column.items() if cell == text)}: {text[:40]!r}"
