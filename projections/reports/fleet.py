"""The morning report: what happened to a fleet, with what needs a person first."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from datetime import datetime, timedelta

from sqlite_utils import Database

from ledger.budget.state import Tree
from ledger.policy.rules import message_of
from ledger.views.advice import explained
from ledger.views.descriptions import counted
from projections.projector import load_trees, unreadable_cap_change, unreadable_trees
from projections.reports.breakdown import breakdown
from projections.reports.caps import CapsNow, caps_table, unreadable_caps
from projections.reports.costs import Scope, Slice, counted_elsewhere, grouped, slices, total
from projections.reports.document import Cell, Report, Table, Total, share
from projections.reports.interventions import fleet_interventions
from projections.rows import UNREADABLE

SILENT_AFTER = timedelta(minutes=30)
MOST_SHOWN = 10
# Trees that were running in the window, or that spent in it, or may have.
_ACTIVE = """
    SELECT tree FROM trees JOIN timeline USING (tree) WHERE timeline.seq = 1 AND last_at >= :since AND at < :until
    UNION SELECT tree FROM spends WHERE at >= :since AND at < :until
    UNION SELECT tree FROM flags WHERE last_at >= :since AND first_at < :until
    ORDER BY 1"""


def fleet_report(db: Database, scope: Scope, by: Sequence[str], caps: CapsNow) -> Report:
    # An unreadable tree is in every report, since the times and labels of its later events are unknown too.
    unreadable, now = unreadable_trees(db), scope.now
    active = load_trees(db, active_trees(db, scope))
    chosen = {name: tree for name, tree in active.items() if any(scope.has_run(tree, run) for run in tree.runs)}
    pieces = slices(db, chosen, scope)
    trees = {name: tree for name, tree in chosen.items() if name not in unreadable}
    stopped, waiting = _stopped(trees, now, caps)
    if earlier := db.table("trees").count_where("stopped_by IS NOT NULL AND last_at < ?", scope.window[:1]):
        note = f"Still stopped from before this period: {counted(earlier, 'run')}. Leave out --since to see them."
        waiting = replace(waiting, note=note, empty=note)
    silent, unknown = _silent(trees, now), unknown_costs(list(trees.values()), now)
    unread = [(name, row["seq"] + 1, f"cannot be read: {row['unreadable']}") for name, row in unreadable.items()]
    unknown = replace(unknown, rows=[*unread, *unknown.rows])
    costs = breakdown(pieces, by or ["day"], scope, unreadable)
    facts: dict[str, Cell] = {
        "cost": total(pieces) + Total(known=not unreadable),
        "run_trees": len(trees) + len(unreadable),
        "stopped": len(stopped.rows),
        "waiting": len(waiting.rows),
        "silent": len(silent.rows),
        "unknown_costs": len(unknown.rows),
    }
    top = _top_spenders(pieces, unreadable)
    bad_change = unreadable_cap_change(db)
    why_unreadable = bad_change["reason"] if bad_change else caps.unreadable
    standing = caps_table(caps.shown_with(trees.values())), unreadable_caps(why_unreadable)
    changed = fleet_interventions(db, chosen, scope)
    tables = [waiting, *standing, *changed, stopped, silent, unknown, _graces(trees, now), top, _plans(trees, now)]
    return Report(
        "Morning report", scope.describe(), scope.zone, facts, [costs, *tables] if by else [*tables, costs], costs
    )


def active_trees(db: Database, scope: Scope) -> list[str]:
    since, until = scope.window
    return [row["tree"] for row in db.query(_ACTIVE, {"since": since, "until": until})]


def spent(tree: Tree, now: datetime) -> Total:
    return Total(tree.at_least, tree.cost_is_known(now))


def unknown_costs(trees: list[Tree], now: datetime) -> Table:
    rows = [(flag.run, flag.seq, explained(flag)) for tree in trees for flag in tree.flags(now)]
    return Table("unknown_costs", "Unknown costs", ("run", "seq", "reason"), rows)


def _stopped(trees: Mapping[str, Tree], now: datetime, caps: CapsNow) -> tuple[Table, Table]:
    stopped: list[list[Cell]] = []
    waiting: list[list[Cell]] = []
    for name, tree in trees.items():
        if tree.stopped_by:
            why = message_of(tree.stopped_by.hits)
            stopped.append([name, tree.phase, why, spent(tree, now), tree.limits.cost, tree.at])
            if (way := caps.way_on(tree, now)).steps.lines:
                waiting.append([name, why, *way])
    columns = "run", "why", "to_go_on", "cap_resets"
    return (
        Table("stopped", "Stopped", ("run", "state", "why", "cost", "limit", "last_event"), stopped, "No run stopped."),
        Table("waiting", "Waiting for a person", columns, waiting, "Nothing waits for a person."),
    )


def _silent(trees: Mapping[str, Tree], now: datetime) -> Table:
    rows = [
        (name, tree.at, (now - tree.at) // timedelta(minutes=1), spent(tree, now))
        for name, tree in trees.items()
        if tree.phase == "open" and now - tree.at >= SILENT_AFTER
    ]
    return Table("silent", "Open, but silent", ("run", "last_event", "minutes_silent", "cost"), rows)


def _graces(trees: Mapping[str, Tree], now: datetime) -> Table:
    rows = [
        (name, tree.outcome or tree.phase, spent(tree, now), tree.limits.cost, tree.grace.ceilings.cost)
        for name, tree in trees.items()
        if tree.grace
    ]
    return Table("graces", "Needed the grace", ("run", "state", "cost", "limit", "ceiling"), rows)


def _top_spenders(pieces: list[Slice], unreadable: Collection[str]) -> Table:
    rows = []
    for group in grouped(pieces, lambda piece: piece.tree.name).values():
        tree, cost = group[0].tree, total(group)
        state, limit = (UNREADABLE, None) if tree.name in unreadable else (tree.phase, tree.limits.cost)
        used = share(total([piece.whole() for piece in group]), limit)
        rows.append((tree.name, state, cost, counted_elsewhere(group), limit, used))
    rows.sort(key=lambda row: -row[2].at_least)
    columns = "run", "state", "cost", "counted_elsewhere", "limit", "used"
    return Table("top_spenders", "Top spenders", columns, rows, most_shown=MOST_SHOWN)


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
