"""The list of all runs."""

from collections.abc import Iterator
from datetime import datetime

from sqlite_utils import Database

from ledger.views.tables import Cell, Nested
from ledger.views.totals import unknown_if
from projections.projector import load_trees
from projections.reports.costs import Scope, counted_elsewhere, grouped, slices, spent, total
from projections.reports.run import lineage
from projections.reports.waiting import state_of


def list_runs(db: Database, now: datetime) -> Iterator[dict[str, Cell]]:
    """Each run under its parent, the latest tree last. A root's cost is its whole tree's."""
    rows = list(db.table("trees").rows_where(order_by="last_at, tree"))
    trees = load_trees(db, [row["tree"] for row in rows])
    repeating = {row["tree"] for row in db.query("SELECT DISTINCT tree FROM spends WHERE net_nanos < at_least_nanos")}
    divided = {name: tree for name, tree in trees.items() if len(tree.runs) > 1 or name in repeating}
    pieces = [piece.whole() for piece in slices(db, divided, Scope(now))]
    by_run, by_tree = grouped(pieces, lambda piece: piece.run), grouped(pieces, lambda piece: piece.tree.name)
    for row in rows:
        tree, unreadable = trees.get(row["tree"]), row["unreadable"]
        for run, depth in lineage(tree) if tree else [(row["tree"], 0)]:
            own = (by_run if depth else by_tree).get(run, [])
            cost = spent(tree, now) if tree and not depth else total(own)
            root = None if depth or unreadable else tree
            yield {
                "run": Nested(run, depth),
                "tree": row["tree"],
                "parent": tree.runs[run].parent if tree else None,
                "state": state_of(tree) if tree and not unreadable else row["state"],
                "outcome": row["outcome"],
                "cost": cost + unknown_if(unreadable),
                "counted_elsewhere": counted_elsewhere(own),
                "limit": root.limits.cost if root else None,
                "last_event": root.at if root else None,
                "unreadable": unreadable,
            }
