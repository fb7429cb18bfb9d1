"""A client's looks at one tree's transcripts. It passes over those that have not changed since they were settled."""

import os
import time
from collections.abc import Sequence
from pathlib import Path

from ledger.client.cursor import Known
from ledger.client.files import transcript_path
from ledger.common.text import path_from_text
from ledger.engine.boundary import Attachment, Caller, Observation, Update, attached_here, is_here
from ledger.metering.follower import Follower
from ledger.rules.budget import commands as c
from ledger.rules.budget.events import Reading
from ledger.system.environment import seconds_from
from ledger.system.machine import machine_id
from ledger.transcripts.compressed import stored
from ledger.transcripts.gaps import shortened
from ledger.transcripts.watch import Listings

READ_SECONDS = 10.0
MOST_GAPS_SENT = 500  # more than are recorded, since the gateway may fill some

Place = tuple[str, str]  # a host and a path


class Observer:
    def __init__(self, known: Known, who: Caller) -> None:
        self._known, self._who, self._machine = known, who, machine_id()
        self._followers: dict[Place, Follower] = {}
        self._unanswered: dict[Place, Observation] = {}  # the latest look at each
        self._settled: set[Place] = set()

    def transcripts(self, command: c.Read | c.Check, attach: str | None) -> list[Observation]:
        deadline = time.monotonic() + seconds_from("RUNTAB_READ_SECONDS", READ_SECONDS)
        listings, now, who, found = Listings(), time.time(), self._who, []
        if isinstance(command, c.Read):
            path = transcript_path(command.transcript)
            known = self._attached_here(path)
            return [self._look((known.host if known else who.host, path), deadline, listings, command.finished)]
        if attach and not self._attached_here(path := transcript_path(attach)):
            found.append(self._look((who.host, path), deadline, listings, attach_as=attach))
        for place, known in self._known.transcripts.items():
            if place in self._settled and self._followers[place].watch.is_unchanged(listings, now):
                continue
            is_ours = is_here(known, who.host, self._machine)
            if is_ours or (self._may_be_ours(known) and not (found and found[0].reading.path == known.path)):
                seen = self._look(place, deadline, listings, may_be_a_copy=not is_ours)
                # Another user's private transcript is left to that user's checks.
                if seen.reading.user or known.user == who.user:
                    found.append(seen)
        return found

    def take(self, update: Update, looks: Sequence[Observation]) -> None:
        self._settled.difference_update((each.host, each.path) for each in update.transcripts)
        for seen, answer in zip(looks, update.looks, strict=False):
            if self._unanswered.get(place := (seen.reading.host, seen.reading.path)) is not seen:
                continue  # another thread has looked since
            del self._unanswered[place]
            if answer.is_settled and (known := self._known.transcripts.get(place)):
                self._settled.add(place)
                if known.finished:
                    self._followers[place].put_away()

    def _attached_here(self, path: str) -> Attachment | None:
        transcripts, host = self._known.transcripts, self._who.host
        return transcripts.get((host, path)) or attached_here(transcripts.values(), path, host, self._machine)

    def _may_be_ours(self, known: Attachment) -> bool:
        """The name may have changed where there was no id, or both may have. RUNTAB_HOST leaves no such doubt."""
        is_named = self._machine == self._who.host or known.machine == known.host
        if is_named or not os.path.exists(stored(Path(path_from_text(known.path)))):
            return False
        return self._attached_here(known.path) is None

    def _look(
        self,
        place: Place,
        deadline: float,
        listings: Listings,
        is_over: bool = False,
        *,
        attach_as: str | None = None,
        may_be_a_copy: bool = False,
    ) -> Observation:
        (host, path), known, has_stated = place, self._known.transcripts.get(place), self._known.has_stated
        self._settled.discard(place)
        follower = self._followers.setdefault(place, Follower(Path(path_from_text(path))))
        is_over = is_over or bool(known and known.finished)
        found = follower.scan(deadline, listings, is_over=is_over, has_stated=has_stated)
        gaps = found.gaps if len(found.gaps) <= MOST_GAPS_SENT else shortened(found.gaps)
        reading = Reading(
            host=host,
            machine=self._machine,
            path=path,
            gaps=gaps,
            extents=found.extents_to_store(gaps),
            deleted=found.deleted,
            finished=found.finished,
            user=None if found.denied else self._who.user,
        )
        new = [self._known.past_the_cursor(session) for session in found.sessions]
        follower.note_needed(found, new)
        # What the gateway has filled can be judged only from all of a session's calls.
        sessions = [
            whole if has_stated and whole.may_be_filled else part
            for whole, part in zip(found.sessions, new, strict=True)
        ]
        seen = self._unanswered[place] = Observation(reading, sessions, attach_as, may_be_a_copy)
        return seen
