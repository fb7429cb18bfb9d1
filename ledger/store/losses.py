"""The record that a restore lost history: one stream for an admin's statements, and one for each tree that was flagged.

A row names the tree in which the loss is on record. No bundle carries these.
"""

from collections.abc import Iterable, Mapping
from hashlib import sha256

from eventsourcing.persistence import StoredEvent

from ledger.store.log import Log, text_of

LOSS = "loss:"
STATED, FLAGGED = "loss.stated", "loss.flagged"


def loss_streams(roots: Iterable[str]) -> set[str]:
    return {LOSS, *(LOSS + root for root in roots)}


def loss_row(log: Log, stream: str, tree: str, event_hash: str) -> StoredEvent:
    """Under the write lock."""
    last = log.select(stream, desc=True, limit=1)
    version = last[0].originator_version + 1 if last else 1
    return StoredEvent(stream, version, STATED if stream == LOSS else FLAGGED, f"{event_hash} {tree}".encode())


def stated_in(last_rows: Mapping[str, StoredEvent]) -> str | None:
    """The run that has the admin's latest statement."""
    return text_of(last_rows[LOSS]).decode().partition(" ")[2] if LOSS in last_rows else None


def era_of(last_rows: Mapping[str, StoredEvent], root: str) -> str:
    """What sets a tree's hold ids apart from those of any history that it lost. Empty if it never lost one."""
    losses = [text_of(last_rows[stream]) for stream in (LOSS, LOSS + root) if stream in last_rows]
    return sha256(b"".join(losses)).hexdigest()[:8] if losses else ""
