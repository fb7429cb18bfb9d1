"""Claude Code: the client's own totals in one file, and what they cover."""

from collections.abc import Iterable
from datetime import UTC, datetime
from decimal import ROUND_HALF_EVEN, Decimal
from typing import Annotated, NamedTuple

from msgspec import Meta, Struct, field

from ledger.common.money import EXACT, NANO, ZERO
from ledger.providers.usage import Count, Id
from ledger.rules.budget.calls import ObservedCall

Usd = Annotated[float, Meta(ge=0, le=1e9)]


class RunningTotal(Struct):
    """One figure of a running total, and where in the file it stands."""

    amount: Decimal
    counter: float | str | None  # what tells this running total from one that began again
    calls_before: int
    since: str = ""  # when it began from zero, if the file says so
    prompt: int = 0  # the prompt tokens that it pays for, if the file says so
    continues: int | None = None  # the place of the total that it carries on from
    resumed_at: str | None = None  # the time of the first line after it


class Span(NamedTuple):
    """The part of a session that a total pays for."""

    since: str
    until: str | None
    calls_before: int

    def has_call(self, at: str, place: int | None) -> bool:
        """`place` is the call's number in the session's own file. A subagent's call has only its time."""
        if at and at < self.since:
            return False
        return place < self.calls_before if place is not None else not self.until or at <= self.until

    def has_line(self, at: str) -> bool:
        return self.since <= at and (not self.until or at < self.until)


class Totals(Struct):
    """After a kill, the client carries on from the last total that it wrote, or from zero if it wrote none."""

    each: list[RunningTotal] = []
    now: str = ""  # the time of the last line that had one

    @property
    def amount(self) -> Decimal | None:
        continued = {total.continues for total in self.each}
        last = [total.amount for place, total in enumerate(self.each) if place not in continued]
        return sum(last, ZERO) if last else None

    def note_time(self, at: str) -> None:
        self.now = at
        for total in reversed(self.each):
            if total.resumed_at is not None:
                break
            total.resumed_at = at

    def take(self, total: RunningTotal) -> None:
        place = next((n for n in reversed(range(len(self.each))) if self.each[n].counter == total.counter), None)
        if place is not None and total.amount >= self.each[place].amount:
            total.continues, total.since = place, self.each[place].since
        elif total.since > self.now:  # it cannot have begun after all that it pays for
            total.since = ""
        self.each.append(total)

    def spans(self, calls: Iterable[ObservedCall]) -> list[Span]:
        newest_first = sorted(calls, key=lambda call: call.at, reverse=True) if len(self.each) > 1 else []
        paid = (total for total in self.each if total.amount)
        return [Span(self._since(total, newest_first), total.resumed_at, total.calls_before) for total in paid]

    def _since(self, total: RunningTotal, newest_first: list[ObservedCall]) -> str:
        """A total that rose by fewer tokens than were logged leaves out the oldest calls: those of a killed process."""
        if total.continues is None or not total.prompt or not (earlier := self.each[total.continues]).resumed_at:
            return total.since
        left = total.prompt - earlier.prompt
        for call in newest_first:
            if call.at <= earlier.resumed_at:
                break
            if not total.resumed_at or call.at < total.resumed_at:
                left -= call.tokens.prompt
                if left < 0:
                    return call.at + "+"  # sorts just after it
        return total.since


class ModelUsage(Struct, rename="camel"):
    cost_basis: str | None = None
    input_tokens: Count | None = 0
    cache_read_input_tokens: Count | None = 0
    cache_creation_input_tokens: Count | None = 0

    @property
    def prompt(self) -> int:
        return sum(filter(None, (self.input_tokens, self.cache_read_input_tokens, self.cache_creation_input_tokens)))


class CostState(Struct, rename="camel"):
    """The line that the client appends to its transcript as it exits."""

    total: Usd = field(name="totalCostUSD")
    has_unknown_model_cost: bool = False
    start_time: Annotated[float, Meta(ge=0, le=1e14)] | None = None  # in milliseconds; a resume or a fork keeps it
    model_usage: dict[str, ModelUsage] | None = None

    def after(self, calls: int) -> RunningTotal:
        began = datetime.fromtimestamp((self.start_time or 0) / 1000, UTC)
        since = began.isoformat(timespec="milliseconds").replace("+00:00", "Z") if self.start_time else ""
        prompt = sum(usage.prompt for usage in (self.model_usage or {}).values())
        return RunningTotal(_without_noise(self.total), self.start_time, calls, since, prompt)


class ResultLine(Struct, rename={"models": "modelUsage"}):
    """The last line of `claude -p --output-format json` or `stream-json`."""

    session_id: Id
    total_cost_usd: Usd
    subtype: str = ""
    is_error: bool = False
    models: dict[str, ModelUsage] = {}

    @property
    def total(self) -> Decimal | None:
        """`None` for a guess at an unknown model's price, and for the zeros that a crash leaves."""
        guessed = any(usage.cost_basis == "unknown" for usage in self.models.values())
        return None if guessed or (self.is_error and not self.total_cost_usd) else _without_noise(self.total_cost_usd)


def _without_noise(total: float) -> Decimal:
    return Decimal(total).quantize(NANO, ROUND_HALF_EVEN, EXACT)
