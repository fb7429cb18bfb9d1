"""A client's reading of its trees' transcripts. It passes over those that have not changed since it last looked."""

import os
import threading
import time
from pathlib import Path

from ledger.client.files import attached_here, is_here, transcript_path
from ledger.common.text import path_from_text
from ledger.engine.boundary import Caller, Observation
from ledger.metering.covered import beyond_the_gateway
from ledger.metering.following import Follower
from ledger.metering.ranges import ranges_in
from ledger.metering.unrecorded import trimmed, unrecorded
from ledger.rules.budget import commands as c
from ledger.rules.budget.events import Reading, source_of
from ledger.rules.budget.readings import attached, changes_anything, unresolved
from ledger.rules.budget.state import Transcript, Tree
from ledger.system.environment import seconds_from
from ledger.system.machine import machine_id
from ledger.transcripts.compressed import stored
from ledger.transcripts.gaps import shortened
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
        self.tree, self._who, self._machine = tree, who, machine_id()
        self._followers: dict[str, Follower] = {}  # by source
        self._quiet: dict[str, Transcript] = {}  # as the tree had each, when a look at it showed nothing new

    def leads_to(self, tree: Tree) -> bool:
        """A tree that was folded afresh, as after a restore, has settings of its own, and may lack any call."""
        is_same = tree.settings is self.tree.settings and tree.seq >= self.tree.seq
        return is_same and tree.calls.has_stated == self.tree.calls.has_stated  # the gateway may fill gaps

    def transcripts(self, command: c.Read | c.Check) -> list[Observation]:
        deadline = time.monotonic() + seconds_from("RUNTAB_READ_SECONDS", READ_SECONDS)
        listings, now, who = Listings(), time.time(), self._who
        if isinstance(command, c.Read):
            path = transcript_path(command.transcript)
            known = attached_here(self.tree, path, who.host, self._machine)
            return [self._observe(known.host if known else who.host, path, deadline, listings, command.finished)]
        found = []
        for source, known in self.tree.transcripts.items():
            is_ours = is_here(known, who.host, self._machine)
            if self._quiet.get(source) is known and self._followers[source].watch.is_unchanged(listings, now):
                continue
            if is_ours or self._may_be_ours(known):
                seen = self._observe(known.host, known.path, deadline, listings)
                # Another user's private transcript is left to that user's checks.
                if (seen.reading.user or known.user == who.user) and (is_ours or _goes_on(self.tree, seen)):
                    found.append(seen)
        return found

    def _may_be_ours(self, known: Transcript) -> bool:
        """The name may have changed where there was no id, or both may have. RUNTAB_HOST leaves no such doubt."""
        is_named = self._machine == self._who.host or known.machine == known.host
        if is_named or not os.path.exists(stored(Path(path_from_text(known.path)))):
            return False
        return attached_here(self.tree, known.path, self._who.host, self._machine) is None

    def _observe(self, host: str, path: str, deadline: float, listings: Listings, is_over: bool = False) -> Observation:
        tree, source = self.tree, source_of(host, path)
        known = tree.transcripts.get(source)
        follower = self._followers.setdefault(source, Follower(Path(path_from_text(path))))
        scanned = follower.scan(tree.calls, deadline, listings, is_over=is_over or bool(known and known.finished))
        found = beyond_the_gateway(scanned, tree)
        gaps = shortened(found.gaps)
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
        seen = Observation(reading, [trimmed(tree.calls, session) for session in found.sessions])
        follower.note_needed(scanned, seen.sessions)
        self._quiet.pop(source, None)
        gateway_may_fill = tree.calls.has_stated and any(session.may_be_filled for session in found.sessions)
        if known and not (known.unpriced or gateway_may_fill or _shows_anything(tree, seen)):
            self._quiet[source] = known
            if known.finished:
                follower.put_away()
        return seen


def _goes_on(tree: Tree, seen: Observation) -> bool:
    """Whether it is a session of the tree with more in it, and neither an old copy nor another file of that name."""
    if not any(session.id in tree.calls.sessions for session in seen.sessions):
        return False
    known = attached(tree, seen.reading)
    has_new_gaps = {gap.key for gap in unresolved(known, seen.reading)} - {gap.key for gap in known.gaps}
    return bool(has_new_gaps) or any(unrecorded(tree.calls, seen.sessions, lambda call: None))


def _shows_anything(tree: Tree, seen: Observation) -> bool:
    entries = (tree.calls.entries.get(call_id) for session in seen.sessions for call_id in session.calls)
    if any(entry is None or entry.price is None for entry in entries):
        return True
    # Only the ledger has the prices, so a range is news unless it has a margin already.
    bounded = {gap.key: gap for gap in attached(tree, seen.reading).gaps if gap.margin}
    ranges = [bounded.get(gap.key) for gap, _ in ranges_in(os.path.basename(seen.reading.path), seen.sessions, None)]
    if None in ranges or any(unrecorded(tree.calls, seen.sessions, lambda call: None)):
        return True
    return changes_anything(tree, seen.reading.model_copy(update={"gaps": (*seen.reading.gaps, *ranges)}))
