"""OpenAI's Responses API."""

from collections import Counter

from ledger.providers.usage import UNEXPLAINED, Json, Options, count, part, parts, spend, tier_of, unread
from ledger.rules.budget.calls import Tokens

_KNOWN = {
    "input_tokens",
    "output_tokens",
    "total_tokens",
    "cached_tokens",
    "cache_write_tokens",
    "ttl_30m_tokens",
    "text_tokens",
    "reasoning_tokens",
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


def calls(response: Json) -> dict[str, Options]:
    usage, tools = part(response, "usage"), part(response, "tool_usage")
    prompt, output = count(usage, "input_tokens", required=True), count(usage, "output_tokens", required=True)
    sent = part(usage, "input_tokens_details")
    read, written = count(sent, "cached_tokens"), count(sent, "cache_write_tokens")
    billed = Counter(kind for item in parts(response, "output") if (kind := _billed_as(item)))
    searches = max(billed.pop("web_search_calls", 0), count(part(tools, "web_search"), "num_requests"))
    detail = unread(usage, _KNOWN) | billed
    # A tool's tokens are another model's, which the response does not name.
    detail |= {f"{name}_uses": 1 for name in tools if name != "web_search" and unread(part(tools, name), ())}
    detail[UNEXPLAINED] = max(0, count(usage, "total_tokens") - prompt - output)
    whole = response.get("status") not in ("queued", "in_progress")
    tokens = Tokens(prompt - read - written, output, read, written, 0, searches)
    return {"": spend(response.get("model"), tokens, detail, tier_of(response.get("service_tier")), whole=whole)}


def _billed_as(item: Json) -> str | None:
    kind = str(item.get("type"))
    if kind == "web_search_call" and part(item, "action").get("type") in ("open_page", "find_in_page"):
        return None
    if kind == "shell_call" and part(item, "environment").get("type") in (None, "local"):
        return None
    if kind == "file_search_call":
        return "storage_searches"
    return f"{kind}s" if kind.endswith("_call") and kind not in _FREE_CALLS else None
