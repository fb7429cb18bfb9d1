"""What `runtab report` is asked for, and the report that answers it."""

from dataclasses import replace
from typing import Literal, NamedTuple, get_args

from sqlite_utils import Database

from ledger.views.tables import Table
from ledger.views.totals import Total
from projections.as_of import AsOf
from projections.projector import fingerprint_of, load_trees
from projections.queries.caps import CapsNow
from projections.queries.query import Query
from projections.queries.scope import Scope, unmatched_labels
from projections.queries.spending import spending, unmatched
from projections.reports.document import Report
from projections.reports.fleet import fleet_report
from projections.reports.interventions import all_cap_changes, interventions_sheet, made_by_agents, token_changes
from projections.reports.run import run_report
from projections.reports.statement import statement

NOTES = "notes"
Sheet = Literal["cap", "raise"]  # for `--by`: each has a sheet of its own, and groups no costs
SHEETS: tuple[Sheet, ...] = get_args(Sheet)
BY_CAP, BY_RAISE = SHEETS


class ReportRequest(NamedTuple):
    query: Query
    scope: Scope
    root: str | None = None  # one tree, or else the fleet
    sheet: Sheet | None = None


def report_for(db: Database, asked: ReportRequest, caps: CapsNow) -> Report:
    root, scope = asked.root, asked.scope
    report = run_report(db, root, scope, asked.query.by, caps) if root else _with_caps(db, asked, caps)
    why = unmatched(db, scope) if report.facts["cost"] == Total() else unmatched_labels(db, scope)
    notes = Table(NOTES, "Nothing was counted", ("note",), [[note] for note in why])
    report = replace(report, facts=report.facts | made_by_agents(report.tables), tables=[notes, *report.tables])
    if asked.query.month:
        report = _stamped(report, AsOf(scope.now, fingerprint_of(db)))
    if asked.sheet != BY_RAISE:
        return report
    trees = load_trees(db, [root]) if root else spending(db, scope).trees
    return replace(report, breakdown=interventions_sheet(db, trees, scope))


def _stamped(report: Report, as_of: AsOf) -> Report:
    note = "To make it again exactly, give the same command with this after --as-of."
    made = Table("made", "When this statement was made", ("as_of",), [[str(as_of)]], note=note)
    facts = {**report.json_facts, "as_of": str(as_of)}
    return replace(report, tables=[*report.tables, made], json_facts=facts, as_of=str(as_of))


def _with_caps(db: Database, asked: ReportRequest, caps: CapsNow) -> Report:
    """The fleet's report, with the caps' statement if it is for some dates."""
    query, covered = asked.query, spending(db, asked.scope)
    fleet = fleet_report(db, covered, query.by, caps)
    if not query.filters:
        fleet = replace(fleet, tables=[*fleet.tables, token_changes(db, asked.scope)])
    if not (any(query.window) or asked.sheet == BY_CAP):
        changes = all_cap_changes(db)
        return replace(fleet, tables=[*fleet.tables, _of_caps_in(fleet, changes) if query.filters else changes])
    tables, sheet = statement(db, query.window, covered)
    if asked.sheet == BY_CAP:
        fleet = replace(fleet, breakdown=sheet)
    if query.month:
        return replace(fleet, title=f"Statement for {query.month}", tables=[*tables, *fleet.tables])
    return replace(fleet, tables=[*fleet.tables, *tables])


def _of_caps_in(report: Report, changes: Table) -> Table:
    caps = [cap for table in report.tables if table.key == "caps" for cap in table.records()]
    shown = {(cap["cap"], value) for cap in caps for value in (None, cap["value"])}
    pairs = zip(changes.rows, changes.records(), strict=True)
    return replace(changes, rows=[row for row, change in pairs if (change["cap"], change["value"]) in shown])
