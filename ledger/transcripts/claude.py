"""Claude Code: a session's file together with those of all its subagents."""

import glob
import os
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from ledger.budget.calls import Tokens
from ledger.transcripts.claude_lines import ClaudeParser
from ledger.transcripts.parser import Calls, Session, add_call
from ledger.transcripts.reader import TranscriptReader, first_line


def session(reader: TranscriptReader, entry: Path, main: ClaudeParser) -> Session:
    listed = {path.name: path for path in [*_beside(entry, main), *_in_session_folder(reader, entry)]}
    family = {entry: main} | {
        path: parsed for path in listed.values() if (parsed := reader.parse_as(ClaudeParser, path))
    }
    last_calls: Calls = {}
    for path, parsed in (queue := list(family.items())):
        for agent, reported in parsed.agents.items():
            name = f"agent-{agent}.jsonl"
            child_path = listed.get(name) or _elsewhere(entry, path, name)
            if child_path is None:
                reader.gap(entry, f"the file of subagent {agent} is missing", absent=True)
            elif child := reader.parse_as(ClaudeParser, child_path):
                if child_path not in family:
                    family[child_path] = child
                    queue.append((child_path, child))
                last_calls |= _repaired(child.calls, reported) if reported else {}
        for run in parsed.workflows:
            if not any(child.parent.name == run for child in listed.values()):
                reader.gap(entry, f"the files of workflow {run} are missing", absent=True)
    if main.lacks_result:
        reader.gap(entry, "this printed output ends without a result that can be trusted")

    calls = dict(main.calls)
    for more in [*(parsed.calls for parsed in family.values() if parsed is not main), last_calls]:
        for call_id, call in more.items():
            add_call(calls, call_id, call)
    session_id = main.origin or main.session or entry.stem
    if (total := main.total) is None:
        return Session(session_id, calls)
    later = list(main.calls)[total.calls_before :]
    if total.resumed_at:
        later += [
            call_id for call_id, call in calls.items() if call.at > total.resumed_at and call_id not in main.calls
        ]
    return Session(session_id, calls, total.amount, frozenset(later))


def _in_session_folder(reader: TranscriptReader, entry: Path) -> Iterator[Path]:
    for path in reader.files_under(entry.with_suffix("") / "subagents"):
        if path.name.endswith(".meta.json"):  # it proves an agent, even one that no tool result names
            agent = path.with_name(path.name.removesuffix(".meta.json") + ".jsonl")
            if not agent.exists():
                reader.gap(entry, f"the file of subagent {agent.stem.removeprefix('agent-')} is missing", absent=True)
        elif path.suffix == ".jsonl" and path.name != "journal.jsonl":
            yield path


def _beside(entry: Path, main: ClaudeParser) -> list[Path]:
    """In the old layout, the agents of all sessions share the project's folder."""
    if main.session is None or entry.name.startswith("agent-"):
        return []
    siblings = (entry.parent / name for name in sorted(glob.glob("agent-*.jsonl", root_dir=entry.parent)))
    return [path for path in siblings if f'"{main.session}"'.encode() in first_line(path)]


def _elsewhere(entry: Path, parent: Path, name: str) -> Path | None:
    """A fork names the subagents of the session that it copied, whose files stay there."""
    if "/" in name or "\0" in name:
        return None
    if os.path.exists(parent.with_name(name)):
        return parent.with_name(name)
    found = sorted(glob.glob(f"*/subagents/**/{glob.escape(name)}", root_dir=entry.parent, recursive=True))
    return entry.parent / found[0] if found else None


def _repaired(calls: Calls, reported: Tokens) -> Calls:
    """A subagent's file may have only an early output count for its last call. Its parent has the final one."""
    for call_id, call in reversed(calls.items()):
        tokens = call.tokens
        if (tokens.input, tokens.cache_read, tokens.prompt) == (reported.input, reported.cache_read, reported.prompt):
            return {call_id: replace(call, tokens=tokens._replace(output=reported.output))}
    return {}
