"""A model's rates on a day: from the settings, else the supplement, else genai-prices. Slow to import."""

import re
from collections.abc import Mapping
from datetime import datetime
from decimal import Decimal
from pathlib import Path
from typing import Any

from ledger.budget.calls import Price, price_name
from ledger.common.money import ZERO
from ledger.config.settings import ModelPrice, load_settings

SUPPLEMENT = Path(__file__).with_name("supplement.yaml")
Tiers = list[tuple[int, Price]]  # each price applies to a call with more prompt tokens than its number; highest first

_CONTEXTS = {"fast": {"speed": "fast"}, "priority": {"service_tier": "priority"}}
_PROVIDERS = {r"(\w+\.)?anthropic\.": "aws", r"claude-.*@\d": "google"}


def own_prices(project: Path) -> Mapping[str, ModelPrice]:
    return load_settings(project, SUPPLEMENT, only="prices").prices


def find_tiers(own: Mapping[str, ModelPrice], model: str, mode: str, at: datetime) -> tuple[Tiers, bool]:
    """No tiers if the model has no price. The flag says whether they hold for the whole day."""
    followed = set()
    while (model, mode) not in followed:
        followed.add((model, mode))
        plain = re.sub(r"\[\w+\]$", "", model)  # the client marks a long context window so: [1m]
        names = [model, plain, re.sub(r"-\d{8}$", "", plain)]
        if entry := next((own[key] for name in names if (key := price_name(name, mode)) in own), None):
            if not entry.like:
                return [(-1, _stated(entry))], True
            model, mode = entry.like, ""
        elif like := next((own[name].like for name in names if name in own), None):
            model = like
        else:
            break
    return _listed(plain, mode, at)


def _stated(entry: ModelPrice) -> Price:
    # A rate that is left out is the dearest that providers charge for it, so that nothing is counted as cheap.
    rate = entry.input or ZERO
    dearest = Price(rate, ZERO, rate, rate * Decimal("1.25"), rate * 2, Decimal(10))
    return dearest._replace(**entry.model_dump(exclude_none=True))


def _listed(model: str, mode: str, at: datetime) -> tuple[Tiers, bool]:
    from genai_prices import Usage, calc_price
    from genai_prices.types import TimeOfDateConstraint

    provider = next((name for pattern, name in _PROVIDERS.items() if re.match(pattern, model)), None)
    try:
        found = calc_price(Usage(), model, provider_id=provider, genai_request_timestamp=at)
    except LookupError:
        return [], True
    rates = found.model.get_prices(at, _CONTEXTS.get(mode))
    # Asked for a mode that it has no price for, the library gives the standard one without a word.
    if (mode and rates == found.model_price) or (rates.input_mtok is None and rates.output_mtok is None):
        return [], True
    schedule = [*(found.model.price_variants or ()), *(dated if isinstance(dated := found.model.prices, list) else ())]
    steady = not any(isinstance(getattr(part, "constraint", None), TimeOfDateConstraint) for part in schedule)
    starts = {-1, *(tier.start for rate in vars(rates).values() for tier in getattr(rate, "tiers", ()))}
    return [(start, _above(rates, start)) for start in sorted(starts, reverse=True)], steady


def _above(rates: Any, prompt: int) -> Price:
    def rate(*keys: str) -> Decimal:
        """The first of these that the model has: a token with no rate of its own is billed as its wider kind."""
        found = next((value for key in keys if (value := getattr(rates, key)) is not None), ZERO)
        if isinstance(found, Decimal):
            return found
        return Decimal(next((tier.price for tier in reversed(found.tiers) if tier.start <= prompt), found.base))

    return Price(
        rate("input_mtok"),
        rate("output_mtok"),
        rate("cache_read_mtok", "input_mtok"),
        rate("cache_write_mtok", "input_mtok"),
        rate("cache_write_1h_mtok", "cache_write_mtok", "input_mtok"),
        rate("web_searches_kcount"),
        rate("requests_kcount"),
    )
