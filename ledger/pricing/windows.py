"""A model's context window, which bounds its answer where nothing else is known to."""

from ledger.providers.hosts import FREE, is_relay


def context_window(model: str, provider: str) -> int | None:
    from ledger.pricing.price_list import in_use

    found = in_use().find(model, None if provider == FREE or is_relay(provider) else provider)
    return found[1].context_window if found else None
