"""Gemini CLI: a session with its subagents, whose files are in a folder named after it."""

from pathlib import Path

from ledger.transcripts.gemini_lines import GeminiParser
from ledger.transcripts.parser import Calls, Session, add_call
from ledger.transcripts.reader import TranscriptReader


def session(reader: TranscriptReader, entry: Path, main: GeminiParser) -> Session:
    calls: Calls = {}
    family = {entry}
    for path, parsed in (queue := [(entry, main)]):
        for call_id, call in parsed.calls.items():
            add_call(calls, call_id, call)
        if parsed.uncounted:
            reader.gap(path, f"{len(parsed.uncounted)} answer(s) have no token counts")
        children = _children(reader, path, parsed)
        for agent in sorted(parsed.agents - {child.stem for child in children}):
            reader.gap(path, f"the file of subagent {agent} is missing", absent=True)
        for child in children:
            if child not in family and (child_parsed := reader.parse_as(GeminiParser, child)):
                family.add(child)
                queue.append((child, child_parsed))
    return Session(main.session or entry.stem, calls)


def _children(reader: TranscriptReader, path: Path, parsed: GeminiParser) -> list[Path]:
    if not parsed.session or not parsed.session.replace("-", "").replace("_", "").isalnum():
        return []
    chats = next((folder for folder in path.parents[:2] if folder.name == "chats"), path.parent)
    return [child for child in reader.files_under(chats / parsed.session) if child.suffix in (".jsonl", ".json")]
