"""What the money bought: finished tasks and landed runs, and what went on neither."""

import json
from collections.abc import Callable, Iterator

from sqlite_utils import Database

from ledger.common.money import ZERO, round_up
from ledger.rules.budget.state import Tree
from ledger.views.advice import FAILURES
from ledger.views.descriptions import counted
from ledger.views.tables import Cell, Table
from ledger.views.totals import Total, part_of, summed, unknown_if
from projections.queries.spending import Slice, Spending, slices, total

_FINISHED = "SELECT tree, part, sum(tasks) FROM finished WHERE at >= ? AND at < ? GROUP BY tree, part"
_CLOSED = """
    SELECT tree FROM timeline WHERE tree IN (SELECT value FROM json_each(?))
        AND type = 'run.closed' AND at >= ? AND at < ?"""
_COLUMNS = "name", "what", "count", "over", "cost", "share"
Figure = list[Cell]


def bought_table(db: Database, spent: Spending, *, of_one_run: bool = False) -> Table:
    """A figure that the log has no grounds for is left out."""
    rows = [*_finished_task(db, spent), *(() if of_one_run else _by_outcome(db, spent)), *_cache_misses(spent)]
    return Table("bought", "What the money bought", _COLUMNS, rows, json_only=["name", "count"], people_only=["over"])


def _finished_task(db: Database, spent: Spending) -> Iterator[Figure]:
    """All that was spent on plans whose progress is known, for each task that was finished in that time."""
    if "task" in spent.scope.filters:  # the other tasks' cost would be missing
        return
    parts = {_part(piece) for piece in spent.pieces if _has_progress(piece)}
    finished = db.execute(_FINISHED, spent.scope.window)
    if count := sum(max(0, tasks) for tree, part, tasks in finished if (tree, part) in parts):
        cost = total([piece for piece in spent.pieces if _part(piece) in parts]) + unknown_if(spent.unreadable)
        yield ["finished_task", "A finished task", count, counted(count, "task"), _each(cost, count), None]


def _part(piece: Slice) -> tuple[str, int]:
    return piece.tree.name, piece.tree.runs[piece.run].part


def _has_progress(piece: Slice) -> bool:
    _, part = _part(piece)
    return part in piece.tree.plans or piece.tree.parts[part].done > 0


def _by_outcome(db: Database, spent: Spending) -> Iterator[Figure]:
    yield from _landed_run(db, spent)
    yield from _on_runs(spent, "abandoned", "Abandoned or failed runs", _was_abandoned)
    yield from _on_runs(spent, "failed_review", "Runs that failed review", _failed_review)


def _landed_run(db: Database, spent: Spending) -> Iterator[Figure]:
    """The runs that landed in that time, each with what it had spent before it too."""
    names = json.dumps([name for name, tree in spent.trees.items() if tree.outcome == "landed"])
    if landed := {name: spent.trees[name] for (name,) in db.execute(_CLOSED, [names, *spent.scope.window])}:
        cost = total(slices(db, landed, spent.scope._replace(since=None, until=None))) + unknown_if(spent.unreadable)
        yield ["landed_run", "A landed run", len(landed), counted(len(landed), "run"), _each(cost, len(landed)), None]


def _failed_review(tree: Tree) -> bool:
    return tree.passed.get("review") is False and tree.outcome != "landed"


def _was_abandoned(tree: Tree) -> bool:
    return tree.outcome in ("abandoned", *FAILURES) and not _failed_review(tree)


def _on_runs(spent: Spending, name: str, what: str, is_one: Callable[[Tree], bool]) -> Iterator[Figure]:
    if pieces := [piece for piece in spent.pieces if is_one(piece.tree)]:
        count, unread = len({piece.tree.name for piece in pieces}), unknown_if(spent.unreadable)
        cost, rest = total(pieces) + unread, total([piece for piece in spent.pieces if not is_one(piece.tree)]) + unread
        yield [name, what, count, counted(count, "run"), cost, part_of(cost, rest)]


def _cache_misses(spent: Spending) -> Iterator[Figure]:
    """Whatever is unknown could have been lost too."""
    whole, is_unpriced = spent.cost, sum(piece.unpriced_misses for piece in spent.pieces) > 0
    lost = summed([Total(piece.missed) for piece in spent.pieces])
    if lost.at_least or is_unpriced:
        lost += Total(unknowns=whole.unknowns) + unknown_if(is_unpriced)
        rest = Total(max(whole.at_least - lost.at_least, ZERO), whole.unknowns)
        yield ["cache_misses", "Lost to cache misses", None, None, lost, part_of(lost, rest)]


def _each(cost: Total, count: int) -> Total:
    unknowns = (each._replace(margin=each.margin and round_up(each.margin / count)) for each in cost.unknowns)
    return Total(round_up(cost.at_least / count), frozenset(unknowns))
