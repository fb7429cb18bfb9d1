"""Reads one transcript again and again for one tree, at a cost that depends on what is new in it."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ledger.agents import registry
from ledger.metering.extents import joined
from ledger.metering.scan import IDLE_SECONDS, Scan, scan_with
from ledger.rules.budget.call_ids import is_logged_again
from ledger.transcripts.parser import Session
from ledger.transcripts.reader import Bookmarks, TranscriptReader, load_bookmarks, save_bookmarks
from ledger.transcripts.watch import Listings, Watch

UNSAVED_SHARE = 0.02  # of a transcript: what a new process may have to read again


class Follower:
    def __init__(self, path: Path) -> None:
        self.watch = Watch()
        self._path = path
        self._bookmarks: Bookmarks | None = None
        self._saved_at = 0  # the bytes that the saved bookmarks cover
        self._is_unsaved = False
        self._last: Scan | None = None  # only while the parsers know which calls the tree may lack

    def scan(self, deadline: float, listings: Listings, *, is_over: bool, has_stated: bool) -> Scan:
        """Calls that the tree is known to have may be left out. Give `note_needed` those that it still needs."""
        last, self._last = self._last, None
        is_first = self._bookmarks is None
        bookmarks = load_bookmarks(self._path, registry.formats()) if self._bookmarks is None else self._bookmarks
        reader = _KeptReader(deadline, listings, bookmarks, only_new=last is not None)
        reader.is_over = is_over
        found = scan_with(reader, [self._path])
        if last and (found.gaps or any(session.unanswered for session in found.sessions)):
            if _has_the_same_gaps(found, last, has_stated):
                extents = {gap: joined(was, found.extents.get(gap, was)) for gap, was in last.extents.items()}
                found = found._replace(extents=extents)
            else:
                reader = reader.again_with_every_call()
                found = scan_with(reader, [self._path])
        self.watch, self._bookmarks = reader.watch, reader.bookmarks
        if (idle_at := reader.last_written + IDLE_SECONDS) > time.time() - 60:
            self.watch.until = min(self.watch.until, idle_at)
        self._is_unsaved |= reader.has_moved
        if is_first or reader.unfinished or abs(self._size() - self._saved_at) >= UNSAVED_SHARE * self._saved_at:
            self._save()
        return found

    def note_needed(self, found: Scan, needed: list[Session]) -> None:
        ids = dict.fromkeys(call_id for session in needed for call_id in session.calls)
        if any(map(is_logged_again, ids)):
            return  # such an id may not be the one in its file
        if all(mark.parsed.mark_as_new(ids) for mark in (self._bookmarks or {}).values() if mark.parsed):
            self._last = found._replace(sessions=[])

    def put_away(self) -> None:
        """Frees the memory of a transcript that is not likely to grow."""
        self._save()
        self._bookmarks = self._last = None

    def _size(self) -> int:
        return sum(mark.offset for mark in (self._bookmarks or {}).values())

    def _save(self) -> None:
        if self._is_unsaved and self._bookmarks is not None:
            save_bookmarks(self._path, self._bookmarks)
        self._is_unsaved, self._saved_at = False, self._size()


def _has_the_same_gaps(found: Scan, last: Scan, has_stated: bool) -> bool:
    """Low counts, and what the gateway has filled, can be judged only from all of a session's calls."""
    needs_all = any(gap.counts_of or has_stated for session in found.sessions for gap in session.fillable)
    needs_all |= has_stated and any(session.unanswered for session in found.sessions)
    return found.gaps == last.gaps and len(found.sessions) <= 1 and not needs_all


class _KeptReader(TranscriptReader):
    """Its bookmarks stay in memory."""

    def __init__(self, deadline: float | None, listings: Listings, bookmarks: Bookmarks, *, only_new: bool) -> None:
        super().__init__(registry.formats(), deadline)
        self.listings, self.only_new, self._old = listings, only_new, bookmarks

    def again_with_every_call(self) -> "_KeptReader":
        reader = _KeptReader(self._deadline, self.listings, self._new, only_new=False)
        reader._has_read, reader._moved = self._has_read, self._moved
        reader.is_over = self.is_over
        return reader

    @contextmanager
    def keeping(self, source: Path) -> Iterator[TranscriptReader]:
        if os.path.isdir(source):
            self.only_new = False  # its sessions' ids are told apart by one another's calls
        yield self
