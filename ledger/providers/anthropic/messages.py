"""Anthropic's Messages API."""

import re
from contextlib import suppress
from typing import Any

import msgspec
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
from ledger.providers.estimates import (
    BUILT_IN_TOOL,
    CONTEXT_WINDOW,
    REREAD_RESULT,
    UNCAPPED_OUTPUT,
    blocks,
    output_limit,
)
from ledger.providers.fields import Fields
from ledger.providers.meter import AnswerTally, PriceOptions
from ledger.providers.server_tools import ServerTool
from ledger.providers.service_tiers import tier_of
from ledger.providers.usage import Json, Unreadable, count, part, parts

_CLIENT_TOOLS = "bash_", "text_editor_", "computer_", "memory_"
_TAKE_MAX_USES = "web_search", "web_fetch", "advisor"


class _AnthropicTool(Struct):
    type: str | None = None


class MessageTally(AnswerTally):
    marks = tuple(map(re.compile, (rb'"message_', rb'"server_tool_use"', rb'"error"', rb'"max_uses_exceeded"')))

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
    has_inner_calls = True

    def read(self) -> None:
        fields = self.fields
        self.model, self.streams = self.named_model(), fields.get("stream", bool, False)
        self.take_cap(fields.number("max_tokens", least=0))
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
        changes = _lowered(self.fields, self.answer_cap, output_tokens)
        if self._limited and output_tokens < self.output_cap:
            tools = self.fields.items("tools")
            for place, (fields, tool, advice) in self._limited.items():
                limits = tool.limit("max_uses", output_tokens)
                limits |= {"max_tokens": output_tokens} if output_tokens < advice else {}
                tools[place] = bytes(fields.changed(limits))
            changes["tools"] = list(map(msgspec.Raw, tools))
        caps = ((each, each.number("max_tokens") or self.answer_cap) for each in self._fallbacks)
        lowered = [_lowered(each, cap, output_tokens) for each, cap in caps]
        if any(lowered):
            changes["fallbacks"] = [each.changed(new) for each, new in zip(self._fallbacks, lowered, strict=True)]
        return changes

    def counting(self) -> Counting:
        return Counting(f"{self.path}/count_tokens", self.query, object_of(self.fields.without(*NOT_PROMPT)))

    def counted(self, answer: Json) -> int:
        return max(super().counted(answer), count(part(answer, "context_management"), "original_input_tokens"))

    def _read_block(self, block: Json) -> None:
        if isinstance(source := block.get("source"), dict) and source.get("type") not in ("text", "content"):
            media_type = "image" if block.get("type") == "image" else source.get("media_type")
            self.allow_for_attachment(media_type, source.get("data"))

    def _read_tools(self) -> None:
        fields = self.fields
        self._limited: dict[int, tuple[Fields, ServerTool, int]] = {}  # by place; the number is an advisor's cap
        self._has_unlimited_tools = bool(fields.get("mcp_servers", list))
        kinds = [tool.type for tool in fields.get("tools", list[_AnthropicTool], [])]
        if built_in := [place for place, kind in enumerate(kinds) if kind not in (None, "custom")]:
            tools = fields.items("tools")
            for place in built_in:
                self._read_tool(Fields(tools[place], "a tool"), place)
        if fields.mentions("messages", b'"tool_definition"'):
            for block in blocks(fields.get("messages", Any), "content", "tool_changes", "tool"):
                if block.get("type") == "tool_definition":
                    self._read_tool(Fields(msgspec.json.encode(block.get("definition")), "a tool"), None)
        if self._has_unlimited_tools:
            self.allow_for_unlimited_tools(searches=0)

    def _read_tool(self, fields: Fields, place: int | None) -> None:
        """One that the conversation declares has no place in `tools`, and is left as it is."""
        if (kind := fields.get("type", str, "custom")) == "custom":
            return
        self.input_tokens += BUILT_IN_TOOL
        if kind.startswith(_CLIENT_TOOLS):
            return
        if not kind.startswith(_TAKE_MAX_USES) and not fields.has("model"):
            self._has_unlimited_tools = True
            return
        tool = ServerTool(REREAD_RESULT, fields.number("max_uses"), place is not None, kind.startswith("web_search"))
        advice = 0
        if fields.has("model"):
            model = checked_name(fields.get("model", str))
            advice = fields.number("max_tokens") or output_limit(model) or CONTEXT_WINDOW
            tool = tool._replace(result=min(advice, REREAD_RESULT))
            self.further_turns.append(ModelTurn(model, "", advice, tool.can_limit, tool))
        self.server_tools.append(tool)
        if place is not None:
            self._limited[place] = fields, tool, advice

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
            self.further_turns.append(ModelTurn(model_in(each), tier, each.number("max_tokens")))


def _has_unsplit_writes(usage: Json) -> bool:
    split = usage.get("cache_creation")
    return bool(usage.get("cache_creation_input_tokens")) and not (isinstance(split, dict) and any(split.values()))


def _lowered(fields: Fields, own_cap: int, cap: int) -> dict[str, object]:
    return {"max_tokens": cap, **with_thinking_under(cap, fields)} if cap < own_cap else {}
