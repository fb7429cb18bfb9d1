"""The spending that a report covers, and which of it is not known."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import datetime, tzinfo
from decimal import Decimal
from typing import NamedTuple, TypeVar

from sqlite_utils import Database

from ledger.budget.state import Flag, Tree, spend_source
from ledger.common.money import ZERO
from projections.doubts import Doubt, doubt_of
from projections.projector import unreadable_trees
from projections.reports.document import Total
from projections.times import time_text

K = TypeVar("K")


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
    """Spending that agrees on all that it can be grouped by. `cost` and `tokens` leave out what is `repeated`."""

    tree: Tree
    run: str
    unit: str | None
    model: str | None
    at: datetime
    cost: Total
    tokens: int = 0
    repeated: Decimal = ZERO  # another tree had counted it
    repeated_tokens: int = 0
    doubts: frozenset[Doubt] = frozenset()

    def whole(self) -> "Slice":
        """As its own tree counts it."""
        return self._replace(cost=self.cost + Total(self.repeated), tokens=self.tokens + self.repeated_tokens)


_UNKNOWN = Total(known=False)
# Every time zone's day begins on a quarter hour. Dollars and their fractions are summed apart, so neither overflows.
_SLICES = """
    SELECT tree, run, unit, model, source, min(at) AS first_at, max(at) AS last_at,
        CAST(total(net_tokens) AS INT) AS tokens, CAST(total(tokens - net_tokens) AS INT) AS repeated_tokens,
        sum(net_nanos / 1000000000) AS net_dollars, sum(net_nanos % 1000000000) AS net_nanos,
        sum(at_least_nanos / 1000000000) AS dollars, sum(at_least_nanos % 1000000000) AS nanos
    FROM spends WHERE at >= ? AND at < ? AND tree IN (SELECT value FROM json_each(?))
    GROUP BY tree, run, unit, model, source, substr(at, 1, 13), substr(at, 15, 2) / 15"""
_RAISED_AT = "SELECT at FROM timeline WHERE tree = ? AND seq <= ? ORDER BY seq DESC LIMIT 1"


def slices(db: Database, trees: Mapping[str, Tree], scope: Scope) -> list[Slice]:
    """Net spending, dated when it was spent. An unknown that covers none of it is a slice of its own, with no cost."""
    flagged: dict[tuple[str, str], dict[Doubt, Flag]] = {}
    for name, tree in trees.items():
        for flag in tree.flags(scope.now):
            if not flag.hold:
                flagged.setdefault((name, flag.source), {})[doubt_of(flag)] = flag
    unreadable, found = unreadable_trees(db), []
    shown: set[tuple[tuple[str, str], Doubt]] = set()
    for row in db.query(_SLICES, [*scope.window, json.dumps(list(trees))]):
        name, model, source = row["tree"], row["model"], (row["tree"], row["source"])
        if not scope.has_run(trees[name], row["run"]):
            continue
        first, last = datetime.fromisoformat(row["first_at"]), datetime.fromisoformat(row["last_at"])
        doubts = frozenset(d for d in flagged.get(source, ()) if d.overlaps(first, last) and d.has_model(model))
        shown.update((source, doubt) for doubt in doubts)
        net = row["net_dollars"] + Decimal(row["net_nanos"]).scaleb(-9)
        repeated = row["dollars"] + Decimal(row["nanos"]).scaleb(-9) - net
        cost = Total(net, known=not doubts and name not in unreadable)
        piece = Slice(trees[name], row["run"], row["unit"], model, first, cost, row["tokens"])
        found.append(piece._replace(repeated=repeated, repeated_tokens=row["repeated_tokens"], doubts=doubts))
    alone = [*_expired_holds(trees, scope)]
    for source, flags in flagged.items():
        for doubt, flag in flags.items():
            if (source, doubt) not in shown:
                alone += _gap_alone(db, trees[source[0]], flag, scope)
    return found + [piece for piece in alone if scope.has_run(piece.tree, piece.run)]


def _gap_alone(db: Database, tree: Tree, flag: Flag, scope: Scope) -> Iterator[Slice]:
    if flag.source == spend_source(flag.seq):  # it has a row, on a date outside the window
        return
    doubt, (since, until) = doubt_of(flag), scope.window
    if flag.unpriced and _has_calls(db, tree, flag.source, doubt.models):  # and so do these
        return
    first, last = (
        doubt.span or [datetime.fromisoformat(db.execute(_RAISED_AT, [tree.name, flag.seq]).fetchone()[0])] * 2
    )
    if time_text(last) >= since and time_text(first) < until:
        at, model = max(first, scope.since or first), next(iter(doubt.models), None)
        yield Slice(tree, flag.run, flag.unit, model, at, _UNKNOWN, doubts=frozenset([doubt]))


def _has_calls(db: Database, tree: Tree, source: str, models: Iterable[str]) -> bool:
    where = "tree = ? AND source = ? AND model = ?"
    return any(db.table("spends").count_where(where, [tree.name, source, model]) for model in models)


def _expired_holds(trees: Mapping[str, Tree], scope: Scope) -> Iterator[Slice]:
    since, until = scope.window
    for tree in trees.values():
        for hold in tree.holds.values():
            if hold.has_expired(scope.now) and time_text(hold.expires) >= since and time_text(hold.made) < until:
                yield Slice(tree, hold.run, hold.unit, None, hold.made, _UNKNOWN)


def spent(tree: Tree, now: datetime) -> Total:
    return Total(tree.at_least, tree.cost_is_known(now))


def total(pieces: list[Slice]) -> Total:
    return sum((piece.cost for piece in pieces), Total())


def counted_elsewhere(pieces: list[Slice]) -> Decimal | None:
    return sum((piece.repeated for piece in pieces), ZERO) or None


def grouped(pieces: list[Slice], key: Callable[[Slice], K]) -> dict[K, list[Slice]]:
    groups: dict[K, list[Slice]] = {}
    for piece in pieces:
        groups.setdefault(key(piece), []).append(piece)
    return groups
