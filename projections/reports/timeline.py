"""A tree's story, short enough to read: repeats are folded, and what is left out says so."""

from collections.abc import Iterator
from datetime import datetime
from heapq import merge
from itertools import groupby
from typing import Any, NamedTuple

from sqlite_utils import Database

from ledger.common.money import ZERO, dollars
from ledger.rules.budget.events import PlanChecked
from ledger.rules.budget.state import Tree
from ledger.views.descriptions import counted
from ledger.views.tables import Table, cell_text
from projections.queries.scope import Scope
from projections.rows import expiry_rows, from_nanos

HEAD, TAIL = 50, 100
MOST_LANDMARKS = 1000  # a page's size does not grow with its events
# The first block and the first event of each kind, such as the plan, the grace or the close, are always shown.
_FIRSTS = """
    SELECT min(seq) FROM timeline WHERE tree = :tree GROUP BY type
    UNION SELECT min(seq) FROM decisions WHERE tree = :tree AND decision != 'ALLOW'"""


class _Moment(NamedTuple):
    seq: int
    at: datetime
    run: str
    text: str
    who: str | None
    events: int
    last_seq: int
    landmark: bool = False


def timeline(db: Database, tree: Tree, scope: Scope) -> Table:
    entries = list(_folded(_rows(db, tree, scope), scope))
    landmarks = set([number for number, entry in enumerate(entries) if entry.landmark][-MOST_LANDMARKS:])
    firsts = {seq for (seq,) in db.execute(_FIRSTS, {"tree": tree.name})}
    landmarks |= {number for number, entry in enumerate(entries) if entry.seq in firsts}

    def is_kept(number: int) -> bool:
        return not HEAD <= number < len(entries) - TAIL or number in landmarks

    shown: list[_Moment] = []
    for kept, numbers in groupby(range(len(entries)), is_kept):
        stretch = [entries[number] for number in numbers]
        shown += stretch if kept or len(stretch) == 1 else [_left_out(stretch)]
    rows = [(entry.seq, entry.at, entry.run, entry.text, entry.who) for entry in shown]
    is_whole = len(shown) == len(entries) and sum(entry.events for entry in entries) == tree.seq
    note = f"Routine spends and checks are left out. runtab history has all {counted(tree.seq, 'event')}."
    columns = "seq", "at", "run", "event", "who"
    return Table(
        "timeline", "Timeline", columns, rows, most_shown=None, note="" if is_whole else note, json_only=["seq"]
    )


def expiries(db: Database, tree: Tree, now: datetime) -> list[dict[str, Any]]:
    """Every hold that expired unsettled, even if it was settled later."""
    recorded = db.table("expiries").rows_where("tree = ?", [tree.name], order_by="seq, at")
    return [*recorded, *expiry_rows(tree, tree.time_at(now))]


def _rows(db: Database, tree: Tree, scope: Scope) -> Iterator[dict[str, Any]]:
    since, until = scope.window
    events = db.table("timeline").rows_where("tree = ? AND at >= ? AND at < ?", [tree.name, since, until], "seq")
    # An expiry is no event, so it goes under the seq of the event before it.
    expired = [
        dict(row, seq=row["seq"] - 1, type=None, who=None, landmark=True, text=_expiry_text(row))
        for row in expiries(db, tree, scope.now)
        if since <= row["at"] < until
    ]
    return merge(events, expired, key=lambda row: row["seq"])


def _expiry_text(row: dict[str, Any]) -> str:
    margin = row["margin_nanos"]
    return f"{row['hold']}: {row['why']}; cost {'unknown' if margin is None else dollars(ZERO, from_nanos(margin))}"


def _folded(rows: Iterator[dict[str, Any]], scope: Scope) -> Iterator[_Moment]:
    for (run, who, _), group in groupby(rows, lambda row: (row["run"], row["who"], _subject(row))):
        same = list(group)
        first, last = same[0], same[-1]
        text = last["text"]
        if len(same) > 1:
            until = cell_text(datetime.fromisoformat(last["at"]), scope.zone)
            what = "times" if first["text"] == text else "readings"
            text += f" ({len(same):,} {what}, the last at {until})"
        at, events = datetime.fromisoformat(first["at"]), len(same) if first["type"] else 0
        landmark = any(row["landmark"] for row in same)
        yield _Moment(first["seq"], at, run, text, who, events, last["seq"], landmark)


def _subject(row: dict[str, Any]) -> str:
    """The readings of a plan differ only after the colon, and the last of them stands for the rest."""
    text: str = row["text"]
    return (row["type"] == PlanChecked.type and text.rpartition(": ")[0]) or text


def _left_out(stretch: list[_Moment]) -> _Moment:
    first, last = stretch[0].seq, stretch[-1].last_seq
    return stretch[0]._replace(text=f"… {counted(last - first + 1, 'event')} left out", who=None)
