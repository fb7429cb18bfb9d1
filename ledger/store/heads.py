"""Where all the trees stand, for commands that concern every one of them and must still hold the lock briefly."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import datetime, timedelta

from ledger.common.errors import Damaged, NoLedger, TooNew
from ledger.rules.budget.commands import Check
from ledger.rules.budget.events import CheckDecided
from ledger.rules.caps.events import CAPS
from ledger.store.database import TABLE
from ledger.store.log import TREE, StoredLog, line_of, only_trees

ROWS_A_QUERY = 100_000  # every query has a deadline
_USUAL_HOLD = timedelta(seconds=Check.model_fields["hold_seconds"].default)
_LENGTHS = '"hold_seconds"', '"lease_seconds"'  # a stored check has them only where they are not the default
_SECONDS = re.compile(rb'"\w+":(\d{1,9})[,}]')


class Heads:
    """The last seq of each tree. Make it before the lock: that reads the whole index, and `read` only what is new."""

    def __init__(self, log: StoredLog) -> None:
        self._log, self._heads = log, dict[str, int]()
        self.position = self._checksum = 0  # the last `read` had every row up to here
        with suppress(NoLedger):
            self.read()

    def read(self) -> dict[str, int]:
        log = self._log
        checksum = log.checksum_at(last := log.last_position())
        if self.position and log.checksum_at(self.position) == self._checksum:
            sql = f"SELECT originator_id, originator_version FROM {TABLE} WHERE originator_id <> ?"
            order = log.database.position
            for row in log.database.query(f"{sql} AND {order} > {self.position} ORDER BY {order}", TREE + CAPS):
                if row["originator_id"].startswith(TREE):
                    self._heads[row["originator_id"].removeprefix(TREE)] = row["originator_version"]
        else:  # the store may have been replaced
            self._heads = log.heads()
        self.position, self._checksum = last, checksum
        return only_trees(self._heads)


def quiet_since(log: StoredLog, heads: Mapping[str, int], moment: datetime, after: int = 0) -> dict[str, datetime]:
    """The trees that have surely neither spent nor held anything since then, each with the time of its last event.

    It folds none of them. All their rows must come `after` that position.
    """
    old = {}
    for stream, row in log.last_rows(TREE + name for name in heads).items():
        with suppress(Damaged, TooNew):  # whoever folds it will say so
            name, at = stream.removeprefix(TREE), line_of(row).record.at
            if row.originator_version == heads[name] and at < moment - _USUAL_HOLD:
                old[name] = at
    for name, longest in _long_holds(log, after) if old else ():
        if name in old and moment - old[name] <= longest:
            del old[name]
    return old


def _long_holds(log: StoredLog, after: int) -> Iterator[tuple[str, timedelta]]:
    """A hold ends at most that long after its tree's last event. Looking for bytes is far quicker than parsing."""
    database = log.database
    found = [database.find_in_state.format(text) for text in _LENGTHS]
    excerpts = ", ".join(f"substr(state, nullif({at}, 0), 30) AS excerpt{n}" for n, at in enumerate(found))
    for first in range(after + 1, log.last_position() + 1, ROWS_A_QUERY):
        for row in database.query(
            f"SELECT DISTINCT originator_id, {excerpts} FROM {TABLE} WHERE topic = '{CheckDecided.type}'"
            f" AND {database.position} BETWEEN {first} AND {first + ROWS_A_QUERY - 1} AND {' + '.join(found)} > 0"
        ):
            for excerpt in filter(None, (row["excerpt0"], row["excerpt1"])):
                seconds = _SECONDS.match(excerpt) if isinstance(excerpt, bytes) else None
                longest = timedelta(seconds=int(seconds[1])) if seconds else timedelta.max
                yield row["originator_id"].removeprefix(TREE), longest
