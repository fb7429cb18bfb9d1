"""The gaps whose cost has a bound. A client sends only the calls, and the side that has the prices makes the gaps."""

from collections.abc import Callable, Iterator, Sequence
from decimal import Decimal
from typing import TYPE_CHECKING, NamedTuple

from ledger.common.money import MOST, ZERO, at_most_of
from ledger.metering.extents import extent_of_calls
from ledger.metering.unrecorded import time_of
from ledger.rules.budget.calls import Extent, ObservedCall, Tokens
from ledger.rules.budget.gaps import Gap
from ledger.transcripts.gaps import gap_in
from ledger.transcripts.parser import Calls, Session

if TYPE_CHECKING:
    from ledger.pricing.prices import Prices

LARGEST_PROMPT = 1_000_000  # tokens: the largest context window that Claude has


class Range(NamedTuple):
    """A gap, and how much more each of its calls can have cost."""

    gap: Gap
    parts: list[tuple[ObservedCall, Decimal | None]]

    @property
    def extent(self) -> Extent:
        return extent_of_calls([call for call, _ in self.parts])


def ranges_in(file: str, sessions: Sequence[Session], prices: Callable[[], "Prices"] | None) -> Iterator[Range]:
    """With no prices, there is no margin."""
    unanswered = {key: call for session in sessions for key, call in session.unanswered.items()}
    unsplit = {key: call for session in sessions for key, call in session.unsplit.items()}
    kinds: list[tuple[str, str, Calls, Callable[[ObservedCall, Prices], Decimal | None]]] = [
        ("unanswered", "no answer is logged for {} of its requests", unanswered, _whole_request),
        ("cache-writes", "the cache writes of {} call(s) were not recorded", unsplit, _cache_writes),
    ]
    for kind, problem, calls, margin_of in kinds:
        margins = {key: margin_of(call, prices()) if prices else None for key, call in calls.items()}
        if margins := {key: margin for key, margin in margins.items() if margin != 0}:
            gap, margin = gap_in(file, kind, problem.format(len(margins)), margins), at_most_of(ZERO, margins.values())
            parts = [(calls[key], each) for key, each in margins.items()]
            yield Range(gap._replace(margin=margin if margin and ZERO < margin <= MOST else None), parts)


def _whole_request(request: ObservedCall, prices: "Prices") -> Decimal | None:
    """The file does not count the prompt, so it may have filled the context window, at the dearest rate."""
    price = prices.dearest(request.model, LARGEST_PROMPT, request.mode, time_of(request), us_only=True)
    if price is None or request.tokens.output <= 0:
        return None
    rate = max(price.input, price.cache_write, price.cache_write_1h)
    return price._replace(input=rate).of(Tokens(LARGEST_PROMPT, request.tokens.output))


def _cache_writes(call: ObservedCall, prices: "Prices") -> Decimal:
    """All its uncached input may have been written to the cache. A call with no price has a flag already."""
    if (price := prices.of(call)) is None:
        return ZERO
    return max(ZERO, price.of(Tokens(cache_write=call.tokens.input)) - price.of(Tokens(call.tokens.input)))
