"""Gemini CLI: a session with its subagents, whose files are in a folder named after it."""

from pathlib import Path

from ledger.transcripts.gemini_lines import GeminiNotes
from ledger.transcripts.notes import Calls, Session, note_call
from ledger.transcripts.shelf import Shelf


def session(shelf: Shelf, entry: Path, main: GeminiNotes) -> Session:
    calls: Calls = {}
    family = {entry}
    for path, notes in (queue := [(entry, main)]):
        for call_id, call in notes.calls.items():
            note_call(calls, call_id, call)
        if notes.uncounted:
            shelf.gap(path, f"{len(notes.uncounted)} answer(s) have no token counts")
        children = _children(shelf, path, notes)
        for agent in sorted(notes.agents - {child.stem for child in children}):
            shelf.gap(path, f"the file of subagent {agent} is missing")
        for child in children:
            if child not in family and (child_notes := shelf.notes_as(GeminiNotes, child)):
                family.add(child)
                queue.append((child, child_notes))
    return Session(main.session or entry.stem, calls)


def _children(shelf: Shelf, path: Path, notes: GeminiNotes) -> list[Path]:
    if not notes.session or not notes.session.replace("-", "").replace("_", "").isalnum():
        return []
    chats = next((folder for folder in path.parents[:2] if folder.name == "chats"), path.parent)
    return [child for child in shelf.files_under(chats / notes.session) if child.suffix in (".jsonl", ".json")]
