"""A report as a folder of pages, in which each run that it shows links to its tree's page."""

import re
from collections.abc import Iterator
from dataclasses import replace
from hashlib import sha256

from sqlite_utils import Database

from projections.queries.caps import CapsNow
from projections.queries.scope import Scope
from projections.reports.document import Report
from projections.reports.run import run_report

INDEX = "index.html"
_READABLE = "SELECT run, tree FROM runs JOIN trees USING (tree) WHERE unreadable IS NULL"


def linked_pages(db: Database, report: Report, scope: Scope, caps: CapsNow) -> Iterator[tuple[str, Report]]:
    """By file name, the index last. A run's page tells its whole story, whatever the report's window."""
    shown = {row[0] for each in report.shown_tables() if each.table.columns[0] == "run" for row in each.rows}
    trees = {run: tree for run, tree in db.execute(_READABLE) if run in shown}
    for tree in sorted(set(trees.values())):
        yield file_name(tree), replace(run_report(db, tree, Scope(scope.now, zone=scope.zone), [], caps), home=INDEX)
    yield INDEX, replace(report, links={run: file_name(tree) for run, tree in trees.items()})


def file_name(tree: str) -> str:
    """Safe on any file system and in a link. The hash keeps apart names that differ only in case or punctuation."""
    words = "-".join(re.findall("[a-z0-9]+", tree.lower()))[:60]
    return "-".join(filter(None, ["run", words, sha256(tree.encode()).hexdigest()[:12]])) + ".html"
