"""Codex CLI: a thread with its subagents, less the history that a fork or a subagent copied from its parent."""

from collections import Counter
from collections.abc import Iterable
from itertools import takewhile
from pathlib import Path

from ledger.budget.calls import Tokens
from ledger.transcripts.codex_lines import CodexNotes, meta_in
from ledger.transcripts.notes import Calls, Session, Sighting
from ledger.transcripts.shelf import Shelf, first_line


class Rollouts:
    """Every rollout under one Codex home. A relative's may be in another day's folder, or archived."""

    def __init__(self, home: Path) -> None:
        folders = [folder for name in ("sessions", "archived_sessions") if (folder := home / name).is_dir()]
        paths = [path for folder in folders for path in folder.rglob("*.jsonl")] or home.glob("*.jsonl")
        self.by_thread: dict[str, Path] = {}
        self.spawned_by: dict[str, list[str]] = {}
        for path in sorted(paths):
            if meta := meta_in(first_line(path)):
                self.by_thread[meta.id] = path
                self.spawned_by.setdefault(meta.spawned_by or "", []).append(meta.id)


def home_of(entry: Path) -> Path:
    return next((up.parent for up in entry.parents[:4] if up.name in ("sessions", "archived_sessions")), entry.parent)


def session(shelf: Shelf, entry: Path, main: CodexNotes, rollouts: Rollouts) -> Session:
    calls: Calls = {}
    family = {entry}
    for path, notes in (queue := [(entry, main)]):
        thread = notes.meta.id if notes.meta else path.stem
        parent = _parent_notes(notes, rollouts)
        calls |= _own_calls(shelf, path, thread, notes, parent)
        named = [child for child in notes.children if not (parent and child in parent.children)]
        for child in dict.fromkeys(named + rollouts.spawned_by.get(thread, [])):
            if (child_path := rollouts.by_thread.get(child)) is None:
                shelf.gap(path, f"the file of subagent {child} is missing")
            elif child_path not in family and (child_notes := shelf.notes_as(CodexNotes, child_path)):
                family.add(child_path)
                queue.append((child_path, child_notes))
    return Session(main.meta.id if main.meta else entry.stem, calls)


def _parent_notes(notes: CodexNotes, rollouts: Rollouts) -> CodexNotes | None:
    parent = notes.meta and (notes.meta.forked_from_id or notes.meta.spawned_by)
    path = rollouts.by_thread.get(parent or "")
    if path is None:
        return None
    # On a shelf of its own: the parent is only compared with, so its calls and gaps are not this reading's.
    with Shelf(None).keeping(path / "alone") as shelf:  # apart from the bookmarks of a scan of the parent itself
        return shelf.notes_as(CodexNotes, path)


def _own_calls(shelf: Shelf, path: Path, thread: str, notes: CodexNotes, parent: CodexNotes | None) -> Calls:
    copied = _copied(shelf, path, notes, parent)
    counted = _by_id(thread, (event.call for event in notes.counted[copied:]))
    recorded = _by_id(thread, notes.recorded.values())
    compactions = sum(not copied or after > copied for after in notes.compactions)
    if (unrecorded := compactions - len(recorded.keys() - counted.keys())) > 0:
        shelf.gap(path, f"the cost of {unrecorded} compaction(s) was not recorded")
    if notes.skips and not recorded:
        shelf.gap(path, f"its running total shows {notes.skips} call(s) that it has no line for")
    if notes.meta is None:
        shelf.gap(path, "its beginning is missing")
    return counted | recorded


def _copied(shelf: Shelf, path: Path, notes: CodexNotes, parent: CodexNotes | None) -> int:
    """How many of the first counted calls are the parent's."""
    if notes.meta is None or notes.meta.subagent_history_start_ordinal is not None:
        return 0
    if parent:
        theirs = {(event.total, event.call.tokens) for event in parent.counted}
        return len(list(takewhile(lambda event: (event.total, event.call.tokens) in theirs, notes.counted)))
    if notes.meta.forked_from_id or notes.embeds_parent:
        shelf.gap(path, "its parent's file is missing, so copied calls cannot be told from its own")
        # The copy is written at once. Leaving out the file's first second keeps the sum a floor.
        return len(list(takewhile(lambda event: event.call.at[:19] <= notes.started_at[:19], notes.counted)))
    return 0


def _by_id(thread: str, calls: Iterable[Sighting]) -> Calls:
    """Ids from the counts, so that a `token_count` and a `token_usage_record` of one call are one, in either order."""
    seen: Counter[Tokens] = Counter()
    by_id = {}
    for call in calls:
        seen[call.tokens] += 1
        by_id[f"{thread}/{call.tokens.prompt}-{call.tokens.cache_read}-{call.tokens.output}/{seen[call.tokens]}"] = call
    return by_id
