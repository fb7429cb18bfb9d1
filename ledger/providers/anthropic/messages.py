"""Anthropic's Messages API."""

import re
from contextlib import suppress
from typing import Any

from msgspec import Struct

from ledger.providers.call import (
    NOT_PROMPT,
    Counting,
    ModelCall,
    ModelTurn,
    checked_name,
    model_in,
    object_of,
    with_thinking_under,
)
from ledger.providers.estimates import BUILT_IN_TOOL, SEARCHES, UNCAPPED_OUTPUT, blocks, usual_cap
from ledger.providers.fields import Fields
from ledger.providers.meter import AnswerTally, PriceOptions
from ledger.providers.service_tiers import tier_of
from ledger.providers.usage import Json, Unreadable, count, part, parts

_CLIENT_TOOLS = "bash_", "text_editor_", "computer_", "memory_"


class _AnthropicTool(Struct):
    type: str | None = None
    model: str | None = None
    max_uses: int | None = None


class MessageTally(AnswerTally):
    marks = re.compile(rb'"message_'), re.compile(rb'"server_tool_use"'), re.compile(rb'"error"')

    def __init__(self, answers: int) -> None:
        super().__init__(answers)
        self._usage: dict[str, Any] = {}
        self._tools: set[str] = set()

    def take(self, event: Json) -> None:
        match event.get("type"):
            case "message_start":
                self._take_message(part(event, "message"))
            case "content_block_start":
                self._take_block(part(event, "content_block"))
            case "message_delta":
                usage = part(event, "usage")
                self._usage |= {name: value for name, value in usage.items() if value is not None}
                self.is_whole = usage.get("output_tokens") is not None and bool(part(event, "delta").get("stop_reason"))
                for step in parts(usage, "iterations"):  # the stream began under the name of the model that declined
                    if step.get("type") == "fallback_message" and step.get("model"):
                        self.response["model"] = step["model"]
                        self._usage["speed"] = usage.get("speed")
            case "message_stop":
                self.is_finished = True
            case "error":
                self.fail(event.get("error"))
            case "message" | None:
                self.is_whole = self.is_finished = True
                self._take_message(event)

    def assuming(self, asked: PriceOptions) -> Json:
        fallback = next((step for step in self._steps() if step.get("type") == "fallback_message"), {})
        usage = self._usage | {
            "speed": asked.tier(self._usage.get("speed"), fallback.get("speed"), model=fallback.get("model")),
            "inference_geo": asked.where(self._usage.get("inference_geo")),
        }
        if steps := self._steps():
            usage["iterations"] = [self._with_speed(step, asked) for step in steps]
        content = [{"type": "server_tool_use", "name": name} for name in self._tools]
        return self.response | {"type": "message", "usage": usage, "content": content}

    def may_be_dearer(self, asked: PriceOptions) -> bool:
        return asked.one_hour_cache and any(map(_has_unsplit_writes, [self._usage, *self._steps()]))

    def _with_speed(self, step: dict[str, Any], asked: PriceOptions) -> Json:
        """A step of the message's own model has the message's speed."""
        if step.get("model") in (None, self.response.get("model")):
            return step
        return step | {"speed": asked.tier(step.get("speed"), model=step["model"])}

    def _steps(self) -> list[dict[str, Any]]:
        """Empty if they are malformed, which makes the whole answer unreadable."""
        with suppress(Unreadable):
            return [dict(step) for step in parts(self._usage, "iterations")]
        return []

    def _take_message(self, message: Json) -> None:
        self.response = {"id": message.get("id"), "model": message.get("model")}
        self._usage = dict(part(message, "usage"))
        for block in parts(message, "content"):
            self._take_block(block)

    def _take_block(self, block: Json) -> None:
        if block.get("type") == "server_tool_use":
            self._tools.add(str(block.get("name")))


class Messages(ModelCall):
    tally = MessageTally
    conversation = "messages"

    def read(self) -> None:
        fields = self.fields
        self.model, self.streams = model_in(fields), fields.get("stream", bool, False)
        cap = fields.number("max_tokens", least=0)
        self.output_cap = self._cap = usual_cap(self.model) if cap is None else cap
        self.tier = tier_of(fields.get("speed", str))
        self.region = fields.get("inference_geo", str)
        self.us_only = self.region != "global"  # a workspace can make it the default
        self.has_guess |= self.region not in (None, "global", "us")  # no other has a price
        self.one_hour_cache = fields.mentions(None, b'"1h"')
        if fields.has("thread") or fields.has("container"):
            self.allow_for_unseen_input()
        self._read_tools()
        self._read_fallbacks()
        if fields.mentions("context_management", b'"compact'):
            self.further_turns.append(ModelTurn(self.model, self.tier, UNCAPPED_OUTPUT, can_shorten=False))
        edits = blocks(fields.get("context_management", Any), "edits")
        self.may_be_trimmed = any(
            not str(edit["type"]).startswith("clear_thinking") for edit in edits if "type" in edit
        )
        if fields.mentions("messages", b'"source"'):
            for block in blocks(fields.get("messages", Any), "content", "source"):
                self._read_block(block)

    def changes(self, output_tokens: int) -> dict[str, object]:
        changes = _lowered(self.fields, self._cap, output_tokens)
        if not self.fields.has("max_tokens"):
            changes.setdefault("max_tokens", self._cap)
        lowered = [_lowered(each, each.number("max_tokens") or self._cap, output_tokens) for each in self._fallbacks]
        if any(lowered):
            changes["fallbacks"] = [each.changed(new) for each, new in zip(self._fallbacks, lowered, strict=True)]
        return changes

    def counting(self) -> Counting:
        return Counting(f"{self.path}/count_tokens", self.query, object_of(self.fields.without(*NOT_PROMPT)))

    def counted(self, answer: Json) -> int:
        return max(super().counted(answer), count(part(answer, "context_management"), "original_input_tokens"))

    def first_turn(self) -> ModelTurn:
        return ModelTurn(self.model, self.tier, self._cap)

    def _read_block(self, block: Json) -> None:
        if isinstance(source := block.get("source"), dict) and source.get("type") not in ("text", "content"):
            media_type = "image" if block.get("type") == "image" else source.get("media_type")
            self.allow_for_attachment(media_type, source.get("data"))

    def _read_tools(self) -> None:
        tools = [
            tool for tool in self.fields.get("tools", list[_AnthropicTool], []) if tool.type not in (None, "custom")
        ]
        self.input_tokens += BUILT_IN_TOOL * len(tools)
        hosted = [tool for tool in tools if not tool.type.startswith(_CLIENT_TOOLS)]
        if hosted or self.fields.get("mcp_servers", list):
            searches = (tool.max_uses or SEARCHES for tool in hosted if tool.type.startswith("web_search"))
            self.allow_for_server_tools(sum(min(abs(uses), 1000) for uses in searches))
        advisors = (checked_name(tool.model) for tool in hosted if tool.model)
        self.further_turns += (ModelTurn(model, "", UNCAPPED_OUTPUT, can_shorten=False) for model in advisors)

    def _read_fallbacks(self) -> None:
        self._fallbacks: list[Fields] = []
        if isinstance(self.fields.get("fallbacks", Any), str):  # the provider chooses the model
            self.further_turns.append(ModelTurn(self.model, self.tier))
            self.has_guess = self.may_fall_back = True
            return
        self._fallbacks = self.fields.parts("fallbacks")
        self.may_fall_back = bool(self._fallbacks)
        for each in self._fallbacks:
            tier = tier_of(each.get("speed", str, self.tier))
            self.further_turns.append(ModelTurn(model_in(each), tier, each.number("max_tokens") or self._cap))
        # One number lowers every cap, so the request is unchanged only at the highest of them.
        self.output_cap = max([self._cap, *(each.number("max_tokens") or 0 for each in self._fallbacks)])


def _has_unsplit_writes(usage: Json) -> bool:
    split = usage.get("cache_creation")
    return bool(usage.get("cache_creation_input_tokens")) and not (isinstance(split, dict) and any(split.values()))


def _lowered(fields: Fields, own_cap: int, cap: int) -> dict[str, object]:
    return {"max_tokens": cap, **with_thinking_under(cap, fields)} if cap < own_cap else {}
