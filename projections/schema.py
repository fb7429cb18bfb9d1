"""The tables and views of the projections file. Amounts are in nanodollars; the views give dollars."""

from typing import NamedTuple

from sqlite_utils import Database


class Table(NamedTuple):
    about: str
    key: tuple[str, ...]
    columns: dict[str, type]


_EVENT = {"tree": str, "seq": int, "at": str, "run": str}
_PART = {"part": int, "repo": str, "spec": str}
_COSTS = {"cost_nanos": int, "at_least_nanos": int, "held_nanos": int}

# A tree's rows in these tables are replaced whenever it changes.
CURRENT = {
    "trees": Table(
        "A tree. `cost_nanos` is null while its cost is unknown. `unreadable` says why it cannot be read past `seq`",
        ("tree",),
        {"tree": str, "state": str, "outcome": str, "seq": int, "last_at": str, **_COSTS}
        | {"grace_seq": int, "stopped_by": str, "unreadable": str},
    ),
    "limits": Table(
        "A limit, what is used of it, and its ceiling under the grace, in dollars, minutes or counts",
        ("tree", "name"),
        {"tree": str, "name": str, "value": float, "used": float, "ceiling": float},
    ),
    "parts": Table(
        "A part, its plan and the cost limit that the plan earned",
        ("tree", "part"),
        {"tree": str, **_PART, "tasks": int, "criteria": int, "done": int, "cost_limit_nanos": int},
    ),
    "runs": Table("A run, its parent and its part", ("tree", "run"), {"tree": str, "run": str, "parent": str, **_PART}),
    "labels": Table(
        "A run's label, its own or inherited",
        ("tree", "run", "name"),
        {"tree": str, "run": str, "name": str, "value": str},
    ),
    "flags": Table(
        "An unknown cost that is not yet resolved",
        ("tree", "number"),
        {"tree": str, "number": int, "seq": int, "run": str, "unit": str, "source": str, "reason": str},
    ),
}
# Rows are only ever added to these.
HISTORY = {
    "spends": Table(
        "What a spend or a reading added for one model. It may be too low while a flag has the same `source`",
        ("tree", "seq", "line"),
        {**_EVENT, "line": int, "unit": str, "model": str, "at_least_nanos": int, "tokens": int, "source": str},
    ),
    "decisions": Table(
        "A check and its answer",
        ("tree", "seq"),
        {**_EVENT, "stage": str, "unit": str, "tool": str, "runner": str}
        | {"decision": str, "would_decision": str, "rules": str, "grace": int},
    ),
    "changes": Table(
        "A rise of a limit, with who raised it and why",
        ("tree", "seq"),
        {**_EVENT, "name": str, "old": float, "new": float, "who": str, "reason": str},
    ),
    "certainty": Table(
        "A moment when a cost became unknown, or known again", ("tree", "seq"), {**_EVENT, "known": int}
    ),
    "timeline": Table(
        "An event in words. Routine spends, readings, releases and allowed checks are left out",
        ("tree", "seq"),
        {**_EVENT, "type": str, "who": str, "text": str},
    ),
}
TABLES = CURRENT | HISTORY


def _cost_by(column: str) -> str:
    # What an unreadable tree spent could belong to any row, except that of another tree's run.
    unread = "SELECT 1 FROM trees WHERE unreadable IS NOT NULL" + (" AND tree = spent.tree" if column == "run" else "")
    return f"""
        SELECT {column}, iif(max(unknown OR EXISTS ({unread})), NULL, total(at_least_nanos) / 1e9) AS cost_usd,
            total(at_least_nanos) / 1e9 AS at_least_usd, total(tokens) AS tokens
        FROM (
            SELECT tree, at, run, unit, model, at_least_nanos, tokens,
                EXISTS (SELECT 1 FROM flags WHERE (tree, source) = (spends.tree, spends.source)) AS unknown
            FROM spends
            UNION ALL SELECT tree, at, flags.run, flags.unit, NULL, 0, 0, 1 FROM flags JOIN decisions USING (tree, seq)
            UNION ALL SELECT tree, last_at, tree, NULL, NULL, 0, 0, 1 FROM trees WHERE unreadable IS NOT NULL
        ) AS spent GROUP BY 1 ORDER BY at_least_usd DESC"""


VIEWS = {
    "tree_costs": """
        SELECT trees.tree, state, cost_nanos / 1e9 AS cost_usd, at_least_nanos / 1e9 AS at_least_usd,
            value AS limit_usd, last_at, stopped_by
        FROM trees LEFT JOIN limits ON limits.tree = trees.tree AND name = 'cost' ORDER BY at_least_nanos DESC""",
    **{f"cost_by_{name}": _cost_by(name) for name in ("run", "unit", "model")},
    "cost_by_day": _cost_by("substr(at, 1, 10) AS day"),
}


def create(db: Database) -> None:
    for name, table in TABLES.items():
        db.table(name).create(table.columns, pk=table.key)
    db.table("_folds").create({"tree": str, "state": bytes}, pk="tree")
    db.table("_position").create({"id": int, "stamp": int, "position": int, "checksum": int}, pk="id")
    for name, sql in VIEWS.items():
        db.create_view(name, sql)
