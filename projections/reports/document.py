"""What a report is made of, whatever its format."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, tzinfo
from decimal import Decimal
from math import ceil
from typing import NamedTuple

from ledger.common.money import ZERO, at_most_of, dollars


class Unknown(NamedTuple):
    """One unknown cost, told from others by the first two fields. `margin` is the most that it can add."""

    of: str
    number: int
    margin: Decimal | None


@dataclass(frozen=True)
class Total:
    """A cost that may include unknowns. It is a type of its own so that no format can show it as a plain number.

    An unknown may be in several rows, and counts once in their sum.
    """

    at_least: Decimal = ZERO
    unknowns: frozenset[Unknown] = frozenset()

    @property
    def known(self) -> bool:
        return not self.unknowns

    @property
    def at_most(self) -> Decimal | None:
        return at_most_of(self.at_least, (unknown.margin for unknown in self.unknowns))

    def __add__(self, other: "Total") -> "Total":
        return Total(self.at_least + other.at_least, self.unknowns | other.unknowns)


def summed(costs: Collection[Total]) -> Total:
    unknowns = frozenset(unknown for cost in costs for unknown in cost.unknowns)
    return Total(sum((cost.at_least for cost in costs), ZERO), unknowns)


def unknown_if(unread: object) -> Total:
    """What a history that cannot be read adds. Nothing bounds it."""
    return Total(unknowns=frozenset([Unknown("", 0, None)] if unread else []))


@dataclass(frozen=True)
class Share:
    """How much of a limit is used: from `percent` to `at_most`."""

    percent: int
    known: bool
    at_most: int | None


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


@dataclass(frozen=True)
class State:
    """A tree's state: `name` for programs, and `words` for people."""

    name: str
    words: str


Cell = str | int | float | Decimal | datetime | Total | Share | Commands | Nested | Labels | State | None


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
    json_facts: Mapping[str, Cell] = field(default_factory=dict)  # what the other facts say in words


def share(used: Total, limit: Decimal | int | None) -> Share | None:
    if not limit:
        return None
    percent, most = int(used.at_least * 100 / limit), used.at_most
    if most is None:
        return Share(percent, False, None)
    return Share(percent, used.known, percent if most == used.at_least else ceil(most * 100 / limit))


def heading(key: str) -> str:
    return key.replace("_", " ").capitalize()


def is_numeric(cell: Cell) -> bool:
    return isinstance(cell, int | float | Decimal | Total)


def cell_text(cell: Cell, zone: tzinfo | None) -> str:
    """For people: amounts of a cent or more are shown to the cent. JSON and CSV have them exactly."""
    match cell:
        case None:
            return ""
        case Total(at_least):
            return dollars(at_least, cell.at_most)
        case Decimal():
            return dollars(cell)
        case Share(percent, _, None):
            return f"at least {percent}%"
        case Share(percent, _, most):
            return f"{percent}%" if most == percent else f"{percent}% to {most}%"
        case Commands(lines):
            return " && ".join(lines)
        case Nested(name, depth):
            return "· " * min(depth, 10) + name
        case Labels(values):
            return ", ".join(f"{name}={value}" for name, value in values.items())
        case State(_, words):
            return words
        case datetime():
            return f"{cell.astimezone(zone):%Y-%m-%d %H:%M:%S}"
        case int():
            return f"{cell:,}"
        case float():
            return f"{cell:,.1f}"
    return cell
