"""The tables of every command and report: what a cell may hold, and how people and programs see it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, tzinfo
from decimal import Decimal
from typing import NamedTuple

from ledger.common.money import dollars, format_money
from ledger.common.text import columns
from ledger.views.totals import Share, Total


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


class Shown(NamedTuple):
    """A table as people see it: no empty columns, and not too many rows."""

    table: "Table"
    headings: list[str]
    numeric: list[bool]
    rows: list[list[Cell]]
    note: str


@dataclass(frozen=True)
class Table:
    """`key` and `columns` are its names in JSON. With no rows, it is shown only if it has something `empty` to say."""

    key: str
    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    empty: str = ""
    most_shown: int | None = 50
    note: str = ""
    json_only: Sequence[str] = ()  # columns that people do not need, or that another says in words
    people_only: Sequence[str] = ()  # columns that say in words what others have for programs
    for_people: Sequence[Sequence[Cell]] | None = None  # the rows to show, if another table has shown the others
    total: Sequence[Cell] | None = None  # a last row, for people

    def shown(self) -> Shown:
        listed = self.rows if self.for_people is None else self.for_people
        rows = list(listed[: self.most_shown])
        more = len(listed) - len(rows)
        note = f"And {more:,} more; --json has them all." if more else self.note if rows else self.empty
        rows += [self.total] if self.total and rows else []
        wanted = [n for n, column in enumerate(self.columns) if column not in self.json_only]
        filled = [n for n in wanted if any(cell_text(row[n], None) for row in rows)]
        headings = [heading(self.columns[n]) for n in filled]
        numeric = [any(isinstance(row[n], int | float | Decimal | Total) for row in rows) for n in filled]
        return Shown(self, headings, numeric, [[row[n] for n in filled] for row in rows], note)

    def lines(self, zone: tzinfo | None = None) -> list[str]:
        """As text, indented under its title if it has one."""
        _, headings, numeric, rows, note = self.shown()
        right = {n for n, is_number in enumerate(numeric) if is_number}
        body = columns([headings, *([cell_text(cell, zone) for cell in row] for row in rows)], right) if rows else []
        if body and self.total:
            rule = "─" * len(body[0])
            body = [body[0], rule, *body[1:-1], rule, body[-1]]
        body += [note] if note else []
        return [self.title, *(f"  {line}" for line in body)] if self.title else body

    def records(self) -> list[dict[str, Cell]]:
        pairs = (zip(self.columns, row, strict=True) for row in self.rows)
        return [{column: cell for column, cell in row if column not in self.people_only} for row in pairs]


def heading(key: str) -> str:
    return key.replace("_", " ").capitalize()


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


def cost_fields(cost: Total) -> dict[str, object]:
    known, at_least = cost.known, cost.at_least
    return {"known": known, "cost": at_least if known else None, "at_least": at_least, "at_most": cost.at_most}


def json_value(cell: Cell) -> object:
    match cell:
        case Total():
            return cost_fields(cell)
        case Share(percent, known, most):
            return {"known": known, "percent": percent if known else None, "at_least": percent, "at_most": most}
        case Decimal():
            return format_money(cell)
        case datetime():
            return cell.isoformat().replace("+00:00", "Z")
        case Commands(lines):
            return lines
        case Labels(values):
            return dict(values)
        case Nested(name) | State(name):
            return name
    raise TypeError(f"{cell!r} has no JSON form")
