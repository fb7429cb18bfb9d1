"""How many trees are in each state, how many wait, and how many costs are unknown."""

from datetime import datetime
from typing import NamedTuple

from sqlite_utils import Database

from projections.projector import each_tree, unreadable_trees
from projections.reports.caps import CapsNow
from projections.reports.settled import unsettled_trees


class Tally(NamedTuple):
    states: dict[str, int]
    waiting: int
    unknown: int


def tally(db: Database, caps: CapsNow, now: datetime) -> Tally:
    """Only trees that are stopped or unsettled are loaded, and only one at a time."""
    unreadable = unreadable_trees(db)
    stopped = {name for (name,) in db.execute("SELECT tree FROM trees WHERE stopped_by IS NOT NULL")}
    waiting, unknown = 0, len(unreadable) + bool(caps.unreadable)
    for tree in each_tree(db, (stopped | unsettled_trees(db)) - unreadable.keys()):
        waiting += caps.situation(tree, now).waits
        # Not the flags table: a hold that expires becomes an unknown cost with no event to say so.
        unknown += len(tree.flags(now))
    return Tally(dict(db.execute("SELECT state, count(*) FROM trees GROUP BY state")), waiting, unknown)
