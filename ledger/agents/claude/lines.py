"""Claude Code: the lines of one file."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from msgspec import Raw, Struct, convert, field
from msgspec.json import Decoder
from msgspec.structs import replace

from ledger.agents.claude.calls import MessageIds, Requests
from ledger.agents.claude.totals import CostState, ResultLine, RunningTotal, Totals
from ledger.providers.anthropic.usage import decoded_usage, tool_fees, usage_of
from ledger.providers.usage import Id, name_of
from ledger.rules.budget.call_ids import CallId, step_of
from ledger.rules.budget.calls import ObservedCall, Tokens
from ledger.transcripts.parser import Calls, Parser, add_call, named

CHARACTERS_PER_TOKEN = 8  # about twice what prose and code have, so that a true count is never doubted
_FILLED_IN_BY_THE_CLIENT = ("ExitPlanMode",)  # its input is logged with the plan, which an earlier call wrote


class Message(Struct, gc=False):
    id: Id | None = None
    model: Id | None = None
    usage: Raw = Raw()
    stop_reason: Any = None
    content: Raw = Raw()


class Block(Struct):
    id: str | None = None
    name: str | None = None
    tool_use_id: str | None = None
    content: Raw = Raw()
    text: Any = None
    thinking: Any = None
    input: Any = None


class BlockName(Struct):
    type: Any = None
    name: Any = None


class ToolResult(Struct, rename="camel", gc=False):
    """Any tool may use these names for something else."""

    status: Any = None
    agent_id: Any = None
    agent_type: Any = None
    run_id: Any = None
    usage: Any = None


class ProgressData(Struct, rename="camel"):
    type: Any = None
    agent_id: Any = None
    message: Raw = Raw()


class ClaudeLine(Struct, rename="camel", gc=False):
    type: str = ""
    subtype: Any = None
    timestamp: Any = None
    cwd: Any = None
    request_id: Any = None
    request_ref: Any = None
    is_compact_summary: Any = None
    attribution_agent: Any = None
    uuid: Id | None = None
    session_id: Id | None = None
    request_session_id: Id | None = None
    message: Message | list[Raw] | str | None = None
    tool_use_result: ToolResult | list[Raw] | str | float | bool | None = None
    data: Raw = Raw()


_LINE, _PROGRESS, _COST_STATE, _RESULT = (
    Decoder(ClaudeLine),
    Decoder(ProgressData),
    Decoder(CostState),
    Decoder(ResultLine),
)
_BLOCKS, _BLOCK_NAMES, _NULL = Decoder(list[Block] | str | None), Decoder(list[BlockName] | str), Raw(b"null")
_AGENT_ID = re.compile(rb"agentId: ([\w-]{1,100})")
_OPENERS = ("user", "assistant", "system", "result", "summary", "progress", "cost-state", "file-history-snapshot")


class ClaudeParser(Parser):
    session: str | None = None
    origin: str | None = None  # the session that made the first call, which differs in a fork
    project: str | None = None
    calls: Calls = {}
    new: dict[CallId, None] | None = None  # the ids of the calls that a follower's tree may lack; `None` is all
    ids: MessageIds = field(default_factory=MessageIds)
    written: dict[CallId, set[int]] = {}  # the fewest tokens in each block of a call whose count may be too low
    compactions: dict[str, str] = {}  # the time of each, by the id of its line
    is_compacted: bool = False  # the last compaction is accounted for, and no call has followed it
    unpriced: dict[str, dict[str, int]] = {}  # how much each call used of each thing that has no price
    server_tools: dict[str, set[str]] = {}  # by call, whose blocks may each have a line
    requests: Requests = field(default_factory=Requests)
    agents: dict[str, list[Tokens]] = {}  # each subagent named, and its last call each time that it reported back
    workflows: list[str] = []
    spawns: dict[str, str | None] = {}  # Agent tool calls that have no result yet, and the types that they asked for
    agent_types: dict[str, str] = {}  # of the subagents named
    own_type: str | None = None  # if it is a subagent's file
    totals: Totals = field(default_factory=Totals)
    lacks_result: bool = False  # printed output has placeholder counts, so only its result makes it complete

    @staticmethod
    def recognises(line: dict[str, Any]) -> bool:
        return "type" in line and (line["type"] in _OPENERS or "sessionId" in line)

    def take(self, line: bytes) -> None:
        entry = _LINE.decode(line)
        self.session = self.session or entry.session_id
        if self.project is None and isinstance(entry.cwd, str):
            self.project = entry.cwd
        if isinstance(entry.timestamp, str):
            self.totals.note_time(entry.timestamp)
        if entry.subtype == "compact_boundary" or entry.is_compact_summary:
            self._take_compaction(entry)
        if entry.type == "assistant":
            self._take_call(entry)
            self.own_type = self.own_type or (entry.attribution_agent and name_of(entry.attribution_agent)) or None
            if isinstance(entry.message, Message) and entry.message.model == "<synthetic>":
                self.requests.note_failure(line)
            else:
                self.requests.note_answer(entry.request_ref)
            self.origin = self.origin or entry.request_session_id or entry.session_id
            self.lacks_result = entry.session_id is None and b'"session_id"' in line
        elif entry.type == "user":
            self.ids.note_user_turn()
            self._take_tool_result(entry)
        elif entry.type == "progress" and b"agent_progress" in line:
            self._take_progress(_PROGRESS.decode(entry.data))
        elif entry.type == "api-request":
            self.requests.take(line)
        elif entry.subtype == "api_error":
            self.requests.note_failure(line)
        elif entry.type == "cost-state":
            self.requests.latest = None
            state = _COST_STATE.decode(line)
            if not state.has_unknown_model_cost:
                self.totals.take(state.after(len(self.calls)))
        elif entry.type == "result":
            result = _RESULT.decode(line)
            self.session, self.lacks_result = result.session_id, result.total is None
            if result.total is not None:
                self.totals.take(RunningTotal(result.total, result.session_id, len(self.calls)))
        elif isinstance(entry.message, Message) and entry.message.usage and entry.message.usage != _NULL:
            self._take_call(entry)

    def mark_as_new(self, call_ids: Iterable[CallId]) -> bool:
        self.new = {call_id: None for call_id in call_ids if call_id in self.calls}
        return True

    def _take_call(self, entry: ClaudeLine, subagent: str | None = None) -> None:
        message = entry.message
        if isinstance(message, Message) and message.model == "<synthetic>":
            return
        if not (isinstance(message, Message) and message.model and message.usage and (message.id or entry.uuid)):
            raise ValueError("an answer without its model or usage")
        usage, finished = decoded_usage(message.usage), bool(message.stop_reason)
        calls = usage.calls(message.model, entry.timestamp if isinstance(entry.timestamp, str) else "")
        request = entry.request_id if isinstance(entry.request_id, str) else None
        call_id = self.ids.of(self.calls, CallId(message.id or entry.uuid or ""), request, calls[""], finished=finished)
        for step, call in calls.items():
            self._add(step_of(call_id, step), replace(call, subagent=subagent) if subagent else call)
        self.is_compacted = any(step.type == "compaction" for step in usage.iterations) if usage.iterations else False
        content = bytes(message.content)
        self._weigh(call_id, content, finished=finished)
        # Searching from the end is the quicker.
        if content.rfind(b'"server_tool_use"') >= 0 and isinstance(named := _BLOCK_NAMES.decode(content), list):
            self._take_server_tools(call_id, {str(block.name) for block in named if block.type == "server_tool_use"})
        if content.rfind(b'"Agent"') >= 0 or content.rfind(b'"Task"') >= 0:
            self.spawns |= {b.id: _type_asked(b) for b in _blocks(content) if b.id and b.name in ("Agent", "Task")}

    def _take_server_tools(self, call_id: CallId, names: set[str]) -> None:
        tools = self.server_tools.setdefault(call_id, set())
        for fee in tool_fees(tools):  # a later tool can waive it
            del self.unpriced[fee][call_id]
        tools |= names
        self._note_unpriced(call_id, tool_fees(tools))

    def _note_unpriced(self, call_id: CallId, counts: dict[str, int]) -> None:
        for name, count in counts.items():
            by_call = self.unpriced.setdefault(name, {})
            by_call[call_id] = max(count, by_call.get(call_id, 0))

    def _add(self, call_id: CallId, call: ObservedCall) -> None:
        if call.details:  # as a gap, they leave the call's tokens their price
            self._note_unpriced(call_id, call.details)
            call = replace(call, details=None)
        add_call(self.calls, call_id, call)
        if self.new is not None:
            self.new[call_id] = None

    def _weigh(self, call_id: CallId, content: bytes, *, finished: bool) -> None:
        output = self.calls[call_id].tokens.output
        if len(content) > output * CHARACTERS_PER_TOKEN and (sizes := _fewest_tokens(content)):
            self.written.setdefault(call_id, set()).update(sizes)
        if finished and output >= sum(self.written.get(call_id, ())):
            self.written.pop(call_id, None)

    def _take_compaction(self, entry: ClaudeLine) -> None:
        """A boundary and the summary after it are one compaction. Older versions write only the summary."""
        if not self.is_compacted:
            self.compactions[entry.uuid or self.totals.now] = self.totals.now
        self.is_compacted = not entry.is_compact_summary

    def _take_tool_result(self, entry: ClaudeLine) -> None:
        result = entry.tool_use_result
        has_id = isinstance(result, ToolResult) and isinstance(result.agent_id, str)
        if isinstance(result, ToolResult):
            if has_id:
                last_call = [usage_of(convert(result.usage, dict[str, Any])).tokens()] if result.usage else []
                self.agents.setdefault(result.agent_id, []).extend(last_call)
                self.agent_types |= named([(result.agent_id, result.agent_type)])
            elif result.status == "async_launched" and isinstance(result.run_id, str):
                self.workflows.append(result.run_id)
        if self.spawns and isinstance(entry.message, Message):
            for block in _blocks(bytes(entry.message.content)):
                if block.tool_use_id in self.spawns:
                    asked = self.spawns.pop(block.tool_use_id)
                    # A subagent's own file may name its child only at the end of the result's text.
                    said = [each.decode() for each in _AGENT_ID.findall(block.content)[-1:]]
                    for agent in [result.agent_id] if has_id and isinstance(result, ToolResult) else said:
                        self.agents.setdefault(agent, [])
                        self.agent_types = named([(agent, asked)]) | self.agent_types

    def _take_progress(self, progress: ProgressData) -> None:
        if progress.type == "agent_progress":
            if isinstance(progress.agent_id, str):
                self.agents.setdefault(progress.agent_id, [])
            if progress.message and (inner := _LINE.decode(progress.message)).type == "assistant":
                self._take_call(inner, name_of(progress.agent_id))


def _type_asked(spawn: Block) -> str | None:
    return name_of(spawn.input.get("subagent_type")) if isinstance(spawn.input, dict) else None


def _blocks(content: bytes) -> list[Block]:
    found = _BLOCKS.decode(content or b"null")
    return [Block(text=found)] if isinstance(found, str) else found or []


def _fewest_tokens(content: bytes) -> set[int]:
    """For each block that the model wrote. A set, so that a block which is logged twice counts once."""
    written = ([b.text, b.thinking, b.input] for b in _blocks(content) if b.name not in _FILLED_IN_BY_THE_CLIENT)
    return {sum(map(_length, _texts(each))) // CHARACTERS_PER_TOKEN for each in written} - {0}


def _length(text: str) -> int:
    # One token can hold a long indent or a ruled line.
    for filler in ("  ", "\t\t", "\n\n", "--", "==", "**", "##", "__", "..", "──", "══"):
        text = text.replace(filler, "")
    return len(text)


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | dict):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _texts(part)
