"""What a report is made of, whatever its format."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, tzinfo
from decimal import Decimal
from typing import NamedTuple

from ledger.common.money import ZERO, cost_text, dollars, to_the_cent


@dataclass(frozen=True)
class Total:
    """A cost that may include an unknown. It is a type of its own so that no format can show it as a plain number."""

    at_least: Decimal = ZERO
    known: bool = True

    def __add__(self, other: "Total") -> "Total":
        return Total(self.at_least + other.at_least, self.known and other.known)


@dataclass(frozen=True)
class Share:
    """How much of a limit is used."""

    percent: int
    known: bool = True


@dataclass(frozen=True)
class Commands:
    lines: Sequence[str]


@dataclass(frozen=True)
class Nested:
    """A name at a depth in a tree."""

    name: str
    depth: int


@dataclass(frozen=True)
class Labels:
    values: Mapping[str, str]


Cell = str | int | float | Decimal | datetime | Total | Share | Commands | Nested | Labels | None


@dataclass(frozen=True)
class Table:
    """`key` and `columns` are its names in JSON. With no rows, it is shown only if it has something `empty` to say."""

    key: str
    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    empty: str = ""
    most_shown: int = 50
    note: str = ""
    json_only: Sequence[str] = ()  # columns that repeat for programs what another says in words
    for_people: Sequence[Sequence[Cell]] | None = None  # the rows to show, if another table has shown the others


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


def share(used: Total, limit: Decimal | int | None) -> Share | None:
    return Share(int(used.at_least * 100 / limit), used.known) if limit else None


def heading(key: str) -> str:
    return key.replace("_", " ").capitalize()


def is_numeric(cell: Cell) -> bool:
    return isinstance(cell, int | float | Decimal | Total)


def cell_text(cell: Cell, zone: tzinfo | None) -> str:
    """For people: amounts of a cent or more are shown to the cent. JSON and CSV have them exactly."""
    match cell:
        case None:
            return ""
        case Total(at_least, known):
            return cost_text(to_the_cent(at_least), to_the_cent(at_least) if known else None)
        case Decimal():
            return dollars(to_the_cent(cell))
        case Share(percent, known):
            return f"{percent}%" if known else f"at least {percent}%"
        case Commands(lines):
            return " && ".join(lines)
        case Nested(name, depth):
            return "· " * min(depth, 10) + name
        case Labels(values):
            return ", ".join(f"{name}={value}" for name, value in values.items())
        case datetime():
            return f"{cell.astimezone(zone):%Y-%m-%d %H:%M:%S}"
        case int():
            return f"{cell:,}"
        case float():
            return f"{cell:,.1f}"
    return cell
