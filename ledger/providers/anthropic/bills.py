"""Anthropic's cost report, which is in cents, and the cost CSV of the Claude Console, which is in dollars."""

import re
from contextlib import suppress
from datetime import date
from decimal import Decimal
from pathlib import Path

from ledger.providers.bill_cells import read_amounts, read_days
from ledger.providers.bills import (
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

HALF_A_CENT = Decimal("0.005")
_PERIOD = re.compile(r"(20\d\d[-_]\d\d[-_]\d\d)_to_(20\d\d[-_]\d\d[-_]\d\d)")


class _AnthropicCost(BilledCost):
    amount: Amount
    currency: Dollars = "USD"
    model: str | None = None
    cost_type: str | None = None

    def line(self, day: date) -> BillLine:
        return BillLine(day, self.model, None if self.cost_type == "tokens" else self.cost_type, self.amount / 100)


def _page(path: Path, page: object) -> Export | None:
    match page:
        case {"data": [{"starting_at": _, "results": _}, *_]}:
            return Page[_AnthropicCost].model_validate(page).export(path, "anthropic")
    return None


def _console(path: Path, rows: Rows, separator: str) -> Export:
    named = _days_in_name(path)
    days = read_days(column(rows, "usage_date_utc"), named)
    amounts = read_amounts(column(rows, "cost_usd"), commas_separate=separator == ",")
    lines = []
    for row in rows.values():
        model, kind = (row.get(name, "").strip("-") or None for name in ("model", "cost_type"))
        fee = None if model or (kind or "").lower() == "token" else kind
        account = f"{row.get('workspace', '')} {row.get('api_key', '')}".strip()
        lines.append(BillLine(days[row["usage_date_utc"]], model, fee, amounts[row["cost_usd"]], HALF_A_CENT, account))
    # Idle days have no rows, so only the file's name tells of those at either end.
    span = days_between(min(days.values()), max(days.values()))
    return Export(str(path), "anthropic", named if span <= named else span, lines)


def _days_in_name(path: Path) -> frozenset[date]:
    if period := _PERIOD.search(path.name):
        with suppress(ValueError):
            return days_between(*(date.fromisoformat(text.replace("_", "-")) for text in period.groups()))
    return frozenset()


FORMATS = BillFormats("Anthropic's cost_report", _page, "Claude Console", ("usage_date_utc",), "cost_usd", _console)
