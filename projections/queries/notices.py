"""The hits of rules that have `notify`."""

from datetime import datetime, timedelta
from typing import NamedTuple

from sqlite_utils import Database

from projections.queries.scope import Scope
from projections.times import time_text

_SELECT = "SELECT tree, at, rule, mode, what FROM notices JOIN trees USING (tree) WHERE {} ORDER BY at DESC, tree, rule"
QUIET_FOR = timedelta(days=1)


class Notice(NamedTuple):
    tree: str
    at: datetime
    rule: str
    mode: str
    what: str


def notices(db: Database, scope: Scope) -> list[Notice]:
    """The latest first."""
    return _where(db, "at >= ? AND at < ?", scope.window)


def current_notices(db: Database, now: datetime) -> list[Notice]:
    """Until the tree is closed, or has long been quiet."""
    return _where(db, "state != 'closed' AND last_at >= ?", [time_text(now - QUIET_FOR)])


def notices_of(db: Database, tree: str) -> list[Notice]:
    return _where(db, "tree = ?", [tree])


def _where(db: Database, condition: str, values: list[str]) -> list[Notice]:
    rows = db.execute(_SELECT.format(condition), values)
    return [Notice(tree, datetime.fromisoformat(at), *rest) for tree, at, *rest in rows]
