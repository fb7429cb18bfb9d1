"""The cost CSV of the Claude Console and of OpenAI's dashboard. Both are in dollars, and gain columns over time."""

import csv
import io
import re
import unicodedata
from contextlib import suppress
from datetime import date
from decimal import Decimal
from pathlib import Path

from ledger.common.errors import InvalidInput
from projections.invoices.bill import DAY, Export, Line, days_between
from projections.invoices.cells import read_amounts, read_days
from projections.invoices.names import model_in

Rows = dict[int, dict[str, str]]  # by line number

HALF_A_CENT = Decimal("0.005")
_DATE_COLUMNS = {"usage_date_utc", "start_time", "start_time_iso"}
_MOST_TITLE_LINES = 20
_PERIOD = re.compile(r"(20\d\d[-_]\d\d[-_]\d\d)_to_(20\d\d[-_]\d\d[-_]\d\d)")


def read_csv(path: Path, text: str) -> Export:
    lines = io.StringIO(unicodedata.normalize("NFKC", text), newline=None).readlines()
    try:
        start, separator, header = _header(lines)
        rows = _rows(lines, start, separator, header)
    except csv.Error as error:
        raise InvalidInput(f"it is not valid CSV: {error}") from None
    if rows and {"usage_date_utc", "cost_usd"} <= set(header):
        return _console(path, rows, separator)
    if rows and "amount_value" in header:
        return _dashboard(path, rows, separator)
    lack = "no column cost_usd or amount_value; export the cost, not the usage" if rows else "no rows"
    raise InvalidInput(f"there is no money in it: it has {lack}")


def _console(path: Path, rows: Rows, separator: str) -> Export:
    named = _days_in_name(path)
    days = read_days(_column(rows, "usage_date_utc"), named)
    amounts = read_amounts(_column(rows, "cost_usd"), commas_separate=separator == ",")
    lines = []
    for row in rows.values():
        model, kind = (row.get(name, "").strip("-") or None for name in ("model", "cost_type"))
        fee = None if model or (kind or "").lower() == "token" else kind
        account = f"{row.get('workspace', '')} {row.get('api_key', '')}".strip()
        lines.append(Line(days[row["usage_date_utc"]], model, fee, amounts[row["cost_usd"]], HALF_A_CENT, account))
    # Idle days have no rows, so only the file's name tells of those at either end.
    span = days_between(min(days.values()), max(days.values()))
    return Export(str(path), "anthropic", named if span <= named else span, lines)


def _dashboard(path: Path, rows: Rows, separator: str) -> Export:
    starts = _column(rows, "start_time")
    if not all(map(str.isdecimal, starts.values())) and any((written := _column(rows, "start_time_iso")).values()):
        starts = written  # a spreadsheet has shortened the seconds to 1.77E+09
    days = read_days(starts)
    billed = {number: row for number, row in rows.items() if row["amount_value"] or row.get("line_item")}
    amounts = read_amounts(_column(billed, "amount_value"), commas_separate=separator == ",")
    lines = []
    for number, row in billed.items():
        if (currency := row.get("amount_currency") or "usd").lower() != "usd":
            raise InvalidInput(f"line {number}: the amount is in {currency[:40]!r}, and runtab counts US dollars")
        start, end = starts[number], row.get("end_time", "")
        if re.fullmatch(r"\d{10} \d{10}", f"{start} {end}") and int(end) - int(start) > DAY.total_seconds():
            raise InvalidInput(f"line {number} covers more than a day; export the cost by day")
        item, amount = row.get("line_item", ""), amounts[row["amount_value"]]
        lines.append(Line(days[start], model_in(item), item or None, amount, account=row.get("project_id", "")))
    return Export(str(path), "openai", days_between(min(days.values()), max(days.values())), lines)


def _header(lines: list[str]) -> tuple[int, str, list[str]]:
    """The number of the line that names the columns, its separator, and the names."""
    for number, line in enumerate(lines[:_MOST_TITLE_LINES], 1):
        for separator in ",;\t":
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
            names = ["_".join(re.findall(r"[a-z0-9]+", cell.lower())) for cell in cells]
            if _DATE_COLUMNS.intersection(names):
                return number, separator, names
    raise InvalidInput(
        "it is not a bill that runtab reads: it is not JSON, and has no column usage_date_utc (Claude Console) "
        "or start_time (OpenAI)"
    )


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


def _column(rows: Rows, name: str) -> dict[int, str]:
    return {number: row.get(name, "") for number, row in rows.items()}


def _days_in_name(path: Path) -> frozenset[date]:
    if period := _PERIOD.search(path.name):
        with suppress(ValueError):
            return days_between(*(date.fromisoformat(text.replace("_", "-")) for text in period.groups()))
    return frozenset()
