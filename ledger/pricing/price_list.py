"""A price list of genai-prices: the one that came with it, or one that was fetched. Slow to import."""

import json
import re
from collections.abc import Iterator
from decimal import Decimal
from functools import cache, lru_cache
from typing import Any, NamedTuple

from genai_prices.data_snapshot import DataSnapshot
from genai_prices.data_units import unit_data
from genai_prices.types import (
    ConditionalPrice,
    ModelInfo,
    PriceVariant,
    Provider,
    TieredPrices,
    _providers_from_raw,  # the library's only public way to it also installs the list for the whole process
)
from pydantic import ValidationError

from ledger.pricing import kept

HIGHEST_RATE = 1_000_000


class PriceList(NamedTuple):
    providers: list[Provider]
    fetched: kept.Fetched | None = None

    def find(self, model: str, provider: str | None) -> tuple[Provider, ModelInfo] | None:
        try:  # a snapshot remembers every name, and a client can make up any number
            return DataSnapshot(self.providers, False).find_provider_model(model, None, provider, None)
        except LookupError:
            return None


def in_use() -> PriceList:
    """Raises `InvalidInput` if the kept one is damaged."""
    return _in_use(kept.stamp())


@lru_cache(maxsize=1)
def _in_use(stamp: str) -> PriceList:
    if not (found := kept.read()):
        return bundled()
    try:
        return parsed(found[1])._replace(fetched=found[0])
    except ValueError as error:
        raise kept.damaged(error) from None


@cache
def bundled() -> PriceList:
    from genai_prices.data import providers

    return PriceList(providers)


def parsed(body: bytes) -> PriceList:
    """Raises `ValueError`, which says what is wrong."""
    try:
        providers = _providers_from_raw(_providers_in(json.loads(body, parse_float=Decimal)))
        for provider in providers:
            _check(provider)
    except (json.JSONDecodeError, UnicodeError):
        raise ValueError("it is not JSON, or is cut short") from None
    except ValidationError as error:
        first = error.errors()[0]
        raise ValueError(f"{first['msg']} at {'.'.join(map(str, first['loc']))}"[:200]) from None
    except re.error as error:
        raise ValueError(f"it has a pattern with a mistake: {error}") from None
    except (TypeError, AttributeError, RecursionError):
        raise ValueError("it is not a price list of genai-prices") from None
    return PriceList(providers)


def schedule_of(model: ModelInfo) -> list[ConditionalPrice | PriceVariant]:
    """Each set of rates that the model has, with when it applies."""
    dated = model.prices if isinstance(model.prices, list) else [ConditionalPrice(prices=model.prices)]
    return [*dated, *(model.price_variants or ())]


def clauses_of(match: object) -> Iterator[Any]:
    """The plain tests in a rule for matching names."""
    if (inner := getattr(match, "or_", None) or getattr(match, "and_", None)) is None:
        yield match
    for each in inner or ():
        yield from clauses_of(each)


def _providers_in(data: Any) -> list[dict[str, Any]]:
    for name, unit in data.get("units", {}).items() if isinstance(data, dict) else ():
        if name in unit_data and unit.get("per") != unit_data[name]["per"]:
            raise ValueError(f"it counts {name} in another way than this genai-prices does")
    providers = data.get("providers") if isinstance(data, dict) else data
    if not isinstance(providers, list) or not providers:
        raise ValueError("it is not a price list of genai-prices")
    return [provider | {"extractors": None} for provider in providers]  # runtab reads usage itself


def _check(provider: Provider) -> None:
    """What the library would find wrong only when a call needs it."""
    re.compile(provider.api_pattern)
    for match in (provider.model_match, provider.provider_match, *(model.match for model in provider.models)):
        for clause in clauses_of(match):
            re.compile(getattr(clause, "regex", ""))
    for model in provider.models:
        if model.prices == []:
            raise ValueError(f"{model.id} of {provider.id} has no rates")
        for rate in (rate for part in schedule_of(model) for rate in vars(part.prices).values() if rate is not None):
            amounts = [rate.base, *(tier.price for tier in rate.tiers)] if isinstance(rate, TieredPrices) else [rate]
            if not all(0 <= amount <= HIGHEST_RATE for amount in amounts):
                raise ValueError(f"{model.id} of {provider.id} has a rate below 0 or above {HIGHEST_RATE:,}")
