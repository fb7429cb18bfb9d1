"""OpenAI's Chat Completions and embeddings, which count in the same words."""

from ledger.providers.usage import UNEXPLAINED, Json, Options, count, part, spend, tier_of, unread
from ledger.rules.budget.calls import Tokens

_KNOWN = {
    "prompt_tokens",
    "completion_tokens",
    "total_tokens",
    "cached_tokens",
    "cache_write_tokens",
    "ttl_30m_tokens",
    "text_tokens",
    "audio_tokens",
    "image_tokens",
    "reasoning_tokens",
    "accepted_prediction_tokens",
    "rejected_prediction_tokens",
}


def calls(completion: Json) -> dict[str, Options]:
    usage, model = part(completion, "usage"), completion.get("model")
    sent, answered = part(usage, "prompt_tokens_details"), part(usage, "completion_tokens_details")
    prompt = count(usage, "prompt_tokens", required=True)
    output = count(usage, "completion_tokens", required=completion.get("object") != "list")
    read, written = count(sent, "cached_tokens"), count(sent, "cache_write_tokens")
    searches = int("-search-" in str(model))  # such a model searches once for each call, and does not say so
    detail = unread(usage, _KNOWN) | {
        "input_audio_tokens": count(sent, "audio_tokens"),
        "input_image_tokens": count(sent, "image_tokens"),
        "output_audio_tokens": count(answered, "audio_tokens"),
        "output_image_tokens": count(answered, "image_tokens"),
        UNEXPLAINED: max(0, count(usage, "total_tokens") - prompt - output),
    }
    tokens = Tokens(prompt - read - written, output, read, written, 0, searches)
    return {"": spend(model, tokens, detail, tier_of(completion.get("service_tier")))}
