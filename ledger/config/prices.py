"""A price as people write it, in the settings or in runtab's supplement."""

from decimal import Decimal
from typing import Annotated, Self

from pydantic import Field, model_validator

from ledger.common.models import Model, Money, Name

Rate = Annotated[Money, Field(le=Decimal(100_000))]


class ModelPrice(Model):
    """Dollars per million tokens, and per thousand web searches; or the name of a model that costs the same."""

    like: Name | None = None
    input: Rate | None = None
    output: Rate | None = None
    cache_read: Rate | None = None
    cache_write: Rate | None = None
    cache_write_1h: Rate | None = None
    web_searches: Rate | None = None

    @model_validator(mode="after")
    def _one_form(self) -> Self:
        rates = self.model_dump(exclude_none=True).keys() - {"like"}
        if bool(rates) if self.like else not rates >= {"input", "output"}:
            raise ValueError("give either like, or input and output (and, if they differ, the cache rates)")
        return self
