"""Cost, grouped."""

import json
from collections.abc import Callable, Collection, Iterator, Mapping
from datetime import datetime, tzinfo
from decimal import Decimal
from typing import NamedTuple

from sqlite_utils import Database

from ledger.budget.state import Tree
from ledger.common.money import ZERO
from projections.projector import unreadable_trees
from projections.reports.document import Table, Total
from projections.rows import time_text

GROUPINGS = ("day", "run", "repo", "spec", "unit", "model")
LABEL = "label:"


class Scope(NamedTuple):
    """What a report covers. `until` is exclusive, and no `zone` is this machine's."""

    now: datetime
    since: datetime | None = None
    until: datetime | None = None
    labels: Mapping[str, str] = {}
    zone: tzinfo | None = None

    @property
    def window(self) -> list[str]:
        return [time_text(self.since) if self.since else "", time_text(self.until) if self.until else "~"]

    def has_run(self, tree: Tree, run: str) -> bool:
        return self.labels.items() <= tree.runs[run].labels.items()

    def describe(self) -> str:
        times = {"from": self.since, "until": self.until, "as of": self.now}
        said = [f"{word} {at.astimezone(self.zone):%Y-%m-%d %H:%M %Z}" for word, at in times.items() if at]
        return ", ".join([*(f"{name}={value}" for name, value in self.labels.items()), *said])


class Slice(NamedTuple):
    """Spending that agrees on all that it can be grouped by."""

    tree: Tree
    run: str
    unit: str | None
    model: str | None
    at: datetime
    cost: Total
    tokens: int


# Every time zone's day begins on a quarter hour. Dollars and their fractions are summed apart, so neither overflows.
_SLICES = """
    SELECT tree, run, unit, model, source, min(at) AS first_at, sum(tokens) AS tokens,
        sum(at_least_nanos / 1000000000) AS dollars, sum(at_least_nanos % 1000000000) AS nanos
    FROM spends WHERE at >= ? AND at < ? AND tree IN (SELECT value FROM json_each(?))
    GROUP BY tree, run, unit, model, source, substr(at, 1, 13), substr(at, 15, 2) / 15"""


def slices(db: Database, trees: Mapping[str, Tree], scope: Scope) -> list[Slice]:
    flagged = {(name, flag.source) for name, tree in trees.items() for flag in tree.flags(scope.now)}
    unreadable, found = unreadable_trees(db), []
    for row in db.query(_SLICES, [*scope.window, json.dumps(list(trees))]):
        name, at = row["tree"], datetime.fromisoformat(row["first_at"])
        known = name not in unreadable and (name, row["source"]) not in flagged
        cost = Total(row["dollars"] + Decimal(row["nanos"]).scaleb(-9), known)
        found.append(Slice(trees[name], row["run"], row["unit"], row["model"], at, cost, row["tokens"]))
    return [piece for piece in [*found, *_expired_holds(trees, scope)] if scope.has_run(piece.tree, piece.run)]


def _expired_holds(trees: Mapping[str, Tree], scope: Scope) -> Iterator[Slice]:
    since, until = scope.window
    for tree in trees.values():
        for hold in tree.holds.values():
            if hold.has_expired(scope.now) and time_text(hold.expires) >= since and time_text(hold.made) < until:
                yield Slice(tree, hold.run, hold.unit, None, hold.made, Total(ZERO, known=False), 0)


def total(pieces: list[Slice]) -> Total:
    return sum((piece.cost for piece in pieces), Total())


def grouped(pieces: list[Slice], key: Callable[[Slice], object]) -> dict[object, list[Slice]]:
    groups: dict[object, list[Slice]] = {}
    for piece in pieces:
        groups.setdefault(key(piece), []).append(piece)
    return groups


def breakdown(pieces: list[Slice], by: str, scope: Scope, unreadable: Collection[str] = ()) -> Table:
    """What the `unreadable` trees spent could belong to any row, except that of another tree's run."""
    groups = grouped(pieces, lambda piece: _group_of(piece, by, scope.zone))
    for tree in unreadable:
        groups.setdefault(tree if by == "run" else None, [])
    rows = []
    for name, group in groups.items():
        unread = Total(known=name not in unreadable if by == "run" else not unreadable)
        rows.append((str(name or "(none)"), total(group) + unread, sum(piece.tokens for piece in group)))
    rows.sort(key=lambda row: (0 if by == "day" else -row[1].at_least, row[0]))
    return Table(f"by_{by}", f"Cost by {by.replace(':', ' ')}", (by, "cost", "tokens"), rows, "Nothing was spent.")


def _group_of(piece: Slice, by: str, zone: tzinfo | None) -> object:
    member = piece.tree.runs[piece.run]
    if by == "day":
        return piece.at.astimezone(zone).date()
    if by.startswith(LABEL):
        return member.labels.get(by.removeprefix(LABEL))
    return getattr(piece.tree.parts[member.part] if by in ("repo", "spec") else piece, by)
