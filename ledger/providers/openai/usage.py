"""The usage of OpenAI's Responses, Chat Completions and embeddings."""

from collections import Counter
from collections.abc import Collection, Iterable

from ledger.providers.models import family_of
from ledger.providers.service_tiers import tier_of
from ledger.providers.usage import UNEXPLAINED, Json, Options, count, observed, part, parts, spend, split_prompt, unread
from ledger.rules.budget.calls import Tokens

SEARCHES, FILE_SEARCHES = "web_search_calls", "storage_searches"  # the fees for which there are rates

# Each host's words for the cached tokens. They may stand in the usage itself, or in its details of the prompt.
_READ = "cached_tokens", "prompt_cache_hit_tokens", "num_cached_tokens", "cache_read_input_tokens", "cache_read_tokens"
_WRITTEN = "cache_write_tokens", "cache_creation_input_tokens", "cache_creation_tokens"
_LIFETIMES = "cache_creation", "cache_creation_token_details"
_MODALITIES = "audio", "image", "video"
_PROMPT, _OUTPUT = ("prompt_tokens", "input_tokens"), ("completion_tokens", "output_tokens")
_KNOWN = {
    *(*_READ, *_WRITTEN, "prompt_cache_miss_tokens", "total_tokens"),
    *("ttl_30m_tokens", "ephemeral_5m_input_tokens", "ephemeral_1h_input_tokens"),
    *("text_tokens", "reasoning_tokens", "accepted_prediction_tokens", "rejected_prediction_tokens"),
}
_KNOWN_IN_A_CHAT = _KNOWN | {f"{kind}_tokens" for kind in _MODALITIES}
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
    count(usage, "input_tokens", required=True)
    count(usage, "output_tokens", required=True)
    tokens, unexplained = _tokens(usage)
    billed = Counter(filter(None, map(_fee_for, parts(response, "output"))))
    searches = max(billed.pop(SEARCHES, 0), count(part(tools, "web_search"), "num_requests"))
    detail = _unread(usage, _KNOWN) | billed | {UNEXPLAINED: unexplained}
    # A tool's tokens are another model's, which the response does not name.
    detail |= {f"{name}_uses": 1 for name in tools if name != "web_search" and unread(part(tools, name), ())}
    tier = tier_of(response.get("service_tier"))
    call = observed(response.get("model"), tokens._replace(web_searches=searches), detail, tier)
    return spend(call, whole=response.get("status") not in ("queued", "in_progress"))


def _fee_for(item: Json) -> str | None:
    if not (kind := str(item.get("type"))).endswith("_call"):
        return None
    action = part(item, "action").get("type") if kind == "web_search_call" else None
    return billed_as(kind, item.get("status"), action, part(item, "environment").get("type"))


def _of_chat(completion: Json) -> Options:
    """Embeddings count in the same words."""
    usage, model = part(completion, "usage"), completion.get("model")
    count(usage, "prompt_tokens", required=True)
    count(usage, "completion_tokens", required=completion.get("object") != "list")
    tokens, unexplained = _tokens(usage)
    if family_of(str(model)) == "google":  # Gemini shows its thoughts in nothing but the total
        tokens, unexplained = tokens._replace(output=tokens.output + unexplained), 0
    detail = _unread(usage, _KNOWN_IN_A_CHAT) | {UNEXPLAINED: unexplained}
    for side, name in ("input", "prompt_tokens_details"), ("output", "completion_tokens_details"):
        detail |= {f"{side}_{kind}_tokens": count(part(usage, name), f"{kind}_tokens") for kind in _MODALITIES}
    searches = int("-search-" in str(model))  # such a model searches once for each call, and does not say so
    tier = tier_of(completion.get("service_tier"))
    return spend(observed(model, tokens._replace(web_searches=searches), detail, tier))


def _tokens(usage: Json) -> tuple[Tokens, int]:
    """With the number that no count explains. Where two spellings of a count disagree, the dearer one stands."""
    sent = usage, part(usage, "prompt_tokens_details"), part(usage, "input_tokens_details")
    answered = usage, part(usage, "completion_tokens_details"), part(usage, "output_tokens_details")
    lifetimes = [part(holder, name) for holder in sent for name in _LIFETIMES]
    read = min(filter(None, _counts(sent, *_READ)), default=0)
    minutes, hour = (max(_counts(lifetimes, f"ephemeral_{time}_input_tokens")) for time in ("5m", "1h"))
    written = max(minutes + hour, *_counts(sent, *_WRITTEN))
    prompt, output = max(_counts([usage], *_PROMPT)), max(_counts([usage], *_OUTPUT))
    reasoning = max(_counts(answered, "reasoning_tokens"))
    # Some hosts count the reasoning, or the cached tokens, beside the output and the prompt. Their total shows it.
    beyond = max(0, count(usage, "total_tokens") - prompt - output)
    if beyond == reasoning or reasoning > output:
        output += reasoning
    elif beyond == read + written:
        prompt += beyond
    if read == written <= prompt < read + written:  # one call made a cache and read it, and is billed for both
        prompt += written
    if missed := count(usage, "prompt_cache_miss_tokens"):
        prompt = max(prompt, missed + read)
    tokens = split_prompt(prompt, output, read, written, hour=hour)
    return tokens, max(0, count(usage, "total_tokens") - tokens.total)


def _unread(usage: Json, known: Collection[str]) -> dict[str, int]:
    """A prompt or an output that is counted further in is another model's."""
    return unread({name: value for name, value in usage.items() if name not in (*_PROMPT, *_OUTPUT)}, known)


def _counts(holders: Iterable[Json], *names: str) -> list[int]:
    return [count(holder, name) for holder in holders for name in names]
