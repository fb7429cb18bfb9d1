"""Gemini CLI: the lines of one file. A rewind removes messages from the conversation, but they were paid for."""

from typing import Any

from msgspec import Raw, Struct, field
from msgspec.json import Decoder

from ledger.providers.google.usage import tokens_of
from ledger.rules.budget.call_ids import CallId
from ledger.rules.budget.calls import ObservedCall, Tokens
from ledger.transcripts.parser import Calls, Count, Id, Parser, add_call

_WEB_TOOLS = ("google_web_search", "web_fetch")  # each asks a model, and the chat leaves that call out


class Usage(Struct):
    input: Count
    output: Count
    cached: Count | None = 0
    thoughts: Count | None = 0
    tool: Count | None = 0

    def tokens(self) -> Tokens:
        return tokens_of(self.input, self.cached or 0, self.tool or 0, self.output, self.thoughts or 0)


class ToolCall(Struct, rename="camel"):
    id: str | None = None
    name: str | None = None
    status: str | None = None
    agent_id: Id | None = None


class Line(Struct, rename="camel"):
    """The header, a message, an update, or an older version's whole document."""

    session_id: Id | None = None
    id: Id | None = None
    timestamp: str = ""
    content: Raw = Raw()
    thoughts: list[Raw] | None = None
    model: Id | None = None
    tokens: Usage | None = None
    tool_calls: list[ToolCall] | None = None
    messages: "list[Line] | None" = None
    update: "Line | None" = field(default=None, name="$set")

    @property
    def is_cancellation(self) -> bool:
        """The client's own note that tools were cancelled. The answer that asked for them is another message."""
        is_empty = bytes(self.content) in (b"", b'""') and not self.thoughts
        return is_empty and {call.status for call in self.tool_calls or ()} == {"cancelled"}


_LINE = Decoder(Line)


class GeminiParser(Parser):
    session: str | None = None
    calls: Calls = {}
    uncounted: set[str] = set()  # answers whose tokens have not been written
    agents: set[str] = set()
    web_calls: set[str] = set()

    @staticmethod
    def recognises(line: dict[str, Any]) -> bool:
        header = "sessionId" in line and "type" not in line and ("startTime" in line or "messages" in line)
        return header or "projectHash" in line or "$set" in line or line.get("type") == "gemini"

    def take(self, line: bytes) -> None:
        self._take(_LINE.decode(line))

    def _take(self, entry: Line) -> None:
        self.session = self.session or entry.session_id
        for inner in [*(entry.messages or ()), *([entry.update] if entry.update else ())]:
            self._take(inner)
        self.agents.update(call.agent_id for call in entry.tool_calls or () if call.agent_id)
        self.web_calls.update(
            call.id or f"{entry.id}/{place}"
            for place, call in enumerate(entry.tool_calls or ())
            if call.name in _WEB_TOOLS and call.status == "success"
        )
        if entry.tokens:
            if entry.id is None:
                raise ValueError("an answer without an id")
            add_call(
                self.calls,
                CallId(entry.id),
                ObservedCall(entry.model or "unknown", entry.timestamp, entry.tokens.tokens()),
            )
            if self.calls[CallId(entry.id)].tokens.prompt:
                self.uncounted.discard(entry.id)
            else:  # the client writes 0 for a count that it was not given
                self.uncounted.add(entry.id)
        elif entry.model and entry.id and entry.id not in self.calls and not entry.is_cancellation:
            self.uncounted.add(entry.id)
