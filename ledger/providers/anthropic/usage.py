"""The usage of Anthropic's Messages API, whether an answer has it or an agent has logged it."""

from collections.abc import Collection
from typing import Any

from msgspec import Raw, Struct, ValidationError, convert
from msgspec.json import Decoder, decode
from msgspec.structs import replace

from ledger.providers.service_tiers import is_standard, tier_of
from ledger.providers.usage import Count, Id, Json, Options, Unreadable, count, observed, part, parts, spend, unread
from ledger.rules.budget.calls import ObservedCall, Tokens

_TURNS = (None, "message", "fallback_message")
_ITERATIONS = (*_TURNS, "advisor_message", "compaction")


class _CacheWrites(Struct, forbid_unknown_fields=True, gc=False):
    ephemeral_5m_input_tokens: Count | None = 0
    ephemeral_1h_input_tokens: Count | None = 0


class _ServerTools(Struct, forbid_unknown_fields=True, gc=False):
    web_search_requests: Count | None = 0
    web_fetch_requests: Count | None = 0  # costs only its tokens
    tool_search_requests: Count | None = 0  # likewise


class MessageUsage(Struct, forbid_unknown_fields=True, gc=False):
    """Of a message, or of one of its iterations. Make it with `usage_of` or `decoded_usage`."""

    input_tokens: Count
    output_tokens: Count
    cache_read_input_tokens: Count | None = 0
    cache_creation_input_tokens: Count | None = 0
    cache_creation: _CacheWrites | None = None
    server_tool_use: _ServerTools | None = None
    output_tokens_details: Any = None
    fallback_credit: Any = None
    speed: Id | None = None
    service_tier: Id | None = None
    inference_geo: Id | None = None
    iterations: "list[MessageUsage] | None" = None
    type: Id | None = None  # of an iteration
    model: Id | None = None  # of an iteration
    unread_counts: dict[Id, Count] | None = None  # those that have no field here

    def tokens(self) -> Tokens:
        minutes, hour = self.cache_creation_input_tokens or 0, 0
        if split := self.cache_creation:
            hour = split.ephemeral_1h_input_tokens or 0
            minutes = max(minutes - hour, split.ephemeral_5m_input_tokens or 0)
        searches = (self.server_tool_use.web_search_requests or 0) if self.server_tool_use else 0
        return Tokens(self.input_tokens, self.output_tokens, self.cache_read_input_tokens or 0, minutes, hour, searches)

    def calls(self, model: str, at: str = "") -> dict[str, ObservedCall]:
        """The message's own call, and each iteration that its counts leave out, by its number.

        Those are a compaction, an advisor, and an attempt before a fallback.
        """
        tokens, steps = self.tokens(), self.iterations or ()
        tier = "" if is_standard(self.speed, self.service_tier) else tier_of(self.speed, self.service_tier)
        if len(steps) > 1:
            own = (step.tokens() for step in steps if step._is_a_turn_of(model))
            tokens = tokens.at_least(Tokens(*map(sum, zip(*own, strict=True))))
        found = {"": observed(model, tokens, self.unread_counts, tier, self.inference_geo, at)}
        for number, step in enumerate(steps):
            if not step._is_a_turn_of(model) and any(step.tokens()):
                found[str(number)] = self._apart(step, found[""])
        return found

    def _apart(self, step: "MessageUsage", own: ObservedCall) -> ObservedCall:
        model, details = step.model or own.model, dict(step.unread_counts or {})
        if step.type not in _ITERATIONS:
            details[f"{step.type}_iterations"] = 1
        speed = step.speed or (self.speed if model == own.model else None)
        tier = tier_of(speed, step.service_tier or self.service_tier)
        call = observed(model, step.tokens(), details, tier, step.inference_geo or self.inference_geo, own.at)
        return replace(call, us_only=call.us_only or own.us_only)

    def _is_a_turn_of(self, model: str) -> bool:
        return self.type in _TURNS and self.model in (None, model)


_PARTS: dict[str, type[Struct]] = {"cache_creation": _CacheWrites, "server_tool_use": _ServerTools}
_KNOWN = {*MessageUsage.__struct_fields__, *_CacheWrites.__struct_fields__, *_ServerTools.__struct_fields__} - {*_PARTS}
_USAGE = Decoder(MessageUsage)


def usage_of(counts: Json) -> MessageUsage:
    try:
        return convert(_sorted_out(counts), MessageUsage)
    except ValidationError as error:
        raise Unreadable(error) from None


def decoded_usage(text: Raw) -> MessageUsage:
    """The same as `usage_of`, and much quicker while every field is one that it knows."""
    try:
        return _USAGE.decode(text)
    except ValidationError:
        return usage_of(decode(text, type=dict[str, Any]))


def tool_fees(server_tools: Collection[str]) -> dict[str, int]:
    """A container is billed by the hour, which no usage shows. It is free beside a web search or fetch."""
    ran_code = any(name.endswith("code_execution") for name in server_tools)
    return {"container_sessions": 1} if ran_code and not {"web_search", "web_fetch"} & {*server_tools} else {}


def spends(message: Json) -> dict[str, Options] | None:
    if message.get("type") != "message":
        return None
    model = message.get("model")
    calls = usage_of(part(message, "usage")).calls(model if isinstance(model, str) else "")
    tools = [str(block.get("name")) for block in parts(message, "content") if block.get("type") == "server_tool_use"]
    calls[""] = replace(calls[""], details=(calls[""].details or {}) | tool_fees(tools))
    is_cut = message.get("stop_reason", "") is None  # such a stream has only its first counts
    return {step: spend(call, whole=bool(step) or not is_cut) for step, call in calls.items()}


def _sorted_out(counts: Json) -> Json:
    """With what has no field moved to `unread_counts`."""

    def fields(holder: Json, kind: type[Struct]) -> dict[str, Any]:
        return {name: value for name, value in holder.items() if name in kind.__struct_fields__}

    tools = part(counts, "server_tool_use")
    used = {name: 1 for name, uses in tools.items() if uses and name not in _KNOWN}  # it may not be a number
    return fields(counts, MessageUsage) | {
        **{name: fields(part(counts, name), kind) for name, kind in _PARTS.items()},
        "iterations": list(map(_sorted_out, parts(counts, "iterations"))),
        "unread_counts": used | unread(_without_repeats(counts), _KNOWN),
    }


def _without_repeats(counts: Json) -> Json:
    """Other hosts give the counts again in OpenAI's words. One that says more than Anthropic's own is kept."""
    read, output = count(counts, "cache_read_input_tokens"), count(counts, "output_tokens")
    prompt = count(counts, "input_tokens") + count(counts, "cache_creation_input_tokens") + read
    own = {"prompt_tokens": prompt, "cached_tokens": read, "completion_tokens": output, "total_tokens": prompt + output}
    return {name: value for name, value in counts.items() if name not in own or count(counts, name) > own[name]}
