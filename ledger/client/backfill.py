"""Past sessions become closed runs, through the ordinary commands. Every step is safe to repeat."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path, PureWindowsPath
from typing import Literal, NamedTuple

from ledger.client.client import Client
from ledger.client.files import transcript_path
from ledger.common.errors import Forbidden, Refused
from ledger.common.models import LONGEST_NAME
from ledger.common.text import path_from_text, plain
from ledger.engine.boundary import BACKFILL, BACKFILLED, Observation, Traces
from ledger.metering.forks import Branch, branches
from ledger.metering.scan import Scan, scan
from ledger.rules.budget import commands as c
from ledger.rules.budget.events import Reading
from ledger.system.environment import host_name
from ledger.system.machine import machine_id
from ledger.transcripts.gaps import shortened
from ledger.transcripts.parser import Session


class Backfilled(NamedTuple):
    run: str
    result: Literal["added", "updated", "skipped"]
    unknown: Sequence[str] = ()


class Backfill:
    def __init__(self, client: Client, found: Scan, labels: Mapping[str, str]) -> None:
        self._client, self._found, self._labels = client, found, labels
        self.families: dict[str, list[Branch]] = {}
        for branch in branches(found.sessions):
            if branch.own or branch.session.total:
                self.families.setdefault(branch.session.id, []).append(branch)
        forks = (branch for family in self.families.values() for branch in family if _is_fork(branch))
        self._elsewhere = client.traces(Traces(set(self.families), {call for fork in forks for call in fork.own}))

    def record(self, session_id: str) -> Backfilled:
        """One session, with the forks that are counted under its id."""
        run, family = _name(BACKFILL + session_id), self.families[session_id]
        lacking = [branch.session for branch in family if not self._is_elsewhere(branch)]
        before = self._client.find(run)
        unread = [session for session in lacking if before is None or self._has_news(run, session)]
        if not unread and (before is None or before.state == "closed"):
            return Backfilled(run, "skipped")
        if before is None:
            self._start(run, unread[0])
        for session in unread:
            self._client.execute(c.parse(c.Read, {"run": run, "transcript": session.path}))
        if self._client.summary(run).state != "closed":
            with suppress(Refused):  # another backfill has just closed it
                self._client.execute(c.Close(run=run, outcome=BACKFILLED))
        unknown = [flag.reason for flag in self._client.status(run).cost.unknown if flag.margin is None]
        return Backfilled(run, "updated" if before and before.state == "closed" else "added", unknown)

    def left_out(self) -> list[str]:
        """Once all is recorded: the gaps that belong to no session, so that no run can show them."""
        unplaced = {gap: {gap.key, ("", gap.text)} for gap in self._found.gaps if gap not in self._found.extents}
        recorded = self._client.traces(Traces(gaps=set().union(*unplaced.values()))).gaps if unplaced else set()
        return [gap.text for gap, keys in unplaced.items() if recorded.isdisjoint(keys)]

    def _is_elsewhere(self, branch: Branch) -> bool:
        if _is_fork(branch) and branch.own and self._elsewhere.calls.isdisjoint(branch.own):
            return False
        return branch.session.id in self._elsewhere.sessions

    def _has_news(self, run: str, session: Session) -> bool:
        reading = Reading(host=host_name(), machine=machine_id(), path=transcript_path(session.path))
        is_whole = not (self._found.gaps or session.may_be_filled)
        if is_whole and not self._client.has_news(run, Observation(reading, [session])):
            return False
        # Alone, as a `read` would see it: the gaps are then its own, and no other session has used its calls' ids.
        alone = scan([Path(path_from_text(session.path))])
        reading = reading.model_copy(update={"gaps": shortened(alone.gaps), "deleted": alone.deleted})
        return self._client.has_news(run, Observation(reading, alone.sessions))

    def _start(self, run: str, session: Session) -> None:
        # A Windows path reads both kinds of slash, and a transcript may come from either system.
        folder = _name(PureWindowsPath(session.project or "").name)
        labels = {"agent": session.agent} | ({"project": folder} if folder else {}) | dict(self._labels)
        start, uncapped = {"run": run, "label": labels}, dict.fromkeys(c.LimitValues.model_fields, 0)
        try:
            try:
                self._client.execute(c.parse(c.Start, start | uncapped))  # a session that is over has no budget to keep
            except Forbidden:  # but a runner's token starts nothing uncapped
                self._client.execute(c.parse(c.Start, start))
        except Refused:
            if self._client.find(run) is None:  # else another backfill has just started it
                raise


def _is_fork(branch: Branch) -> bool:
    return branch.name != branch.session.id


def _name(text: str) -> str:
    return plain(text)[:LONGEST_NAME].strip()
