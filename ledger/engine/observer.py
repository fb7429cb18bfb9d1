"""A client's reading of its trees' transcripts. It passes over those that have not changed since it last looked."""

import threading
import time
from pathlib import Path

from ledger.budget import commands as c
from ledger.budget.events import Reading, source_of
from ledger.budget.readings import changes_anything
from ledger.budget.state import Transcript, Tree
from ledger.common.text import path_from_text
from ledger.engine.boundary import Caller, Observation
from ledger.engine.files import transcript_path
from ledger.system.environment import seconds_from
from ledger.transcripts.covered import beyond_the_gateway
from ledger.transcripts.following import Follower
from ledger.transcripts.unrecorded import trimmed, unrecorded
from ledger.transcripts.watch import Listings

READ_SECONDS = 10.0
MOST_TREES = 64


class Observer:
    def __init__(self, who: Caller) -> None:
        self._who, self._lock = who, threading.Lock()
        self._trees: dict[str, _Followed] = {}

    def transcripts(self, command: c.Read | c.Check, tree: Tree) -> list[Observation]:
        with self._lock:
            followed = self._trees.pop(tree.name, None)
            if followed is None or not followed.leads_to(tree):
                followed = _Followed(tree, self._who)
            followed.tree = tree
            seen = followed.transcripts(command)
            self._trees[tree.name] = followed  # not after an error, which may have left it half moved
            if len(self._trees) > MOST_TREES:
                del self._trees[next(iter(self._trees))]
            return seen


class _Followed:
    def __init__(self, tree: Tree, who: Caller) -> None:
        self.tree, self._who = tree, who
        self._followers: dict[str, Follower] = {}
        self._quiet: dict[str, Transcript] = {}  # as the tree had each, when a look at it showed nothing new

    def leads_to(self, tree: Tree) -> bool:
        """A tree that was folded afresh, as after a restore, has settings of its own, and may lack any call."""
        is_same = tree.settings is self.tree.settings and tree.seq >= self.tree.seq
        return is_same and tree.calls.has_stated == self.tree.calls.has_stated  # the gateway may fill gaps

    def transcripts(self, command: c.Read | c.Check) -> list[Observation]:
        deadline = time.monotonic() + seconds_from("RUNTAB_READ_SECONDS", READ_SECONDS)
        listings, now, who = Listings(), time.time(), self._who
        if isinstance(command, c.Read):
            return [self._observe(transcript_path(command.transcript), deadline, listings)]
        looks = [
            (known, self._observe(known.path, deadline, listings))
            for known in self.tree.transcripts.values()
            if known.host == who.host
            if not (
                self._quiet.get(known.path) is known and self._followers[known.path].watch.is_unchanged(listings, now)
            )
        ]
        # Another user's private transcript is left to that user's checks.
        return [seen for known, seen in looks if seen.reading.user or known.user == who.user]

    def _observe(self, path: str, deadline: float, listings: Listings) -> Observation:
        tree, who = self.tree, self._who
        follower = self._followers.setdefault(path, Follower(Path(path_from_text(path))))
        scanned = follower.scan(tree.calls, deadline, listings)
        found = beyond_the_gateway(scanned, tree)
        reading = Reading(
            host=who.host,
            path=path,
            gaps=found.gaps,
            extents=found.extents,
            deleted=found.deleted,
            finished=found.finished,
            user=None if found.denied else who.user,
        )
        seen = Observation(reading, [trimmed(tree.calls, session) for session in found.sessions])
        follower.note_needed(scanned, seen.sessions)
        self._quiet.pop(path, None)
        known = tree.transcripts.get(source_of(who.host, path))
        gateway_may_fill = tree.calls.has_stated and any(session.lacks for session in found.sessions)
        if known and not (known.unpriced or gateway_may_fill or _shows_anything(tree, seen)):
            self._quiet[path] = known
            if known.finished:
                follower.put_away()
        return seen


def _shows_anything(tree: Tree, seen: Observation) -> bool:
    entries = (tree.calls.entries.get(call_id) for session in seen.sessions for call_id in session.calls)
    if any(entry is None or entry.price is None for entry in entries):
        return True
    return any(unrecorded(tree.calls, seen.sessions, lambda call: None)) or changes_anything(tree, seen.reading)
