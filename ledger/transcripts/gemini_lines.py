"""Gemini CLI: the lines of one file. A rewind removes messages from the conversation, but they were paid for."""

from typing import Any

from msgspec import Struct, field
from msgspec.json import Decoder

from ledger.budget.calls import ObservedCall, Tokens
from ledger.transcripts.parser import Calls, Count, Id, Parser, add_call


class Usage(Struct):
    input: Count
    output: Count
    cached: Count | None = 0
    thoughts: Count | None = 0
    tool: Count | None = 0

    def tokens(self) -> Tokens:
        cached = self.cached or 0
        if cached > self.input:
            raise ValueError("more cached tokens than input tokens")
        return Tokens(self.input - cached + (self.tool or 0), self.output + (self.thoughts or 0), cached)


class ToolCall(Struct, rename="camel"):
    agent_id: Id | None = None


class Line(Struct, rename="camel"):
    """The header, a message, an update, or an older version's whole document."""

    session_id: Id | None = None
    id: Id | None = None
    timestamp: str = ""
    model: Id | None = None
    tokens: Usage | None = None
    tool_calls: list[ToolCall] | None = None
    messages: "list[Line] | None" = None
    update: "Line | None" = field(default=None, name="$set")


_LINE = Decoder(Line)


class GeminiParser(Parser):
    session: str | None = None
    calls: Calls = {}
    uncounted: set[str] = set()  # answers whose tokens have not been written
    agents: set[str] = set()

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
        if entry.tokens:
            if entry.id is None:
                raise ValueError("an answer without an id")
            add_call(
                self.calls, entry.id, ObservedCall(entry.model or "unknown", entry.timestamp, entry.tokens.tokens())
            )
            self.uncounted.discard(entry.id)
        elif entry.model and entry.id and entry.id not in self.calls:
            self.uncounted.add(entry.id)
