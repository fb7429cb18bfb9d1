"""The usage of OpenAI's Responses, Chat Completions and embeddings."""

from collections import Counter
from collections.abc import Collection

from ledger.providers.service_tiers import tier_of
from ledger.providers.usage import UNEXPLAINED, Json, Options, count, observed, part, parts, spend, split_prompt, unread

SEARCHES, FILE_SEARCHES = "web_search_calls", "storage_searches"  # the fees for which there are rates

_KNOWN = {"total_tokens", "cached_tokens", "cache_write_tokens", "ttl_30m_tokens", "text_tokens", "reasoning_tokens"}
_KNOWN_IN_A_RESPONSE = _KNOWN | {"input_tokens", "output_tokens"}
_KNOWN_IN_A_CHAT = _KNOWN | {
    "prompt_tokens",
    "completion_tokens",
    "audio_tokens",
    "image_tokens",
    "accepted_prediction_tokens",
    "rejected_prediction_tokens",
}
# The calls that cost only their tokens. Any other kind of call is counted under its own name, which has no price.
_FREE_CALLS = {
    "function_call",
    "custom_tool_call",
    "computer_call",
    "local_shell_call",
    "apply_patch_call",
    "mcp_call",
    "tool_search_call",
    "clock_call",
}


def spends(body: Json) -> dict[str, Options] | None:
    if body.get("object") in ("response", "response.compaction"):
        return {"": _of_response(body)}
    return {"": _of_chat(body)} if "prompt_tokens" in part(body, "usage") else None


def billed_as(kind: str, status: object, action: object, environment: object) -> str | None:
    """The fee for an item of a response, if it has one. `action` and `environment` are each a `type`.

    A web search that failed is free. Any other tool may have been paid for before it failed.
    """
    if kind == "web_search_call" and (status == "failed" or action in ("open_page", "find_in_page")):
        return None
    if kind == "shell_call" and environment in (None, "local"):
        return None
    if kind == "file_search_call":
        return FILE_SEARCHES
    return f"{kind}s" if kind.endswith("_call") and kind not in _FREE_CALLS else None


def tool_fees(tools: Collection[str]) -> dict[str, int]:
    """For a framework, which has the tools' usual names and not the response's items."""
    items = {"code_execution": "code_interpreter_calls", "image_generation": "image_generation_calls"}
    return dict(Counter(items[tool] for tool in tools if tool in items))


def _of_response(response: Json) -> Options:
    usage, tools = part(response, "usage"), part(response, "tool_usage")
    prompt, output = count(usage, "input_tokens", required=True), count(usage, "output_tokens", required=True)
    sent = part(usage, "input_tokens_details")
    billed = Counter(filter(None, map(_fee_for, parts(response, "output"))))
    searches = max(billed.pop(SEARCHES, 0), count(part(tools, "web_search"), "num_requests"))
    detail = unread(usage, _KNOWN_IN_A_RESPONSE) | billed
    # A tool's tokens are another model's, which the response does not name.
    detail |= {f"{name}_uses": 1 for name in tools if name != "web_search" and unread(part(tools, name), ())}
    detail[UNEXPLAINED] = max(0, count(usage, "total_tokens") - prompt - output)
    tokens = split_prompt(prompt, output, count(sent, "cached_tokens"), count(sent, "cache_write_tokens"), searches)
    call = observed(response.get("model"), tokens, detail, tier_of(response.get("service_tier")))
    return spend(call, whole=response.get("status") not in ("queued", "in_progress"))


def _fee_for(item: Json) -> str | None:
    if not (kind := str(item.get("type"))).endswith("_call"):
        return None
    action = part(item, "action").get("type") if kind == "web_search_call" else None
    return billed_as(kind, item.get("status"), action, part(item, "environment").get("type"))


def _of_chat(completion: Json) -> Options:
    """Embeddings count in the same words."""
    usage, model = part(completion, "usage"), completion.get("model")
    sent, answered = part(usage, "prompt_tokens_details"), part(usage, "completion_tokens_details")
    prompt = count(usage, "prompt_tokens", required=True)
    output = count(usage, "completion_tokens", required=completion.get("object") != "list")
    searches = int("-search-" in str(model))  # such a model searches once for each call, and does not say so
    detail = unread(usage, _KNOWN_IN_A_CHAT) | {
        "input_audio_tokens": count(sent, "audio_tokens"),
        "input_image_tokens": count(sent, "image_tokens"),
        "output_audio_tokens": count(answered, "audio_tokens"),
        "output_image_tokens": count(answered, "image_tokens"),
        UNEXPLAINED: max(0, count(usage, "total_tokens") - prompt - output),
    }
    tokens = split_prompt(prompt, output, count(sent, "cached_tokens"), count(sent, "cache_write_tokens"), searches)
    return spend(observed(model, tokens, detail, tier_of(completion.get("service_tier"))))
