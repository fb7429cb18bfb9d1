"""A transcript, or a folder of them, becomes sessions and gaps. The format is recognised from the content."""

import os
import time
from collections.abc import Callable, Iterable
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
IDLE_SECONDS = 24 * 3600
_NOT_TRANSCRIPTS = ("journal.jsonl", "history.jsonl", "session_index.jsonl")


class Scan(NamedTuple):
    sessions: list[Session]
    gaps: tuple[str, ...]
    deleted: bool = False  # every gap is a file that is not there
    denied: bool = False  # this user may not read some file
    finished: bool = False


def scan(paths: Iterable[Path], deadline: float | None = None) -> Scan:
    """`deadline` is on the monotonic clock."""
    reader, rollouts = TranscriptReader(deadline), cache(codex.Rollouts)
    sessions = []
    for path in paths:
        with reader.keeping(path):
            for entry in _entries(reader, path):
                try:
                    sessions += _sessions(reader, entry, rollouts)
                except OSError as error:  # from looking for the files that belong to it
                    reader.failed(entry, error)
    gaps = list(reader.gaps)
    if len(gaps) > MOST_GAPS:
        gaps[MOST_GAPS:] = [f"and {len(gaps) - MOST_GAPS} more gaps"]
    deleted = bool(gaps) and all(reader.gaps.values())
    idle = time.time() - reader.last_written > IDLE_SECONDS
    finished = bool(sessions) and (idle or all(session.has_ended for session in sessions))
    return Scan(sessions, tuple(gaps), deleted, reader.denied, finished)


def _sessions(reader: TranscriptReader, entry: Path, rollouts: Callable[[Path], codex.Rollouts]) -> list[Session]:
    match None if entry in reader.taken else reader.parse(entry):
        case ClaudeParser() as parsed:
            return [claude.session(reader, entry, parsed)]
        case CodexParser() as parsed:
            return [codex.session(reader, entry, parsed, rollouts(codex.home_of(entry)))]
        case GeminiParser() as parsed:
            return [gemini.session(reader, entry, parsed)]
    return []


def has_content(path: Path) -> bool:
    """Whether an agent has begun to write there."""
    return any(os.path.isfile(file) and os.path.getsize(file) for file in _entries(TranscriptReader(None), path))


def _entries(reader: TranscriptReader, path: Path) -> list[Path]:
    if not os.path.isdir(path):
        return [path]
    found = [file for file in reader.files_under(path) if _is_transcript(file.name)]
    if not found:
        reader.gap(path, "the folder has no transcripts", absent=True)
    # Sessions first, so that each takes its subagents with it.
    return sorted(found, key=lambda file: file.name.startswith("agent-"))


def _is_transcript(name: str) -> bool:
    if name.endswith(".jsonl"):
        return name not in _NOT_TRANSCRIPTS
    return name.startswith("session-") and name.endswith(".json")
