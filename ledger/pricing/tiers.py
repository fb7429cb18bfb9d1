"""A model's prices by the length of the prompt, and what stands in for a rate that a price list leaves out."""

from collections.abc import Mapping
from decimal import Decimal
from typing import NamedTuple

from ledger.common.money import ZERO
from ledger.providers.registry import BY_NAME, PROVIDERS
from ledger.rules.budget.calls import Price, Tokens

TOKEN_RATES = "input", "output", "cache_read", "cache_write", "cache_write_1h"
_SEARCH_RATE = Decimal(10)  # for a maker whose own is not known


class Origin(NamedTuple):
    """Where a price came from."""

    entries: tuple[str, ...] = ()  # the names under `prices:` that led to it, in the settings or the supplement
    listed_as: tuple[str, str] | None = None  # its provider and id in the library's list
    added: dict[str, str] = {}  # what the supplement added to that, and from which source

    def adding(self, what: str, source: str) -> "Origin":
        return self._replace(added=self.added | {what: source})


class Tier(NamedTuple):
    """The price of a call with more prompt tokens than `above`. A model's tiers are kept highest first."""

    above: int
    price: Price
    listed: dict[str, Decimal] = {}  # every rate that genai-prices has, under its names
    lacking: tuple[str, ...] = ()  # the fields of `Tokens` for which nothing can stand in
    origin: Origin = Origin()

    def covers(self, used: Tokens) -> bool:
        return not (self.lacking and any(getattr(used, kind) for kind in self.lacking))


def search_rate(family: str | None) -> Decimal | None:
    return BY_NAME[family].search_rate if family in BY_NAME else None


def us_only_factor(family: str | None) -> Decimal:
    """For a maker whose own is not known, the dearest that is."""
    known = {provider.name: provider.us_only_factor for provider in PROVIDERS if provider.us_only_factor}
    return known.get(family or "") or max(known.values())


def filled(rates: Mapping[str, Decimal], family: str | None, *, writes_cost_more: bool = True) -> Price:
    """A rate that is left out is the dearest that is charged for it, so that nothing is counted as cheap."""
    rate = rates.get("input", ZERO)
    write, write_1h = (rate * Decimal("1.25"), rate * 2) if writes_cost_more else (rate, rate)
    write_1h = max(write_1h, rates.get("cache_write", ZERO))
    searches = search_rate(family) or _SEARCH_RATE
    return Price(rate, ZERO, rate, write, write_1h, searches)._replace(**rates)


def with_long_context(tiers: list[Tier], standard: list[Tier]) -> list[Tier]:
    """Where a list gives one flat price for a model whose standard price rises, let it rise in proportion."""
    if len(tiers) != 1 or not standard:
        return tiers
    flat, base = tiers[0], standard[-1].price

    def risen(step: Price) -> Price:
        kinds = (kind for kind in TOKEN_RATES if getattr(base, kind))
        return flat.price._replace(**{k: getattr(flat.price, k) * getattr(step, k) / getattr(base, k) for k in kinds})

    return [*(flat._replace(above=step.above, price=risen(step.price)) for step in standard[:-1]), flat]


def at_least(tiers: list[Tier], floor: Tier) -> list[Tier]:
    def raised(tier: Tier) -> Tier:
        listed = {key: max(rate, floor.listed.get(key, ZERO)) for key, rate in tier.listed.items()}
        return tier._replace(price=Price._make(map(max, tier.price, floor.price)), listed=listed)

    return list(map(raised, tiers))


def marked_up(tiers: list[Tier], factor: Decimal, why: str) -> list[Tier]:
    """With every rate for tokens multiplied."""

    def raised(tier: Tier) -> Tier:
        price = tier.price._replace(**{kind: getattr(tier.price, kind) * factor for kind in TOKEN_RATES})
        listed = {key: rate * factor if key.endswith("_mtok") else rate for key, rate in tier.listed.items()}
        return tier._replace(price=price, listed=listed, origin=tier.origin.adding(f"{factor - 1:.0%} more", why))

    return tiers if factor == 1 else list(map(raised, tiers))
