"""A report, whatever its format."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import tzinfo

from ledger.views.tables import Cell, Shown, Table
from projections.reports.charts import RunChart


@dataclass(frozen=True)
class Report:
    title: str
    scope: str
    zone: tzinfo | None
    facts: dict[str, Cell]
    tables: list[Table]
    breakdown: Table  # the one table of the CSV
    chart: RunChart | None = None
    links: Mapping[str, str] = field(default_factory=dict)  # from a run's name to its page
    home: str | None = None  # the page that links to this one
    json_facts: Mapping[str, Cell] = field(default_factory=dict)  # what the other facts say in words
    as_of: str | None = None  # for a statement, what `--as-of` takes to make it again

    def shown_tables(self) -> list[Shown]:
        return [shown for table in self.tables if (shown := table.shown()).rows or shown.note]
