"""The tables and views of the projections file. Amounts are in nanodollars; the views give dollars."""

from typing import NamedTuple

from sqlite_utils import Database


class Table(NamedTuple):
    about: str
    key: tuple[str, ...]
    columns: dict[str, type]


def _columns(text: str) -> dict[str, type]:
    """`name` is text, `name#` an integer and `name.` a real."""
    kinds = {"#": int, ".": float}
    return {word.rstrip("#."): kinds.get(word[-1], str) for word in text.split()}


# A tree's rows in these tables are replaced whenever it changes.
CURRENT = {
    "trees": Table(
        "Each run tree, as of its last event. `cost_nanos` is null while the cost is unknown",
        ("tree",),
        _columns("tree state outcome seq# last_at cost_nanos# at_least_nanos# held_nanos# grace_seq# stopped_by"),
    ),
    "limits": Table(
        "Each limit, what is used of it, and its ceiling under the grace; in dollars, minutes or counts",
        ("tree", "name"),
        _columns("tree name value. used. ceiling."),
    ),
    "parts": Table(
        "Each part, its plan and what that earned",
        ("tree", "part"),
        _columns("tree part# repo spec tasks# criteria# done# cost_limit_nanos#"),
    ),
    "runs": Table(
        "Each run, with its parent and its part",
        ("tree", "run"),
        _columns("tree run parent part# repo spec"),
    ),
    "labels": Table("Each run's labels, inherited ones too", ("tree", "run", "name"), _columns("tree run name value")),
    "flags": Table(
        "The unknown costs that stand",
        ("tree", "number"),
        _columns("tree number# seq# run unit source reason"),
    ),
}
# Rows are only ever added to these.
HISTORY = {
    "spends": Table(
        "What each spend or reading added, by model. It is only a floor while a flag has the same `source`",
        ("tree", "seq", "line"),
        _columns("tree seq# line# at run unit model at_least_nanos# tokens# source"),
    ),
    "decisions": Table(
        "Each check and its answer",
        ("tree", "seq"),
        _columns("tree seq# at run stage unit tool runner decision would_decision rules grace#"),
    ),
    "changes": Table(
        "Each rise of a limit, with who and why",
        ("tree", "seq"),
        _columns("tree seq# at run name old. new. who reason"),
    ),
    "certainty": Table(
        "Each moment at which a tree's cost became unknown, or known again",
        ("tree", "seq"),
        _columns("tree seq# at known#"),
    ),
    "timeline": Table(
        "Every event in words, but for routine spends, readings, releases and allowed checks",
        ("tree", "seq"),
        _columns("tree seq# at run type who text"),
    ),
}
TABLES = CURRENT | HISTORY


def _cost_by(column: str) -> str:
    return f"""
        SELECT {column}, iif(max(unknown), NULL, total(at_least_nanos) / 1e9) AS cost_usd,
            total(at_least_nanos) / 1e9 AS at_least_usd, total(tokens) AS tokens
        FROM (
            SELECT at, run, unit, model, at_least_nanos, tokens,
                EXISTS (SELECT 1 FROM flags WHERE (tree, source) = (spends.tree, spends.source)) AS unknown
            FROM spends
            UNION ALL
            SELECT at, flags.run, flags.unit, NULL, 0, 0, 1 FROM flags JOIN decisions USING (tree, seq)
        ) GROUP BY 1 ORDER BY at_least_usd DESC"""


VIEWS = {
    "tree_costs": """
        SELECT trees.tree, state, cost_nanos / 1e9 AS cost_usd, at_least_nanos / 1e9 AS at_least_usd,
            value AS limit_usd, last_at, stopped_by
        FROM trees JOIN limits ON limits.tree = trees.tree AND name = 'cost' ORDER BY at_least_nanos DESC""",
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
