"""What a report covers: a stretch of time, and the spending that passes some filters."""

import json
import re
from calendar import monthrange
from collections.abc import Iterable, Mapping
from datetime import date, datetime, timedelta, tzinfo
from typing import NamedTuple

from sqlite_utils import Database

from ledger.common.calendar import moment
from ledger.common.errors import InvalidInput
from ledger.rules.budget.state import Tree
from projections.times import time_text

LABEL = "label:"
NONE = "(none)"
Filters = Mapping[str, str | None]  # by the name of a grouping; `None` asks for what has no value


class Window(NamedTuple):
    """As it was written, since a date begins at a different moment for each cap."""

    since: str | None = None
    until: str | None = None

    @classmethod
    def of_month(cls, month: str) -> "Window":
        if not (found := re.fullmatch(r"([1-9][0-9]{3})-(0[1-9]|1[0-2])", month)):
            raise InvalidInput(f"{month!r} is not a month; write 2026-12")
        return cls(f"{month}-01", f"{month}-{monthrange(int(found[1]), int(found[2]))[1]}")

    @classmethod
    def of_period(cls, period: str, name: str) -> "Window":
        """The day, week or month that `period_name` names so."""
        if period == "month":
            return cls.of_month(name)
        try:
            day = date.fromisoformat(name)
            first = day - timedelta(days=day.weekday()) if period == "week" else day
            return cls(str(first), str(first + timedelta(days=6) if period == "week" else day))
        except (ValueError, OverflowError):
            raise InvalidInput(f"{name!r} is not a {period}; write 2026-12-21") from None

    def times(
        self, now: datetime, zone: tzinfo | None, dates_in: tzinfo | None = None
    ) -> tuple[datetime | None, datetime | None]:
        def zone_for(text: str | None) -> tzinfo | None:
            return dates_in if dates_in and text and len(text) <= len("2026-12-24") else zone

        since, until = self
        return moment(since, now, zone_for(since)), moment(until, now, zone_for(until), end_of_day=True)


def is_of_runs(by: str) -> bool:
    """Whether all of a run's spending has the same value in this grouping."""
    return by in ("tree", "run", "user", "project", "repo", "spec") or by.startswith(LABEL)


def group_of_run(tree: Tree, run: str, by: str) -> str | None:
    member = tree.runs[run]
    if by == "project" or by.startswith(LABEL):
        return member.labels.get(by.removeprefix(LABEL)) or None
    if by in ("repo", "spec"):
        return getattr(tree.parts[member.part], by) or None
    return {"tree": tree.name, "run": run, "user": tree.owner.user}[by] or None


class Scope(NamedTuple):
    """A query at one moment. `until` is exclusive, and no `zone` is this machine's."""

    now: datetime
    since: datetime | None = None
    until: datetime | None = None
    filters: Filters = {}
    zone: tzinfo | None = None

    @property
    def window(self) -> list[str]:
        return [time_text(self.since) if self.since else "", time_text(self.until) if self.until else "~"]

    @property
    def labels(self) -> dict[str, str]:
        """Those that a run must have."""
        return {by.removeprefix(LABEL): value for by, value in self.filters.items() if value and by.startswith(LABEL)}

    @property
    def spend_filters(self) -> Filters:
        """Those that may pass only a part of a run's spending."""
        return {by: value for by, value in self.filters.items() if not is_of_runs(by)}

    def has_run(self, tree: Tree, run: str) -> bool:
        return all(group_of_run(tree, run, by) == value for by, value in self.filters.items() if is_of_runs(by))

    def describe_filters(self) -> list[str]:
        return [f"{by.removeprefix(LABEL)}={value or NONE}" for by, value in self.filters.items()]

    def describe(self) -> str:
        times = {"from": self.since, "until": self.until, "as of": self.now}
        said = [f"{word} {at.astimezone(self.zone):%Y-%m-%d %H:%M %Z}" for word, at in times.items() if at]
        return ", ".join([*self.describe_filters(), *said])


# Trees that were running in the window, or that spent in it, or may have.
# With UNION, ORDER BY or a plain JOIN, SQLite would read every tree in order of name, and not use the times' indexes.
_ACTIVE = """
    SELECT tree FROM trees CROSS JOIN timeline USING (tree) WHERE timeline.seq = 1 AND last_at >= :since AND at < :until
    UNION ALL SELECT tree FROM spends WHERE at >= :since AND at < :until
    UNION ALL SELECT tree FROM flags WHERE last_at >= :since AND first_at < :until"""


def active_trees(db: Database, scope: Scope) -> list[str]:
    (since, until), only = scope.window, only_tree(db, scope)
    sql = _ACTIVE if only is None else f"SELECT tree FROM ({_ACTIVE}) WHERE tree = :only"
    return sorted({name for (name,) in db.execute(sql, {"since": since, "until": until, "only": only})})


MOST_SUGGESTED = 10
_WITH_ALL = """
    SELECT tree FROM labels JOIN json_each(?) AS asked ON (labels.name, labels.value) = (asked.key, asked.value)
    GROUP BY tree, run HAVING count(*) = ?"""


def candidates(db: Database, trees: Iterable[str], scope: Scope) -> list[str]:
    """Leaves out trees that cannot match, so that they need not be loaded."""
    names = list(trees)
    if scope.labels:
        labelled = _labelled(db, scope)
        names = [name for name in names if name in labelled]
    return names if (only := only_tree(db, scope)) is None else [name for name in names if name == only]


def only_tree(db: Database, scope: Scope) -> str | None:
    """The tree that a filter names, or whose run it names."""
    run = scope.filters.get("tree") or scope.filters.get("run")
    return next((tree for (tree,) in db.execute("SELECT tree FROM runs WHERE run = ?", [run])), run) if run else None


def unmatched_labels(db: Database, scope: Scope) -> list[str]:
    """A mistyped label must not pass for a team that spent nothing."""
    notes = []
    for name, value in scope.labels.items():
        if not db.table("labels").count_where("name = ? AND value = ?", [name, value]):
            similar = "SELECT DISTINCT name, value FROM labels ORDER BY name != ?, name, value LIMIT ?"
            known = ", ".join(map("=".join, db.execute(similar, [name, MOST_SUGGESTED])))
            notes.append(
                f"No run has the label {name}={value}." + (f" Labels in use include {known}." if known else "")
            )
    if scope.labels and not notes and not _labelled(db, scope):
        notes.append("No run has all of these labels.")
    return notes


def _labelled(db: Database, scope: Scope) -> set[str]:
    return {tree for (tree,) in db.execute(_WITH_ALL, [json.dumps(scope.labels), len(scope.labels)])}
