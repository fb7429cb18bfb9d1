"""A model's rates on a day: from the settings, else the supplement, else genai-prices. Slow to import."""

from collections.abc import Mapping
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path

from ledger.common.errors import InvalidInput
from ledger.config.settings import ModelPrice, load_settings, read_settings
from ledger.pricing.tiers import Tier, filled, with_long_context
from ledger.providers.hosts import FREE, is_relay
from ledger.providers.models import (
    MAKERS,
    cloud_of,
    family_of,
    is_closed,
    makers_name,
    provider_of,
    spellings,
    unmarked,
)
from ledger.rules.budget.calls import Price, price_name

SUPPLEMENT = Path(__file__).with_name("supplement.yaml")


def own_prices(project: Path) -> Mapping[str, ModelPrice]:
    return load_settings(project, SUPPLEMENT, only="prices").prices


def own_discounts(project: Path) -> dict[str, Decimal]:
    """By name in lower case. A name that can match nothing is refused: a misspelt surcharge would make costs low."""
    discounts = load_settings(project, only="discounts").discounts
    for name in discounts:
        recognised = name.lower() in MAKERS or (family_of(name) and " " not in name)
        if not recognised and (" " in name or not find_tiers(own_prices(project), name, "", datetime.now(UTC))[0]):
            raise InvalidInput(
                f"discounts: {name!r} in the settings is neither a model nor a provider ({', '.join(MAKERS)})"
            )
    return {name.lower(): percent for name, percent in discounts.items()}


def find_tiers(
    own: Mapping[str, ModelPrice], model: str, mode: str, at: datetime, provider: str | None = None
) -> tuple[list[Tier], bool]:
    """No tiers if the model has no price. The flag says whether they hold for the whole day."""
    if provider == FREE:
        return [Tier(-1, Price())], True
    followed = set()
    while (model, mode) not in followed:
        followed.add((model, mode))
        names = spellings(model)
        if entry := next((own[key] for name in names if (key := price_name(name, mode)) in own), None):
            if not entry.like:
                return [Tier(-1, filled(entry.model_dump(exclude_none=True), family_of(model)))], True
            model, mode = entry.like, ""
        elif like := next((own[name].like for name in names if name in own), None):
            model = like
        else:
            break
    model = unmarked(model)
    if provider is None or (provider == provider_of(model) and is_closed(model)):
        return _listed(model, mode, at)
    tiers, steady = ([], True) if is_relay(provider) else _hosted(model, mode, at, provider)
    if not tiers and (is_closed(model) or len(followed) > 1):  # the settings chose the model that it is like
        return _listed(model, mode, at)
    return tiers, steady


def _hosted(model: str, mode: str, at: datetime, provider: str) -> tuple[list[Tier], bool]:
    from ledger.pricing.library import listed_tiers

    tiers, steady = listed_tiers(model, mode, at, provider)
    if is_closed(model):
        makers, _ = find_tiers(read_settings(SUPPLEMENT).prices, makers_name(model), "", at)
        tiers = with_long_context(tiers, makers)
    return tiers, steady


def _listed(model: str, mode: str, at: datetime) -> tuple[list[Tier], bool]:
    from ledger.pricing.library import listed_tiers

    tiers, steady = listed_tiers(model, mode, at)
    if cloud_of(model) and not cloud_of(original := makers_name(model)):
        makers, _ = find_tiers(read_settings(SUPPLEMENT).prices, original, "", at)
        tiers = with_long_context(tiers, makers)
    return tiers, steady
