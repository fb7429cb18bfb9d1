"""Claude Code: the client's own totals in one file, and what they cover."""

from decimal import Decimal

from msgspec import Struct

from ledger.common.money import ZERO


class Total(Struct):
    """The last figure of one running total, and where in the file it stands."""

    amount: Decimal
    counter: float | str | None  # what tells this running total from one that began again
    since: str  # when it began from zero, if the file says so
    calls_before: int
    resumed_at: str | None = None  # the time of the first line after it


class Totals(Struct):
    """A total runs on through a resume, but begins again from zero after a kill or a `/clear`."""

    each: list[Total] = []
    now: str = ""  # the time of the last line that had one

    @property
    def amount(self) -> Decimal | None:
        return sum((total.amount for total in self.each), ZERO) if self.each else None

    def note_time(self, at: str) -> None:
        self.now = at
        for total in reversed(self.each):
            if total.resumed_at is not None:
                break
            total.resumed_at = at

    def take(self, amount: Decimal, counter: float | str | None, since: str, calls_before: int) -> None:
        earlier = next((total for total in reversed(self.each) if total.counter == counter), None)
        if earlier and amount >= earlier.amount:
            self.each.remove(earlier)
            since = earlier.since
        elif amount and since > self.now:  # it cannot have begun after all that it paid for
            since = ""
        self.each.append(Total(amount, counter, since, calls_before))

    def cover_call(self, at: str, place: int | None) -> bool:
        """`place` is the call's number in this file. A subagent's call has only its time."""
        return any(
            (not at or at >= total.since)
            and (place < total.calls_before if place is not None else not total.resumed_at or at <= total.resumed_at)
            for total in self.each
            if total.amount
        )

    def cover_line(self, at: str) -> bool:
        return any(
            at >= total.since and (not total.resumed_at or at < total.resumed_at) for total in self.each if total.amount
        )
