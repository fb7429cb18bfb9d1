"""Gemini CLI: a session's chat with those of its subagents, which are in a folder named after it.

A rewind removes messages from the conversation, but they were paid for.
"""

import os
from pathlib import Path
from typing import Any

from msgspec import Raw, Struct, field
from msgspec.json import Decoder, decode

from ledger.common.text import path_as_text
from ledger.providers.google.usage import tokens_of, unexplained
from ledger.providers.usage import Count, Id
from ledger.rules.budget.call_ids import CallId
from ledger.rules.budget.calls import ObservedCall, Tokens
from ledger.rules.budget.gaps import MISSING
from ledger.transcripts.parser import Calls, FillableGap, Parser, Session, add_call, made_by, named
from ledger.transcripts.reader import Format, TranscriptReader, first_line

WEB_TOOLS = "web-tools"  # a kind of gap
_ASK_A_MODEL = ("google_web_search", "web_fetch")  # and the chat leaves that call out


class GeminiUsage(Struct):
    input: Count
    output: Count
    cached: Count | None = 0
    thoughts: Count | None = 0
    tool: Count | None = 0
    total: Count | None = 0

    def tokens(self) -> Tokens:
        return tokens_of(self.input, self.cached or 0, self.tool or 0, self.output, self.thoughts or 0)


class Invocation(Struct):
    agent_name: Any = None


class ToolCall(Struct, rename="camel"):
    id: str | None = None
    name: str | None = None
    status: str | None = None
    agent_id: Id | None = None
    args: Raw = Raw()

    @property
    def agent_type(self) -> object:
        """Older versions have a tool for each subagent, under its name."""
        if self.name != "invoke_agent":
            return self.name
        return decode(self.args, type=Invocation).agent_name if bytes(self.args).startswith(b"{") else None


class GeminiLine(Struct, rename="camel"):
    """The header, a message, an update, or an older version's whole document."""

    session_id: Id | None = None
    kind: Any = None
    id: Id | None = None
    timestamp: str = ""
    content: Raw = Raw()
    thoughts: list[Raw] | None = None
    model: Id | None = None
    tokens: GeminiUsage | None = None
    tool_calls: list[ToolCall] | None = None
    messages: "list[GeminiLine] | None" = None
    update: "GeminiLine | None" = field(default=None, name="$set")

    @property
    def is_cancellation(self) -> bool:
        """The client's own note that tools were cancelled. The answer that asked for them is another message."""
        is_empty = bytes(self.content) in (b"", b'""') and not self.thoughts
        return is_empty and {call.status for call in self.tool_calls or ()} == {"cancelled"}


_LINE = Decoder(GeminiLine)


class GeminiParser(Parser):
    session: str | None = None
    calls: Calls = {}
    uncounted: set[str] = set()  # answers whose tokens have not been written
    totals: dict[CallId, int] = {}  # of the answers whose total was above their parts
    agents: set[str] = set()
    agent_types: dict[str, str] = {}
    is_subagent: bool = False
    web_calls: set[str] = set()

    @staticmethod
    def recognises(line: dict[str, Any]) -> bool:
        header = "sessionId" in line and "type" not in line and ("startTime" in line or "messages" in line)
        return header or "projectHash" in line or "$set" in line or line.get("type") == "gemini"

    def take(self, line: bytes) -> None:
        self._take(_LINE.decode(line))

    def _take(self, entry: GeminiLine) -> None:
        self.session = self.session or entry.session_id
        self.is_subagent |= entry.kind == "subagent"
        for inner in [*(entry.messages or ()), *([entry.update] if entry.update else ())]:
            self._take(inner)
        self.agents.update(call.agent_id for call in entry.tool_calls or () if call.agent_id)
        self.agent_types |= named((call.agent_id, call.agent_type) for call in entry.tool_calls or () if call.agent_id)
        self.web_calls.update(
            call.id or f"{entry.id}/{place}"
            for place, call in enumerate(entry.tool_calls or ())
            if call.name in _ASK_A_MODEL and call.status == "success"
        )
        if entry.tokens:
            if entry.id is None:
                raise ValueError("an answer without an id")
            call_id, tokens, total = CallId(entry.id), entry.tokens.tokens(), entry.tokens.total or 0
            add_call(self.calls, call_id, ObservedCall(entry.model or "unknown", entry.timestamp, tokens))
            if unexplained(total, tokens):
                self.totals[call_id] = max(total, self.totals.get(call_id, 0))
            if self.calls[call_id].tokens.prompt:
                self.uncounted.discard(entry.id)
            else:  # the client writes 0 for a count that it was not given
                self.uncounted.add(entry.id)
        elif entry.model and entry.id and entry.id not in self.calls and not entry.is_cancellation:
            self.uncounted.add(entry.id)


def session(reader: TranscriptReader, entry: Path, main: GeminiParser) -> Session:
    calls: Calls = {}
    fillable = []
    family = {entry}
    for path, parsed in (queue := [(entry, main)]):
        subagent = path.stem if path != entry or parsed.is_subagent else None
        for call_id, call in made_by(subagent, parsed.calls).items():
            add_call(calls, call_id, call)
        if parsed.uncounted:
            reader.gap(path, "no-counts", f"{len(parsed.uncounted)} answer(s) have no token counts", parsed.uncounted)
        if above := [key for key, total in parsed.totals.items() if unexplained(total, parsed.calls[key].tokens)]:
            reader.gap(path, "unexplained-tokens", f"{len(above)} answer(s) have a total above their counts", above)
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
        subagents={agent: kind for _, parsed in queue for agent, kind in parsed.agent_types.items()},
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
