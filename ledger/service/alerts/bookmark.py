"""How far a receiver has been told, and which server may tell it more: the last row of the stream `alerts:DIGEST`."""

from datetime import datetime

import msgspec

from ledger.service.alerts.feed import Place
from ledger.store.log import StoredEvent, StoredLog, text_of


class Lease(msgspec.Struct, frozen=True):
    holder: str
    until: datetime


class AlertBookmark(msgspec.Struct, frozen=True):
    version: int
    place: Place
    lease: Lease | None = None


class AlertBookmarks:
    def __init__(self, log: StoredLog, digest: str) -> None:
        self._log, self._stream = log, f"alerts:{digest}"

    def latest(self, now: datetime) -> AlertBookmark:
        return self._read() or self.open(now, create=False)

    def open(self, now: datetime, *, create: bool) -> AlertBookmark:
        """A receiver that has no bookmark starts at the end of the log, so it gets no old history."""
        with self._log.database.write_lock(create=create):
            return self._read() or self._append(AlertBookmark(1, Place(self._log.last_position(), now)))

    def replace(self, old: AlertBookmark, place: Place, lease: Lease | None) -> AlertBookmark | None:
        """`None` if another server has replaced it first."""
        with self._log.database.write_lock(create=False):
            return self._append(AlertBookmark(old.version + 1, place, lease)) if self._read() == old else None

    def _read(self) -> AlertBookmark | None:
        rows = self._log.select(self._stream, desc=True, limit=1)
        return msgspec.json.decode(text_of(rows[0]), type=AlertBookmark) if rows else None

    def _append(self, bookmark: AlertBookmark) -> AlertBookmark:
        self._log.insert([StoredEvent(self._stream, bookmark.version, "bookmark", msgspec.json.encode(bookmark))])
        return bookmark
