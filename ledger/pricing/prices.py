"""The price of a call. Rates are looked up once for each model and day, and kept between processes."""

import os
from datetime import UTC, datetime
from decimal import Decimal
from functools import cache as memoised
from functools import lru_cache
from importlib.util import find_spec
from itertools import count
from pathlib import Path
from typing import NamedTuple

from ledger.common.money import ZERO
from ledger.pricing.kept import stamp
from ledger.pricing.tiers import TOKEN_RATES, Tier, us_only_factor
from ledger.providers.hosts import FREE, billed_by, has_makers_price, is_routed
from ledger.providers.models import family_of, spellings
from ledger.providers.service_tiers import STANDARD
from ledger.rules.budget.calls import ObservedCall, Price, price_name
from ledger.system import cache
from ledger.system.environment import cache_folder, settings_files
from ledger.system.files import LARGEST_YAML, read_text

MOST_KEPT, MOST_SAVES = 4096, 64  # a client can make up any number of models, and each save writes them all
DEAREST_ROUTE = 6  # times the listed price; the hosts of one model have been seen 5.6 times apart


class _Table(NamedTuple):
    tiers: dict[str, list[Tier]] = {}
    discounts: dict[str, Decimal] | None = None


class _Kept:
    """What has been looked up, for every provider."""

    def __init__(self, path: Path, fetched: str) -> None:
        self._fetched = fetched
        self.path, self.table, self._saves = path, cache.load(path, _Table) or _Table(), count()

    def keep(self, table: _Table) -> None:
        if stamp() != self._fetched:  # it was looked up in another list
            return
        self.table = table
        if next(self._saves) < MOST_SAVES:
            cache.save(self.path, table)


class Prices:
    """Its methods raise `InvalidInput` for a mistake in the settings' prices or discounts, or a damaged list."""

    def __init__(self, project: Path, kept: _Kept, provider: str | None = None) -> None:
        self._project, self._kept, self.provider = project, kept, provider

    def on(self, provider: str | None) -> "Prices":
        """What that provider charges. With none, a model's name tells whose price it has."""
        return Prices(self._project, self._kept, provider)

    @property
    def edition(self) -> str:
        """Differs wherever a price may: with the settings, the price list and, for a call with no time, the day."""
        return f"{self._kept.path.name} {datetime.now(UTC):%F}"

    def of(self, call: ObservedCall) -> Price | None:
        prompt = call.tokens.prompt
        for tier in self._tiers(call.model, call.mode, call.at):
            if prompt > tier.above:
                return self._in_tier(call, tier) if tier.covers(call.tokens) else None
        return None

    def _in_tier(self, call: ObservedCall, tier: Tier) -> Price | None:
        price = tier.price
        if call.details and self.provider != FREE and (details := {name: n for name, n in call.details.items() if n}):
            from ledger.pricing.library import extra_for

            if (extra := extra_for(details, call.tokens, tier.listed)) is None:
                return None
            price = price._replace(extra=extra)
        return self._on_our_terms(price, call.model, call.us_only)

    def dearest(
        self, model: str, prompt_tokens: int, mode: str = "", at: datetime | None = None, *, us_only: bool = False
    ) -> Price | None:
        """The highest of each rate that a call with up to that many prompt tokens could meet."""
        tiers = self._tiers(model, mode, (at or datetime.now(UTC)).isoformat())
        prices = [tier.price for tier in tiers if prompt_tokens > tier.above]
        if not prices:
            return None
        price = Price._make(map(max, zip(*prices, strict=True)))
        if self.may_be_dearer(model):
            price = price._replace(**{kind: getattr(price, kind) * DEAREST_ROUTE for kind in TOKEN_RATES})
        return self._on_our_terms(price, model, us_only)

    def name_for(self, model: str, mode: str) -> str:
        """Under which the settings would price it. A closed model costs the same nearly everywhere."""
        return price_name(model, mode, None if has_makers_price(model, self.provider) else self.provider)

    def may_be_dearer(self, model: str) -> bool:
        """Than its price, so that `dearest` is a guess."""
        return is_routed(model, self.provider)

    def has_entry(self, model: str) -> bool:
        """Under `prices:`. A deployment that has none may run another model than the one that it is named after."""
        return any(tier.origin.entries for tier in self._tiers(model, "", datetime.now(UTC).isoformat()))

    def discount_of(self, model: str) -> Decimal:
        """Percent off the list price: the model's own, else its provider's. A surcharge is negative."""
        discounts = self._kept.table.discounts
        if discounts is None:
            from ledger.pricing.rates import own_discounts

            discounts = own_discounts(self._project)
            self._kept.keep(self._kept.table._replace(discounts=discounts))
        if not discounts:
            return ZERO
        return next((discounts[name] for name in _discount_names(model, self.provider) if name in discounts), ZERO)

    def _on_our_terms(self, price: Price, model: str, us_only: bool) -> Price:
        discount = self.discount_of(model)
        return _adjusted(price, model, discount, us_only) if discount or us_only else price

    def _tiers(self, model: str, mode: str, at: str) -> list[Tier]:
        at = at if at.endswith("Z") else _utc(at).isoformat()
        key = f"{at[:10]} {mode}\0{model}\0{self.provider or ''}"
        tiers = self._kept.table.tiers.get(key)
        if tiers is None:
            from ledger.pricing.rates import find_tiers, own_prices

            mode = "" if mode in STANDARD else mode
            tiers, steady = find_tiers(own_prices(self._project), model, mode, _utc(at), self.provider)
            if steady:
                table = self._kept.table
                kept = table.tiers if len(table.tiers) < MOST_KEPT else {}
                self._kept.keep(table._replace(tiers=kept | {key: tiers}))
        return tiers


def current_prices(project: Path) -> Prices:
    """As the settings files and the price list stand now."""
    texts = [read_text(path, LARGEST_YAML) for path in settings_files(project) if os.path.exists(path)]
    return _prices(project, cache_folder(), stamp(), "\0".join(texts))


@lru_cache(maxsize=8)
def _prices(project: Path, folder: Path, fetched: str, settings: str) -> Prices:
    return Prices(project, _Kept(folder / "prices" / cache.file_name(_library_version() + fetched + settings), fetched))


@memoised
def _library_version() -> str:
    """From its file's place and age: importing the library is what the cache is there to avoid."""
    spec = find_spec("genai_prices")
    origin = (spec and spec.origin) or __file__
    return f"{origin} {os.stat(origin).st_ctime_ns}"


def _utc(at: str) -> datetime:
    """A call with no readable time is priced as of now."""
    try:
        moment = datetime.fromisoformat(at)
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        return datetime.now(UTC)


@lru_cache(maxsize=64)
def _discount_names(model: str, provider: str | None) -> tuple[str | None, ...]:
    return *spellings(model.lower()), provider, billed_by(model, provider)


@lru_cache(maxsize=64)
def _adjusted(price: Price, model: str, discount: Decimal, us_only: bool) -> Price:
    if us_only:
        factor = us_only_factor(family_of(model))
        price = price._replace(**{kind: getattr(price, kind) * factor for kind in (*TOKEN_RATES, "extra")})
    return price._replace(discount=discount)
