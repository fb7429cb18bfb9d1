"""Past sessions become closed runs, through the ordinary commands. Every step is safe to repeat.

Like a report, it reads the log: a session is left out if any run has it.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path, PureWindowsPath
from typing import Literal, NamedTuple

from ledger.client.client import Client
from ledger.client.files import transcript_path
from ledger.common.errors import Forbidden, NoLedger, Refused
from ledger.common.models import LONGEST_NAME
from ledger.common.text import path_from_text, plain
from ledger.engine.boundary import attached_here
from ledger.metering.forks import Branch, branches
from ledger.metering.ranges import ranges_in
from ledger.metering.scan import Scan, scan
from ledger.metering.unrecorded import unrecorded
from ledger.pricing.prices import current_prices
from ledger.rules.budget import commands as c
from ledger.rules.budget.events import Reading
from ledger.rules.budget.readings import changes_anything
from ledger.rules.budget.state import Tree
from ledger.store.repository import Repository
from ledger.system.environment import host_name
from ledger.system.machine import machine_id
from ledger.transcripts.gaps import shortened
from ledger.transcripts.parser import Session

PREFIX = "backfill/"  # the session's own name is left for the hook, in case the session is resumed


class Backfilled(NamedTuple):
    run: str
    result: Literal["added", "updated", "skipped"]
    unknown: Sequence[str] = ()


class Backfill:
    def __init__(self, client: Client, found: Scan, labels: Mapping[str, str]) -> None:
        self._client, self._found, self._labels = client, found, labels
        self._trees = Repository(client.log)
        self._elsewhere: set[str] = set()  # the sessions of runs that are no backfill
        self._their_calls: set[str] = set()
        self._recorded_gaps: set[tuple[str, str]] = set()
        for tree in _other_trees(self._trees):
            self._note_gaps(tree)
            self._elsewhere.update(tree.calls.sessions)
            self._their_calls.update(tree.calls.entries)
        self.families: dict[str, list[Branch]] = {}
        for branch in branches(found.sessions):
            if branch.own or branch.session.total:
                self.families.setdefault(branch.session.id, []).append(branch)

    def record(self, session_id: str) -> Backfilled:
        """One session, with the forks that are counted under its id."""
        run, family = _name(PREFIX + session_id), self.families[session_id]
        lacking = [branch.session for branch in family if not self._is_elsewhere(branch)]
        before = self._find(run)
        if before:
            self._note_gaps(before)
        unread = [session for session in lacking if before is None or self._has_news(before, session)]
        if not unread and (before is None or before.phase == "closed"):
            return Backfilled(run, "skipped")
        if before is None:
            self._start(run, unread[0])
        for session in unread:
            self._client.execute(c.parse(c.Read, {"run": run, "transcript": session.path}))
        if self._client.summary(run).state != "closed":
            with suppress(Refused):  # another backfill has just closed it
                self._client.execute(c.Close(run=run, outcome="backfilled"))
        self._note_gaps(after := self._trees.tree_of(run))
        unknown = [flag.reason for flag in after.flags(self._client.now()) if flag.margin is None]
        return Backfilled(run, "updated" if before and before.phase == "closed" else "added", unknown)

    def left_out(self) -> list[str]:
        """Once all is recorded: the gaps that belong to no session, so that no run can show them."""
        unplaced = (gap for gap in self._found.gaps if gap not in self._found.extents)
        return [gap.text for gap in unplaced if self._recorded_gaps.isdisjoint([gap.key, ("", gap.text)])]

    def _find(self, run: str) -> Tree | None:
        with suppress(NoLedger, Forbidden):  # to a token, the runs of others are not there
            return self._trees.find_tree(run)
        return None

    def _note_gaps(self, tree: Tree) -> None:
        for each in tree.transcripts.values():
            self._recorded_gaps.update([gap.key for gap in each.gaps], each.resolved_gaps)

    def _is_elsewhere(self, branch: Branch) -> bool:
        is_fork = branch.name != branch.session.id
        if is_fork and branch.own and self._their_calls.isdisjoint(branch.own):
            return False
        return branch.session.id in self._elsewhere

    def _has_news(self, tree: Tree, session: Session) -> bool:
        is_whole = not self._found.gaps and all(known.is_whole for known in tree.transcripts.values())
        prices = current_prices(self._client.project)
        if is_whole and not (session.may_be_filled or any(unrecorded(tree.calls, [session], prices.of))):
            return False
        # Alone, as a `read` would see it: the gaps are then its own, and no other session has used its calls' ids.
        alone = scan([Path(path_from_text(session.path))])
        path = transcript_path(session.path)
        known = attached_here(tree.transcripts.values(), path, host_name(), machine_id())
        gaps = *shortened(alone.gaps), *(gap for gap, _ in ranges_in(Path(path).name, alone.sessions, lambda: prices))
        reading = Reading(host=known.host if known else host_name(), path=path, gaps=gaps, deleted=alone.deleted)
        return any(unrecorded(tree.calls, alone.sessions, prices.of)) or changes_anything(tree, reading)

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


def _other_trees(trees: Repository) -> Iterator[Tree]:
    with suppress(NoLedger):
        yield from (trees.tree_of(name) for name in trees.log.trees() if not name.startswith(PREFIX))


def _name(text: str) -> str:
    return plain(text)[:LONGEST_NAME].strip()
