"""The cost that some hosts state in an answer's usage."""

from collections.abc import Mapping
from decimal import Decimal

from ledger.common.money import MOST, round_up
from ledger.providers.hosts import FREE, is_relay
from ledger.providers.usage import Options

_TICKS = 10**10  # to a dollar


def as_stated(spends: list[Options], usage: object, provider: str | None) -> list[Options]:
    """A known host's word is the cost of the whole answer. Anyone else's may leave something out, so it is a floor."""
    amount, is_whole = _stated(usage) if isinstance(usage, Mapping) else (None, False)
    if amount is None:
        return spends
    (own, *others), amount = spends, round_up(min(amount, MOST))
    if not is_whole or provider in (None, FREE) or is_relay(provider or ""):
        return [own | {"at_least": amount}, *others]
    return [costing(own, amount), *(costing(spend, Decimal(0)) for spend in others)]


def costing(spend: Options, cost: Decimal) -> Options:
    return {name: value for name, value in spend.items() if name not in ("unknown_cost", "at_least")} | {"cost": cost}


def _stated(usage: Mapping[str, object]) -> tuple[Decimal | None, bool]:
    """The amount, and whether that is all."""
    if (ticks := _amount(usage, "cost_in_usd_ticks")) is not None:  # xAI
        return ticks / _TICKS, True
    if (cost := _amount(usage, "cost")) is None:
        return _amount(usage.get("cost"), "total_cost"), True  # Perplexity
    # With one's own key, OpenRouter's cost is only its fee. Older answers show that by nothing but the amounts.
    upstream = _amount(usage.get("cost_details"), "upstream_inference_cost")
    if usage.get("is_byok", upstream is not None and upstream > cost):
        return cost + (upstream or 0), upstream is not None
    return cost, True


def _amount(holder: object, name: str) -> Decimal | None:
    value = holder.get(name) if isinstance(holder, Mapping) else None
    if isinstance(value, bool) or not isinstance(value, int | float | Decimal):
        return None
    amount = Decimal(f"{value:.12g}" if isinstance(value, float) else value)  # without a float's last digits
    return amount if amount.is_finite() and amount >= 0 else None
