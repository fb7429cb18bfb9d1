"""Pages of Anthropic's cost report, which is in cents, and of OpenAI's costs, which are in dollars."""

import json
import re
from collections.abc import Iterator
from datetime import UTC, date, time
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Generic, TypeVar

from pydantic import AliasChoices, AwareDatetime, BaseModel, Field, ValidationError

from ledger.common.errors import InvalidInput
from ledger.common.money import MOST
from projections.invoices.bill import DAY, Export, Line, days_between
from projections.invoices.names import model_in

Amount = Annotated[Decimal, Field(ge=-MOST, le=MOST)]
Dollars = Annotated[str, Field(pattern="^(usd|USD)$")]
_SPACE = re.compile(r"\s*")


class AnthropicCost(BaseModel):
    amount: Amount
    currency: Dollars = "USD"
    model: str | None = None
    cost_type: str | None = None

    def line(self, day: date) -> Line:
        return Line(day, self.model, None if self.cost_type == "tokens" else self.cost_type, self.amount / 100)


class Money(BaseModel):
    value: Amount
    currency: Dollars = "usd"


class OpenAICost(BaseModel):
    amount: Money
    line_item: str | None = None
    model: str | None = None
    project_id: str | None = None

    def line(self, day: date) -> Line:
        model = model_in(self.line_item or "") or self.model
        return Line(day, model, self.line_item, self.amount.value, account=self.project_id or "")


Cost = TypeVar("Cost", AnthropicCost, OpenAICost)


class Bucket(BaseModel, Generic[Cost]):
    start: AwareDatetime = Field(validation_alias=AliasChoices("starting_at", "start_time"))
    end: AwareDatetime = Field(validation_alias=AliasChoices("ending_at", "end_time"))
    results: list[Cost]

    @property
    def day(self) -> date:
        start = self.start.astimezone(UTC) if 2000 <= self.start.year < 2200 else None
        if not start or start.time() != time.min or self.end - start > DAY:
            raise InvalidInput(f"the bucket from {self.start} to {self.end} is not one UTC day; use bucket_width=1d")
        return start.date()


class Page(BaseModel, Generic[Cost]):
    data: list[Bucket[Cost]]
    has_more: bool = False

    def export(self, path: Path, provider: str) -> Export:
        days = [bucket.day for bucket in self.data]
        lines = [result.line(day) for day, bucket in zip(days, self.data, strict=True) for result in bucket.results]
        return Export(str(path), provider, days_between(min(days), max(days)), lines, self.has_more)


def read_json(path: Path, text: str) -> list[Export]:
    try:
        return [_export(path, page) for page in _pages(text)]
    except ValidationError as error:
        first = error.errors()[0]
        if first["type"] == "missing" and first["loc"][-1] == "amount":
            raise InvalidInput("there is no money in it: a result has no amount; fetch costs, not usage") from None
        raise InvalidInput(f"{'.'.join(map(str, first['loc']))}: {first['msg']}") from None


def _export(path: Path, page: object) -> Export:
    match page:
        case {"data": [{"starting_at": _, "results": _}, *_]}:
            return Page[AnthropicCost].model_validate(page).export(path, "anthropic")
        case {"data": [{"start_time": _, "results": _}, *_]}:
            return Page[OpenAICost].model_validate(page).export(path, "openai")
    raise InvalidInput("there is no money in it: it has no days of Anthropic's cost_report or of OpenAI's costs")


def _pages(text: str) -> Iterator[Any]:
    """A file may hold one page, a list of them, or one after another as `curl >>` leaves them."""
    decoder, place = json.JSONDecoder(parse_float=Decimal), 0
    while (space := _SPACE.match(text, place)) and space.end() < len(text):
        try:
            value, place = decoder.raw_decode(text, space.end())
        except (ValueError, ArithmeticError, RecursionError) as error:
            raise InvalidInput(f"it is not valid JSON: {error}") from None
        yield from value if isinstance(value, list) and value else [value]
