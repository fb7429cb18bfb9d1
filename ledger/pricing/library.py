"""What genai-prices knows. Slow to import."""

import re
from collections.abc import Mapping
from datetime import datetime
from decimal import Decimal

from genai_prices import Usage
from genai_prices.data_units import unit_data
from genai_prices.types import ModelInfo, ModelPrice, TieredPrices, TimeOfDateConstraint
from genai_prices.units import UnitDef, UnitRegistry

from ledger.common.money import ZERO, round_up
from ledger.pricing.price_list import in_use, schedule_of
from ledger.pricing.supplement import LongContext, gap_for, supplement
from ledger.pricing.tiers import TOKEN_RATES, Origin, Tier, filled, search_rate, with_long_context
from ledger.providers.models import cloud_of, family_of
from ledger.providers.registry import BY_NAME, PROVIDERS
from ledger.rules.budget.calls import Tokens

_UNITS = UnitRegistry(unit_data).units
LONG_CACHE, LONG_CACHE_RATE = "ttl_12h_tokens", "cache_write_12h_mtok"  # the library has no such unit
_UNIT_KEYS = {unit.price_key for unit in _UNITS.values()}
_KEYS = {kind: f"{kind}_mtok" for kind in TOKEN_RATES} | {k: f"{k}_kcount" for k in ("web_searches", "requests")}


def listed_tiers(model: str, mode: str, at: datetime, provider: str | None = None) -> tuple[list[Tier], bool]:
    """No tiers if the model has no price in that mode. The flag says whether they hold for the whole day."""
    named = (each.name for each in PROVIDERS if each.unlisted_models and re.match(each.unlisted_models, model))
    provider = provider or cloud_of(model) or next(named, None)
    if not (found := in_use().find(model, provider)):
        return [], True
    steady = not any(isinstance(part.constraint, TimeOfDateConstraint) for part in schedule_of(found[1]))
    return tiers_of(found[0].id, found[1], mode, at, family_of(model)), steady


def tiers_of(provider: str, model: ModelInfo, mode: str, at: datetime, family: str | None) -> list[Tier]:
    """Of one entry in a list, with what the supplement adds to it."""
    # Providers have three words for a mode.
    standard = model.get_prices(at)
    rates = model.get_prices(at, dict.fromkeys(("speed", "service_tier", "processing"), mode) if mode else None)
    if rates.input_mtok is None and rates.output_mtok is None:
        return []
    gaps, origin = supplement(), Origin(listed_as=(provider, model.id))
    tiers, usual = (_tiers(each, standard, family) for each in (rates, standard))
    # Asked for a mode that it has no price for, the library gives the standard one without a word.
    if mode and rates == standard:
        if not (known := gap_for((gap for gap in gaps.tiers if gap.tier == mode), provider, model.id)):
            return []
        tiers = [_tier(tier.above, known.times.of(tier.listed), family) for tier in usual]
        origin = origin.adding(f"the {mode} tier", known.source)
    elif tiers[0].price.input < usual[0].price.input:
        tiers = with_long_context(tiers, usual)
    if (long := gap_for(gaps.long_context, provider, model.id)) and (top := _long_tier(tiers, long, family)):
        tiers = [top, *(tier for tier in tiers if tier.above < top.above)]
        origin = origin.adding("long prompts", long.source)
    if (cache := gap_for(gaps.long_cache, provider, model.id)) and "cache_write_mtok" in tiers[-1].listed:
        tiers = [_with_long_cache(tier, tier.price.cache_write * cache.times) for tier in tiers]
        origin = origin.adding("the 12-hour cache", cache.source)
    return [tier._replace(origin=origin) for tier in tiers]


def _long_tier(tiers: list[Tier], long: LongContext, family: str | None) -> Tier | None:
    """`None` if every rate that should rise in the list does."""
    top, base = tiers[0], tiers[-1].listed
    risen = top.listed | long.times.of({key: rate for key, rate in base.items() if top.listed[key] == rate})
    if risen == top.listed:
        return None
    tier = _tier(top.above if len(tiers) > 1 else long.above, risen, family)
    return tier._replace(lacking=TOKEN_RATES) if long.only_for_holds and len(tiers) == 1 else tier


def _with_long_cache(tier: Tier, rate: Decimal) -> Tier:
    """A price has one rate for a longer-lived cache, and holds go by that."""
    return tier._replace(price=tier.price._replace(cache_write_1h=rate), listed=tier.listed | {LONG_CACHE_RATE: rate})


def named_rates(tier: Tier, *, only_listed: bool = False) -> dict[str, Decimal]:
    """By the names of the settings, and the others by the library's. Those that a call cannot have are left out."""
    names = {key: kind for kind, key in _KEYS.items()}
    listed = {names.get(key, key.removesuffix("_mtok")): rate for key, rate in tier.listed.items()}
    usual = [
        kind
        for kind in (*TOKEN_RATES, "web_searches")
        if not (kind == "cache_write_1h" and LONG_CACHE_RATE in tier.listed)
    ]
    rates = listed | {kind: getattr(tier.price, kind) for kind in usual}
    shown = listed if only_listed else [*usual, *listed]
    return {name: rates[name] for name in shown if name not in tier.lacking}


def extra_for(details: Mapping[str, int], used: Tokens, listed: Mapping[str, Decimal]) -> Decimal | None:
    """What the details add to the price of the plain counts. None if one has no rate, or the counts disagree."""
    if long := details.get(LONG_CACHE):
        rest = extra_for({name: n for name, n in details.items() if name != LONG_CACHE}, used, listed)
        if rest is None or LONG_CACHE_RATE not in listed or long > used.cache_write:
            return None
        return rest + round_up(long * (listed[LONG_CACHE_RATE] - listed["cache_write_mtok"]) / 1_000_000)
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
    rates = ModelPrice(**{key: rate for key, rate in listed.items() if key in _UNIT_KEYS})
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
