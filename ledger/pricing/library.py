"""What genai-prices knows. Slow to import."""

import re
from collections.abc import Mapping
from datetime import datetime
from decimal import Decimal

from genai_prices import Usage, calc_price
from genai_prices.data_units import unit_data
from genai_prices.types import ModelPrice, TieredPrices, TimeOfDateConstraint
from genai_prices.units import UnitDef, UnitRegistry

from ledger.common.money import ZERO, round_up
from ledger.pricing.tiers import TOKEN_RATES, Tier, filled, search_rate, with_long_context
from ledger.providers.models import cloud_of, family_of
from ledger.providers.registry import BY_NAME, PROVIDERS
from ledger.rules.budget.calls import Tokens

_UNITS = UnitRegistry(unit_data).units
_KEYS = {kind: f"{kind}_mtok" for kind in TOKEN_RATES} | {k: f"{k}_kcount" for k in ("web_searches", "requests")}


def listed_tiers(model: str, mode: str, at: datetime, provider: str | None = None) -> tuple[list[Tier], bool]:
    """No tiers if the model has no price in that mode. The flag says whether they hold for the whole day."""
    named = (each.name for each in PROVIDERS if each.unlisted_models and re.match(each.unlisted_models, model))
    provider = provider or cloud_of(model) or next(named, None)
    try:
        found = calc_price(Usage(), model, provider_id=provider, genai_request_timestamp=at)
    except LookupError:
        return [], True
    schedule = [*(found.model.price_variants or ()), *(dated if isinstance(dated := found.model.prices, list) else ())]
    steady = not any(isinstance(getattr(part, "constraint", None), TimeOfDateConstraint) for part in schedule)
    # Providers have three words for a mode.
    standard = found.model_price
    rates = found.model.get_prices(at, dict.fromkeys(("speed", "service_tier", "processing"), mode) if mode else None)
    # Asked for a mode that it has no price for, the library gives the standard one without a word.
    if (mode and rates == standard) or (rates.input_mtok is None and rates.output_mtok is None):
        return [], steady
    tiers, usual = (_tiers(each, standard, family_of(model)) for each in (rates, standard))
    cheaper = tiers[0].price.input < usual[0].price.input
    return with_long_context(tiers, usual) if cheaper else tiers, steady


def extra_for(details: Mapping[str, int], used: Tokens, listed: Mapping[str, Decimal]) -> Decimal | None:
    """What the details add to the price of the plain counts. None if one has no rate, or the counts disagree."""
    if not all(name in _UNITS and _has_rate(_UNITS[name], listed) for name in details):
        return None
    plain = {
        "input_tokens": used.prompt,
        "output_tokens": used.output,
        "cache_read_tokens": used.cache_read,
        "cache_write_tokens": used.cache_write + used.cache_write_1h,
        "cache_write_1h_tokens": used.cache_write_1h,
        "web_searches": used.web_searches,
    }
    # Unless the details say what was cached, as little of the dear kinds as possible was.
    cached = {
        f"cache_{kind}_read_tokens": max(0, details.get(f"input_{kind}_tokens", 0) - used.prompt + used.cache_read)
        for kind in ("audio", "image", "video")
    }
    rates = ModelPrice(**listed)
    try:
        whole = rates.calc_price(Usage(**{**cached, **details, **plain}))["total_price"]
    except ValueError:
        return None
    return round_up(max(ZERO, whole - rates.calc_price(Usage(**plain))["total_price"]))


def _has_rate(unit: UnitDef, listed: Mapping[str, Decimal]) -> bool:
    kind = unit.dimensions
    if unit.price_key in _KEYS.values():  # `Tokens` has a field for it, so as a detail it would be lost
        return False
    if kind["family"] != "tokens":
        return unit.price_key in listed
    # A model that reads pictures bills them as any other input, unless it lists a rate for them.
    modality, direction = kind.get("modality", "text"), kind.get("direction")
    ordinary = modality == "text" or (modality in ("image", "video") and direction == "input")
    return ordinary or f"{direction}_{modality}_mtok" in listed


def _tiers(rates: ModelPrice, standard: ModelPrice, family: str | None) -> list[Tier]:
    starts = {-1, *(tier.start for rate in vars(rates).values() for tier in getattr(rate, "tiers", ()))}
    return [_tier(start, _completed(rates, standard, start), family) for start in sorted(starts, reverse=True)]


def _completed(rates: ModelPrice, standard: ModelPrice, above: int) -> dict[str, Decimal]:
    """The library leaves at standard any rate that a dearer mode omits. Here it rises as the mode's input does."""
    own, usual = _flat(rates, above), _flat(standard, above)
    if not 0 < (base := usual.get("input_mtok", ZERO)) < own.get("input_mtok", ZERO):
        return own
    omitted = (key for key in usual if key.endswith("_mtok") and getattr(rates, key) is getattr(standard, key))
    return own | {key: usual[key] * own["input_mtok"] / base for key in omitted}


def _flat(rates: ModelPrice, above: int) -> dict[str, Decimal]:
    def one(rate: Decimal | TieredPrices) -> Decimal:
        if isinstance(rate, Decimal):
            return rate
        return next((tier.price for tier in reversed(rate.tiers) if tier.start <= above), rate.base)

    return {key: one(rate) for key, rate in vars(rates).items() if rate is not None}


def _tier(above: int, listed: dict[str, Decimal], family: str | None) -> Tier:
    rates = {kind: listed[key] for kind, key in _KEYS.items() if key in listed}
    lacking = [] if "input" in rates else [kind for kind in TOKEN_RATES if kind not in rates]
    if "output" not in rates:
        lacking.append("output")
    if "web_searches" not in rates and search_rate(family) is None:
        lacking.append("web_searches")
    # Most makers list no rate for a cache write because it costs the same as input.
    writes_cost_more = "cache_write" in rates or (family in BY_NAME and BY_NAME[family].cache_writes_cost_more)
    price = filled(rates, family, writes_cost_more=writes_cost_more)
    return Tier(above, price, listed, tuple(lacking))
