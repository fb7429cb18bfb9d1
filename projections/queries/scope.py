"""What a report covers: a stretch of time, and the runs with some labels."""

import json
import re
from calendar import monthrange
from collections.abc import Mapping, Sequence
from datetime import datetime, tzinfo
from typing import NamedTuple

from sqlite_utils import Database

from ledger.common.calendar import moment
from ledger.common.errors import InvalidInput
from ledger.rules.budget.state import Tree
from projections.times import time_text


class Window(NamedTuple):
    """As it was written, since a date begins at a different moment for each cap."""

    since: str | None = None
    until: str | None = None

    @classmethod
    def of_month(cls, month: str) -> "Window":
        if not (found := re.fullmatch(r"([1-9][0-9]{3})-(0[1-9]|1[0-2])", month)):
            raise InvalidInput(f"{month!r} is not a month; write 2026-12")
        return cls(f"{month}-01", f"{month}-{monthrange(int(found[1]), int(found[2]))[1]}")

    def times(
        self, now: datetime, zone: tzinfo | None, dates_in: tzinfo | None = None
    ) -> tuple[datetime | None, datetime | None]:
        def zone_for(text: str | None) -> tzinfo | None:
            return dates_in if dates_in and text and len(text) <= len("2026-12-24") else zone

        since, until = self
        return moment(since, now, zone_for(since)), moment(until, now, zone_for(until), end_of_day=True)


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


# Trees that were running in the window, or that spent in it, or may have.
# With UNION, ORDER BY or a plain JOIN, SQLite would read every tree in order of name, and not use the times' indexes.
_ACTIVE = """
    SELECT tree FROM trees CROSS JOIN timeline USING (tree) WHERE timeline.seq = 1 AND last_at >= :since AND at < :until
    UNION ALL SELECT tree FROM spends WHERE at >= :since AND at < :until
    UNION ALL SELECT tree FROM flags WHERE last_at >= :since AND first_at < :until"""


def active_trees(db: Database, scope: Scope) -> list[str]:
    since, until = scope.window
    return sorted({name for (name,) in db.execute(_ACTIVE, {"since": since, "until": until})})


MOST_SUGGESTED = 10
_WITH_ALL = """
    SELECT tree FROM labels JOIN json_each(?) AS asked ON (labels.name, labels.value) = (asked.key, asked.value)
    GROUP BY tree, run HAVING count(*) = ?"""


def labelled(db: Database, trees: Sequence[str], scope: Scope) -> Sequence[str]:
    """Those of the trees in which a run has all of the scope's labels."""
    if not scope.labels:
        return trees
    matching = _matching(db, scope)
    return [tree for tree in trees if tree in matching]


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
    if scope.labels and not notes and not _matching(db, scope):
        notes.append("No run has all of these labels.")
    return notes


def _matching(db: Database, scope: Scope) -> set[str]:
    return {tree for (tree,) in db.execute(_WITH_ALL, [json.dumps(dict(scope.labels)), len(scope.labels)])}
