"""Bills from files, each known by what is in it and not by its name."""

import csv
import io
import json
import re
import unicodedata
from collections.abc import Iterable, Iterator
from decimal import Decimal
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from ledger.common.errors import InvalidInput
from ledger.providers.bills import Export, Rows
from ledger.providers.registry import PROVIDERS
from ledger.system.files import read_text
from projections.invoices.bill import Bill, bills_of

LARGEST = 32 * 1024 * 1024
_FORMATS = [provider.bills() for provider in PROVIDERS if provider.bills]
_DATE_COLUMNS = {name for each in _FORMATS for name in each.date_columns}
_MOST_TITLE_LINES = 20
_SPACE = re.compile(r"\s*")


def read_bills(paths: Iterable[Path]) -> list[Bill]:
    return bills_of([export for path in paths for export in _exports(path)])


def _exports(path: Path) -> list[Export]:
    text = read_text(path, LARGEST)
    try:
        if not text.strip():
            raise InvalidInput("there is no money in it: it is empty")
        return _read_json(path, text) if text.lstrip().startswith(("{", "[")) else [_read_csv(path, text)]
    except InvalidInput as error:
        raise InvalidInput(f"{path}: {error}") from None


def _read_json(path: Path, text: str) -> list[Export]:
    try:
        return [_export(path, page) for page in _pages(text)]
    except ValidationError as error:
        first = error.errors()[0]
        if first["type"] == "missing" and first["loc"][-1] == "amount":
            raise InvalidInput("there is no money in it: a result has no amount; fetch costs, not usage") from None
        raise InvalidInput(f"{'.'.join(map(str, first['loc']))}: {first['msg']}") from None


def _export(path: Path, page: object) -> Export:
    for each in _FORMATS:
        if export := each.read_json(path, page):
            return export
    titles = " or of ".join(each.json_title for each in _FORMATS)
    raise InvalidInput(f"there is no money in it: it has no days of {titles}")


def _pages(text: str) -> Iterator[Any]:
    """A file may hold one page, a list of them, or one after another as `curl >>` leaves them."""
    decoder, place = json.JSONDecoder(parse_float=Decimal), 0
    while (space := _SPACE.match(text, place)) and space.end() < len(text):
        try:
            value, place = decoder.raw_decode(text, space.end())
        except (ValueError, ArithmeticError, RecursionError) as error:
            raise InvalidInput(f"it is not valid JSON: {error}") from None
        yield from value if isinstance(value, list) and value else [value]


def _read_csv(path: Path, text: str) -> Export:
    lines = io.StringIO(unicodedata.normalize("NFKC", text), newline=None).readlines()
    try:
        start, separator, header = _header(lines)
        rows = _rows(lines, start, separator, header)
    except csv.Error as error:
        raise InvalidInput(f"it is not valid CSV: {error}") from None
    for each in _FORMATS:
        if rows and each.amount_column in header and {*each.date_columns} & {*header}:
            return each.read_csv(path, rows, separator)
    columns = " or ".join(each.amount_column for each in _FORMATS)
    lack = f"no column {columns}; export the cost, not the usage" if rows else "no rows"
    raise InvalidInput(f"there is no money in it: it has {lack}")


def _header(lines: list[str]) -> tuple[int, str, list[str]]:
    """The number of the line that names the columns, its separator, and the names."""
    for number, line in enumerate(lines[:_MOST_TITLE_LINES], 1):
        for separator in ",;\t":
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
            names = ["_".join(re.findall(r"[a-z0-9]+", cell.lower())) for cell in cells]
            if _DATE_COLUMNS.intersection(names):
                return number, separator, names
    columns = " or ".join(f"{each.date_columns[0]} ({each.csv_title})" for each in _FORMATS)
    raise InvalidInput(f"it is not a bill that runtab reads: it is not JSON, and has no column {columns}")


def _rows(lines: list[str], start: int, separator: str, header: list[str]) -> Rows:
    reader = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True)
    rows, width = {}, max(place for place, name in enumerate(header, 1) if name)
    for raw in reader:
        cells, number = [cell.strip() for cell in raw], start + reader.line_num
        if next(filter(None, cells), "total").lower().rstrip(":") in ("total", "grand total", "sum"):
            continue  # an empty row, or a sum that someone added
        if len(cells) < width or any(cells[len(header) :]):
            raise InvalidInput(f"line {number} has {len(cells)} cells, but there are {width} columns")
        rows[number] = dict(zip(header, cells, strict=False))
    return rows
