"""OpenAI's costs, as pages of JSON and as the CSV of its dashboard. Both are in dollars."""

import re
from datetime import date
from pathlib import Path

from pydantic import BaseModel

from ledger.common.errors import InvalidInput
from ledger.providers.bill_cells import read_amounts, read_days
from ledger.providers.bills import (
    DAY,
    Amount,
    BilledCost,
    BillFormats,
    BillLine,
    Dollars,
    Export,
    Page,
    Rows,
    column,
    days_between,
)


def model_in(line_item: str) -> str | None:
    """OpenAI writes `[product | ]model[, kind of token]`. For a fee, words stand in the model's place."""
    product, _, rest = line_item.rpartition("|")
    name = rest.partition(",")[0].strip()
    return name if re.fullmatch(r"\S*[\d-]\S*", name) and "search" not in product.lower() else None


class _Money(BaseModel):
    value: Amount
    currency: Dollars = "usd"


class _OpenAICost(BilledCost):
    amount: _Money
    line_item: str | None = None
    model: str | None = None
    project_id: str | None = None

    def line(self, day: date) -> BillLine:
        model = model_in(self.line_item or "") or self.model
        return BillLine(day, model, self.line_item, self.amount.value, account=self.project_id or "")


def _page(path: Path, page: object) -> Export | None:
    match page:
        case {"data": [{"start_time": _, "results": _}, *_]}:
            return Page[_OpenAICost].model_validate(page).export(path, "openai")
    return None


def _dashboard(path: Path, rows: Rows, separator: str) -> Export:
    starts = column(rows, "start_time")
    if not all(map(str.isdecimal, starts.values())) and any((written := column(rows, "start_time_iso")).values()):
        starts = written  # a spreadsheet has shortened the seconds to 1.77E+09
    days = read_days(starts)
    billed = {number: row for number, row in rows.items() if row["amount_value"] or row.get("line_item")}
    amounts = read_amounts(column(billed, "amount_value"), commas_separate=separator == ",")
    lines = []
    for number, row in billed.items():
        if (currency := row.get("amount_currency") or "usd").lower() != "usd":
            raise InvalidInput(f"line {number}: the amount is in {currency[:40]!r}, and runtab counts US dollars")
        start, end = starts[number], row.get("end_time", "")
        if re.fullmatch(r"\d{10} \d{10}", f"{start} {end}") and int(end) - int(start) > DAY.total_seconds():
            raise InvalidInput(f"line {number} covers more than a day; export the cost by day")
        item, amount = row.get("line_item", ""), amounts[row["amount_value"]]
        lines.append(BillLine(days[start], model_in(item), item or None, amount, account=row.get("project_id", "")))
    return Export(str(path), "openai", days_between(min(days.values()), max(days.values())), lines)


FORMATS = BillFormats("OpenAI's costs", _page, "OpenAI", ("start_time", "start_time_iso"), "amount_value", _dashboard)
