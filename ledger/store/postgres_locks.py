"""PostgreSQL's advisory locks. Every writer takes them in this order, so there is no deadlock.

1. The store's. A run's command shares it. All else takes it alone and needs no other, as in the first release.
2. Those of its trees, and of the allowances that they spend from, by number.
3. The caps' history's, if there is something to post. It is taken once all is decided, for one round trip.
4. The end of the log's, from the insert to the commit. Readers follow by id, so ids must be in the order of commits.
"""

from collections.abc import Collection
from typing import Any
from zlib import crc32

import psycopg
from eventsourcing.persistence import StoredEvent

from ledger.rules.caps.events import CAPS
from ledger.store.database import TABLE, Collision, Locks
from ledger.store.log import TREE, stored_event

MOST_TREES = 64  # the server's default room for one transaction's locks
_SCHEMA = "hashtext(current_schema())"
LOCK_STORE = f"SELECT pg_advisory_xact_lock(hashtext('{TABLE}'), {_SCHEMA})"
_SHARE_STORE = f"SELECT pg_advisory_xact_lock_shared(hashtext('{TABLE}'), {_SCHEMA})"
_LOCK_TREES = f"SELECT pg_advisory_xact_lock(({_SCHEMA}::bigint << 32) + n) FROM unnest(ARRAY{{}}) AS n"
_LOCK_CAPS = f"SELECT pg_advisory_xact_lock(hashtext('{TABLE} caps'), {_SCHEMA})"
_LOCK_END = f"SELECT pg_advisory_xact_lock(hashtext('{TABLE} end'), {_SCHEMA})"
_NEW_CAPS = f"""SELECT * FROM {TABLE} WHERE originator_id = '{TREE}{CAPS}' AND originator_version > {{:d}}
ORDER BY originator_version"""
INSERT = f"""INSERT INTO {TABLE} (originator_id, originator_version, topic, state)
SELECT * FROM unnest(%b::text[], %b::bigint[], %b::text[], %b::bytea[])"""


def columns(rows: Collection[StoredEvent]) -> list[list[Any]]:
    """The values for `INSERT`."""
    fields = "originator_id", "originator_version", "topic", "state"
    return [[getattr(row, field) for row in rows] for field in fields]


class TreeLocks(Locks):
    """The locks of one transaction that runs beside others, and the rows that wait for its commit."""

    def __init__(self, connection: psycopg.Connection[Any], trees: Collection[str]) -> None:
        self._connection, self._trees, self.has_caps = connection, trees, False
        self.rows: list[StoredEvent] = []

    @property
    def statements(self) -> str:
        """These take the first two. Trees whose names give one number merely take turns."""
        numbers = sorted({crc32(root.encode()) for root in self._trees})
        return f"{_SHARE_STORE}; {_LOCK_TREES.format(numbers)}"

    def require(self, name: str) -> None:
        if name not in self._trees:
            raise Collision(f"{name!r} is not locked")

    def take_caps(self, after: int) -> list[StoredEvent]:
        cursor = self._connection.execute(f"{_LOCK_CAPS}; {_NEW_CAPS.format(after)}")
        cursor.nextset()
        self.has_caps = True
        return list(map(stored_event, cursor))

    def commit(self) -> None:
        if not self.rows:
            self._connection.commit()
            return
        # One message, with the values in its text, so that the last lock never waits for the network or for us.
        try:
            psycopg.ClientCursor(self._connection).execute(f"{_LOCK_END}; {INSERT}; COMMIT", columns(self.rows))
        except psycopg.IntegrityError as error:
            raise Collision("another tree has claimed the same name, key or call") from error
