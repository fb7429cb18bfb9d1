"""Who bills a call: a provider that genai-prices lists, nobody, or a relay that runtab does not know."""

import re
from difflib import get_close_matches
from functools import cache
from urllib.parse import urlsplit

from ledger.providers.models import is_closed, provider_of
from ledger.providers.registry import APIS, BY_NAME, PROVIDERS
from ledger.rules.budget.calls import FREE as FREE

ROUTER = "openrouter"
_RELAY = "relay:"  # before the name of its host, which alone could be taken for a provider's
_OWN_SERVERS = r"vllm|ollama|sglang|llama.?cpp|lm.?studio|local(host)?|self.?hosted"


def provider_at(url: str) -> str:
    parts = urlsplit(url.lower())
    host = (parts.hostname or "").rstrip(".")
    plain = f"https://{host}{parts.path}/"
    for provider in PROVIDERS:
        own = (each for api in provider.apis for each in (api.url, api.subscription_url) if each)
        if any(plain.startswith(f"{each}/") for each in own):
            return provider.name
    patterns = _listed() if re.search(r"\.[a-z]", host) else {}  # no provider is at a bare name or number
    return next((name for name, pattern in patterns.items() if re.match(pattern, plain)), f"{_RELAY}{host}")


def is_relay(provider: str) -> bool:
    return provider.startswith(_RELAY)


def is_provider(name: str) -> bool:
    return name == FREE or name in BY_NAME or bool(re.fullmatch(rf"{_RELAY}\S+", name)) or name in _listed()


def checked_provider(name: str) -> str:
    """In lower case. Raises `ValueError`, since a misspelt name would lose the host's prices."""
    if is_provider(name := name.lower()):
        return name
    names = [FREE, *_listed()]
    close = get_close_matches(name, names, n=1)
    hint = f"did you mean {close[0]}?" if close else f"use one of {', '.join(names)}"
    if name in APIS and (cloud := APIS[name].billed_by):
        hint = f"did you mean {cloud}?"
    elif re.fullmatch(_OWN_SERVERS, name):
        hint = f"for your own machines, use {FREE}"
    raise ValueError(f"{name[:40]!r} is not a provider that runtab knows; {hint}")


def billed_by(model: str, provider: str | None) -> str | None:
    """On whose bill a call is. A relay buys a closed model from its maker, and may itself serve an open one."""
    if provider and (not is_relay(provider) or (model and not is_closed(model) and provider_of(model))):
        return provider
    return provider_of(model)


def has_makers_price(model: str, provider: str | None) -> bool:
    """Only then can an agent work out what its call cost."""
    return provider in (None, provider_of(model)) or (is_relay(provider or "") and is_closed(model))


def is_routed(model: str, provider: str | None) -> bool:
    """OpenRouter lists one price for an open-weight model, and bills that of whichever host serves the call."""
    return provider == ROUTER and not is_closed(model)


@cache
def _listed() -> dict[str, str]:
    """Each provider's pattern for its URLs. Slow."""
    from genai_prices.data import providers

    return {provider.id: provider.api_pattern for provider in providers}
