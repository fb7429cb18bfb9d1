"""Anthropic's Messages API."""

from ledger.providers.usage import Json, Options, count, part, parts, spend, tier_of, unread
from ledger.rules.budget.calls import Tokens

_KNOWN = {
    "input_tokens",
    "output_tokens",
    "output_tokens_details",
    "cache_read_input_tokens",
    "cache_creation_input_tokens",
    "ephemeral_5m_input_tokens",
    "ephemeral_1h_input_tokens",
    "web_search_requests",
    "web_fetch_requests",  # costs only its tokens
    "tool_search_requests",  # likewise
    "fallback_credit",
}
_TURNS = (None, "message", "fallback_message")
_ITERATIONS = (*_TURNS, "advisor_message", "compaction")


def calls(message: Json) -> dict[str, Options]:
    """The message's own call, and each iteration that its counts leave out, by what follows the message's id."""
    usage, model = part(message, "usage"), message.get("model")
    tier, region = tier_of(usage.get("speed"), usage.get("service_tier")), usage.get("inference_geo")
    detail = unread(usage, _KNOWN) | {"container_sessions": _ran_code(message)}
    whole = message.get("stop_reason", "") is not None  # a stream that was cut has only its first counts
    found = {"": spend(model, _tokens(usage), detail, tier, region, whole=whole)}
    for number, step in enumerate(parts(usage, "iterations")):
        kind, other = step.get("type"), step.get("model") not in (None, model)
        if (other or kind not in _TURNS) and any(tokens := _tokens(step)):
            own_tier = tier_of(step.get("speed"), usage.get("service_tier")) if other else tier
            detail = unread(step, _KNOWN) | {"unrecognised_iterations": kind not in _ITERATIONS}
            found[f"/{number}"] = spend(step.get("model") or model, tokens, detail, own_tier, region)
    return found


def _tokens(usage: Json) -> Tokens:
    split = part(usage, "cache_creation")
    hour = count(split, "ephemeral_1h_input_tokens")
    return Tokens(
        count(usage, "input_tokens", required=True),
        count(usage, "output_tokens", required=True),
        count(usage, "cache_read_input_tokens"),
        max(count(usage, "cache_creation_input_tokens") - hour, count(split, "ephemeral_5m_input_tokens")),
        hour,
        count(part(usage, "server_tool_use"), "web_search_requests"),
    )


def _ran_code(message: Json) -> bool:
    """A container is billed by the hour, which no response shows. It is free beside a web search or fetch."""
    tools = [str(block.get("name")) for block in parts(message, "content") if block.get("type") == "server_tool_use"]
    return any(name.endswith("code_execution") for name in tools) and not {"web_search", "web_fetch"} & set(tools)
