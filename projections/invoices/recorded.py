"""The ledger's side: what was spent on a bill's days."""

from datetime import UTC, date, datetime, time
from typing import NamedTuple

from sqlite_utils import Database

from ledger.providers.bills import DAY
from ledger.views.totals import Total, unknown_if
from projections.invoices.bill import Bill
from projections.projector import load_trees, unreadable_trees
from projections.queries.scope import Scope
from projections.queries.spending import slices


class Recorded(NamedTuple):
    day: date
    model: str | None
    cost: Total


def spending(db: Database, bill: Bill, now: datetime) -> list[Recorded]:
    since, until = (datetime.combine(day, time.min, UTC) for day in (min(bill.days), max(bill.days) + DAY))
    trees = load_trees(db, [row["tree"] for row in db.query("SELECT tree FROM trees")])
    pieces = slices(db, trees, Scope(now, since, until, zone=UTC))
    found = [Recorded(piece.at.astimezone(UTC).date(), piece.model, piece.cost) for piece in pieces]
    if unreadable_trees(db):  # what they spent could belong to any day
        found += [Recorded(day, None, unknown_if(True)) for day in bill.days]
    return [spent for spent in found if spent.day in bill.days]
