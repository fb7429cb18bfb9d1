"""The calls that the gateway shortened or refused."""

from datetime import datetime
from decimal import Decimal

from sqlite_utils import Database

from ledger.rules.budget.state import Tree
from ledger.views.tables import Cell, Table
from projections.reports.costs import Scope

_WITHIN = "tree = ? AND at >= ? AND at < ?"
_NOTE = "A shortened call was sent with a lower cap on its output, so its answer may have been cut short."


def limited_calls(db: Database, tree: Tree, scope: Scope) -> Table:
    """The latest come first, since they say why the run stopped."""
    rows: list[list[Cell]] = [
        [
            row["seq"],
            datetime.fromisoformat(row["at"]),
            row["run"],
            row["stage"],
            row["outcome"],
            _dollars(row["most_nanos"]),
            _dollars(row["held_nanos"]),
            row["why"],
        ]
        for row in db.table("limited_calls").rows_where(_WITHIN, [tree.name, *scope.window], order_by="seq DESC")
    ]
    columns = "seq", "at", "run", "stage", "call", "could_cost", "allowed", "why"
    return Table(
        "limited_calls", "Calls shortened or refused", columns, rows, most_shown=20, note=_NOTE if rows else ""
    )


def _dollars(nanos: int | None) -> Decimal | None:
    return None if nanos is None else Decimal(nanos).scaleb(-9)
