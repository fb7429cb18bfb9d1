"""Claude Code: the lines of one file."""

import re
from decimal import ROUND_HALF_EVEN, Decimal
from typing import Annotated, Any

from msgspec import Meta, Raw, Struct, convert
from msgspec.json import Decoder

from ledger.budget.calls import ObservedCall, Tokens
from ledger.common.money import EXACT, NANO
from ledger.transcripts.parser import Calls, Count, Id, Parser, add_call

Usd = Annotated[float, Meta(ge=0, le=1e9)]


class CacheWrites(Struct, gc=False):
    ephemeral_5m_input_tokens: Count | None = 0
    ephemeral_1h_input_tokens: Count | None = 0


class ServerTools(Struct, gc=False):
    web_search_requests: Count | None = 0


class Usage(Struct, gc=False):
    input_tokens: Count
    output_tokens: Count
    cache_read_input_tokens: Count | None = 0
    cache_creation_input_tokens: Count | None = 0
    cache_creation: CacheWrites | None = None
    server_tool_use: ServerTools | None = None
    speed: str | None = None
    service_tier: str | None = None
    inference_geo: str | None = None
    iterations: "list[Usage] | None" = None
    type: str | None = None  # of an iteration
    model: Id | None = None  # of an iteration

    def tokens(self) -> Tokens:
        split = self.cache_creation or CacheWrites()
        hour = split.ephemeral_1h_input_tokens or 0
        minutes = max((self.cache_creation_input_tokens or 0) - hour, split.ephemeral_5m_input_tokens or 0)
        searches = (self.server_tool_use and self.server_tool_use.web_search_requests) or 0
        return Tokens(self.input_tokens, self.output_tokens, self.cache_read_input_tokens or 0, minutes, hour, searches)

    def observed(self, model: str, at: str) -> ObservedCall:
        mode = "fast" if self.speed == "fast" else "priority" if self.service_tier == "priority" else ""
        return ObservedCall(model, at, self.tokens(), mode, self.inference_geo == "us")


class Message(Struct, gc=False):
    id: Id | None = None
    model: Id | None = None
    usage: Usage | None = None
    content: Raw = Raw()


class ToolResult(Struct, rename="camel", gc=False):
    """Any tool may use these names for something else."""

    status: Any = None
    agent_id: Any = None
    run_id: Any = None
    usage: Any = None


class Progress(Struct, rename="camel"):
    type: Any = None
    agent_id: Any = None
    message: Raw = Raw()


class Line(Struct, rename="camel", gc=False):
    type: str = ""
    timestamp: Any = None
    uuid: Id | None = None
    session_id: Id | None = None
    request_session_id: Id | None = None
    message: Message | list[Raw] | str | None = None
    tool_use_result: ToolResult | list[Raw] | str | float | bool | None = None
    data: Raw = Raw()


class CostState(Struct, rename={"total": "totalCostUSD", "guessed": "hasUnknownModelCost"}):
    total: Usd
    guessed: bool = False


class ModelUsage(Struct, rename="camel"):
    cost_basis: str | None = None


class Result(Struct, rename={"models": "modelUsage"}):
    """The last line of `claude -p --output-format json` or `stream-json`."""

    session_id: Id
    total_cost_usd: Usd
    subtype: str = ""
    is_error: bool = False
    models: dict[str, ModelUsage] = {}

    @property
    def total(self) -> Decimal | None:
        """`None` for a guess at an unknown model's price, and for the zeros that a crash leaves."""
        guessed = any(usage.cost_basis == "unknown" for usage in self.models.values())
        return None if guessed or (self.is_error and not self.total_cost_usd) else _without_noise(self.total_cost_usd)


class Block(Struct):
    id: str | None = None
    name: str | None = None
    tool_use_id: str | None = None
    content: Raw = Raw()


_LINE, _PROGRESS, _COST_STATE, RESULT = Decoder(Line), Decoder(Progress), Decoder(CostState), Decoder(Result)
_BLOCKS = Decoder(list[Block] | str | None)
_AGENT_ID = re.compile(rb"agentId: ([\w-]{1,100})")
_OPENERS = ("user", "assistant", "system", "result", "summary", "progress", "cost-state", "file-history-snapshot")


class Total(Struct):
    """The client's own total, and where in the file it stands."""

    amount: Decimal
    calls_before: int
    resumed_at: str | None = None


class ClaudeParser(Parser):
    session: str | None = None
    origin: str | None = None  # the session that made the first call, which differs in a fork
    calls: Calls = {}
    agents: dict[str, Tokens | None] = {}  # each subagent named, and its last call as its parent reports it
    workflows: list[str] = []
    spawns: list[str] = []  # Agent tool calls that have no result yet
    total: Total | None = None
    lacks_result: bool = False  # printed output has placeholder counts, so only its result makes it complete

    @staticmethod
    def recognises(line: dict[str, Any]) -> bool:
        return "type" in line and (line["type"] in _OPENERS or "sessionId" in line)

    def take(self, line: bytes) -> None:
        entry = _LINE.decode(line)
        self.session = self.session or entry.session_id
        if self.total and self.total.resumed_at is None and isinstance(entry.timestamp, str):
            self.total.resumed_at = entry.timestamp
        if entry.type == "assistant":
            self._take_call(entry)
            self.origin = self.origin or entry.request_session_id or entry.session_id
            self.lacks_result = entry.session_id is None and b'"session_id"' in line
        elif entry.type == "user":
            self._take_tool_result(entry)
        elif entry.type == "progress" and b"agent_progress" in line:
            self._take_progress(_PROGRESS.decode(entry.data))
        elif entry.type == "cost-state":
            state = _COST_STATE.decode(line)
            self._take_total(None if state.guessed else _without_noise(state.total))
        elif entry.type == "result":
            result = RESULT.decode(line)
            self.session, self.lacks_result = result.session_id, result.total is None
            self._take_total(result.total)
        elif isinstance(entry.message, Message) and entry.message.usage:
            self._take_call(entry)

    def _take_call(self, entry: Line) -> None:
        message = entry.message
        if isinstance(message, Message) and message.model == "<synthetic>":
            return
        if not (isinstance(message, Message) and message.model and message.usage and (message.id or entry.uuid)):
            raise ValueError("an answer without its model or usage")
        call_id, at = message.id or entry.uuid or "", entry.timestamp if isinstance(entry.timestamp, str) else ""
        add_call(self.calls, call_id, message.usage.observed(message.model, at))
        for number, step in enumerate(message.usage.iterations or ()):
            # An advisor, or an attempt on another model before a fallback, is not in the call's own counts.
            if step.type == "advisor_message" or step.model not in (None, message.model):
                add_call(self.calls, f"{call_id}/{number}", step.observed(step.model or message.model, at))
        content = bytes(message.content)
        if b'"Agent"' in content or b'"Task"' in content:
            spawned = [block.id for block in _blocks(content) if block.id and block.name in ("Agent", "Task")]
            self.spawns = list(dict.fromkeys(self.spawns + spawned))

    def _take_tool_result(self, entry: Line) -> None:
        result = entry.tool_use_result
        named = isinstance(result, ToolResult) and isinstance(result.agent_id, str)
        if isinstance(result, ToolResult):
            if named:
                last_call = convert(result.usage, Usage).tokens() if result.usage else None
                self.agents[result.agent_id] = last_call or self.agents.get(result.agent_id)
            elif result.status == "async_launched" and isinstance(result.run_id, str):
                self.workflows.append(result.run_id)
        if self.spawns and isinstance(entry.message, Message):
            for block in _blocks(bytes(entry.message.content)):
                if block.tool_use_id in self.spawns:
                    self.spawns.remove(block.tool_use_id)
                    # A subagent's own file may name its child only at the end of the result's text.
                    for agent in [] if named else _AGENT_ID.findall(block.content)[-1:]:
                        self.agents.setdefault(agent.decode(), None)

    def _take_progress(self, progress: Progress) -> None:
        if progress.type == "agent_progress":
            if isinstance(progress.agent_id, str):
                self.agents.setdefault(progress.agent_id, None)
            if progress.message and (inner := _LINE.decode(progress.message)).type == "assistant":
                self._take_call(inner)

    def _take_total(self, amount: Decimal | None) -> None:
        # Totals are cumulative, but start again from zero after a kill: so the highest says the most.
        if amount is not None and (self.total is None or amount >= self.total.amount):
            self.total = Total(amount, len(self.calls))


def _blocks(content: bytes) -> list[Block]:
    blocks = _BLOCKS.decode(content or b"null")
    return blocks if isinstance(blocks, list) else []


def _without_noise(total: float) -> Decimal:
    return Decimal(total).quantize(NANO, ROUND_HALF_EVEN, EXACT)
