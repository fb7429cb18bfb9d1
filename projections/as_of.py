"""What a store had at some moment, so that a report can be made again.

The log is only ever added to, so what it had is all its rows up to some position. Times alone cannot always tell
which, since they come from the writers' clocks. So a statement also carries a fingerprint of the events that it saw.
"""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, tzinfo
from hashlib import sha256
from typing import Annotated, NamedTuple

import msgspec

from ledger.common.calendar import moment
from ledger.common.errors import InvalidInput, Refused
from ledger.store.imports import IMPORT, Imported, imported_in
from ledger.store.log import PAGE, TREE, Log, Notification, text_of

_DIGITS = 12
FINGERPRINTS = 1 << 4 * _DIGITS


class AsOf(NamedTuple):
    at: datetime
    fingerprint: int | None = None

    @classmethod
    def parse(cls, text: str, now: datetime, zone: tzinfo | None) -> "AsOf":
        time, sign, digits = text.strip().partition("@")
        at = moment(time, now, zone, end_of_day=True)
        assert at
        if not sign:
            if at > now:
                raise InvalidInput(f"--as-of {text} is still to come, so its report could change; give an earlier time")
            return cls(at)
        if len(digits) != _DIGITS or set(digits.lower()) - set("0123456789abcdef"):
            raise InvalidInput(
                f"--as-of has {_DIGITS} letters and digits after the @; copy it whole from the statement"
            )
        return cls(at, int(digits, 16))

    def __str__(self) -> str:
        time = self.at.astimezone(UTC).isoformat().replace("+00:00", "Z")
        return time if self.fingerprint is None else f"{time}@{self.fingerprint:0{_DIGITS}x}"


class Cut(NamedTuple):
    position: int
    doubtful: int = 0  # how many events have a time that belongs on the other side of it


def fingerprint_with(fingerprint: int, rows: Iterable[Notification]) -> int:
    """A sum, so that it is the same for the same events in any store."""
    events = (text_of(row) for row in rows if str(row.originator_id).startswith(TREE))
    return (fingerprint + sum(int(sha256(text).hexdigest()[:_DIGITS], 16) for text in events)) % FINGERPRINTS


def cut_for(log: Log, as_of: AsOf) -> Cut:
    return _by_time(log, as_of.at) if as_of.fingerprint is None else _by_fingerprint(log, as_of)


def rows_until(log: Log, last: int, size: int = PAGE) -> Iterator[list[Notification]]:
    """In batches, up to that position."""
    position = 0
    while position < last and (batch := [row for row in log.after(position, size) if row.id <= last]):
        yield batch
        position = batch[-1].id


def _rows(log: Log) -> Iterator[Notification]:
    return (row for batch in rows_until(log, log.last_position()) for row in batch)


def _by_fingerprint(log: Log, as_of: AsOf) -> Cut:
    position, fingerprint, rows = 0, 0, _rows(log)
    while fingerprint != as_of.fingerprint:
        if (row := next(rows, None)) is None:
            raise Refused(
                f"the statement of {as_of} was not made from the history that can be read here; "
                "ask the store that made it, with a token that sees the same runs"
            )
        position, fingerprint = row.id, fingerprint_with(fingerprint, [row])
    return Cut(position)


def _by_time(log: Log, at: datetime) -> Cut:
    """Where the fewest events are on the wrong side, so that one wrong clock does not hide or bring in all the rest."""
    earlier = later = position = wrongly_in = rightly_in = 0
    for row, arrived in _arrivals(log):
        earlier, later = earlier + (arrived <= at), later + (arrived > at)
        if earlier - later > rightly_in - wrongly_in:
            position, rightly_in, wrongly_in = row.id, earlier, later
    return Cut(position, wrongly_in + earlier - rightly_in)


class _Times(msgspec.Struct):
    at: Annotated[datetime, msgspec.Meta(tz=True)]
    clock: Annotated[datetime, msgspec.Meta(tz=True)] | None = None


def _arrivals(log: Log) -> Iterator[tuple[Notification, datetime]]:
    """Each event, and when the store got it. A damaged one goes with the event before it."""
    imports: dict[str, Imported] = {}
    arrived = datetime.min.replace(tzinfo=UTC)
    for row in _rows(log):
        stream = str(row.originator_id)
        if imported := imported_in(row):
            imports[TREE + stream.removeprefix(IMPORT)] = imported
        elif stream in imports and row.originator_version <= imports[stream].last_seq:
            yield row, (arrived := imports[stream].at)
        elif stream.startswith(TREE):
            yield row, (arrived := _written_at(row) or arrived)


def _written_at(row: Notification) -> datetime | None:
    try:
        times = msgspec.json.decode(text_of(row), type=_Times)
    except (msgspec.MsgspecError, UnicodeError, RecursionError):
        return None
    return times.clock or times.at
