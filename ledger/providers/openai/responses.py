"""OpenAI's Responses API."""

import re
from typing import Any

from msgspec import Struct

from ledger.common.errors import InvalidInput
from ledger.providers.call import NOT_PROMPT, Counting, ModelTurn, object_of
from ledger.providers.estimates import BUILT_IN_TOOL, UNCAPPED_OUTPUT, blocks, usual_cap
from ledger.providers.meter import AnswerTally, PriceOptions
from ledger.providers.openai.call import OpenAiCall
from ledger.providers.usage import Json, part, parts

_OWN_TOOLS = "function", "custom", "namespace"
_CLIENT_TOOLS = "local_shell", "apply_patch", "computer", "computer_use_preview", "tool_search"
_KEPT = "id", "model", "service_tier", "status", "usage", "tool_usage"


class _OpenAITool(Struct):
    type: str = "function"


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

    def read(self) -> None:
        super().read()
        fields = self.fields
        if fields.get("background", bool):
            raise InvalidInput("runtab's gateway refuses background responses: it cannot tell the cost from the answer")
        self._cap = fields.number("max_output_tokens")
        self.output_cap = self._cap or usual_cap(self.model)
        tools = [tool.type for tool in fields.get("tools", list[_OpenAITool], []) if tool.type not in _OWN_TOOLS]
        self.input_tokens += BUILT_IN_TOOL * len(tools)
        if any(tool not in _CLIENT_TOOLS for tool in tools):
            self.allow_for_server_tools()
        if fields.mentions("context_management", b'"compaction"'):
            self.further_turns.append(ModelTurn(self.model, self.tier, UNCAPPED_OUTPUT, can_shorten=False))
        self.may_be_trimmed = fields.mentions("truncation", b"auto") or fields.has("context_management")
        is_stored = any(map(fields.has, ("previous_response_id", "conversation", "prompt")))
        if fields.mentions("input", b'"image_url"', b'"file_', b'"id"'):
            for block in blocks(fields.get("input", Any), "content", "output"):
                self._read_block(block)
                is_stored |= _is_reference(block)
        if is_stored:
            self.allow_for_unseen_input()

    def changes(self, output_tokens: int) -> dict[str, object]:
        return {} if output_tokens == self._cap else {"max_output_tokens": output_tokens}

    def counting(self) -> Counting:
        whole = self.fields.without(*NOT_PROMPT, "truncation", "context_management")
        return Counting("/v1/responses/input_tokens", self.query, object_of(whole))

    def _read_block(self, block: Json) -> None:
        if block.get("type") in ("input_image", "computer_screenshot"):
            self.allow_for_image(block.get("image_url"), block.get("detail"))
        elif block.get("type") == "input_file":
            self.allow_for_file(block.get("file_data"))


def _is_reference(item: Json) -> bool:
    if item.get("type") == "reasoning":
        return not item.get("encrypted_content")
    return "id" in item and item.get("type") in (None, "item_reference") and "content" not in item


class CompactionCall(ResponsesCall):
    """It takes no output cap, so it cannot be shortened."""

    def read(self) -> None:
        super().read()
        self.output_cap = 0

    def first_turn(self) -> ModelTurn:
        return ModelTurn(self.model, self.tier, UNCAPPED_OUTPUT, can_shorten=False)

    def changes(self, output_tokens: int) -> dict[str, object]:
        return {}
