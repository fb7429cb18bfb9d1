"""What the command line asks of the projections. A service answers from its own, so that no client fetches the log.

A report is written where it is made, so a client of any release prints what the service's would.
"""

import json
import time
from collections.abc import Callable
from dataclasses import replace
from datetime import date, datetime
from typing import Protocol

from msgspec import Struct
from sqlite_utils import Database

from ledger.client.client import Client
from ledger.common.calendar import zone_named
from ledger.common.errors import InvalidInput, Refused
from ledger.common.text import plain
from ledger.engine import wire
from ledger.store.log import Log
from ledger.views.tables import Table, json_value
from projections.as_of import AsOf
from projections.invoices.comparison import Recorded, spending
from projections.projector import Projector
from projections.queries.caps import CapsNow, CapSource
from projections.queries.query import Query
from projections.queries.runs import list_runs, resumable
from projections.queries.spending import groupings
from projections.queries.standing import RESUMABLE
from projections.reports.folder import INDEX, linked_pages
from projections.reports.formats import FORMATS
from projections.reports.request import NOTES, ReportRequest, Sheet, report_for

ASK_AGAIN_SECONDS = 1


class Source(CapSource, Protocol):
    """What the tables lack."""

    @property
    def log(self) -> Log: ...

    def now(self) -> datetime: ...


class Answer(Struct, omit_defaults=True):
    text: str = ""
    linked: dict[str, str] = {}  # the pages that it links to, by file name
    warnings: list[str] = []
    recorded: list[Recorded] = []
    building: float | None = None  # the service has read only this share of the ledger: ask again


class ListRuns(Struct, tag="runs"):
    as_json: bool = False
    timezone: str | None = None

    def answer(self, db: Database, ledger: Source) -> Answer:
        listed = list(list_runs(db, now := ledger.now()))
        causes = {run["tree"]: run["unreadable"] for run in listed if run["unreadable"]}
        warnings = [f"cannot read the tree {tree!r}: {cause}" for tree, cause in causes.items()]
        if self.as_json:
            return Answer(json.dumps({"ok": True, "runs": listed}, default=json_value) + "\n", warnings=warnings)
        freed = resumable(db, CapsNow(ledger), now) - causes.keys()
        columns = "run", "state", "cost", "counted_elsewhere", "limit", "last_event"
        for_people = (run | {"state": RESUMABLE} if run["tree"] in freed else run for run in listed)
        rows = [[run[key] for key in columns] for run in for_people]
        table = Table("runs", "", columns, rows, "There are no runs yet.", most_shown=None)
        return Answer("".join(f"{plain(line)}\n" for line in table.lines(zone_named(self.timezone))), warnings=warnings)


class WriteReport(Struct, tag="report"):
    query: Query = Query()
    root: str | None = None
    sheet: Sheet | None = None
    form: str = "text"
    with_links: bool = False  # to a page for each tree

    def __post_init__(self) -> None:
        self.query = replace(self.query, by=groupings(self.query.by))
        if self.form not in FORMATS:
            raise InvalidInput(f"a format is one of {', '.join(FORMATS)}")

    def answer(self, db: Database, ledger: Source, then: AsOf | None = None) -> Answer:
        if self.root and not db.table("trees").count_where("tree = ?", [self.root]):
            raise Refused(f"this store had no run {self.root!r} as of {then or AsOf(ledger.now())}")
        scope, caps = self.query.scope(then.at if then else ledger.now()), CapsNow(ledger)
        if then or self.query.month:
            caps = caps.in_step_with(db, ledger.log, scope.now)
        report = report_for(db, ReportRequest(self.query, scope, self.root, self.sheet), caps)
        notes = [str(note) for table in report.tables if table.key == NOTES for (note,) in table.rows]
        pages = linked_pages(db, report, scope, caps) if self.with_links else [(INDEX, report)]
        written = {name: FORMATS[self.form](page) for name, page in pages}
        return Answer(written.pop(INDEX), written, notes)


class SpendingOn(Struct, tag="spending"):
    """To compare with a bill."""

    days: frozenset[date]

    def __post_init__(self) -> None:
        if not self.days or date.max in self.days:
            raise InvalidInput("a bill has at least one day, and ends before the calendar does")

    def answer(self, db: Database, ledger: Source) -> Answer:
        return Answer(recorded=spending(db, self.days, ledger.now()))


Question = ListRuns | WriteReport | SpendingOn


def ask(client: Client, question: Question, waiting: Callable[[float], None]) -> Answer:
    """`waiting` is told how far a service has got, for as long as it is reading its ledger."""
    if not client.is_remote:
        return Projector(client.log).read(lambda db: question.answer(db, client))
    while (answer := wire.decode(client.report(wire.encode(question)), Answer)).building is not None:
        waiting(answer.building)
        time.sleep(ASK_AGAIN_SECONDS)
    return answer
