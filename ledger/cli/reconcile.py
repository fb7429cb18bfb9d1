"""`reconcile`."""

import re
from collections.abc import Iterator, Sequence
from datetime import date
from decimal import ROUND_HALF_UP, Decimal
from pathlib import Path

import click

from ledger.cli.common import EXISTING_FILE, command, open_client, reply
from ledger.cli.reports import ask_patiently
from ledger.common.errors import InvalidInput
from ledger.common.money import CENT, ZERO, dollars, round_up
from ledger.providers.bills import DAY
from ledger.providers.registry import BY_NAME
from ledger.views.tables import Cell, Table
from ledger.views.totals import Total
from projections.invoices.comparison import Comparison, Row, compare, largest_first
from projections.invoices.files import read_bills
from projections.questions import SpendingOn

MOST_SHOWN = 20


@command("reconcile")
@click.argument("files", metavar="FILE...", nargs=-1, required=True, type=EXISTING_FILE)
@click.option("--tolerance", metavar="PERCENT", default="2", help="How much of the bill may differ. Default: 2.")
def reconcile(files: tuple[Path, ...], tolerance: str) -> None:
    """Compare a provider's bill with the ledger, by UTC day and model.

    It reads the Claude Console's cost CSV, Anthropic's cost report as JSON, and OpenAI's costs as JSON or CSV.
    The exit status is 1 if they differ by more than the tolerance, or if nothing bounds a cost in the ledger.

    \b
      runtab reconcile claude_api_cost_2026_02_01_to_2026_02_28.csv
      runtab reconcile page-*.json --tolerance 5
    """
    if not (percent := re.fullmatch(r"(\d{1,4}(\.\d{1,9})?|\.\d{1,9})%?", tolerance)):
        raise InvalidInput(f"--tolerance takes a percentage, such as 2 or 0.5; got {tolerance[:40]!r}")
    bills, client = read_bills(files), open_client()
    answer = ask_patiently(client, SpendingOn(frozenset(day for bill in bills for day in bill.days)))
    bills = [bill._replace(notes=[*answer.warnings, *bill.notes]) for bill in bills]
    compared = [compare(bill, answer.recorded, Decimal(percent[1])) for bill in bills]
    lines = [line for one in compared for line in ("", *_text(one))]
    reply(_answer(compared), lines[1:])
    if not all(one.reconciles for one in compared):
        click.get_current_context().exit(1)


def _answer(compared: Sequence[Comparison]) -> dict[str, object]:
    rows = [(one.bill.provider, row) for one in compared for row in one.rows]
    return {
        "ok": all(one.reconciles for one in compared),
        **_amounts(sum((one.billed for one in compared), ZERO), sum((one.recorded for one in compared), Total())),
        "mismatch": _exact(sum((one.mismatch for one in compared), ZERO)),
        "rows": [
            {"provider": provider, "day": str(row.day), "model": row.item if row.is_model else None, "item": row.item}
            | _amounts(row.billed, row.cost)
            | {"unrecorded": row.unrecorded}
            for provider, row in sorted(rows, key=lambda pair: largest_first(pair[1]))
        ],
        "notes": [note for one in compared for note in one.notes],
    }


def _amounts(billed: Decimal, recorded: Total) -> dict[str, object]:
    return {
        "billed": _exact(billed),
        "recorded": _exact(recorded.at_least) if recorded.known else None,
        "difference": _exact(billed - recorded.at_least) if recorded.known else None,
        "known": recorded.known,
        "at_least": _exact(recorded.at_least),
        "at_most": None if recorded.at_most is None else _exact(recorded.at_most),
    }


def _exact(amount: Decimal) -> Decimal:
    """A bill may have more digits than a ledger, and a difference may be -0."""
    return round_up(amount) or ZERO


def _text(one: Comparison) -> Iterator[str]:
    yield from (f"{BY_NAME[one.bill.provider].title}'s bill for {_periods(one.bill.days)} (UTC)", "")
    rows = [[str(row.day), _item(row), *_cells(row.billed, row.cost)] for row in one.rows]
    columns, total = ("day", "model", "billed", "recorded", "difference"), _cells(one.billed, one.recorded)
    yield from Table("rows", "", columns, rows, most_shown=MOST_SHOWN, total=["Total", None, *total]).lines()
    if unrecorded := [row for row in one.rows if row.unrecorded]:
        items = {_item(row): [same for same in unrecorded if same.item == row.item] for row in unrecorded}
        listed = [
            (item, _as_billed(sum((row.billed for row in same), ZERO)), _periods(frozenset(row.day for row in same)))
            for item, same in items.items()
        ]
        table = Table("unrecorded", "Billed but not recorded:", ("model", "billed", "days"), listed, most_shown=None)
        yield from ("", *table.lines())
    yield from ("", *one.notes, _verdict(one))


def _verdict(one: Comparison) -> str:
    if one.recorded.at_most is None:
        return "Not reconciled: a cost on these days is unknown. `runtab report` lists the unknown costs."
    mismatch, allowed = (dollars(_as_billed(amount)) for amount in (one.mismatch, one.allowed))
    return (
        f"{'Reconciled' if one.reconciles else 'Not reconciled'}: the rows differ by {mismatch} beyond "
        f"the bill's rounding, and {one.tolerance}% of the bill is {allowed}."
    )


def _item(row: Row) -> str:
    return row.item if row.is_model else f"({row.item})"


def _cells(billed: Decimal, recorded: Total) -> list[Cell]:
    most = _as_billed(billed - recorded.at_least)
    if (at_most := recorded.at_most) == recorded.at_least:
        return [_as_billed(billed), _as_billed(recorded.at_least), most]
    difference = "unknown" if at_most is None else f"{dollars(_as_billed(billed - at_most))} to {dollars(most)}"
    return [_as_billed(billed), recorded, difference]


def _as_billed(amount: Decimal) -> Decimal:
    """To the nearest cent, as providers round, so that equal amounts look equal."""
    return amount.quantize(CENT, ROUND_HALF_UP)


def _periods(days: frozenset[date]) -> str:
    firsts = sorted(day for day in days if day - DAY not in days)
    lasts = sorted(day for day in days if day + DAY not in days)
    return ", ".join(
        f"{first} to {last}" if first < last else str(first) for first, last in zip(firsts, lasts, strict=True)
    )


COMMANDS = [reconcile]
