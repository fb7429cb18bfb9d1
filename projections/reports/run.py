"""The report on one run tree."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from decimal import Decimal

from sqlite_utils import Database

from ledger.rules.budget.limits import LIMITS
from ledger.rules.budget.state import Tree
from ledger.rules.policy.rules import message_of
from ledger.views.advice import is_stopped
from ledger.views.status import Status, status
from ledger.views.status_text import touched_limits
from ledger.views.subagents import MAIN
from ledger.views.tables import Cell, Labels, Nested, Table
from ledger.views.totals import Total, share
from projections.projector import load_tree
from projections.queries.caps import CapsNow
from projections.queries.runs import lifetime, lineage
from projections.queries.scope import Scope
from projections.queries.spending import Slice, Spending, counted_elsewhere, grouped, slices, spent, total
from projections.queries.standing import Standing, standing, state_of
from projections.reports.bought import bought_table
from projections.reports.charts import run_chart
from projections.reports.document import Report
from projections.reports.interventions import approvals, raises
from projections.reports.sections import bounded_costs, caps_table, cost_table, unknown_costs, unreadable_caps
from projections.reports.timeline import timeline
from projections.rows import from_nanos

_WITHIN = "tree = ? AND at >= ? AND at < ?"
_RUN_COLUMNS = "run", "repo", "spec", "cost", "tokens", "own_labels"
_STOPS = """
    SELECT min(at), why, count(*), max(at) FROM decisions WHERE tree = ? AND decision != 'ALLOW'
    GROUP BY why ORDER BY min(seq)"""
_NOTE = "A shortened call was sent with a lower cap on its output, so its answer may have been cut short."


def run_report(db: Database, root: str, scope: Scope, by: Sequence[str], caps: CapsNow) -> Report:
    tree = load_tree(db, root)
    view, pieces = status(tree, root, scope.now), [piece.whole() for piece in slices(db, {root: tree}, scope)]
    elsewhere = counted_elsewhere(pieces)
    decisions = db.table("decisions")
    run = standing(tree, scope.now, caps.balances, caps.freeze)
    facts: dict[str, Cell] = {
        "cost": total(pieces),
        **({"counted_elsewhere": elsewhere} if elsewhere else {}),
        **(_whole(tree, scope.now) if scope.since or scope.until or scope.filters else {}),
        "limit": tree.limits.cost or "uncapped",
        **({"reserved": view.cost.reserved} if view.cost.reserved else {}),
        "state": state_of(tree),
        **({"next": "resume the agent, if it has exited"} if run.is_freed else {}),
        **({"outcome": tree.outcome} if tree.outcome and tree.phase == "closed" else {}),
        "minutes": view.used.minutes,
        "checks": decisions.count_where("tree = ?", [root]),
        "stops": decisions.count_where("tree = ? AND decision != 'ALLOW'", [root]),
    }
    costs = [cost_table(pieces, names, scope) for names in ([by] if by else _usual_groupings(pieces))]
    tables = [
        *_situation(run),
        _about(db, tree),
        _stops(db, tree),
        unknown_costs([tree], scope.now),
        _limits(tree, view),
        bounded_costs([tree], scope.now),
        _limited_calls(db, tree, scope),
        caps_table(caps.covering(tree), caps.member),
        unreadable_caps(caps.unreadable),
        Table("runs", "Run tree", _RUN_COLUMNS, list(_runs(tree, pieces)), most_shown=200),
        *costs,
        bought_table(db, Spending(scope, {root: tree}, pieces, {}), of_one_run=True),
        raises(db, tree),
        approvals(db, tree),
        timeline(db, tree, scope),
    ]
    main = costs[0] if by else cost_table(pieces, ["run"], scope)
    drawn, outcome = run_chart(db, tree, scope), {"outcome": tree.outcome}
    return Report(root, scope.describe(), scope.zone, facts, tables, main, drawn, json_facts=outcome)


def _usual_groupings(pieces: list[Slice]) -> list[list[str]]:
    tasks = [["task"]] if any(piece.task for piece in pieces) else []
    subagents = [["agent_type"]] if any(piece.agent_type not in (None, MAIN) for piece in pieces) else []
    return [["unit"], ["model"], *tasks, *subagents]


def _whole(tree: Tree, now: datetime) -> dict[str, Cell]:
    """The limit is the whole tree's, so a part of the cost cannot be set against it."""
    cost = spent(tree, now)
    return {"whole_cost": cost, **({"used": share(cost, tree.limits.cost)} if tree.limits.cost else {})}


def _situation(run: Standing) -> list[Table]:
    tree, found, way_on = run.tree, run.situation, (run.steps, run.cap_resets)
    stopped = [(message_of(tree.stopped_by.hits), found.words, *way_on)] if tree.stopped_by and is_stopped(tree) else []
    title, columns = "Stopped" if found.waits else "Where it stands", ("why", "situation", "to_go_on", "cap_resets")
    running = [[found.words]] if found.words and not stopped else []
    return [
        Table("stopped", title, columns, stopped, json_only=["why"]),
        Table("standing", "Where it stands", ["situation"], running),
    ]


def _about(db: Database, tree: Tree) -> Table:
    row: list[Cell] = [tree.owner.user, *lifetime(db, tree.name), Labels(tree.runs[tree.name].labels)]
    return Table("about", "About the run", ("user", "began", "last_active", "labels"), [row])


def _stops(db: Database, tree: Tree) -> Table:
    """Each cause, from the first on, even after the run has gone on or closed."""
    rows: list[list[Cell]] = [
        [datetime.fromisoformat(first), why, checks, datetime.fromisoformat(last) if checks > 1 else None]
        for first, why, checks, last in db.execute(_STOPS, [tree.name])
    ]
    return Table("stops", "Why it was stopped", ("first", "why", "checks", "last"), rows, most_shown=10)


def _limits(tree: Tree, view: Status) -> Table:
    rows: list[list[Cell]] = []
    for name in LIMITS:
        used = spent(tree, view.at) if name == "cost" else view.used[name]
        amount, limit = used if isinstance(used, Total) else Total(Decimal(used)), view.limits[name]
        ceiling = view.grace.ceilings[name] if view.grace else None
        rows.append([name, used, limit or "uncapped", share(amount, limit), ceiling])
    columns, touched = ("name", "used", "limit", "share", "grace_ceiling"), touched_limits(view)
    return Table("limits", "Limits", columns, rows, for_people=[row for row in rows if row[0] in touched])


def _runs(tree: Tree, pieces: list[Slice]) -> Iterator[list[Cell]]:
    by_run = grouped(pieces, lambda piece: piece.run)
    for name, depth in lineage(tree):
        member, own = tree.runs[name], by_run.get(name, [])
        part, inherited = tree.parts[member.part], tree.runs[member.parent or name].labels
        labels = Labels({key: value for key, value in member.labels.items() if inherited.get(key) != value})
        yield [Nested(name, depth), part.repo, part.spec, total(own), sum(piece.tokens for piece in own), labels]


def _limited_calls(db: Database, tree: Tree, scope: Scope) -> Table:
    """The latest come first, since they say why the run stopped."""
    rows: list[list[Cell]] = [
        [
            row["seq"],
            datetime.fromisoformat(row["at"]),
            row["run"],
            row["stage"],
            row["outcome"],
            from_nanos(row["most_nanos"]),
            from_nanos(row["held_nanos"]),
            row["why"],
        ]
        for row in db.table("limited_calls").rows_where(_WITHIN, [tree.name, *scope.window], order_by="seq DESC")
    ]
    columns = "seq", "at", "run", "stage", "call", "could_cost", "allowed", "why"
    return Table(
        "limited_calls", "Calls shortened or refused", columns, rows, most_shown=20, note=_NOTE, json_only=["seq"]
    )
