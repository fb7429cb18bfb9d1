"""What was spent in a scope, which of it is not known, and how it divides by day, model, user and the like."""

import json
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from datetime import datetime, tzinfo
from decimal import Decimal
from typing import Any, NamedTuple, TypeVar

from sqlite_utils import Database

from ledger.common.calendar import PERIODS, period_name
from ledger.common.errors import InvalidInput, did_you_mean
from ledger.common.money import ZERO
from ledger.providers.models import provider_of
from ledger.rules.budget.events import Owner
from ledger.rules.budget.state import Flag, Hold, Tree, spend_source
from ledger.rules.caps.cap import Cap
from ledger.views.totals import UNREAD, Total, Unknown, summed, unknown_if
from projections.breakdown import Key, Place, Reach, breakdown
from projections.projector import each_tree, unreadable_trees
from projections.queries.scope import LABEL as LABEL
from projections.queries.scope import (
    MOST_SUGGESTED,
    Scope,
    active_trees,
    candidates,
    group_of_run,
    is_of_runs,
    only_tree,
    unmatched_labels,
)
from projections.queries.scope import NONE as NONE
from projections.rows import from_nanos, reach_of
from projections.times import time_text

K = TypeVar("K")
_OF_WORK = "task", "agent_type"
GROUPINGS = (*PERIODS, "tree", "run", "user", "project", "repo", "spec", "unit", "model", "provider", *_OF_WORK)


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
    reaches: frozenset[tuple[Reach, Unknown]] = frozenset()
    provider: str | None = None
    late: int | None = None  # the seq of its event, if this store got that only after the scope's end
    task: str | None = None
    agent_type: str | None = None
    missed: Decimal = ZERO  # what it lost to cache misses
    unpriced_misses: int = 0

    def whole(self) -> "Slice":
        """As its own tree counts it."""
        return self._replace(cost=self.cost + Total(self.repeated), tokens=self.tokens + self.repeated_tokens)


# Every time zone's day begins on a quarter hour. Dollars and their fractions are summed apart, so neither overflows.
_SLICES = """
    SELECT tree, run, unit, model, provider, source, task, agent_type, min(at) AS first_at, max(at) AS last_at,
        CAST(total(missed_nanos) AS INT) AS missed, sum(unpriced_misses) AS unpriced_misses,
        CAST(total(net_tokens) AS INT) AS tokens, CAST(total(tokens - net_tokens) AS INT) AS repeated_tokens,
        sum(net_nanos / 1000000000) AS net_dollars, sum(net_nanos % 1000000000) AS net_nanos,
        sum(at_least_nanos / 1000000000) AS dollars, sum(at_least_nanos % 1000000000) AS nanos,
        iif(:until <= coalesce(
            (SELECT at FROM _imports WHERE tree = spends.tree AND seq BETWEEN first_seq AND last_seq), recorded_at
        ), seq, NULL) AS late
    FROM spends WHERE at >= :since AND at < :until AND tree IN (SELECT value FROM json_each(:trees))
    GROUP BY tree, run, late, unit, model, provider, source, task, agent_type,
        substr(at, 1, 13), substr(at, 15, 2) / 15"""
_RAISED_AT = "SELECT at FROM timeline WHERE tree = ? AND seq <= ? ORDER BY seq DESC LIMIT 1"


def slices(db: Database, trees: Mapping[str, Tree], scope: Scope) -> list[Slice]:
    """Net spending, dated when it was spent. An unknown that covers none of it is a slice of its own, with no cost."""
    flagged: dict[tuple[str, str], dict[tuple[Reach, Unknown], Flag]] = {}
    alone: list[Slice] = []
    for name, tree in trees.items():
        for number, flag in enumerate(tree.flags(scope.now)):
            unknown = Unknown(name, number, flag.margin)
            if flag.hold:
                alone += _expired_hold(tree, tree.holds[flag.hold], unknown, scope)
            else:
                flagged.setdefault((name, flag.source), {})[reach_of(flag), unknown] = flag
    unreadable, found = unreadable_trees(db), []
    shown: set[Unknown] = set()
    since, until = scope.window
    for row in db.query(_SLICES, {"since": since, "until": until, "trees": json.dumps(list(trees))}):
        name, model, source = row["tree"], row["model"], (row["tree"], row["source"])
        if not scope.has_run(trees[name], row["run"]):
            continue
        first, last = datetime.fromisoformat(row["first_at"]), datetime.fromisoformat(row["last_at"])
        reaches = frozenset(
            (d, u) for d, u in flagged.get(source, ()) if d.overlaps(first, last) and d.has_model(model)
        )
        shown |= (unknowns := frozenset(unknown for _, unknown in reaches))
        net = row["net_dollars"] + from_nanos(row["net_nanos"])
        repeated = row["dollars"] + from_nanos(row["nanos"]) - net
        cost = Total(net, unknowns) + unknown_if(name in unreadable)
        piece = Slice(trees[name], row["run"], row["unit"], model, first, cost, row["tokens"], provider=row["provider"])
        piece = piece._replace(repeated=repeated, repeated_tokens=row["repeated_tokens"], late=row["late"])
        piece = piece._replace(missed=from_nanos(row["missed"]), unpriced_misses=row["unpriced_misses"])
        found.append(piece._replace(reaches=reaches, task=row["task"], agent_type=row["agent_type"]))
    for (name, _), flags in flagged.items():
        for (_, unknown), flag in flags.items():
            if unknown not in shown:
                alone += _gap_alone(db, trees[name], flag, unknown, scope)
    return filtered([*found, *alone, *_across_work(alone, found)], scope)


def _across_work(alone: list[Slice], found: list[Slice]) -> Iterator[Slice]:
    """An unknown cost that covers no row could belong to any task and any subagent of its run."""
    by_run = grouped(found, lambda piece: (piece.tree.name, piece.run)) if alone else {}
    for piece in alone:
        work = dict.fromkeys((each.task, each.agent_type) for each in by_run.get((piece.tree.name, piece.run), ()))
        yield from (piece._replace(task=task, agent_type=kind) for task, kind in work if task or kind)


def filtered(pieces: list[Slice], scope: Scope) -> list[Slice]:
    """Those that pass the filters. Of the others, an unknown cost that could belong to what passes is kept."""
    if not scope.filters:
        return pieces
    asked, passed = scope.spend_filters, []
    for piece in pieces:
        if not scope.has_run(piece.tree, piece.run):
            continue
        if not (failed := {by: value for by, value in asked.items() if _group_of(piece, by, scope.zone) != value}):
            passed.append(piece)
        elif reaches := frozenset(
            (reach, unknown)
            for reach, unknown in piece.reaches
            if all(_could_have(piece, reach, by, value) for by, value in failed.items())
        ):
            cost, moved = Total(unknowns=frozenset(unknown for _, unknown in reaches)), dict[str, Any](failed)
            nothing = piece._replace(tokens=0, repeated=ZERO, repeated_tokens=0, missed=ZERO, unpriced_misses=0)
            passed.append(nothing._replace(cost=cost, reaches=reaches, **moved))
    return passed


def _could_have(piece: Slice, reach: Reach, by: str, value: str | None) -> bool:
    """Whether an unknown cost that was met at this slice could have another model, provider or subagent."""
    if value is None:
        return False
    if by == "model":
        return reach.reaches_model(value) or not (piece.model or reach.models)
    if by == "agent_type":
        return bool(reach.families)
    if by == "provider" and not (piece.model or piece.provider):
        return not reach.models or value in map(provider_of, reach.models)
    return False


def matching_trees(db: Database, names: Iterable[str], scope: Scope) -> Iterator[Tree]:
    """Those in which something passes the filters, at any time."""
    ever = scope._replace(since=None, until=None)
    for tree in each_tree(db, candidates(db, names, scope)):
        if slices(db, {tree.name: tree}, ever) if scope.spend_filters else _has_a_run(tree, scope):
            yield tree


def _has_a_run(tree: Tree, scope: Scope) -> bool:
    return any(scope.has_run(tree, run) for run in tree.runs)


class Spending(NamedTuple):
    """All that a scope covers."""

    scope: Scope
    trees: dict[str, Tree]
    pieces: list[Slice]
    unreadable: dict[str, dict[str, Any]]  # the trees whose later events could be in it too

    @property
    def cost(self) -> Total:
        return total(self.pieces) + unknown_if(self.unreadable)

    def by(self, *names: str) -> dict[Key, tuple[Total, int]]:
        """Each row's cost and tokens. `Query.opened` gives the query for one row."""
        return costs_by(self.pieces, names, self.scope, self.unreadable)


def spending(db: Database, scope: Scope) -> Spending:
    active = each_tree(db, candidates(db, active_trees(db, scope), scope))
    trees = {tree.name: tree for tree in active if _has_a_run(tree, scope)}
    pieces = slices(db, trees, scope)
    if scope.spend_filters:
        trees = {name: trees[name] for name in sorted({piece.tree.name for piece in pieces})}
    return Spending(scope, trees, pieces, unreadable_in(db, scope))


def unreadable_in(db: Database, scope: Scope) -> dict[str, dict[str, Any]]:
    only = only_tree(db, scope)
    return {name: row for name, row in unreadable_trees(db).items() if only in (None, name)}


def unmatched(db: Database, scope: Scope) -> list[str]:
    """Why a scope has no spending. A mistyped name must not pass for one that spent nothing."""
    if notes := unmatched_labels(db, scope):
        return notes
    asked = {by: value for by, value in scope.filters.items() if value and not by.startswith(LABEL)}
    everything = spending(db, scope._replace(filters={})) if asked else None
    for by, value in asked.items():
        if everything and value not in (used := [name for (name,) in everything.by(by) if name]):
            known = f" Those with spending include {', '.join(used[:MOST_SUGGESTED])}." if used else ""
            notes.append(f"Nothing in this period has {by}={value}.{known}")
    return notes


def borrowed_unknowns(db: Database, spent: Spending) -> list[str]:
    """Why the cost of a model or a provider is unknown, when its row among the others is not."""
    scope, notes = spent.scope, []
    for by in "model", "provider":
        if scope.filters.get(by) and not spent.cost.known:
            unnamed = spending(db, scope._replace(filters={**scope.filters, by: None}))
            if total(spent.pieces).unknowns & total(unnamed.pieces).unknowns:
                notes.append(f"An unknown cost names no {by}, so it could belong to {scope.filters[by]}.")
    return notes


def _gap_alone(db: Database, tree: Tree, flag: Flag, unknown: Unknown, scope: Scope) -> Iterator[Slice]:
    if flag.source == spend_source(flag.seq):  # it has a row, on a date outside the window
        return
    reach, (since, until) = reach_of(flag), scope.window
    if flag.unpriced and _has_calls(db, tree, flag.source, reach.models):  # and so do these
        return
    first, last = (
        reach.span or [datetime.fromisoformat(db.execute(_RAISED_AT, [tree.name, flag.seq]).fetchone()[0])] * 2
    )
    if time_text(last) >= since and time_text(first) < until:
        at, model = max(first, scope.since or first), next(iter(reach.models), None)
        yield Slice(
            tree,
            flag.run,
            flag.unit,
            model,
            at,
            Total(unknowns=frozenset([unknown])),
            reaches=frozenset([(reach, unknown)]),
            provider=provider_of(model or ""),
        )


def _has_calls(db: Database, tree: Tree, source: str, models: Iterable[str]) -> bool:
    where = "tree = ? AND source = ? AND model = ?"
    return any(db.table("spends").count_where(where, [tree.name, source, model]) for model in models)


def _expired_hold(tree: Tree, hold: Hold, unknown: Unknown, scope: Scope) -> Iterator[Slice]:
    since, until = scope.window
    last = hold.made if hold.reserves else hold.expires  # a gateway's call is dated by its hold
    if time_text(last) >= since and time_text(hold.made) < until:
        cost, reaches = Total(unknowns=frozenset([unknown])), frozenset([(Reach(), unknown)])
        yield Slice(tree, hold.run, hold.unit, None, hold.made, cost, reaches=reaches)


def spent(tree: Tree, now: datetime) -> Total:
    flags = enumerate(tree.flags(now))
    return Total(tree.at_least, frozenset(Unknown(tree.name, number, flag.margin) for number, flag in flags))


def total(pieces: list[Slice]) -> Total:
    return summed([piece.cost for piece in pieces])


def counted_elsewhere(pieces: list[Slice]) -> Decimal | None:
    return sum((piece.repeated for piece in pieces), ZERO) or None


def grouped(pieces: list[Slice], key: Callable[[Slice], K]) -> dict[K, list[Slice]]:
    groups: dict[K, list[Slice]] = {}
    for piece in pieces:
        groups.setdefault(key(piece), []).append(piece)
    return groups


TEAM = "team"
# A settled tree has no hold and no unknown cost. Nearly all of an old ledger is settled, so SQL adds it up unloaded.
_SPENT = """
    SELECT owner, labels, model, tree, run, min(at), sum(net_nanos / 1000000000), sum(net_nanos % 1000000000),
        CAST(total(net_tokens) AS INT)
    FROM spends CROSS JOIN _settled USING (tree, run) WHERE at >= ? AND at < ? GROUP BY owner, labels, model"""


def unsettled_trees(db: Database) -> set[str]:
    return {name for (name,) in db.execute("SELECT tree FROM trees EXCEPT SELECT tree FROM _settled")}


def settled_under(db: Database, cap: Cap, scope: Scope, load: Callable[[str], Tree | None]) -> list[Slice]:
    """Good only for totals by allowance, team and model: one run stands for all those of its allowance and team."""
    examples: dict[tuple[str | None, str | None], tuple[str, str]] = {}
    pieces = []
    for stored, labels, model, name, run, at, dollars, nanos, tokens in db.execute(_SPENT, scope.window):
        if cap.covers(owner := Owner(*json.loads(stored))):
            name, run = examples.setdefault((cap.value_for(owner), json.loads(labels).get(TEAM)), (name, run))
            tree, cost = load(name), Total(dollars + from_nanos(nanos))
            assert tree
            pieces.append(Slice(tree, run, None, model, datetime.fromisoformat(at), cost, tokens))
    return pieces


def is_grouping(name: str) -> bool:
    return name in GROUPINGS or (name.startswith(LABEL) and name != LABEL)


def no_such(kind: str, name: str, others: Sequence[str] = ()) -> InvalidInput:
    """A name that is close to none is most likely a label's."""
    names = *others, *GROUPINGS
    known = f"{', '.join(names)} or {LABEL}NAME"
    hint = did_you_mean(name, names) or f"; for a label, write {LABEL}{name.removeprefix(LABEL)[:40] or TEAM}"
    return InvalidInput(f"there is no {kind} {name[:40]!r}{hint} (a {kind} is one of {known})")


def groupings(given: Iterable[str]) -> list[str]:
    """Each of `given` is one name, or several with commas between them."""
    names = [name.strip() for text in given if text for name in text.split(",")]
    for name in names:
        if not is_grouping(name):
            raise no_such("grouping", name)
    return list(dict.fromkeys(names))


def costs_by(
    pieces: list[Slice], by: Sequence[str], scope: Scope, unreadable: Collection[str] = ()
) -> dict[Key, tuple[Total, int]]:
    """Each row's cost and tokens. What the `unreadable` trees spent could belong to any, except another tree's run."""
    groups = grouped(pieces, lambda piece: tuple(_group_of(piece, name, scope.zone) for name in by))
    unknowns: set[tuple[Place, Reach, Unknown]] = {
        (key, *each) for key, group in groups.items() for piece in group for each in piece.reaches
    }
    for tree in unreadable:
        groups.setdefault(tuple(tree if name in ("tree", "run") else None for name in by), [])
        unknowns.add((tuple(tree if name in ("tree", "run") else ... for name in by), Reach(), UNREAD))
    costs = breakdown({key: total(group) for key, group in groups.items()}, unknowns, by, scope.zone)
    return {key: (cost, sum(piece.tokens for piece in groups[key])) for key, cost in costs.items()}


def _group_of(piece: Slice, by: str, zone: tzinfo | None) -> str | None:
    if by in PERIODS:
        return period_name(piece.at, by, zone)
    return group_of_run(piece.tree, piece.run, by) if is_of_runs(by) else getattr(piece, by) or None
