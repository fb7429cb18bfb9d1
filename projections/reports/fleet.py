"""The morning report: what happened to a fleet, with what needs a person first."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from datetime import datetime, timedelta

from sqlite_utils import Database

from ledger.rules.budget.state import Tree
from ledger.rules.caps.freezes import lifting
from ledger.rules.policy.rules import message_of
from ledger.views.advice import is_stopped, situation
from ledger.views.descriptions import counted
from ledger.views.plan_notes import outsized_note
from ledger.views.tables import Cell, Table
from ledger.views.totals import share, unknown_if
from projections.projector import unreadable_cap_change
from projections.queries.caps import CapsNow
from projections.queries.notices import notices
from projections.queries.scope import Scope
from projections.queries.spending import (
    Slice,
    Spending,
    counted_elsewhere,
    grouped,
    matching_trees,
    spent,
    total,
)
from projections.queries.standing import RESUMABLE, standing, state_of, stopped_trees
from projections.reports.bought import bought_table
from projections.reports.document import Report
from projections.reports.interventions import fleet_interventions
from projections.reports.late import late_entries, recorded_late
from projections.reports.sections import (
    bounded_costs,
    caps_table,
    cost_table,
    labels_of,
    unknown_costs,
    unreadable_caps,
)
from projections.rows import UNREADABLE

SILENT_AFTER = timedelta(minutes=30)
MOST_SHOWN = 10
_STOPPED = "run", "state", "why", "labels", "cost", "limit", "last_event", "situation", "outcome"
_WAITING = "run", "why", "labels", "situation", "to_go_on", "cap_resets"


def fleet_report(db: Database, covered: Spending, by: Sequence[str], caps: CapsNow) -> Report:
    # An unreadable tree is in every report, since the times and labels of its later events are unknown too.
    (scope, chosen, pieces, unreadable), now = covered, covered.scope.now
    trees = {name: tree for name, tree in chosen.items() if name not in unreadable}
    stopped, waiting = stopped_tables(db, trees, scope, caps)
    silent, unknown = _silent(trees, now), unknown_costs(list(trees.values()), now)
    unread = [(name, row["seq"] + 1, f"cannot be read: {row['unreadable']}", None) for name, row in unreadable.items()]
    unknown = replace(unknown, rows=[*unread, *unknown.rows])
    costs = cost_table(pieces, by or ["day"], scope, unreadable)
    facts: dict[str, Cell] = {
        "cost": total(pieces) + unknown_if(unreadable),
        **recorded_late(pieces),
        "run_trees": len(trees) + len(unreadable),
        "stopped": len(stopped.rows),
        "waiting": len(waiting.rows),
        "silent": len(silent.rows),
        "unknown_costs": len(unknown.rows),
    }
    top = _top_spenders(pieces, unreadable, now)
    top, graces = (with_freed(table, stopped) for table in (top, _graces(trees, now)))
    bad_change = unreadable_cap_change(db)
    why_unreadable = bad_change["reason"] if bad_change else caps.unreadable
    shown = caps.shown_with(trees.values(), only_theirs=bool(scope.filters))
    standing = caps_table(shown, caps.member), unreadable_caps(why_unreadable)
    changed = [*([late_entries(db, pieces)] if scope.until else []), *fleet_interventions(db, chosen, scope)]
    budgets = _outsized(trees), graces, top, bought_table(db, covered), _plans(trees, now)
    urgent = _freezes(caps), waiting, _notices(db, trees, scope)
    tables = [*urgent, *standing, *changed, stopped, silent, unknown, bounded_costs(trees.values(), now), *budgets]
    return Report(
        "Morning report", scope.describe(), scope.zone, facts, [costs, *tables] if by else [*tables, costs], costs
    )


def _freezes(caps: CapsNow) -> Table:
    rows = [(each.scope, each.at, each.by, each.reason, lifting(each)) for each in caps.freezes]
    return Table("freezes", "Freezes in force", ("frozen", "since", "who", "why", "to_lift_it"), rows)


def _notices(db: Database, trees: Mapping[str, Tree], scope: Scope) -> Table:
    rows = [
        (each.tree, each.at, each.rule, each.mode, each.what, spent(tree, scope.now), state_of(tree))
        for each in notices(db, scope)
        if (tree := trees.get(each.tree))
    ]
    return Table("notices", "Worth a look", ("run", "when", "rule", "mode", "what", "cost", "state"), rows)


def _silent(trees: Mapping[str, Tree], now: datetime) -> Table:
    rows = [
        (
            name,
            tree.at,
            (now - tree.at) // timedelta(minutes=1),
            spent(tree, now),
            labels_of(tree),
            situation(tree, now).words,
        )
        for name, tree in trees.items()
        if tree.phase == "open" and not tree.owner.first_use and now - tree.at >= SILENT_AFTER
    ]
    return Table(
        "silent", "Open, but silent", ("run", "last_event", "minutes_silent", "cost", "labels", "situation"), rows
    )


def _outsized(trees: Mapping[str, Tree]) -> Table:
    rows = [(name, note) for name, tree in trees.items() if (note := outsized_note(tree))]
    return Table("outsized_plans", "Very large plans", ("run", "note"), rows)


def _graces(trees: Mapping[str, Tree], now: datetime) -> Table:
    rows = [
        (name, _ending(tree), spent(tree, now), tree.limits.cost, tree.grace.ceilings.cost, tree.outcome)
        for name, tree in trees.items()
        if tree.grace
    ]
    columns = "run", "state", "cost", "limit", "ceiling", "outcome"
    return Table("graces", "Needed the grace", columns, rows, json_only=["outcome"])


def _ending(tree: Tree) -> Cell:
    return tree.outcome if tree.outcome and tree.phase == "closed" else state_of(tree)


def _top_spenders(pieces: list[Slice], unreadable: Collection[str], now: datetime) -> Table:
    rows = []
    for group in grouped(pieces, lambda piece: piece.tree.name).values():
        tree, cost = group[0].tree, total(group)
        state, limit = (UNREADABLE, None) if tree.name in unreadable else (state_of(tree), tree.limits.cost)
        # The limit is the whole tree's, whatever part of its cost the report covers.
        whole = spent(tree, now)
        is_part = whole.at_least != total([piece.whole() for piece in group]).at_least
        figures = counted_elsewhere(group), whole if is_part and limit else None, limit, share(whole, limit)
        rows.append((tree.name, state, cost, *figures, labels_of(tree), tree.outcome))
    rows.sort(key=lambda row: -row[2].at_least)
    columns = "run", "state", "cost", "counted_elsewhere", "whole_cost", "limit", "used", "labels", "outcome"
    return Table("top_spenders", "Top spenders", columns, rows, most_shown=MOST_SHOWN, json_only=["outcome"])


def _plans(trees: Mapping[str, Tree], now: datetime) -> Table:
    rows = []
    for name, tree in trees.items():
        if planned := [part for part in tree.parts if part.tasks is not None]:
            given, used = tree.settings.total(part.limits for part in tree.parts).cost, spent(tree, now)
            tasks, criteria = sum(p.tasks or 0 for p in planned), sum(p.criteria or 0 for p in planned)
            rows.append((name, tasks, sum(p.done for p in planned), criteria, given, used, share(used, given)))
    rows.sort(key=lambda row: -(row[-1].percent if row[-1] else 0))
    columns = "run", "tasks", "done", "criteria", "given", "cost", "used"
    return Table("plans", "What plans were given, and used", columns, rows, most_shown=2 * MOST_SHOWN)


def stopped_tables(db: Database, active: Mapping[str, Tree], scope: Scope, caps: CapsNow) -> tuple[Table, Table]:
    """Stopped has the window's trees. Waiting has every tree that waits now, however long ago it stopped.

    It also has the window's trees whose command failed.
    """
    stopped: list[list[Cell]] = []
    waiting: list[list[Cell]] = []
    failed: list[list[Cell]] = []
    freed: list[list[Cell]] = []
    others = 0
    for tree in matching_trees(db, stopped_trees(db), scope):
        name, labels, run = tree.name, labels_of(tree), standing(tree, scope.now, caps.balances, caps.freeze)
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
