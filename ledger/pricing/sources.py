"""A model's prices with where they came from, for people to look at. Slow to import."""

from collections.abc import Iterator
from datetime import datetime
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

from ledger.config.settings import read_settings
from ledger.pricing import kept
from ledger.pricing.library import named_rates
from ledger.pricing.price_list import in_use
from ledger.pricing.rates import find_tiers, own_prices
from ledger.pricing.tiers import Origin
from ledger.providers.hosts import FREE
from ledger.providers.models import spellings
from ledger.system.environment import settings_files

_MODES = "", "batch", "flex", "priority", "fast", "ultrafast"


class Source(NamedTuple):
    kind: str  # settings, supplement, bundled, fetched or free
    text: str
    fetched_at: datetime | None = None


_FREE = Source(FREE, "the provider free, which is for your own machines")


class Quote(NamedTuple):
    """The rates of one service tier, for prompts of more than `above` tokens."""

    tier: str
    above: int
    rates: dict[str, Decimal]
    sources: list[Source]


def quotes(project: Path, model: str, provider: str | None, at: datetime) -> Iterator[Quote]:
    own = own_prices(project)
    named = (mode for name, _, mode in (key.rpartition(" ") for key in own) if name in spellings(model))
    for mode in [""] if provider == FREE else dict.fromkeys([*_MODES, *named]):
        for tier in reversed(find_tiers(own, model, mode, at, provider)[0]):
            sources = [_FREE] if provider == FREE else list(_sources(project, tier.origin))
            yield Quote(mode or "standard", max(tier.above, 0), named_rates(tier), sources)


def _sources(project: Path, origin: Origin) -> Iterator[Source]:
    files = [path for path in reversed(settings_files(project)) if path.exists()]
    for name in origin.entries:
        if path := next((path for path in files if name in read_settings(path, "prices").prices), None):
            yield Source("settings", f"{name} in {path}")
        else:
            yield Source("supplement", f"{name} in runtab's supplement")
    if origin.listed_as:
        (provider, model), fetched = origin.listed_as, in_use().fetched
        text = f"{model} of {provider} in {kept.list_name(fetched)}"
        yield Source("fetched", text, fetched.at) if fetched else Source("bundled", text)
    for what, source in origin.added.items():
        yield Source("supplement", f"runtab's supplement for {what} (source: {source})")
