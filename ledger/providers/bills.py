"""What a provider's exported costs say, and what the readers of those files share."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from datetime import UTC, date, time, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Generic, NamedTuple, TypeVar

from pydantic import AliasChoices, AwareDatetime, BaseModel, Field

from ledger.common.errors import InvalidInput
from ledger.common.money import MOST, ZERO
from ledger.providers.models import common_name

DAY = timedelta(days=1)
LONGEST = timedelta(days=3660)
ALL_MODELS = "all models"

Amount = Annotated[Decimal, Field(ge=-MOST, le=MOST)]
Dollars = Annotated[str, Field(pattern="^(usd|USD)$")]
Rows = dict[int, dict[str, str]]  # of a CSV file, by line number


class BillLine(NamedTuple):
    day: date
    model: str | None
    fee: str | None
    """What is billed, if not a model. With neither, the export was not grouped by model."""
    amount: Decimal
    rounding: Decimal = ZERO
    """How far the true amount may be from `amount`."""
    account: str = ""
    """The workspace, project or key, if the export could have been limited to it."""

    @property
    def item(self) -> str:
        return common_name(self.model) if self.model else (self.fee or ALL_MODELS).lower().replace("_", " ")


class Export(NamedTuple):
    """A CSV file, or one page of a report. `days` includes the idle ones."""

    source: str
    provider: str
    days: frozenset[date]
    lines: Sequence[BillLine]
    has_more: bool = False


class BillFormats(NamedTuple):
    """A provider's cost report in JSON, and its CSV. Each title is for messages."""

    json_title: str
    read_json: Callable[[Path, object], Export | None]  # one page; `None` if it is another's
    csv_title: str
    date_columns: tuple[str, ...]
    amount_column: str
    read_csv: Callable[[Path, Rows, str], Export]  # the last is the separator


class BilledCost(BaseModel):
    """One result in a cost report."""

    @abstractmethod
    def line(self, day: date) -> BillLine: ...


Cost = TypeVar("Cost", bound=BilledCost)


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


def days_between(first: date, last: date) -> frozenset[date]:
    if last - first > LONGEST:
        raise InvalidInput(f"it runs from {first} to {last}, and a bill covers at most ten years")
    return frozenset(first + DAY * n for n in range((last - first).days + 1))


def column(rows: Rows, name: str) -> dict[int, str]:
    return {number: row.get(name, "") for number, row in rows.items()}
