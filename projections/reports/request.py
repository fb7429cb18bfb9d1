"""What `runtab report` is asked for, and the report that answers it."""

from dataclasses import replace
from typing import NamedTuple

from sqlite_utils import Database

from ledger.views.tables import Table
from projections.projector import load_trees
from projections.queries.caps import CapsNow
from projections.queries.query import Query
from projections.queries.scope import Scope, unmatched_labels
from projections.queries.spending import spending
from projections.reports.document import Report
from projections.reports.fleet import fleet_report
from projections.reports.interventions import all_cap_changes, interventions_sheet, made_by_agents
from projections.reports.run import run_report
from projections.reports.statement import statement

BY_CAP, BY_RAISE = "cap", "raise"  # each has a sheet of its own, and groups no costs


class ReportRequest(NamedTuple):
    query: Query
    scope: Scope
    root: str | None = None  # one tree, or else the fleet
    sheet: str | None = None  # BY_CAP or BY_RAISE


def report_for(db: Database, asked: ReportRequest, caps: CapsNow) -> Report:
    root, scope = asked.root, asked.scope
    report = run_report(db, root, scope, asked.query.by, caps) if root else _with_caps(db, asked, caps)
    notes = Table("notes", "Nothing was counted", ("note",), [[note] for note in unmatched_labels(db, scope)])
    report = replace(report, facts=report.facts | made_by_agents(report.tables), tables=[notes, *report.tables])
    if asked.sheet != BY_RAISE:
        return report
    trees = load_trees(db, [root]) if root else spending(db, scope).trees
    return replace(report, breakdown=interventions_sheet(db, trees, scope))


def _with_caps(db: Database, asked: ReportRequest, caps: CapsNow) -> Report:
    """The fleet's report, with the caps' statement if it is for some dates."""
    query = asked.query
    fleet = fleet_report(db, asked.scope, query.by, caps)
    if not (any(query.window) or asked.sheet == BY_CAP):
        return replace(fleet, tables=[*fleet.tables, all_cap_changes(db)])
    tables, sheet = statement(db, query.window, asked.scope)
    if asked.sheet == BY_CAP or (query.month and sheet.rows and not query.by):
        fleet = replace(fleet, breakdown=sheet)
    if query.month:
        return replace(fleet, title=f"Statement for {query.month}", tables=[*tables, *fleet.tables])
    return replace(fleet, tables=[*fleet.tables, *tables])
