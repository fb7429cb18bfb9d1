"""Google's generateContent, in the API's camelCase or the SDK's snake_case."""

import re
from collections import Counter

from ledger.providers.models import on_makers_cloud
from ledger.providers.service_tiers import tier_of
from ledger.providers.usage import (
    UNEXPLAINED,
    Json,
    Options,
    count,
    observed,
    part,
    parts,
    snake_case,
    spend,
    split_prompt,
    unread,
)
from ledger.rules.budget.calls import Tokens

_KNOWN = {
    "prompt_token_count",
    "cached_content_token_count",
    "tool_use_prompt_token_count",
    "candidates_token_count",
    "thoughts_token_count",
    "total_token_count",
}
_BREAKDOWNS = {
    "prompt_tokens_details": "input_{}_tokens",
    "prompt_token_details": "input_{}_tokens",  # as embeddings spell it
    "tool_use_prompt_tokens_details": "input_{}_tokens",
    "cache_tokens_details": "cache_{}_read_tokens",
    "candidates_tokens_details": "output_{}_tokens",
}


def tokens_of(prompt: int, cached: int, tool_prompt: int, candidates: int, thoughts: int) -> Tokens:
    """`prompt` includes the cached tokens. What tools read is billed as input, and thoughts as output."""
    return split_prompt(prompt + tool_prompt, candidates + thoughts, cached)


def unexplained(total: int | None, tokens: Tokens) -> int:
    """What an answer's total has beyond its parts. It may be billed, at a rate that nothing shows."""
    return max(0, (total or 0) - tokens.total)


def spends(response: Json) -> dict[str, Options] | None:
    """`response` has its own keys in snake_case already."""
    if "usage_metadata" not in response:
        return None
    usage, model = snake_case(part(response, "usage_metadata")), response.get("model_version")
    if usage.get("traffic_type") and isinstance(model, str):  # only Vertex gives one
        model = on_makers_cloud(model)
    others = "cached_content", "tool_use_prompt", "candidates", "thoughts"
    prompt = count(usage, "prompt_token_count", required=True)
    tokens = tokens_of(prompt, *(count(usage, f"{kind}_token_count") for kind in others))
    candidates = [snake_case(candidate) for candidate in parts(response, "candidates")]
    grounding = sum((_grounding(candidate) for candidate in candidates), Counter[str]())
    searches = grounding.pop("web_search_queries", 0)
    if re.search(r"gemini-[12]\b", str(model)):  # these bill a grounded prompt, and later models each query
        searches = min(searches, 1)
    detail = unread(usage, _KNOWN) | _modalities(usage) | grounding
    detail[UNEXPLAINED] = unexplained(count(usage, "total_token_count"), tokens)
    whole = all(candidate.get("finish_reason") for candidate in candidates) and not _asked_again(response)
    tier = tier_of(usage.get("service_tier"), usage.get("traffic_type"))
    return {"": spend(observed(model, tokens._replace(web_searches=searches), detail, tier), whole=whole)}


def _modalities(usage: Json) -> Counter[str]:
    found = Counter[str]()
    for breakdown, name in _BREAKDOWNS.items():
        for share in map(snake_case, parts(usage, breakdown)):
            modality = share.get("modality") or "text"
            kind = str(getattr(modality, "value", modality)).lower().replace("document", "image")
            if kind not in ("text", "modality_unspecified"):
                found[name.format(kind)] += count(share, "token_count")
    return found


def _grounding(candidate: Json) -> Counter[str]:
    grounding = snake_case(part(candidate, "grounding_metadata"))
    lists = {name: value for name, value in grounding.items() if name.endswith("_queries") and isinstance(value, list)}
    found = Counter({name: sum(map(bool, queries)) for name, queries in lists.items()})
    sources = parts(grounding, "grounding_chunks")
    found["maps_groundings"] = any(source.get("maps") for source in sources)
    if not found["web_search_queries"] and not candidate.get("url_context_metadata"):  # a page that was named is free
        found["web_search_queries"] = any(source.get("web") for source in sources)
    return found


def _asked_again(response: Json) -> bool:
    """The SDK can run functions and ask again by itself. It then returns the usage of only the last request."""
    history = parts(response, "automatic_function_calling_history")
    return any(snake_case(piece).get("function_response") for turn in history for piece in parts(turn, "parts"))
