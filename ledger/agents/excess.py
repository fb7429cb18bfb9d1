"""Tokens that an agent reports only as a sum, and that no transcript shows, as a spend."""

from pathlib import Path

from msgspec.structs import replace

from ledger.agents.command import Spend
from ledger.pricing.prices import current_prices
from ledger.rules.budget.calls import ObservedCall, Tokens
from ledger.system.environment import project_folder


def excess(reported: Tokens, *recorded: Tokens) -> Tokens:
    return Tokens._make(max(whole - sum(parts), 0) for whole, *parts in zip(reported, *recorded, strict=True))


def spend_of(used: ObservedCall, *, is_one_call: bool = False, is_complete: bool = True) -> Spend:
    """Long prompts cost more per token, and a sum does not say whether any was long. Then it gives only a floor."""
    tokens, prices = used.tokens, current_prices(project_folder(Path.cwd()))
    short = replace(used, tokens=tokens._replace(input=1, cache_read=0, cache_write=0))
    lowest = prices.of(used if is_one_call else short)
    if not lowest and not (is_complete and is_one_call):  # the service may have a price, and would take it as whole
        return {"model": used.model, "tokens": tokens.total, "unknown_cost": True}
    if lowest and not (is_complete and lowest == prices.of(used)):
        return {"model": used.model, "tokens": tokens.total, "unknown_cost": True, "at_least": lowest.of(tokens)}
    return {
        "model": used.model,
        "tier": used.mode or None,
        "input_tokens": tokens.input,
        "output_tokens": tokens.output,
        "cache_read_tokens": tokens.cache_read,
        "cache_write_tokens": tokens.cache_write,
        "web_searches": tokens.web_searches or None,
    }
