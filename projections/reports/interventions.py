"""The raises, corrections, approvals and changes of policy, caps or tokens, each with who made it."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any

from sqlite_utils import Database

from ledger.rules.budget.events import RaiseRequested
from ledger.rules.budget.state import Tree
from ledger.views.tables import Cell, Table
from ledger.views.who import Who
from projections.queries.scope import Scope
from projections.rows import UNREADABLE, from_nanos

Row = dict[str, Any]
MOST_SHOWN = 1000


def raises(db: Database, tree: Tree) -> Table:
    """Every rise of one tree's limits, those that its plans earned included."""
    return _raises(_rises(db, tree), (), "No limit was raised.", MOST_SHOWN)


def approvals(db: Database, tree: Tree) -> Table:
    return _approvals(db.table("interventions").rows_where("tree = ?", [tree.name], order_by="seq"), MOST_SHOWN)


def fleet_interventions(db: Database, trees: Mapping[str, Tree], scope: Scope) -> list[Table]:
    rows = _within(db, trees, scope)
    asked = [rise for name in {row["tree"] for row in rows} for rise in _rises(db, trees[name])]
    since, until = scope.window
    rises = [
        row
        for row in asked
        if row["command"] == "raise" and since <= row["at"] < until and scope.has_run(trees[row["tree"]], row["run"])
    ]
    return [_raises(_most_urgent_first(rises), ("run",)), _approvals(_most_urgent_first(rows))]


def interventions_sheet(db: Database, trees: Mapping[str, Tree], scope: Scope) -> Table:
    """Raises, approvals and changes of policy in one table, for a spreadsheet."""
    rows = [
        [_at(row), row["run"], row["type"], row["what"], row["who"], *_who(row)] for row in _within(db, trees, scope)
    ]
    columns = "at", "run", "type", "what", "who", *Who._fields
    return Table("by_raise", "Raises, corrections, approvals and policy changes", columns, rows)


def cap_changes(rows: Iterable[Row], most_shown: int = 50) -> Table:
    cells = [
        [
            _at(row),
            row["name"],
            row["value"],
            row["change"],
            from_nanos(row["cost_nanos"]),
            row["who"],
            row["reason"],
            *_who(row),
        ]
        for row in rows
    ]
    columns = "at", "cap", "value", "change", "amount", "who", "why", *Who._fields
    return Table("cap_changes", "Changes to caps", columns, cells, most_shown=most_shown, json_only=Who._fields)


def all_cap_changes(db: Database) -> Table:
    return cap_changes(_most_urgent_first(db.table("cap_changes").rows_where("change != ?", [UNREADABLE])))


def token_changes(db: Database, scope: Scope) -> Table:
    """The latest first, and none of those that come with every job."""
    where = "NOT routine AND (at IS NULL OR (at >= ? AND at < ?))"
    cells = [
        [row["at"] and _at(row), row["token"], row["change"], row["what"], row["who"]]
        for row in db.table("token_changes").rows_where(where, scope.window, order_by="seq DESC, token")
    ]
    return Table("token_changes", "Changes to tokens", ("at", "token", "change", "what", "who"), cells, most_shown=20)


def made_by_agents(tables: Iterable[Table]) -> dict[str, Cell]:
    """For the head of a report: how many of the rows were made from inside an agent's session, if any were."""
    marked = [table for table in tables if "inside_agent" in table.columns]
    count = sum(bool(row[table.columns.index("inside_agent")]) for table in marked for row in table.rows)
    return {"changes_by_agents": count} if count else {}


def _within(db: Database, trees: Mapping[str, Tree], scope: Scope) -> list[Row]:
    rows = db.table("interventions").rows_where("at >= ? AND at < ?", scope.window, order_by="at, tree, seq")
    return [row for row in rows if row["tree"] in trees and scope.has_run(trees[row["tree"]], row["run"])]


def _most_urgent_first(rows: Iterable[Row]) -> list[Row]:
    """So that a table which is cut short still shows what agents did."""
    return sorted(rows, key=lambda row: (row["inside_agent"], row["at"], row.get("tree"), row["seq"]), reverse=True)


def _rises(db: Database, tree: Tree) -> list[Row]:
    """The tree has the amounts exactly."""
    stored = db.table("changes").rows_where("tree = ?", [tree.name], order_by="seq")
    return [
        row | {"old": rise.old, "new": rise.new or "uncapped"} for rise, row in zip(tree.changes, stored, strict=False)
    ]


def _raises(rows: Iterable[Row], subject: Sequence[str], empty: str = "", most_shown: int = 50) -> Table:
    cells = [
        [_at(row), *map(row.get, subject), row["name"], row["old"], row["new"], row["reason"], row["who"], *_who(row)]
        for row in rows
    ]
    columns = "at", *subject, "limit", "from", "to", "why", "who", *Who._fields
    return Table("raises", "Raises", columns, cells, empty, most_shown, json_only=Who._fields)


def _approvals(rows: Iterable[Row], most_shown: int = 50) -> Table:
    """A quota is none of the limits that the table of raises has, so its raises are here."""
    cells = [
        [_at(row), row["run"], row["what"], row["who"], *_who(row)]
        for row in rows
        if row["type"] != RaiseRequested.type or "quota" in row["what"].partition(":")[0]
    ]
    columns = "at", "run", "what", "who", *Who._fields
    title = "Corrections, approvals and policy changes"
    return Table("approvals", title, columns, cells, most_shown=most_shown, json_only=Who._fields)


def _at(row: Row) -> datetime:
    return datetime.fromisoformat(row["at"])


def _who(row: Row) -> Who:
    return Who(row["writer"], row["role"], row["claimed_by"], bool(row["inside_agent"]))
