"""How many trees are in each state, how many wait, how many costs are unknown, and what each model has cost."""

from datetime import datetime
from typing import NamedTuple

from sqlite_utils import Database

from ledger.views.totals import UNREAD, Total, Unknown
from projections.breakdown import Key, Place, Reach, breakdown
from projections.projector import each_tree, unreadable_trees
from projections.queries.caps import CapsNow
from projections.queries.scope import Scope
from projections.queries.spending import slices, unsettled_trees
from projections.queries.standing import standing, stopped_trees
from projections.rows import from_nanos

# Dollars and their fractions are summed apart, so neither overflows.
_SPENT = "SELECT model, sum(net_nanos / 1000000000), sum(net_nanos % 1000000000) FROM spends GROUP BY 1"


class FleetTally(NamedTuple):
    states: dict[str, int]
    waiting: int
    unknown: int  # that nothing bounds
    by_model: dict[str | None, Total]


def tally(db: Database, caps: CapsNow, now: datetime) -> FleetTally:
    """Only trees that are stopped or unsettled are loaded, and only one at a time."""
    unreadable = unreadable_trees(db)
    waiting, unknown = 0, len(unreadable) + bool(caps.unreadable)
    costs: dict[Key, Total] = {(model,): Total(whole + from_nanos(nanos)) for model, whole, nanos in db.execute(_SPENT)}
    unknowns: set[tuple[Place, Reach, Unknown]] = set()
    if unreadable:
        costs.setdefault((None,), Total())
        unknowns.add(((...,), Reach(), UNREAD))
    for tree in each_tree(db, {*stopped_trees(db), *unsettled_trees(db)} - unreadable.keys()):
        waiting += standing(tree, now, caps.balances, caps.freeze).situation.waits
        # Not the flags table: a hold that expires becomes an unknown cost with no event to say so.
        flags = tree.flags(now)
        unknown += sum(flag.margin is None for flag in flags)
        for piece in slices(db, {tree.name: tree}, Scope(now)) if flags else ():
            costs.setdefault((piece.model,), Total())
            unknowns |= {((piece.model,), reach._replace(span=None), each) for reach, each in piece.reaches}
    by_model = {model: cost for (model,), cost in breakdown(costs, unknowns, ["model"], None).items()}
    return FleetTally(dict(db.execute("SELECT state, count(*) FROM trees GROUP BY state")), waiting, unknown, by_model)
