"""A model's rates on a day: from the settings, else the supplement, else genai-prices. Slow to import."""

import re
from collections.abc import Mapping
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path
from typing import Any

from ledger.common.errors import InvalidInput
from ledger.config.prices import ModelPrice
from ledger.pricing.supplement import supplement
from ledger.pricing.tiers import Origin, Tier, at_least, filled, marked_up, with_long_context
from ledger.providers.hosts import FREE, ROUTER, checked_provider, is_provider, is_relay
from ledger.providers.models import (
    MAKERS,
    cloud_of,
    family_of,
    is_closed,
    is_in_unlisted_place,
    makers_name,
    needs_a_host,
    provider_of,
    rerouting_of,
    spellings,
    unmarked,
)
from ledger.providers.registry import BY_NAME
from ledger.rules.budget.calls import Price, price_name
from ledger.system.environment import settings_files
from ledger.system.files import yaml_exists


def own_prices(project: Path) -> Mapping[str, ModelPrice]:
    own: dict[str, ModelPrice] = _section(project, "prices")
    for name in own:
        if " on " in name:  # a misspelt provider would leave the model at some other price
            try:
                checked_provider(provider := name.rpartition(" on ")[2])
            except ValueError as error:
                raise InvalidInput(f"prices: in {name!r}, {error}") from None
            if provider != provider.lower():
                raise InvalidInput(f"prices: in {name!r}, write the provider in lower case")
    return supplement().prices | own


def own_discounts(project: Path) -> dict[str, Decimal]:
    """By name in lower case. A name that can match nothing is refused: a misspelt surcharge would make costs low."""
    discounts: dict[str, Decimal] = _section(project, "discounts")
    for name in discounts:
        recognised = name.lower() in MAKERS or (family_of(name) and " " not in name) or is_provider(name.lower())
        if not recognised and (" " in name or not find_tiers(own_prices(project), name, "", datetime.now(UTC))[0]):
            raise InvalidInput(
                f"discounts: {name!r} in the settings is neither a model nor a provider ({', '.join(MAKERS)} or a host)"
            )
    return {name.lower(): percent for name, percent in discounts.items()}


def _section(project: Path, name: str) -> Any:
    if not any(map(yaml_exists, settings_files(project))):
        return {}
    from ledger.config.settings import load_settings  # it takes as long to load as the price list

    return getattr(load_settings(project, only=name), name)


def find_tiers(
    own: Mapping[str, ModelPrice], model: str, mode: str, at: datetime, provider: str | None = None
) -> tuple[list[Tier], bool]:
    """No tiers if the model has no price. The flag says whether they hold for the whole day."""
    if provider == FREE:
        return [Tier(-1, Price())], True
    followed, entries = set(), list[str]()
    while (model, mode) not in followed:
        followed.add((model, mode))
        if key := next((key for key in _keys(model, mode, provider) if key in own), None):
            mode = ""
        elif not (key := next((key for key in _keys(model, "", provider) if key in own and own[key].like), None)):
            break
        entries.append(key)
        if not (like := own[key].like):
            price = filled(own[key].model_dump(exclude_none=True), family_of(model))
            tiers = [Tier(-1, price, origin=Origin(tuple(entries)))]
            return tiers if _is_the_users(own, entries[-1:]) else _resold(tiers, model, provider, own, entries), True
        model = like
    if is_in_unlisted_place(model, cloud_of(model)):
        return [], True
    tiers, steady = _unless_rerouted(model, mode, at, provider, is_chosen=len(followed) > 1)
    if not tiers and (plain := _plainer(model, provider)) and not entries:
        return find_tiers(own, plain, mode, at, provider)
    if not tiers and provider == cloud_of(model) and provider and is_closed(model):  # its list lags the maker's
        tiers, steady = find_tiers(own, makers_name(model), mode, at)
    tiers = _resold(tiers, model, provider, own, entries)
    return [tier._replace(origin=tier.origin._replace(entries=tuple(entries))) for tier in tiers], steady


def _is_the_users(own: Mapping[str, ModelPrice], entries: list[str]) -> bool:
    return any(own[key] is not supplement().prices.get(key) for key in entries)


def _resold(
    tiers: list[Tier], model: str, provider: str | None, own: Mapping[str, ModelPrice], entries: list[str]
) -> list[Tier]:
    """With what a cloud adds to the maker's price."""
    if not tiers or not (cloud := BY_NAME.get(provider or "")):
        return tiers
    if cloud.deployment_factor and not _is_the_users(own, entries):
        return marked_up(tiers, cloud.deployment_factor, f"{cloud.title}'s surcharge for a data zone")
    listed_by, _ = tiers[0].origin.listed_as or (None, None)
    if cloud.resale_factor and listed_by != provider:
        return marked_up(tiers, cloud.resale_factor(model), f"{cloud.title}'s surcharge for a region")
    return tiers


def _keys(model: str, mode: str, provider: str | None) -> list[str]:
    return [price_name(name, mode, host) for host in dict.fromkeys((provider, None)) for name in spellings(model)]


def _plainer(model: str, provider: str | None) -> str | None:
    """The name without something that a host adds: OpenRouter's `:nitro` or `:free`, or a closed model's maker."""
    if provider == ROUTER and (variant := re.fullmatch(r"(.+):(free|nitro|floor|online|exacto)", model)):
        return variant[1]
    if provider and "/" in model and is_closed(model):
        name = model.rpartition("/")[2]
        return name.replace(".", "-") if name.startswith("claude") else name
    return None


def _unless_rerouted(
    model: str, mode: str, at: datetime, provider: str | None, is_chosen: bool
) -> tuple[list[Tier], bool]:
    """On its maker's cloud, a rerouted model keeps its price. If its host is not known, each rate is the higher."""
    tiers, steady = _from_the_library(unmarked(model), mode, at, provider, is_chosen)
    if not (tiers and (rerouting := rerouting_of(model)) and at > rerouting.after):
        return tiers, steady
    before, _ = _from_the_library(unmarked(model), mode, rerouting.after, provider, is_chosen)
    if model.endswith(rerouting.mark):
        return before, steady
    return tiers if provider == family_of(model) else at_least(before, tiers[-1]), steady


def _from_the_library(
    model: str, mode: str, at: datetime, provider: str | None, is_chosen: bool
) -> tuple[list[Tier], bool]:
    """`is_chosen` says that the settings named it as the model that another is like."""
    if provider is None and needs_a_host(model) and not is_chosen:
        return [], True
    if provider is None or (provider == provider_of(model) and is_closed(model)):
        return _listed(model, mode, at)
    tiers, steady = ([], True) if is_relay(provider) else _hosted(model, mode, at, provider)
    if not tiers and (is_closed(model) or is_chosen):
        return _listed(model, mode, at)
    return tiers, steady


def _hosted(model: str, mode: str, at: datetime, provider: str) -> tuple[list[Tier], bool]:
    from ledger.pricing.library import listed_tiers

    tiers, steady = listed_tiers(model, mode, at, provider)
    if is_closed(model):
        makers, _ = find_tiers(supplement().prices, makers_name(model), "", at)
        tiers = with_long_context(tiers, makers)
    return tiers, steady


def _listed(model: str, mode: str, at: datetime) -> tuple[list[Tier], bool]:
    from ledger.pricing.library import listed_tiers

    tiers, steady = listed_tiers(model, mode, at)
    if cloud_of(model) and not cloud_of(original := makers_name(model)):
        makers, _ = find_tiers(supplement().prices, original, "", at)
        tiers = with_long_context(tiers, makers)
    return tiers, steady
