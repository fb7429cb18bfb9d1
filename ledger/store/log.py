"""The streams of the log.

`tree:ROOT` holds a tree's events. `run:NAME` and `key:DIGEST` hold one claim each, written in the same transaction as
the event that it points to. `call:DIGEST` holds how much of a model call each tree has counted.
Claims are only an index: an audit does not rely on them, and an import makes them anew.
"""

import json
from abc import ABC, abstractmethod
from bisect import bisect
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from decimal import Decimal
from hashlib import sha256
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar
from zlib import crc32

from eventsourcing.persistence import Notification as Notification
from eventsourcing.persistence import StoredEvent as StoredEvent

from ledger.common.errors import Damaged, Refused, did_you_mean
from ledger.rules.access.events import ACCESS, TradedEvent
from ledger.rules.budget.events import CommandEvent, RunStarted
from ledger.rules.budget.repeats import Claim
from ledger.rules.caps.events import CAPS, CapAsked, CapDeclined, CapEvent, FreezeEvent
from ledger.store.database import TABLE, Database, Locks
from ledger.store.lines import Line, stated_hash, unseal

PAGE = 1000
_LAST_SEQ = 2**63 - 1
MOST_VALUES = 999  # in one query, for any build of SQLite
MOST_SUGGESTED, MOST_COMPARED = 3, 200
TREE, RUN = "tree:", "run:"
CLAIM = "claim"
NOT_TREES = ACCESS, CAPS  # histories that are stored as a tree's is. Their names sort before any tree's.
T = TypeVar("T")


class Log(ABC):
    """Reads the streams, wherever they are kept."""

    name: str  # safe to show: it has no password

    @property
    @abstractmethod
    def side_folder(self) -> Path:
        """For snapshots and projections."""

    @abstractmethod
    def select(
        self, stream: str, *, gt: int | None = None, lte: int | None = None, desc: bool = False, limit: int = PAGE
    ) -> Sequence[StoredEvent]: ...

    @abstractmethod
    def streams(self, prefix: str) -> dict[str, int]:
        """Their names without the prefix, sorted, and their lengths at one moment."""

    @abstractmethod
    def after(self, position: int, limit: int) -> Sequence[Notification]:
        """The rows of all streams, in the order of their commits."""

    @abstractmethod
    def last_position(self) -> int: ...

    def checksum_at(self, position: int) -> int:
        """For those who follow the log: it changes if the store is replaced, or restored to before that position."""
        return sum(_checksum(row.id, row) for row in self.after(position - 1, 1)) if position else 0

    def trees(self) -> list[str]:
        return list(only_trees(self.heads()))

    def heads(self) -> dict[str, int]:
        """The last seq of each history: those of access and the caps, and then each tree's."""
        return self.streams(TREE)

    def runs(self) -> list[str]:
        return list(self.streams(RUN))

    def rows(self, tree: str, after: int = 0, until: int | None = None) -> Iterator[StoredEvent]:
        """A page at a time, so that a long read holds neither memory nor a transaction."""
        while True:
            page = self.select(TREE + tree, gt=after, lte=until, limit=PAGE)
            yield from page
            if len(page) < PAGE:
                return
            after = page[-1].originator_version

    def raw(self, tree: str, until: int | None) -> Iterator[tuple[bytes, int, str]]:
        """The text, seq and type of each of `rows`, which are all that an audit reads."""
        return ((text_of(row), row.originator_version, row.topic) for row in self.rows(tree, until=until))

    def lines(self, tree: str, after: int = 0) -> Iterator[Line]:
        return map(line_of, self.rows(tree, after))

    def row(self, tree: str, seq: int | None = None) -> StoredEvent | None:
        """The event at `seq`, or the last one."""
        rows = self.select(TREE + tree, lte=seq, desc=True, limit=1)
        return rows[0] if rows and seq in (None, rows[0].originator_version) else None

    def last_rows(self, streams: Iterable[str]) -> dict[str, StoredEvent]:
        """Of those streams that have any."""
        return {stream: row for stream in streams for row in self.select(stream, desc=True, limit=1)}

    def count(self, trees: Iterable[str]) -> int:
        return sum(row.originator_version for tree in trees if (row := self.row(tree)))

    def hash_at(self, tree: str, seq: int) -> str | None:
        return hash_in(self.row(tree, seq))

    def claim(self, stream: str) -> str | None:
        rows = self.select(stream, limit=1)
        return text_of(rows[0]).decode() if rows else None

    def no_such_run(self, run: str) -> Refused:
        return Refused(f"there is no run {run!r} in {self.name}{run_hint(run, self.runs())}")


def only_trees(histories: Mapping[str, T]) -> dict[str, T]:
    return {name: value for name, value in histories.items() if name not in NOT_TREES}


def run_hint(name: str, runs: Sequence[str]) -> str:
    """The clause that ends "there is no run". People type only the start of a session's long id."""
    if begun := [run for run in runs if name and run.startswith(name)]:
        more = f", or one of {len(begun) - MOST_SUGGESTED:,} more" if len(begun) > MOST_SUGGESTED else ""
        return f"; did you mean {' or '.join(map(repr, begun[:MOST_SUGGESTED]))}{more}?"
    # To compare a year's names would take seconds, so only those that sort near this one are.
    first = max(0, min(bisect(runs := sorted(runs), name) - MOST_COMPARED // 2, len(runs) - MOST_COMPARED))
    near = runs[first : first + MOST_COMPARED]
    return did_you_mean(name, near) or "; `runtab runs` lists them, and `runtab start` makes one"


class StoredLog(Log):
    """The log in a database that this process can reach."""

    def __init__(self, database: Database) -> None:
        self.database, self.name = database, database.name

    @property
    def side_folder(self) -> Path:
        return self.database.side_folder

    def select(
        self, stream: str, *, gt: int | None = None, lte: int | None = None, desc: bool = False, limit: int = PAGE
    ) -> Sequence[StoredEvent]:
        return self.database.recorder.select_events(stream, gt=gt, lte=lte, desc=desc, limit=limit)

    def raw(self, tree: str, until: int | None) -> Iterator[tuple[bytes, int, str]]:
        """Without the recorder's object for each row, which would add a twentieth to a replay."""
        sql = (
            f"SELECT state, originator_version AS seq, topic FROM {TABLE} WHERE originator_id = ?"
            f" AND originator_version > ? AND originator_version <= ? ORDER BY originator_version LIMIT {PAGE}"
        )
        after, last = "0", str(_LAST_SEQ if until is None else until)
        while True:
            page = self.database.query(sql, TREE + tree, after, last)
            yield from [(_as_bytes(row["state"]), row["seq"], row["topic"]) for row in page]
            if len(page) < PAGE:
                return
            after = str(page[-1]["seq"])

    def rows_of_type(self, tree: str, topic: str) -> list[StoredEvent]:
        sql = f"SELECT * FROM {TABLE} WHERE originator_id = ? AND topic = ? ORDER BY originator_version"
        return [stored_event(row) for row in self.database.query(sql, TREE + tree, topic)]

    def streams(self, prefix: str) -> dict[str, int]:
        # LIKE can use no index. The range can, and has no punctuation, which some collations pass over.
        first = prefix.removesuffix(":")
        beyond = first[:-1] + chr(ord(first[-1]) + 1)
        rows = self.database.query(
            f"SELECT originator_id AS name, max(originator_version) AS length FROM {TABLE}"
            f" WHERE originator_id > '{first}' AND originator_id < '{beyond}' AND originator_id LIKE '{prefix}%'"
            " GROUP BY originator_id"
        )
        return dict(sorted((row["name"].removeprefix(prefix), row["length"]) for row in rows))

    def after(self, position: int, limit: int) -> Sequence[Notification]:
        return self.database.recorder.select_notifications(position + 1, limit)

    def last_position(self) -> int:
        return self.database.recorder.max_notification_id() or 0

    def checksum_at(self, position: int) -> int:
        place, row = self.last_event(position)
        return _checksum(place, row) if row else 0

    def last_event(self, until: int = _LAST_SEQ) -> tuple[int, StoredEvent | None]:
        """The last row up to a position, and its own. Never a claim, which has no time and can recur in any store."""
        position = self.database.position
        rows = self.database.query(
            f"SELECT *, {position} AS place FROM {TABLE} WHERE {position} <= {until:d} AND topic <> '{CLAIM}'"
            f" ORDER BY {position} DESC LIMIT 1"
        )
        return (rows[0]["place"], stored_event(rows[0])) if rows else (0, None)

    def after_of_types(self, position: int, last: int, topics: Sequence[str]) -> Sequence[Notification]:
        """A page of the rows with these topics, up to the position `last`."""
        return self.database.recorder.select_notifications(position + 1, PAGE, last, topics)

    def first_rows(self, streams: Iterable[str]) -> Iterator[StoredEvent]:
        return self._rows_of(streams, "originator_version = 1")

    def last_rows(self, streams: Iterable[str]) -> dict[str, StoredEvent]:
        names = list(streams)
        return _by_stream(self.database.query(self.database.last_rows, json.dumps(names))) if names else {}

    def last_rows_and(
        self, streams: Collection[str], stream: str, version: int
    ) -> tuple[dict[str, StoredEvent], StoredEvent | None]:
        """`last_rows`, and one other row for no further query."""
        sql = f"SELECT *, 1 AS other FROM {TABLE} WHERE originator_id = ? AND originator_version = {version:d}"
        sql += f" UNION ALL SELECT *, 0 FROM ({self.database.last_rows}) AS last_rows"
        rows = self.database.query(sql, stream, json.dumps(list(streams)))
        other = next((stored_event(row) for row in rows if row["other"]), None)
        return _by_stream(row for row in rows if not row["other"]), other

    def call_claims(self, calls: Iterable[str]) -> dict[str, list[Claim]]:
        names = {call_stream(call): call for call in calls}
        found: dict[str, list[Claim]] = {call: [] for call in names.values()}
        for row in self._rows_of(names):
            amount, _, tree = text_of(row).decode().partition(" ")
            found[names[str(row.originator_id)]].append(Claim(tree, Decimal(amount)))
        return found

    def _rows_of(self, streams: Iterable[str], condition: str = "TRUE") -> Iterator[StoredEvent]:
        names = iter(streams)
        while some := list(islice(names, MOST_VALUES)):
            sql = f"SELECT * FROM {TABLE} WHERE originator_id IN ({', '.join('?' * len(some))}) AND {condition}"
            yield from map(stored_event, self.database.query(sql, *some))

    def write_lock(self, *, create: bool, trees: Collection[str] = ()) -> AbstractContextManager[Locks]:
        return self.database.write_lock(create=create, trees=trees)

    def insert(self, rows: Sequence[StoredEvent]) -> None:
        self.database.recorder.insert_events(rows)


def _checksum(position: int, row: StoredEvent) -> int:
    return crc32(b"%d %b" % (position, text_of(row)))


def _by_stream(rows: Iterable[Any]) -> dict[str, StoredEvent]:
    return {row["originator_id"]: stored_event(row) for row in rows}


def stored_event(row: Any) -> StoredEvent:
    return StoredEvent(row["originator_id"], row["originator_version"], row["topic"], row["state"])


def key_stream(run: str, key: str) -> str:
    return "key:" + sha256(f"{run}\n{key}".encode()).hexdigest()[:40]


def call_stream(call: str) -> str:
    return "call:" + sha256(call.encode()).hexdigest()[:24]


def call_row(call: str, version: int, claim: Claim) -> StoredEvent:
    return StoredEvent(call_stream(call), version, CLAIM, f"{claim.amount:f} {claim.tree}".encode())


def rows_for(line: Line) -> list[StoredEvent]:
    """The event's row, and its claims."""
    record, event = line.record, line.record.data
    rows = [StoredEvent(TREE + record.tree, record.seq, record.type, line.text)]
    if isinstance(event, CommandEvent | CapEvent | CapAsked | CapDeclined | FreezeEvent):
        if event.command.key:
            rows.append(StoredEvent(key_stream(record.run, event.command.key), 1, CLAIM, b"%d" % record.seq))
        if type(event) is RunStarted:
            rows.append(StoredEvent(RUN + record.run, 1, CLAIM, record.tree.encode()))
    elif isinstance(event, TradedEvent) and event.identity:
        rows.append(StoredEvent(key_stream(ACCESS, event.identity.id), 1, CLAIM, b"%d" % record.seq))
    return rows


def text_of(row: StoredEvent) -> bytes:
    return _as_bytes(row.state)


def _as_bytes(state: object) -> bytes:
    """SQL that edits a row can leave text, or anything else, where the bytes were."""
    return state if isinstance(state, bytes) else str(state).encode()


def hash_in(row: StoredEvent | None) -> str | None:
    return stated_hash(text_of(row)) if row else None


def line_of(row: StoredEvent) -> Line:
    try:
        return unseal(text_of(row))
    except Damaged as error:
        raise damaged(str(row.originator_id).removeprefix(TREE), row.originator_version, str(error)) from None


def damaged(tree: str, seq: int, why: str) -> Damaged:
    return Damaged(f"event {seq} of {tree!r} is damaged: {why}; `runtab replay` shows the extent")
