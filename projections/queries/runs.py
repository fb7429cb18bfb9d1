"""Lists of runs: all of them, or those that match a search."""

import json
from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple
from unicodedata import combining, normalize

from sqlite_utils import Database

from ledger.engine.boundary import BACKFILLED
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

# A backfilled tree is recorded long after its work, so it goes by its spending.
_LAST_ACTIVE = f"""
    coalesce(iif(outcome = '{BACKFILLED}', (SELECT max(at) FROM spends WHERE tree = trees.tree), NULL), last_at)"""
_LISTED = f"""
    SELECT tree, state, unreadable, {_LAST_ACTIVE} AS at FROM trees
    WHERE :state IN ('', state) AND (:found IS NULL OR tree IN (SELECT value FROM json_each(:found)))
    ORDER BY at DESC, tree"""
_SEARCHED = """
    SELECT tree, group_concat(text, ' ') FROM (
        SELECT tree, printf('%s %s %s', tree, state, outcome) AS text FROM trees
        UNION ALL SELECT tree, printf('%s %s %s', run, repo, spec) FROM runs
        UNION ALL SELECT DISTINCT tree, name || '=' || value FROM labels
        UNION ALL SELECT tree, who FROM trees CROSS JOIN timeline USING (tree) WHERE timeline.seq = 1
        UNION ALL SELECT DISTINCT tree, model FROM spends)
    GROUP BY tree"""
_LIFETIME = f"""
    SELECT min(at, coalesce((SELECT min(at) FROM spends WHERE tree = trees.tree), at)), {_LAST_ACTIVE}
    FROM trees JOIN timeline USING (tree) WHERE tree = ? AND timeline.seq = 1"""


class Match(NamedTuple):
    name: str
    state: str
    standing: Standing | None  # an unreadable tree has none
    last_active: datetime | None


def find_runs(db: Database, now: datetime, search: str, state: str, page: int) -> tuple[list[Match], Paging]:
    """Each word must be in a name, repo, spec, label, user, model, state or outcome of the tree."""
    found = json.dumps(_with_words(db, now, words)) if (words := _folded(search).split()) else None
    rows, paging = paged(db, _LISTED, {"found": found, "state": state}, page)
    standings = _standings(db, now, [row["tree"] for row in rows if not row["unreadable"]])
    return [
        Match(row["tree"], row["state"], standings.get(row["tree"]), row["at"] and datetime.fromisoformat(row["at"]))
        for row in rows
    ], paging


def _with_words(db: Database, now: datetime, words: list[str]) -> list[str]:
    # No table has the words for a stopped tree, such as "resumable", since they change with the time.
    states = {name: run.state.words for name, run in _standings(db, now, stopped_trees(db)).items()}
    texts = ((tree, _folded(f"{text} {states.get(tree, '')}")) for tree, text in db.execute(_SEARCHED))
    return [tree for tree, text in texts if all(word in text for word in words)]


def _folded(text: str) -> str:
    """Without case or accents. SQLite's own `lower` knows only ASCII."""
    text = normalize("NFKD", text).casefold()
    return text if text.isascii() else "".join(letter for letter in text if not combining(letter))


def _standings(db: Database, now: datetime, names: list[str]) -> dict[str, Standing]:
    return {tree.name: Standing(tree, now, situation(tree, now)) for tree in each_tree(db, names)}


def lifetime(db: Database, tree: str) -> tuple[datetime, datetime]:
    """When its work began, and when it was last active. Spending may be older than the run that recorded it."""
    began, last = db.execute(_LIFETIME, [tree]).fetchone()
    return datetime.fromisoformat(began), datetime.fromisoformat(last)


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
    return {
        tree.name
        for tree in each_tree(db, stopped_trees(db))
        if standing(tree, now, caps.balances, caps.freeze).is_freed
    }
