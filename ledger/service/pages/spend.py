"""The spend page and its CSV. Their address is a `Query`, as `runtab report`'s options are."""

from dataclasses import replace
from datetime import UTC, date, datetime, time, timedelta
from typing import Any

from sqlite_utils import Database
from starlette.responses import Response

from ledger.common.calendar import PERIODS, zone_named
from ledger.common.errors import InvalidInput
from ledger.service.pages.drilling import breakdown, is_of_one_run, next_grouping, opened, other_breakdowns
from ledger.service.pages.rendering import HEADERS
from ledger.service.pages.visit import Visit
from projections.queries.query import Query
from projections.queries.scope import LABEL, Scope, only_tree, unmatched_labels
from projections.queries.spending import GROUPINGS, TEAM, Spending, borrowed_unknowns, spending, unmatched
from projections.reports.bought import bought_table
from projections.reports.charts import period_chart
from projections.reports.document import Report
from projections.reports.formats import as_csv
from projections.reports.sections import cost_table

MOST_OFFERED = 50
_LABELS = "SELECT name FROM labels GROUP BY name ORDER BY count(*) DESC, name LIMIT ?"


def spend(visit: Visit) -> dict[str, Any]:
    def answer(db: Database) -> dict[str, Any]:
        query = _asked(visit, db)
        spent = spending(db, scope := query.scope(visit.now, UTC))
        chart = period_chart(spent, next((by for by in query.by if by not in PERIODS), None))
        labels = [LABEL + name for (name,) in db.execute(_LABELS, [MOST_OFFERED]) if name != "project"]
        undated = replace(query.dropping(*PERIODS), since=None, until=None)
        return {
            "query": query,
            "undated": undated,
            "dates": _dates(scope),
            "spent": spent,
            "notes": _notes(db, spent),
            "tree": only_tree(db, scope) if spent.trees else None,
            "chart": chart,
            "bought": bought_table(db, spent, of_one_run=is_of_one_run(query)).rows,
            "bars": {bar.name: opened(query, chart.period, bar.name) for bar in chart.columns} if chart else {},
            "main": breakdown(spent, query),
            "others": other_breakdowns(spent, query, but=query.by[:1]),
            "spans": _spans(undated, _today(query, visit.now)),
            "shortcuts": {by: replace(query, by=[by]) for by in _shortcuts(query, labels)},
            "groupings": list(dict.fromkeys([*GROUPINGS, *labels, *query.by])),
            "offered": _offered(spent),
        }

    return visit.read(answer)


def spend_csv(visit: Visit) -> Response:
    def answer(db: Database) -> tuple[Query, str]:
        query = _asked(visit, db)
        spent = spending(db, scope := query.scope(visit.now, UTC))
        table = cost_table(spent.pieces, query.by, scope, spent.unreadable)
        return query, as_csv(Report("", "", scope.zone, {}, [], table))

    query, text = visit.read(answer)
    name = "-".join(["spend-by", *("label" if by.startswith(LABEL) else by for by in query.by)])
    headers = HEADERS | {"Content-Disposition": f'attachment; filename="{name}.csv"'}
    return Response(text, headers=headers, media_type="text/csv")


def _asked(visit: Visit, db: Database) -> Query:
    """An address that asks nothing stands for the last 30 days."""
    query = Query.from_address(visit.request.query_params.multi_items())
    if len(query.by) > 2:
        raise InvalidInput("a page has at most two groupings; runtab report takes more")
    if query == Query(timezone=query.timezone, by=[]):
        by = LABEL + TEAM if db.table("labels").count_where("name = ?", [TEAM]) else "user"
        return replace(_spans(query, _today(query, visit.now))["30 days"], by=[by])
    return query if query.by else replace(query, by=[next_grouping(query)])


def _notes(db: Database, spent: Spending) -> list[str]:
    if not spent.pieces:
        return unmatched(db, spent.scope)
    return unmatched_labels(db, spent.scope) + borrowed_unknowns(db, spent)


def _today(query: Query, now: datetime) -> date:
    return now.astimezone(zone_named(query.timezone) or UTC).date()


def _spans(undated: Query, today: date) -> dict[str, Query]:
    months = today, today.replace(day=1) - timedelta(days=1)
    return {
        **{f"{days} days": replace(undated, since=str(today - timedelta(days=days - 1))) for days in (7, 30)},
        **{f"{day:%b}": undated.opened(["month"], (f"{day:%Y-%m}",), undated.by) for day in months},
        "All": undated,
    }


def _dates(scope: Scope) -> dict[str, str]:
    """The scope's ends as they would be typed: a date, unless they fall within a day."""

    def typed(at: datetime | None, days_back: int) -> str:
        if at is None:
            return ""
        try:
            local = at.astimezone(scope.zone)
            is_midnight = local.time() == time()
            return str(local.date() - timedelta(days_back)) if is_midnight else local.isoformat(" ", "seconds")[:19]
        except OverflowError:  # at either end of the calendar
            return ""

    return {"since": typed(scope.since, 0), "until": typed(scope.until, 1)}


def _shortcuts(query: Query, labels: list[str]) -> list[str]:
    team = [LABEL + TEAM] if LABEL + TEAM in labels else []
    usual = [] if is_of_one_run(query) else [*team, "project", "user", "model", "tree"]
    return [by for by in usual if by not in query.filters]


def _offered(spent: Spending) -> dict[str, list[str]]:
    """What the filters' fields suggest."""
    members = (member for tree in spent.trees.values() for member in tree.runs.values())
    labels = dict.fromkeys(f"{name}={value}" for member in members for name, value in member.labels.items())
    values = {by: [value for (value,) in spent.by(by) if value] for by in ("user", "model", "provider", "tree")}
    return {by: found[:MOST_OFFERED] for by, found in ({"label": list(labels)} | values).items()}
