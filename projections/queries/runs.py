"""Lists of runs: all of them, or those that match a search."""

import json
from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

from sqlite_utils import Database

from ledger.rules.budget.state import Tree
from ledger.views.advice import situation
from ledger.views.tables import Cell, Nested
from ledger.views.totals import unknown_if
from projections.projector import each_tree, load_trees
from projections.queries.caps import CapsNow
from projections.queries.paging import Paging, paged
from projections.queries.scope import Scope
from projections.queries.spending import counted_elsewhere, grouped, slices, spent, total
from projections.queries.standing import Standing, standing, state_of, stopped_trees

_MATCHING = """
    SELECT tree, state, unreadable FROM trees
    WHERE :state IN ('', state) AND NOT EXISTS (
        SELECT 1 FROM json_each(:words) AS word WHERE NOT (
            instr(lower(trees.tree), lower(word.value))
            OR EXISTS (SELECT 1 FROM runs WHERE tree = trees.tree
                AND instr(lower(printf('%s %s %s', run, repo, spec)), lower(word.value)))
            OR EXISTS (SELECT 1 FROM labels WHERE tree = trees.tree
                AND instr(lower(name || '=' || labels.value), lower(word.value)))
            OR EXISTS (SELECT 1 FROM timeline WHERE tree = trees.tree AND seq = 1
                AND instr(lower(who), lower(word.value)))
            OR EXISTS (SELECT 1 FROM spends WHERE tree = trees.tree AND model = word.value)))
    ORDER BY last_at DESC, tree"""


class Match(NamedTuple):
    name: str
    state: str
    standing: Standing | None  # an unreadable tree has none


def find_runs(db: Database, now: datetime, search: str, state: str, page: int) -> tuple[list[Match], Paging]:
    """Each word must be in a name, repo, spec, label or user of the tree, or be a model that it used."""
    rows, paging = paged(db, _MATCHING, {"words": json.dumps(search.split()), "state": state}, page)
    trees = load_trees(db, [row["tree"] for row in rows if not row["unreadable"]])
    standings = {name: Standing(tree, now, situation(tree, now)) for name, tree in trees.items()}
    return [Match(row["tree"], row["state"], standings.get(row["tree"])) for row in rows], paging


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


def lineage(tree: Tree) -> Iterator[tuple[str, int]]:
    """Each run with its depth, children straight after their parent."""
    children: dict[str | None, list[str]] = {}
    for name, member in tree.runs.items():
        children.setdefault(member.parent, []).append(name)
    stack = [(tree.name, 0)]
    while stack:
        name, depth = stack.pop()
        yield name, depth
        stack += [(child, depth + 1) for child in reversed(children.get(name, []))]


def resumable(db: Database, caps: CapsNow, now: datetime) -> set[str]:
    return {tree.name for tree in each_tree(db, stopped_trees(db)) if standing(tree, now, caps.balances).is_freed}
