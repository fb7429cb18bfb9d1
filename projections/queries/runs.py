"""The trees that match a search, the latest first."""

import json
from datetime import datetime
from typing import NamedTuple

from sqlite_utils import Database

from ledger.views.advice import situation
from projections.projector import load_trees
from projections.queries.paging import Paging, paged
from projections.queries.standing import Standing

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


class Found(NamedTuple):
    name: str
    state: str
    standing: Standing | None  # an unreadable tree has none


def find_runs(db: Database, now: datetime, search: str, state: str, page: int) -> tuple[list[Found], Paging]:
    """Each word must be in a name, repo, spec, label or user of the tree, or be a model that it used."""
    rows, paging = paged(db, _MATCHING, {"words": json.dumps(search.split()), "state": state}, page)
    trees = load_trees(db, [row["tree"] for row in rows if not row["unreadable"]])
    standings = {name: Standing(tree, now, situation(tree, now)) for name, tree in trees.items()}
    return [Found(row["tree"], row["state"], standings.get(row["tree"])) for row in rows], paging
