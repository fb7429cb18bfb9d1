"""The morning report's stopped runs: those that wait for a person, and those that only need to be resumed."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime

from sqlite_utils import Database

from ledger.rules.budget.state import Tree
from ledger.rules.policy.rules import message_of
from ledger.views.advice import FAILURES, is_stopped, only_landing_waits, state_text
from ledger.views.descriptions import counted
from ledger.views.tables import Cell, State, Table
from projections.projector import each_tree
from projections.reports.caps import CapsNow
from projections.reports.costs import Scope, spent
from projections.reports.labels import labelled, labels_of

RESUMABLE = "resumable"
FAILED_TREES = f"outcome IN {FAILURES} AND state != 'closed'"
_STOPPED = "run", "state", "why", "labels", "cost", "limit", "last_event", "situation", "outcome"
_WAITING = "run", "why", "labels", "situation", "to_go_on", "cap_resets"


def state_of(tree: Tree) -> State:
    held = ", landing waits" if tree.outcome and only_landing_waits(tree) else ""
    return State(tree.phase, state_text(tree.phase, tree.outcome) + held)


def stopped_tables(db: Database, active: Mapping[str, Tree], scope: Scope, caps: CapsNow) -> tuple[Table, Table]:
    """Stopped has the window's trees. Waiting has every tree that waits now, however long ago it stopped.

    It also has the window's trees whose command failed.
    """
    names = list(labelled(db, _stopped_trees(db), scope))
    stopped: list[list[Cell]] = []
    waiting: list[list[Cell]] = []
    freed: list[list[Cell]] = []
    for tree in each_tree(db, names):
        name = tree.name
        assert tree.stopped_by
        now, way = caps.standing(tree, scope.now)
        said: list[Cell] = [message_of(tree.stopped_by.hits), labels_of(tree)]
        row = [name, tree.phase, *said, spent(tree, scope.now), tree.limits.cost, tree.at, now.words, tree.outcome]
        if name in active:
            stopped.append(row)
        if now.waits:
            waiting.append([name, *said, now.words, *way])
        elif name in active:
            freed.append(row)
    others = len(names) - len(waiting) - len(freed)
    failed = [name for (name,) in db.execute(f"SELECT tree FROM trees WHERE {FAILED_TREES} ORDER BY tree")]
    for tree in each_tree(db, list(labelled(db, failed, scope))):
        now, way = caps.standing(tree, scope.now)
        if not is_stopped(tree) and (now.waits or tree.name in active):
            waiting.append([tree.name, tree.outcome, labels_of(tree), now.words, *way])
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


def resumable(db: Database, caps: CapsNow, now: datetime) -> set[str]:
    return {tree.name for tree in each_tree(db, _stopped_trees(db)) if not caps.situation(tree, now).waits}


def _stopped_trees(db: Database) -> list[str]:
    return [name for (name,) in db.execute("SELECT tree FROM trees WHERE stopped_by IS NOT NULL ORDER BY tree")]
