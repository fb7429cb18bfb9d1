"""What a tree remembers of how its money goes, for the signals of a runaway. Its size does not grow with the run."""

from collections.abc import Iterable
from datetime import datetime
from decimal import Decimal

from msgspec import Struct
from msgspec.structs import replace

from ledger.common.money import ZERO
from ledger.rules.budget import events as e
from ledger.rules.budget.calls import FEWEST_CACHED, CallIndex, Charge, Tokens

_MINUTES = 60


class Pace(Struct, frozen=True):
    minutes: tuple[tuple[int, Decimal], ...] = ()  # what each of the last hour's cost, the earliest first
    in_minutes: Decimal = ZERO  # their sum, so that a check need not add them up
    cache_misses: int = 0
    model: str | None = None  # of the latest call
    progress_seq: int = 0  # of the event that last showed a task to be done
    since_progress: Decimal = ZERO

    def last_hour(self, now: datetime) -> Decimal:
        total, first = self.in_minutes, _minute(now) - _MINUTES
        for minute, cost in self.minutes:
            if minute >= first:
                break
            total -= cost
        return max(ZERO, total)

    def progressed(self, seq: int) -> "Pace":
        return replace(self, progress_seq=seq, since_progress=ZERO)

    def after_spend(self, event: e.SpendRecorded, index: CallIndex, now: datetime) -> "Pace":
        """`index` is as it was before the event, here and below."""
        spend = event.command
        pace = self._charged(e.charges_at(event, now), now) if event.charges or spend.at else self._spent(event, now)
        if spend.total_of or spend.resolves is not None or (event.call and _has_prompt(index, event.call[0])):
            return pace
        return pace._called(spend.model, spend.used)

    def after_reading(self, event: e.TranscriptRead, index: CallIndex, now: datetime) -> "Pace":
        pace = self._charged(e.charges_at(event, now), now)
        for call in sorted(event.inputs.calls, key=lambda call: (call.at or now).timestamp()):
            if not _has_prompt(index, call.id):
                pace = pace._called(call.model, call.tokens)
        return pace

    def after_correction(self, event: e.CostCorrected, now: datetime) -> "Pace":
        return self._charged(event.charges, now)

    def _spent(self, event: e.SpendRecorded, now: datetime) -> "Pace":
        """Most spends only add to the latest minute."""
        if not self.minutes or (latest := self.minutes[-1])[0] != _minute(now):
            return self._charged(e.charges_at(event, now), now)
        cost = event.at_least
        minutes = (*self.minutes[:-1], (latest[0], latest[1] + cost))
        in_minutes, since = self.in_minutes + cost, self.since_progress + cost
        return replace(self, minutes=minutes, in_minutes=in_minutes, since_progress=since)

    def _charged(self, charges: Iterable[Charge], now: datetime) -> "Pace":
        first, since = _minute(now) - _MINUTES, self.since_progress
        minutes = {minute: cost for minute, cost in self.minutes if minute >= first}
        for charge in charges:
            if (minute := _minute(charge.at or now)) >= first:
                minutes[minute] = minutes.get(minute, ZERO) + charge.cost
            if charge.corrects is None or charge.corrects > self.progress_seq:
                since += charge.cost
        latest = tuple(sorted(minutes.items())[-_MINUTES - 1 :])
        in_minutes = sum([cost for _, cost in latest], ZERO)
        return replace(self, minutes=latest, in_minutes=in_minutes, since_progress=max(ZERO, since))

    def _called(self, model: str | None, used: Tokens) -> "Pace":
        """A small call, such as one for a title, says nothing of the cache."""
        misses = self.cache_misses
        if used.prompt >= FEWEST_CACHED:
            misses = 0 if used.cache_read else misses + 1
        return replace(self, cache_misses=misses, model=model or self.model)


def _has_prompt(index: CallIndex, call_id: str) -> bool:
    """A call is seen again as its answer grows, and by both the gateway and a transcript."""
    entry = index.entries.get(call_id)
    return entry is not None and entry.tokens.prompt > 0


def _minute(at: datetime) -> int:
    return int(at.timestamp()) // 60
