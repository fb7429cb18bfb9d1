"""The tables and views of the projections file. Amounts are in nanodollars; the views give dollars."""

from typing import NamedTuple

from sqlite_utils import Database


class TableSpec(NamedTuple):
    about: str
    key: tuple[str, ...]
    columns: dict[str, type]


_EVENT = {"tree": str, "seq": int, "at": str, "run": str}
_PART = {"part": int, "repo": str, "spec": str}
_WHO = {"writer": str, "role": str, "claimed_by": str, "inside_agent": int}
_COSTS = {"cost_nanos": int, "at_least_nanos": int, "held_nanos": int}

# A tree's rows in these tables are replaced whenever it changes.
CURRENT = {
    "trees": TableSpec(
        "A tree. `cost_nanos` is null while its cost is unknown, and `at_most_nanos` while nothing bounds it. "
        "`unreadable` says why it cannot be read past `seq`",
        ("tree",),
        {"tree": str, "state": str, "outcome": str, "seq": int, "last_at": str, **_COSTS}
        | {"grace_seq": int, "stopped_by": str, "unreadable": str, "at_most_nanos": int, "reserved_nanos": int},
    ),
    "limits": TableSpec(
        "A limit, what is used of it, and its ceiling under the grace, in dollars, minutes or counts",
        ("tree", "name"),
        {"tree": str, "name": str, "value": float, "used": float, "ceiling": float},
    ),
    "parts": TableSpec(
        "A part, its plan and the cost limit that the plan earned",
        ("tree", "part"),
        {"tree": str, **_PART, "tasks": int, "criteria": int, "done": int, "cost_limit_nanos": int},
    ),
    "runs": TableSpec(
        "A run, its parent and its part", ("tree", "run"), {"tree": str, "run": str, "parent": str, **_PART}
    ),
    "labels": TableSpec(
        "A run's label, its own or inherited",
        ("tree", "run", "name"),
        {"tree": str, "run": str, "name": str, "value": str},
    ),
    "flags": TableSpec(
        "An unknown cost that is not yet resolved, with the models and times that it could belong to. "
        "`margin_nanos` is the most that it can add, or null if nothing bounds it",
        ("tree", "number"),
        {"tree": str, "number": int, "seq": int, "run": str, "unit": str, "source": str, "reason": str}
        | {"models": str, "families": str, "first_at": str, "last_at": str, "margin_nanos": int, "reserved_nanos": int},
    ),
}
# Rows are only ever added to these, though an import may lower a spend's `net_nanos`, and a later event may
# tell its task or its subagent.
HISTORY = {
    "spends": TableSpec(
        "What a spend or a call cost, dated by `at`. `net_nanos` leaves out what another tree had counted. "
        "It may be too low while a flag has the same `source`. The columns from `call` on match a call across trees. "
        "A correction is a row for the difference, with the seq that it `corrects`. "
        "`missed_nanos` went on cache misses, and is too low while `unpriced_misses` add up to more than 0",
        ("tree", "seq", "line"),
        {**_EVENT, "line": int, "unit": str, "model": str, "at_least_nanos": int, "tokens": int, "source": str}
        | {"net_nanos": int, "net_tokens": int, "family": str, "provider": str, "recorded_at": str}
        | {"call": str, "earlier_nanos": int, "cited_nanos": int, "in_full": int, "corrects": int}
        | {"task": str, "task_is_planned": int, "call_id": str, "subagent": str, "agent_type": str}
        | {"missed_nanos": int, "unpriced_misses": int},
    ),
    "finished": TableSpec(
        "How many more tasks of a part an event showed to be done",
        ("tree", "seq"),
        {**_EVENT, "part": int, "tasks": int},
    ),
    "decisions": TableSpec(
        "A check and its answer, with `why` if it was not allowed",
        ("tree", "seq"),
        {**_EVENT, "stage": str, "unit": str, "tool": str, "runner": str}
        | {"decision": str, "would_decision": str, "rules": str, "grace": int, "why": str},
    ),
    "notices": TableSpec(
        "The first time that a rule with `notify` hit a tree",
        ("tree", "seq", "rule"),
        {**_EVENT, "rule": str, "mode": str, "what": str},
    ),
    "limited_calls": TableSpec(
        "A call that the gateway `shortened` or `refused`, with the most that it could cost as it was sent",
        ("tree", "seq"),
        {**_EVENT, "stage": str, "outcome": str, "most_nanos": int, "held_nanos": int, "why": str},
    ),
    "changes": TableSpec(
        "A rise of a limit, with who raised it and why. `command` is `raise`, or one that earned it, such as `plan`",
        ("tree", "seq"),
        {**_EVENT, "name": str, "old": float, "new": float, "who": str, "reason": str, "command": str, **_WHO},
    ),
    "interventions": TableSpec(
        "A raise, a correction, an approval or a change of policy, with who made it",
        ("tree", "seq"),
        {**_EVENT, "type": str, "what": str, "who": str, **_WHO},
    ),
    "certainty": TableSpec(
        "A moment when a cost became unknown, bounded or known. `step` orders those of one event",
        ("tree", "seq", "step"),
        {**_EVENT, "known": int, "bounded": int, "step": int},
    ),
    "expiries": TableSpec(
        "A hold that expired unsettled, once a later event has been recorded. `seq` is that event's",
        ("tree", "seq", "hold"),
        {**_EVENT, "hold": str, "why": str, "margin_nanos": int},
    ),
    "timeline": TableSpec(
        "An event in words. Routine spends, readings, releases and allowed checks are left out. "
        "A `landmark` is shown however long the history is",
        ("tree", "seq"),
        {**_EVENT, "type": str, "who": str, "text": str, "landmark": int},
    ),
    "cap_changes": TableSpec(
        "A cap that was `set`, `extended` or `removed`, with who did it and why. A change may also be `unreadable`",
        ("seq",),
        {"seq": int, "at": str, "change": str, "name": str, "value": str, "cost_nanos": int, "per": str}
        | {"timezone": str, "labels": str, "repo": str, "each": str, "who": str, "reason": str, **_WHO},
    ),
    "token_changes": TableSpec(
        "A token that was `created`, `renewed`, `labelled`, `revoked` or `adopted`, and by whom. It is `routine` if it "
        "is an agent's, or one that CI got by its identity. A change may also be `unreadable`",
        ("seq", "token"),
        {"seq": int, "token": str, "at": str, "change": str, "what": str, "routine": int, "who": str, **_WHO},
    ),
}
TABLES = CURRENT | HISTORY


# `Reach.has_model` and `Reach.overlaps`, for those who read the file without runtab.
_COVERS = """
    (flags.tree, flags.source) = (spends.tree, spends.source)
    AND (first_at IS NULL OR spends.at BETWEEN first_at AND last_at)
    AND (models = '[]' OR (spends.model IS NULL AND families != '[]')
        OR spends.model IN (SELECT value FROM json_each(models))
        OR spends.family IN (SELECT value FROM json_each(families)))"""
# Each flag has a row of no cost beside all that it covers. One that covers nothing still has one.
_SPENT = f"""
    SELECT tree, at, run, unit, model, family, net_nanos, net_tokens, NULL AS flag, NULL AS margin FROM spends
    UNION ALL SELECT spends.tree, at, spends.run, spends.unit, model, family, 0, 0, flags.rowid, margin_nanos
    FROM flags JOIN spends ON {_COVERS}
    UNION ALL SELECT tree, coalesce(
        first_at,
        (SELECT at FROM decisions WHERE (tree, seq) = (flags.tree, flags.seq)),
        (SELECT at FROM timeline WHERE tree = flags.tree AND seq <= flags.seq ORDER BY seq DESC)
    ), run, unit, json_extract(models, '$[0]'), NULL, 0, 0, rowid, margin_nanos
    FROM flags WHERE NOT EXISTS (SELECT 1 FROM spends WHERE {_COVERS})
    UNION ALL SELECT tree, last_at, tree, NULL, NULL, NULL, 0, 0, 0, NULL FROM trees WHERE unreadable IS NOT NULL"""


def _cost_by(column: str, value: str = "", reaches: str = "0") -> str:
    """`reaches` says whether a flag could belong to a row that has none of its source's spending."""
    # What an unreadable tree spent could belong to any row, except that of another tree's run.
    unread = "SELECT 1 FROM trees WHERE unreadable IS NOT NULL" + (" AND tree = sums.tree" if column == "run" else "")
    return f"""
        WITH spent AS (SELECT {value or column} AS name, * FROM ({_SPENT})),
        sums AS (
            SELECT name, max(tree) AS tree, max(family) AS family, total(net_nanos) AS nanos,
                total(net_tokens) AS tokens
            FROM spent GROUP BY name),
        marks AS (
            SELECT name, flag, margin FROM spent WHERE flag IS NOT NULL
            UNION SELECT name, flags.rowid, margin_nanos FROM sums JOIN flags ON {reaches}
            UNION SELECT name, 0, NULL FROM sums WHERE EXISTS ({unread}))
        SELECT sums.name AS {column}, iif(count(flag), NULL, nanos / 1e9) AS cost_usd, nanos / 1e9 AS at_least_usd,
            tokens, iif(count(flag) = count(margin), (nanos + total(margin)) / 1e9, NULL) AS at_most_usd
        FROM sums LEFT JOIN marks ON marks.name IS sums.name GROUP BY 1 ORDER BY at_least_usd DESC"""


VIEWS = {
    "tree_costs": """
        SELECT trees.tree, state, cost_nanos / 1e9 AS cost_usd, at_least_nanos / 1e9 AS at_least_usd,
            value AS limit_usd, last_at, stopped_by, net / 1e9 AS net_at_least_usd, at_most_nanos / 1e9 AS at_most_usd,
            (net + at_most_nanos - at_least_nanos) / 1e9 AS net_at_most_usd
        FROM (SELECT *, (SELECT total(net_nanos) FROM spends WHERE tree = trees.tree) AS net FROM trees) AS trees
        LEFT JOIN limits ON limits.tree = trees.tree AND name = 'cost' ORDER BY at_least_nanos DESC""",
    "cost_by_run": _cost_by("run"),
    "cost_by_unit": _cost_by("unit"),
    "cost_by_model": _cost_by("model", reaches="sums.family IN (SELECT value FROM json_each(families))"),
    "cost_by_day": _cost_by(
        "day", "substr(at, 1, 10)", "name BETWEEN substr(first_at, 1, 10) AND substr(last_at, 1, 10)"
    ),
}


def create(db: Database) -> None:
    for name, table in TABLES.items():
        db.table(name).create(table.columns, pk=table.key)
    for name, column in (("spends", "at"), ("interventions", "at"), ("trees", "last_at"), ("flags", "last_at")):
        db.table(name).create_index([column])
    for column in ("stopped_by", "unreadable"):
        db.execute(f"CREATE INDEX trees_with_{column} ON trees (tree) WHERE {column} IS NOT NULL")
    db.execute("CREATE INDEX spends_of_call ON spends (call, tree) WHERE call IS NOT NULL")
    db.execute("CREATE INDEX spends_of_subagent ON spends (tree, subagent) WHERE subagent IS NOT NULL")
    db.execute("CREATE INDEX spends_relayed ON spends (tree, call_id) WHERE in_full")
    db.table("_settled").create({"tree": str, "run": str, "owner": str, "labels": str}, pk=("tree", "run"))
    db.table("_billed").create({"call": str, "tree": str, "provider": str}, pk=("call", "tree"))
    db.table("_folds").create({"tree": str, "state": bytes}, pk="tree")
    db.table("_imports").create({"tree": str, "first_seq": int, "last_seq": int, "at": str}, pk=("tree", "first_seq"))
    db.table("_histories").create({"tree": str, "seq": int, "fingerprint": int}, pk="tree")
    db.table("_position").create(dict.fromkeys(("id", "stamp", "position", "checksum"), int), pk="id")
    for name, sql in VIEWS.items():
        db.create_view(name, sql)
