"""Gemini CLI: a session with its subagents, whose files are in a folder named after it."""

import os
from pathlib import Path

from ledger.agents.gemini.lines import GeminiParser
from ledger.common.text import path_as_text
from ledger.rules.budget.gaps import MISSING
from ledger.transcripts.parser import Calls, FillableGap, Session, add_call
from ledger.transcripts.reader import Format, TranscriptReader, first_line

WEB_TOOLS = "web-tools"


def session(reader: TranscriptReader, entry: Path, main: GeminiParser) -> Session:
    calls: Calls = {}
    fillable = []
    family = {entry}
    for path, parsed in (queue := [(entry, main)]):
        for call_id, call in parsed.calls.items():
            add_call(calls, call_id, call)
        if parsed.uncounted:
            reader.gap(path, "no-counts", f"{len(parsed.uncounted)} answer(s) have no token counts", parsed.uncounted)
        if parsed.web_calls:
            problem = f"the cost of {len(parsed.web_calls)} web search(es) or fetch(es) was not recorded"
            gap = reader.gap(path, WEB_TOOLS, problem, parsed.web_calls)
            fillable.append(FillableGap(gap.key, len(parsed.web_calls)))
        children = _children(reader, path, parsed)
        for agent in sorted(parsed.agents - {child.stem for child in children}):
            reader.gap(path, MISSING, f"the file of subagent {agent} is missing", [agent])
        for child in children:
            if child not in family and (child_parsed := reader.parse_as(GeminiParser, child)):
                family.add(child)
                queue.append((child, child_parsed))
    return Session(
        main.session or entry.stem,
        calls,
        agent="gemini",
        project=_project(entry),
        path=path_as_text(str(entry)),
        fillable=tuple(fillable),
    )


def _children(reader: TranscriptReader, path: Path, parsed: GeminiParser) -> list[Path]:
    if not parsed.session or not parsed.session.replace("-", "").replace("_", "").isalnum():
        return []
    files = reader.files_under(_chats(path) / parsed.session)
    return [child for child in files if child.suffix in (".jsonl", ".json")]


def _chats(path: Path) -> Path:
    return next((folder for folder in path.parents[:2] if folder.name == "chats"), path.parent)


def _project(entry: Path) -> str | None:
    """A chat has only a hash of its working folder. The client names the folder in a file beside `chats`."""
    marker = _chats(entry).parent / ".project_root"
    return (first_line(marker).decode(errors="replace").strip() or None) if os.path.isfile(marker) else None


FORMAT = Format(GeminiParser, session)
