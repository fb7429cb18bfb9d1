"""Judges whether what a client has read is still current, and moves its cursor."""

from pathlib import Path
from typing import cast

from ledger.engine.boundary import Cursor, Overtaken, Request, Update
from ledger.engine.inputs import PreparedCommand, reading_steps
from ledger.engine.observations import has_missed_anything, is_overtaken, lacks_calls, update_for
from ledger.rules.budget import commands as c
from ledger.rules.budget.events import Reading
from ledger.rules.budget.state import Tree
from ledger.store.history import Snapshot
from ledger.store.log import StoredLog

_OVERTAKEN = "the run's history changed while its transcripts were read; try again"


def as_of_now(
    log: StoredLog, snapshot: Snapshot, request: Request, steps: list[PreparedCommand], project: Path
) -> list[PreparedCommand]:
    """Raises `Overtaken` unless what the client has read will do."""
    cursor = request.files.cursor or Cursor()
    tree = cast(Tree, snapshot.tree)
    if not _is_in_history(log, cursor, snapshot) or lacks_calls(request, cursor, tree):
        raise Overtaken(_OVERTAKEN)
    return _not_overtaken(steps, request, tree, project)


def moved(log: StoredLog, snapshot: Snapshot, request: Request, *, is_recorded: bool) -> Update | None:
    """What brings the client's cursor up to the snapshot, if it needs anything."""
    cursor, tree = request.files.cursor, cast(Tree, snapshot.tree)
    if not cursor or not (cursor.seq or tree.transcripts or tree.plans):
        return None
    is_checked = is_recorded and request.files.read_as_of and type(request.command) in (c.Check, c.Read)
    since = cursor.seq if is_checked or _is_in_history(log, cursor, snapshot) else 0
    return update_for(request, tree, snapshot.hash, since, is_recorded=is_recorded)


def _is_in_history(log: StoredLog, cursor: Cursor, snapshot: Snapshot) -> bool:
    if not cursor.seq or cursor.hash == snapshot.hash:
        return True
    return snapshot.tree is not None and cursor.hash == log.hash_at(snapshot.tree.name, cursor.seq)


def _not_overtaken(steps: list[PreparedCommand], request: Request, tree: Tree, project: Path) -> list[PreparedCommand]:
    """An overtaken reading may still be the newer one. It is read again, or at the last try, joined with the other."""
    files = request.files
    is_stale = any(
        is_overtaken(step.inputs, tree, looked_at=files.read_as_of, matched_at=step.matched_at)
        for step in steps
        if isinstance(step.inputs, Reading)
    )
    if files.can_read_again and (is_stale or (files.cursor and has_missed_anything(request, files.cursor, tree))):
        raise Overtaken(_OVERTAKEN)
    return reading_steps(request, tree, project, keep_gaps=True) if is_stale else steps
