"""runtab's own short list of what genai-prices lacks. Slow to import."""

from collections.abc import Iterable, Mapping
from decimal import Decimal
from fractions import Fraction
from functools import cache
from pathlib import Path
from typing import Annotated, TypeVar

from pydantic import PlainValidator

from ledger.common.models import Model
from ledger.common.yaml_document import parse
from ledger.config.prices import ModelPrice

_Factor = Annotated[Fraction, PlainValidator(lambda value: Fraction(str(value)))]


class Multiples(Model):
    input: _Factor
    output: _Factor
    cache_read: _Factor | None = None

    def of(self, rates: Mapping[str, Decimal]) -> dict[str, Decimal]:
        """The rates go by the library's names. Fees, such as for a search, stay as they are."""
        factors = {key: self._factor(key) for key in rates}
        return {key: rates[key] * factor.numerator / factor.denominator for key, factor in factors.items()}

    def _factor(self, key: str) -> Fraction:
        if not key.endswith("_mtok"):
            return Fraction(1)
        if key.startswith("output"):
            return self.output
        return (self.cache_read or self.input) if key.endswith("read_mtok") else self.input


class _Gap(Model):
    providers: frozenset[str]
    models: frozenset[str]
    source: str


class ServiceTier(_Gap):
    tier: str
    times: Multiples


class LongContext(_Gap):
    above: int
    times: Multiples
    only_for_holds: bool = False


class LongCache(_Gap):
    times: Decimal


class Supplement(Model):
    prices: dict[str, ModelPrice]
    tiers: list[ServiceTier]
    long_context: list[LongContext]
    long_cache: list[LongCache]


G = TypeVar("G", bound=_Gap)


@cache
def supplement() -> Supplement:
    return Supplement.model_validate(parse(Path(__file__).with_suffix(".yaml").read_text("utf-8")).data)


def gap_for(gaps: Iterable[G], provider: str, model: str) -> G | None:
    return next((gap for gap in gaps if model in gap.models and provider in gap.providers), None)
