"""OpenAI's Responses API."""

import re
from typing import TYPE_CHECKING, Any

from ledger.common.errors import InvalidInput
from ledger.providers.call import NOT_PROMPT, Counting, Host, ModelTurn, object_of
from ledger.providers.estimates import BUILT_IN_TOOL, PRO_MODE_RUNS, TOOL_RESULT, TOOL_USES, UNCAPPED_OUTPUT, blocks
from ledger.providers.meter import AnswerTally, PriceOptions
from ledger.providers.models import echoes_deployments
from ledger.providers.openai.call import OpenAiCall
from ledger.providers.openai.tools import OWN_TOOLS, Tool
from ledger.providers.server_tools import ServerTool
from ledger.providers.usage import Json, part, parts

if TYPE_CHECKING:
    from ledger.pricing.prices import Prices

_TOKENS_A_USE = 8_000  # Codex offers a search in every call, so its tools give way before its answer does
_SUBAGENTS = 3  # at once, unless the request says otherwise
_CLIENT_TOOLS = "local_shell", "apply_patch", "computer", "computer_use_preview", "tool_search"
_KEPT = "id", "model", "service_tier", "status", "usage", "tool_usage"


class ResponseTally(AnswerTally):
    marks = re.compile(rb'"response\.(?:completed|incomplete|failed|output_item\.done)"'), re.compile(rb'"error"')

    def __init__(self, answers: int) -> None:
        super().__init__(answers)
        self._calls: list[Json] = []

    def take(self, event: Json) -> None:
        match event.get("type"):
            case "response.created":
                self._take_response(part(event, "response"))
                self.response.pop("service_tier", None)  # this is only what was asked for
            case "response.output_item.done":
                self._calls += _calls_among([part(event, "item")])
            case "response.completed" | "response.incomplete" | "response.failed":
                self.is_whole = self.is_finished = True
                self.response.pop("status", None)
                self._take_response(part(event, "response"))
                if event["type"] == "response.failed":
                    self.fail(part(event, "response").get("error"))
            case "error":
                self.fail(event.get("error") or event)
            case None:
                self.is_whole = self.is_finished = True
                self._take_response(event)

    def assuming(self, asked: PriceOptions) -> Json:
        tier = asked.tier(self.response.get("service_tier"))
        return self.response | {"object": "response", "service_tier": tier, "output": self._calls}

    def _take_response(self, response: Json) -> None:
        self.response |= {name: response[name] for name in _KEPT if response.get(name)}
        # Some upstreams do not repeat the items in their last event.
        self._calls = max(_calls_among(parts(response, "output")), self._calls, key=len)


def _calls_among(items: list[Json]) -> list[Json]:
    """Only what their price depends on."""
    return [
        {"type": item["type"], "status": item.get("status")}
        | {name: {"type": _type_of(item.get(name))} for name in ("action", "environment")}
        for item in items
        if str(item.get("type")).endswith("_call")
    ]


def _type_of(value: object) -> object:
    return value.get("type") if isinstance(value, dict) else None


class ResponsesCall(OpenAiCall):
    tally = ResponseTally
    conversation = "input"
    _takes_limits = True
    _at_worst: int | None = None

    def is_bounded(self, prices: "Prices") -> bool:
        may_be_any_model = self.may_be_echoed(prices.provider) and not prices.has_entry(self.model)
        return super().is_bounded(prices) and not may_be_any_model

    def may_be_echoed(self, provider: str | None) -> bool:
        return echoes_deployments(provider)

    def read(self) -> None:
        super().read()
        fields = self.fields
        if fields.get("background", bool):
            raise InvalidInput("runtab's gateway refuses background responses: it cannot tell the cost from the answer")
        self.take_cap(fields.number("max_output_tokens"))
        self._read_tools()
        if (team := fields.part("multi_agent")).get("enabled", bool):
            self.agents += team.number("max_concurrent_subagents", least=0) or _SUBAGENTS
        if fields.part("reasoning").get("mode", Any) == "pro":  # it is billed for several runs of the model
            self.agents *= PRO_MODE_RUNS
        self.has_guess |= self.agents > 1
        if fields.mentions("context_management", b'"compaction"'):
            self.further_turns.append(ModelTurn(self.model, self.tier, UNCAPPED_OUTPUT, can_shorten=False))
        self.may_be_trimmed = fields.mentions("truncation", b"auto") or fields.has("context_management")
        is_stored = any(map(fields.has, ("previous_response_id", "conversation", "prompt")))
        if fields.mentions("input", b'"image_url"', b'"file_', b'"id"', b'"input_audio"', b'"input_video'):
            for block in blocks(fields.get("input", Any), "content", "output"):
                self._read_block(block)
                is_stored |= _is_reference(block)
        if is_stored:
            self.allow_for_unseen_input()

    def going_to(self, host: Host) -> None:
        super().going_to(host)
        if host.is_subscription and self._takes_limits:  # ChatGPT's backend rejects a request with a limit
            self._at_worst = self.answer_cap
            self._take_no_limits(min(UNCAPPED_OUTPUT, self.answer_cap) if self.lacks_cap else self.answer_cap)

    def first_turn(self) -> ModelTurn:
        if self._takes_limits:
            return super().first_turn()
        return ModelTurn(self.model, self.tier, self._unlimited_output, can_shorten=False, at_worst=self._at_worst)

    def changes(self, output_tokens: int) -> dict[str, object]:
        if not self._takes_limits or output_tokens >= self.output_cap:
            return {}
        changes: dict[str, object] = {"max_output_tokens": output_tokens} if output_tokens < self.answer_cap else {}
        for tool in self.server_tools:
            changes |= tool.limit("max_tool_calls", output_tokens)
        return changes

    def counting(self) -> Counting:
        whole = self.fields.without(*NOT_PROMPT, "truncation", "context_management")
        return Counting(f"{self.path.removesuffix('/compact')}/input_tokens", self.query, object_of(whole))

    def _take_no_limits(self, output_tokens: int) -> None:
        self._takes_limits, self._unlimited_output = False, output_tokens
        self.lacks_cap, self.output_cap = False, 0
        if self.server_tools:
            self.server_tools.clear()
            self.allow_for_unlimited_tools(TOOL_USES)

    def _read_tools(self) -> None:
        kinds: list[object] = [tool.type for tool in self.fields.get("tools", list[Tool], [])]
        if self.fields.mentions("input", b'"additional_tools"', b'"tool_search_output"'):
            for item in blocks(self.fields.get("input", Any)):
                if item.get("type") in ("additional_tools", "tool_search_output"):
                    kinds += (tool.get("type", "function") for tool in blocks(item.get("tools")))
        built_in = [kind for kind in kinds if kind not in OWN_TOOLS]
        self.input_tokens += BUILT_IN_TOOL * len(built_in)
        if any(kind not in _CLIENT_TOOLS for kind in built_in):  # one field limits them all
            uses = self.fields.number("max_tool_calls", least=0)
            self.server_tools.append(ServerTool(TOOL_RESULT, uses, searches=True, tokens_a_use=_TOKENS_A_USE))

    def _read_block(self, block: Json) -> None:
        if block.get("type") in ("input_image", "computer_screenshot"):
            self.allow_for_image(block.get("image_url"), block.get("detail"))
        elif block.get("type") == "input_file":
            self.allow_for_file(block.get("file_data"))
        elif block.get("type") == "input_audio":
            inline = block.get("input_audio")
            self.allow_for_audio(inline.get("data") if isinstance(inline, dict) else block.get("audio_url"))
        elif str(block.get("type")).startswith("input_video"):
            self.dear_kinds.add("input_audio_tokens")
            self.allow_for_unseen_input()


def _is_reference(item: Json) -> bool:
    if item.get("type") == "reasoning":
        return not item.get("encrypted_content")
    return "id" in item and item.get("type") in (None, "item_reference") and "content" not in item


class CompactionCall(ResponsesCall):
    """It takes no output cap, so it cannot be shortened."""

    def read(self) -> None:
        super().read()
        self._take_no_limits(UNCAPPED_OUTPUT)
