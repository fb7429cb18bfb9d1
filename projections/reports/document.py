"""What a report is made of, whatever its format."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import tzinfo
from typing import NamedTuple

from ledger.views.tables import Cell, Shown, Table


class Box(NamedTuple):
    x: float
    y: float
    width: float
    height: float


class Chart(NamedTuple):
    spend: str
    limit: str
    grace: list[Box]
    unknown: list[Box]
    stops: list[tuple[float, float, int]]  # with how many checks each marker stands for
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]


@dataclass(frozen=True)
class Report:
    title: str
    scope: str
    zone: tzinfo | None
    facts: dict[str, Cell]
    tables: list[Table]
    breakdown: Table  # the one table of the CSV
    chart: Chart | None = None
    links: Mapping[str, str] = field(default_factory=dict)  # from a run's name to its page
    home: str | None = None  # the page that links to this one
    json_facts: Mapping[str, Cell] = field(default_factory=dict)  # what the other facts say in words

    def shown_tables(self) -> list[Shown]:
        return [shown for table in self.tables if (shown := table.shown()).rows or shown.note]
