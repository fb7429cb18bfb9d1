"""How many trees are in each state, how many wait, how many costs are unknown, and what each model has cost."""

from collections import defaultdict
from datetime import datetime
from typing import NamedTuple

from sqlite_utils import Database

from ledger.views.totals import Total, Unknown, summed, unknown_if
from projections.breakdown import Doubt
from projections.projector import each_tree, unreadable_trees
from projections.reports.caps import CapsNow
from projections.reports.costs import Scope, slices
from projections.reports.settled import unsettled_trees
from projections.reports.waiting import FAILED_TREES
from projections.rows import from_nanos

# Dollars and their fractions are summed apart, so neither overflows.
_SPENT = "SELECT model, sum(net_nanos / 1000000000), sum(net_nanos % 1000000000) FROM spends GROUP BY 1"


class Tally(NamedTuple):
    states: dict[str, int]
    waiting: int
    unknown: int  # that nothing bounds
    by_model: dict[str | None, Total]


def tally(db: Database, caps: CapsNow, now: datetime) -> Tally:
    """Only trees that are stopped or unsettled are loaded, and only one at a time."""
    unreadable = unreadable_trees(db)
    stopped = {
        name for (name,) in db.execute(f"SELECT tree FROM trees WHERE stopped_by IS NOT NULL OR ({FAILED_TREES})")
    }
    waiting, unknown = 0, len(unreadable) + bool(caps.unreadable)
    costs: defaultdict[str | None, list[Total]] = defaultdict(list, {None: []} if unreadable else {})
    doubts: defaultdict[Doubt, set[Unknown]] = defaultdict(set)
    for model, dollars, nanos in db.execute(_SPENT):
        costs[model].append(Total(dollars + from_nanos(nanos)))
    for tree in each_tree(db, (stopped | unsettled_trees(db)) - unreadable.keys()):
        waiting += caps.situation(tree, now).waits
        # Not the flags table: a hold that expires becomes an unknown cost with no event to say so.
        flags = tree.flags(now)
        unknown += sum(flag.margin is None for flag in flags)
        for piece in slices(db, {tree.name: tree}, Scope(now)) if flags else ():
            costs[piece.model].append(Total(unknowns=piece.cost.unknowns))
            for doubt, each in piece.doubts:
                doubts[doubt._replace(span=None)].add(each)
    for doubt, unknowns in doubts.items():
        reach = Total(unknowns=frozenset(unknowns))
        for model in filter(doubt.reaches_model, costs) if doubt.families else ():
            costs[model].append(reach)
    by_model = {model: summed(parts) + unknown_if(unreadable) for model, parts in costs.items()}
    return Tally(dict(db.execute("SELECT state, count(*) FROM trees GROUP BY state")), waiting, unknown, by_model)
