"""The price of a call. Rates are looked up once for each model and day, and kept between processes."""

import os
from datetime import UTC, datetime
from decimal import Decimal
from functools import cache as memoised
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path

from ledger.budget.calls import ObservedCall, Price
from ledger.system import cache
from ledger.system.environment import cache_folder, settings_files
from ledger.system.files import LARGEST_YAML, read_text

US_ONLY = Decimal("1.1")
Table = dict[str, list[tuple[int, Price]]]


class Prices:
    def __init__(self, project: Path, saved: Path) -> None:
        self._project, self._saved = project, saved
        self._table = cache.load(saved, Table) or {}

    @property
    def edition(self) -> str:
        """Differs wherever a price may: with the settings, the library and, for a call with no time, the day."""
        return f"{self._saved.name} {datetime.now(UTC):%F}"

    def of(self, call: ObservedCall) -> Price | None:
        at = call.at if call.at.endswith("Z") else _utc(call.at).isoformat()
        key = f"{at[:10]} {call.mode} {call.model}"
        tiers = self._table.get(key)
        if tiers is None:
            from ledger.pricing.rates import find_tiers, own_prices

            tiers, steady = find_tiers(own_prices(self._project), call.model, call.mode, _utc(at))
            if steady:
                self._table = self._table | {key: tiers}
                cache.save(self._saved, self._table)
        prompt = call.tokens.prompt
        for above, price in tiers:
            if prompt > above:
                return _surcharged(price) if call.us_only else price
        return None


def current_prices(project: Path) -> Prices:
    """As the settings files stand now."""
    texts = [read_text(path, LARGEST_YAML) for path in settings_files(project) if os.path.exists(path)]
    return _prices(project, cache_folder(), "\0".join(texts))


@lru_cache(maxsize=8)
def _prices(project: Path, folder: Path, settings: str) -> Prices:
    return Prices(project, folder / "prices" / cache.file_name(_library_version() + settings))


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
def _surcharged(price: Price) -> Price:
    dearer = Price._make(rate * US_ONLY for rate in price)
    return dearer._replace(web_searches=price.web_searches, requests=price.requests)
