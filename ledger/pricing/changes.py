"""What a new price list would change. It compares what each name would cost, as a name can move to another entry."""

from collections.abc import Iterator
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from itertools import product
from typing import NamedTuple

from genai_prices.types import ModelInfo, Provider, StartDateConstraint, TimeOfDateConstraint

from ledger.pricing.library import named_rates, tiers_of
from ledger.pricing.price_list import PriceList, clauses_of, schedule_of
from ledger.pricing.supplement import supplement
from ledger.pricing.tiers import Tier
from ledger.providers.models import family_of

_Entry = tuple[Provider, ModelInfo]


class Change(NamedTuple):
    """Of one rate. `at` is a time at which it applies, unless that is now."""

    model: str
    tier: str
    above: int
    at: datetime | None
    rate: str
    old: Decimal | None
    new: Decimal | None

    @property
    def falls_by_over_half(self) -> bool:
        return bool(self.old) and 2 * (self.new or 0) < (self.old or 0)


class Changes(NamedTuple):
    added: list[str]
    removed: list[str]
    rates: list[Change]


def changes(old: PriceList, new: PriceList, now: datetime) -> Changes:
    found = Changes([], [], [])
    for name, before, after in _pairs(old, new):
        label = next(f"{entry[0].id}/{name}" for entry in (after, before) if entry)
        if not (before and after):
            (found.added if after else found.removed).append(label)
        elif _key(before) != _key(after) or schedule_of(before[1]) != schedule_of(after[1]):
            found.rates.extend(_rate_changes(label, family_of(name), before, after, now))
    return found


def steep_falls(rates: list[Change], since_bundled: list[Change]) -> list[Change]:
    """The second list has the changes from the library's own rates, so that small falls cannot add up unseen."""
    far = {(each.model, each.tier, each.rate, each.new): each for each in since_bundled if each.falls_by_over_half}
    falls = (each for each in rates if (each.new or 0) < (each.old or 0))
    found = (
        each if each.falls_by_over_half else far.get((each.model, each.tier, each.rate, each.new)) for each in falls
    )
    return list(dict.fromkeys(filter(None, found)))


def _pairs(old: PriceList, new: PriceList) -> Iterator[tuple[str, _Entry | None, _Entry | None]]:
    """Each way in which a name leads to an entry in the one list and the other, once."""
    models = [(provider.id, model) for provider in (*old.providers, *new.providers) for model in provider.models]
    names = [(model.id, provider) for provider, model in models]
    names += [(name, provider) for provider, model in models for name in _spelt_in(model)]
    seen = {(_key(None), _key(None))}
    for name, provider in dict.fromkeys([*names, *((name, None) for name, _ in names)]):
        before, after = old.find(name, provider), new.find(name, provider)
        if (pair := (_key(before), _key(after))) not in seen:
            seen.add(pair)
            yield name, before, after


def _spelt_in(model: ModelInfo) -> list[str]:
    return [text for clause in clauses_of(model.match) for kind, text in vars(clause).items() if kind != "regex"]


def _key(entry: _Entry | None) -> tuple[str, str] | None:
    return entry and (entry[0].id, entry[1].id)


def _rate_changes(label: str, family: str | None, before: _Entry, after: _Entry, now: datetime) -> Iterator[Change]:
    schedule = [*schedule_of(before[1]), *schedule_of(after[1])]
    modes = {mode for part in schedule for mode in getattr(part, "when", {}).values()}
    modes |= {"", *(gap.tier for gap in supplement().tiers)}
    seen = set()
    for at, mode in product(_moments([part.constraint for part in schedule], now), sorted(modes)):
        old, new = (tiers_of(provider.id, model, mode, at, family) for provider, model in (before, after))
        for above in sorted({tier.above for tier in (*old, *new)}) if old and new else ():
            for rate, was, becomes in _differences(_tier_over(above, old), _tier_over(above, new)):
                if (key := (mode, rate, was, becomes)) not in seen:
                    seen.add(key)
                    yield Change(label, mode, max(above, 0), None if at == now else at, rate, was, becomes)


def _moments(constraints: list[StartDateConstraint | TimeOfDateConstraint | None], now: datetime) -> list[datetime]:
    """Now, and one in each stretch of the past and the future in which the rates stand still."""
    starts = sorted({each.start_date for each in constraints if isinstance(each, StartDateConstraint)})
    days = [now.date(), *starts, *(day - timedelta(days=1) for day in starts[:1] if day > date.min)]
    daily = (each for each in constraints if isinstance(each, TimeOfDateConstraint))
    hours = [hour for each in daily for hour in (each.start_time, each.end_time)] or [time()]
    return [now, *(datetime.combine(day, hour, hour.tzinfo or UTC) for day in days for hour in hours)]


def _tier_over(tokens: int, tiers: list[Tier]) -> Tier:
    return next(tier for tier in tiers if tier.above <= tokens)


def _differences(old: Tier, new: Tier) -> Iterator[tuple[str, Decimal | None, Decimal | None]]:
    """A rate that neither list has only follows the input rate."""
    was, becomes = named_rates(old), named_rates(new)
    for name in named_rates(old, only_listed=True) | named_rates(new, only_listed=True):
        if was.get(name) != becomes.get(name):
            yield name, was.get(name), becomes.get(name)
