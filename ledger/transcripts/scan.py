"""A transcript, or a folder of them, becomes sessions and gaps. The format is recognised from the content."""

from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import NamedTuple

from ledger.transcripts import claude, codex, gemini
from ledger.transcripts.claude_lines import ClaudeParser
from ledger.transcripts.codex_lines import CodexParser
from ledger.transcripts.gemini_lines import GeminiParser
from ledger.transcripts.parser import Session
from ledger.transcripts.reader import TranscriptReader

MOST_GAPS = 50
_NOT_TRANSCRIPTS = ("journal.jsonl", "history.jsonl", "session_index.jsonl")


class Scan(NamedTuple):
    sessions: list[Session]
    gaps: tuple[str, ...]


def scan(paths: Iterable[Path], deadline: float | None = None) -> Scan:
    """`deadline` is on the monotonic clock."""
    reader, rollouts = TranscriptReader(deadline), cache(codex.Rollouts)
    sessions = []
    for path in paths:
        with reader.keeping(path):
            for entry in _entries(reader, path):
                match None if entry in reader.taken else reader.parse(entry):
                    case ClaudeParser() as parsed:
                        sessions.append(claude.session(reader, entry, parsed))
                    case CodexParser() as parsed:
                        sessions.append(codex.session(reader, entry, parsed, rollouts(codex.home_of(entry))))
                    case GeminiParser() as parsed:
                        sessions.append(gemini.session(reader, entry, parsed))
    gaps = list(dict.fromkeys(reader.gaps))
    if len(gaps) > MOST_GAPS:
        gaps[MOST_GAPS:] = [f"and {len(gaps) - MOST_GAPS} more gaps"]
    return Scan(sessions, tuple(gaps))


def has_content(path: Path) -> bool:
    """Whether an agent has begun to write there."""
    return any(file.is_file() and file.stat().st_size for file in _entries(TranscriptReader(None), path))


def _entries(reader: TranscriptReader, path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    found = [file for file in reader.files_under(path) if _is_transcript(file.name)]
    if not found:
        reader.gap(path, "the folder has no transcripts")
    # Sessions first, so that each takes its subagents with it.
    return sorted(found, key=lambda file: file.name.startswith("agent-"))


def _is_transcript(name: str) -> bool:
    if name.endswith(".jsonl"):
        return name not in _NOT_TRANSCRIPTS
    return name.startswith("session-") and name.endswith(".json")
