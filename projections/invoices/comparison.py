"""A bill beside the ledger, by UTC day and model."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, time
from decimal import Decimal

from msgspec import Struct
from msgspec.structs import astuple
from sqlite_utils import Database

from ledger.common.money import ZERO, dollars
from ledger.providers.bills import ALL_MODELS, DAY, BillLine
from ledger.providers.hosts import billed_by
from ledger.providers.models import common_name
from ledger.views.totals import Total, Unknown, summed, unknown_if
from projections.invoices.bill import Bill
from projections.projector import load_trees, unreadable_trees
from projections.queries.scope import Scope, active_trees
from projections.queries.spending import grouped, slices, total, unsettled_trees

NO_MODEL = "no model"


class Recorded(Struct):
    day: date
    model: str | None
    cost: Total
    provider: str | None = None


def spending(db: Database, days: frozenset[date], now: datetime) -> list[Recorded]:
    """By day, model and provider."""
    since, until = (datetime.combine(day, time.min, UTC) for day in (min(days), max(days) + DAY))
    scope = Scope(now, since, until, zone=UTC)
    pieces = slices(db, load_trees(db, sorted({*active_trees(db, scope), *unsettled_trees(db)})), scope)
    groups = grouped(pieces, lambda piece: (piece.at.astimezone(UTC).date(), piece.model, piece.provider))
    found = [Recorded(day, model, total(group), provider) for (day, model, provider), group in groups.items()]
    if unreadable_trees(db):  # what they spent could belong to any day
        found += [Recorded(day, None, unknown_if(True)) for day in days]
    return [spent for spent in found if spent.day in days]


@dataclass
class Row:
    day: date
    item: str
    is_model: bool
    billed: Decimal = ZERO
    rounding: Decimal = ZERO
    recorded: Decimal = ZERO
    """A floor, if there are `unknowns`."""
    unknowns: frozenset[Unknown] = frozenset()

    @property
    def cost(self) -> Total:
        return Total(self.recorded, self.unknowns)

    @property
    def difference(self) -> Decimal:
        return self.billed - self.recorded

    @property
    def unrecorded(self) -> bool:
        return self.billed > 0 and not (self.unknowns or self.recorded)


@dataclass(frozen=True)
class Comparison:
    bill: Bill
    rows: Sequence[Row]
    tolerance: Decimal
    notes: Sequence[str]

    @property
    def billed(self) -> Decimal:
        return _sum(row.billed for row in self.rows)

    @property
    def recorded(self) -> Total:
        return summed([row.cost for row in self.rows])

    @property
    def mismatch(self) -> Decimal:
        """The differences past the bill's rounding. They count without their signs, so that none hides another.

        A bounded cost explains what the ledger lacks, once: in its own rows or, with no model, in any of its day's.
        """
        margins = {unknown: unknown.margin or ZERO for unknown in self.recorded.unknowns}
        of_day = {row.day: row.unknowns for row in self.rows if row.item == NO_MODEL}
        mismatch = ZERO
        for row in self.rows:
            past = max(abs(row.difference) - row.rounding, ZERO)
            for unknown in [*sorted(row.unknowns), *sorted(of_day.get(row.day, ()))] if row.difference > 0 else ():
                explained = min(past, margins[unknown])
                past, margins[unknown] = past - explained, margins[unknown] - explained
            mismatch += past
        return mismatch

    @property
    def allowed(self) -> Decimal:
        return abs(self.billed) * self.tolerance / 100

    @property
    def reconciles(self) -> bool:
        return self.recorded.at_most is not None and self.mismatch <= self.allowed


def compare(bill: Bill, spending: Iterable[Recorded], tolerance: Decimal) -> Comparison:
    """`tolerance` is a percentage of the bill."""
    billed_models = {line.item for line in bill.lines if line.model}
    lines: defaultdict[date, list[BillLine]] = defaultdict(list)
    for line in bill.lines:
        lines[line.day].append(line)
    named: defaultdict[date, defaultdict[str, Total]] = defaultdict(lambda: defaultdict(Total))
    unnamed: defaultdict[date, Total] = defaultdict(Total)
    strangers: defaultdict[str, Total] = defaultdict(Total)
    for day, model, cost, recorded_provider in (astuple(spent) for spent in spending if spent.day in bill.days):
        if (provider := billed_by(model or "", recorded_provider)) not in (None, bill.provider):
            continue
        if not model:
            unnamed[day] += cost
        elif provider or common_name(model) in billed_models:
            named[day][common_name(model)] += cost
        else:
            strangers[model] += cost

    rows, used, left_out = [], ZERO, ZERO
    for day in sorted(bill.days):
        today, amount = _rows(day, lines[day], named[day]), unnamed[day].at_least
        _move_search_fees(today)
        if _fits(amount, today, tolerance):
            used += amount
            rest = _fill(today, amount)
            max(today, key=lambda row: row.rounding).recorded += rest
        else:
            left_out += amount
        rows += [*today, Row(day, NO_MODEL, is_model=False, unknowns=unnamed[day].unknowns)]

    notes = list(bill.notes)
    if used:
        notes.append(f"{dollars(used)} recorded with no model was set against what the ledger lacked on its day.")
    if left_out:
        notes.append(f"Left out: {dollars(left_out)} recorded with no model, which is more than its day lacks.")
    for model, cost in sorted(strangers.items()):
        notes.append(f"Left out: {dollars(cost.at_least, cost.at_most)} for {model}, whose provider is not known.")
    shown = [row for row in rows if row.billed or row.recorded or row.unknowns]
    return Comparison(bill, sorted(shown, key=largest_first), tolerance, notes)


def largest_first(row: Row) -> tuple[Decimal, date, str]:
    return -abs(row.difference), row.day, row.item


def _rows(day: date, lines: Sequence[BillLine], recorded: dict[str, Total]) -> list[Row]:
    """If any of the day's bill is not grouped by model, the day can only be compared as a whole."""
    whole = any(line.amount and line.item == ALL_MODELS for line in lines)
    rows: dict[str, Row] = {}

    def row_for(item: str, is_model: bool) -> Row:
        name = ALL_MODELS if whole else item
        return rows.setdefault(name, Row(day, name, is_model and not whole))

    for line in lines:
        row = row_for(line.item, bool(line.model))
        row.billed += line.amount
        row.rounding += line.rounding
    for model, cost in recorded.items():
        row = row_for(model, True)
        row.recorded, row.unknowns = row.recorded + cost.at_least, row.unknowns | cost.unknowns
    return list(rows.values())


def _move_search_fees(rows: Sequence[Row]) -> None:
    """The bill lists searches apart. The ledger has them in a model's cost, where they show as an excess."""
    fees = [row for row in rows if not row.is_model and "search" in row.item]
    models = [row for row in rows if row.is_model and row.billed]
    for model in sorted(models, key=lambda row: row.difference):
        excess = max(-model.difference, ZERO)
        model.recorded -= excess - _fill(fees, excess)
    for fee in fees:  # an excess is only as exact as the model's bill
        fee.rounding += _sum(model.rounding for model in models if model.recorded)


def _fits(amount: Decimal, rows: Sequence[Row], tolerance: Decimal) -> bool:
    """An amount with no model could be any provider's. It is taken for this one's only if the day has room for it."""
    lacking = _sum(max(row.difference, ZERO) for row in rows)
    return lacking > 0 and amount <= lacking + _sum(row.rounding + row.billed * tolerance / 100 for row in rows)


def _fill(rows: Sequence[Row], amount: Decimal) -> Decimal:
    """Add it to the rows that lack something, fees first. Returns what is left."""
    for row in sorted(rows, key=lambda row: (row.is_model, -row.difference)):
        share = min(amount, max(row.difference, ZERO))
        row.recorded += share
        amount -= share
    return amount


def _sum(amounts: Iterable[Decimal]) -> Decimal:
    return sum(amounts, ZERO)
