"""Runs by their labels."""

import json
from collections.abc import Sequence

from sqlite_utils import Database

from ledger.rules.budget.state import Tree
from ledger.views.tables import Labels, Table
from projections.reports.costs import Scope

MOST_SUGGESTED = 10
_WITH_ALL = """
    SELECT tree FROM labels JOIN json_each(?) AS asked ON (labels.name, labels.value) = (asked.key, asked.value)
    GROUP BY tree, run HAVING count(*) = ?"""


def labels_of(tree: Tree) -> Labels:
    return Labels(tree.runs[tree.name].labels)


def labelled(db: Database, trees: Sequence[str], scope: Scope) -> Sequence[str]:
    """Those of the trees in which a run has all of the scope's labels."""
    if not scope.labels:
        return trees
    matching = _matching(db, scope)
    return [tree for tree in trees if tree in matching]


def unmatched_labels(db: Database, scope: Scope) -> Table:
    """A mistyped label must not pass for a team that spent nothing."""
    notes = []
    for name, value in scope.labels.items():
        if not db.table("labels").count_where("name = ? AND value = ?", [name, value]):
            similar = "SELECT DISTINCT name, value FROM labels ORDER BY name != ?, name, value LIMIT ?"
            known = ", ".join(map("=".join, db.execute(similar, [name, MOST_SUGGESTED])))
            notes.append(
                f"No run has the label {name}={value}." + (f" Labels in use include {known}." if known else "")
            )
    if scope.labels and not notes and not _matching(db, scope):
        notes.append("No run has all of these labels.")
    return Table("notes", "Nothing was counted", ("note",), [[note] for note in notes])


def _matching(db: Database, scope: Scope) -> set[str]:
    return {tree for (tree,) in db.execute(_WITH_ALL, [json.dumps(dict(scope.labels)), len(scope.labels)])}
