"""A transcript, or a folder of them, becomes sessions and gaps. The format is recognised from the content."""

from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import NamedTuple

from ledger.transcripts import claude, codex, gemini
from ledger.transcripts.claude_lines import ClaudeNotes
from ledger.transcripts.codex_lines import CodexNotes
from ledger.transcripts.gemini_lines import GeminiNotes
from ledger.transcripts.notes import Session
from ledger.transcripts.shelf import Shelf

MOST_GAPS = 50
_NOT_TRANSCRIPTS = ("journal.jsonl", "history.jsonl", "session_index.jsonl")


class Scan(NamedTuple):
    sessions: list[Session]
    gaps: tuple[str, ...]


def scan(paths: Iterable[Path], deadline: float | None = None) -> Scan:
    """`deadline` is on the monotonic clock."""
    shelf, rollouts = Shelf(deadline), cache(codex.Rollouts)
    sessions = []
    for path in paths:
        with shelf.keeping(path):
            for entry in _entries(shelf, path):
                match None if entry in shelf.taken else shelf.notes(entry):
                    case ClaudeNotes() as notes:
                        sessions.append(claude.session(shelf, entry, notes))
                    case CodexNotes() as notes:
                        sessions.append(codex.session(shelf, entry, notes, rollouts(codex.home_of(entry))))
                    case GeminiNotes() as notes:
                        sessions.append(gemini.session(shelf, entry, notes))
    gaps = list(dict.fromkeys(shelf.gaps))
    if len(gaps) > MOST_GAPS:
        gaps[MOST_GAPS:] = [f"and {len(gaps) - MOST_GAPS} more gaps"]
    return Scan(sessions, tuple(gaps))


def has_content(path: Path) -> bool:
    """Whether an agent has begun to write there."""
    return any(file.is_file() and file.stat().st_size for file in _entries(Shelf(None), path))


def _entries(shelf: Shelf, path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    found = [file for file in shelf.files_under(path) if _is_transcript(file.name)]
    if not found:
        shelf.gap(path, "the folder has no transcripts")
    # Sessions first, so that each takes its subagents with it.
    return sorted(found, key=lambda file: file.name.startswith("agent-"))


def _is_transcript(name: str) -> bool:
    if name.endswith(".jsonl"):
        return name not in _NOT_TRANSCRIPTS
    return name.startswith("session-") and name.endswith(".json")
