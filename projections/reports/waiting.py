"""The morning report's stopped runs: those that wait for a person, and those that only need to be resumed."""

from collections.abc import Mapping
from dataclasses import replace

from sqlite_utils import Database

from ledger.rules.budget.state import Tree
from ledger.rules.policy.rules import message_of
from ledger.views.advice import is_stopped
from ledger.views.descriptions import counted
from ledger.views.tables import Cell, Table
from projections.projector import each_tree
from projections.queries.caps import CapsNow
from projections.queries.scope import Scope, labelled
from projections.queries.standing import RESUMABLE, standing, stopped_trees
from projections.reports.sections import labels_of

_STOPPED = "run", "state", "why", "labels", "cost", "limit", "last_event", "situation", "outcome"
_WAITING = "run", "why", "labels", "situation", "to_go_on", "cap_resets"


def stopped_tables(db: Database, active: Mapping[str, Tree], scope: Scope, caps: CapsNow) -> tuple[Table, Table]:
    """Stopped has the window's trees. Waiting has every tree that waits now, however long ago it stopped.

    It also has the window's trees whose command failed.
    """
    stopped: list[list[Cell]] = []
    waiting: list[list[Cell]] = []
    failed: list[list[Cell]] = []
    freed: list[list[Cell]] = []
    others = 0
    for tree in each_tree(db, labelled(db, stopped_trees(db), scope)):
        name, labels, run = tree.name, labels_of(tree), standing(tree, scope.now, caps.balances)
        words, waits = run.situation.words, run.situation.waits
        if not (tree.stopped_by and is_stopped(tree)):
            if waits or name in active:
                failed.append([name, tree.outcome, labels, words, run.steps, run.cap_resets])
            continue
        why = message_of(tree.stopped_by.hits)
        row: list[Cell] = [name, tree.phase, why, labels, run.spent, tree.limits.cost, tree.at, words, tree.outcome]
        if name in active:
            stopped.append(row)
        if waits:
            waiting.append([name, why, labels, words, run.steps, run.cap_resets])
        elif name in active:
            freed.append(row)
        else:
            others += 1
    waiting += failed
    note = f"Outside this period: {counted(others, 'more run')} to resume." if others else ""
    return (
        Table(
            "stopped",
            "Stopped, and free to go on",
            _STOPPED,
            stopped,
            empty=note,
            note=note,
            json_only=["state", "why", "outcome"],
            for_people=freed,
        ),
        Table("waiting", "Waiting for a person", _WAITING, waiting, "Nothing waits for a person.", json_only=["why"]),
    )


def with_freed(table: Table, stopped: Table) -> Table:
    """A table that begins with a run and its state. People are not told "escalated" of a run that may go on."""
    freed = {row[0] for row in stopped.for_people or ()}
    return replace(table, for_people=[[row[0], RESUMABLE, *row[2:]] if row[0] in freed else row for row in table.rows])
