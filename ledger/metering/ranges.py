"""The gaps whose cost has a bound. A client sends only the calls, and the side that has the prices makes the gaps."""

from collections.abc import Callable, Iterator, Sequence
from decimal import Decimal
from typing import TYPE_CHECKING, NamedTuple

from ledger.agents.registry import largest_prompt_of
from ledger.common.money import MOST, ZERO, at_most_of
from ledger.metering.extents import extent_of_calls
from ledger.metering.unrecorded import time_of
from ledger.rules.budget.call_ids import CallId
from ledger.rules.budget.calls import Extent, ObservedCall, Tokens
from ledger.rules.budget.gaps import Gap
from ledger.transcripts.gaps import gap_in
from ledger.transcripts.parser import Calls, Session

if TYPE_CHECKING:
    from ledger.pricing.prices import Prices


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
    largest = {key: largest_prompt_of(session.agent) for session in sessions for key in session.unanswered}

    def whole_request(key: CallId, prices: "Prices") -> Decimal | None:
        return _whole_request(unanswered[key], largest[key], prices)

    def cache_writes(key: CallId, prices: "Prices") -> Decimal:
        return _cache_writes(unsplit[key], prices)

    kinds: list[tuple[str, str, Calls, Callable[[CallId, Prices], Decimal | None]]] = [
        ("unanswered", "no answer is logged for {} of its requests", unanswered, whole_request),
        ("cache-writes", "the cache writes of {} call(s) were not recorded", unsplit, cache_writes),
    ]
    for kind, problem, calls, margin_of in kinds:
        margins = {key: margin_of(key, prices()) if prices else None for key in calls}
        if margins := {key: margin for key, margin in margins.items() if margin != 0}:
            gap, margin = gap_in(file, kind, problem.format(len(margins)), margins), at_most_of(ZERO, margins.values())
            parts = [(calls[key], each) for key, each in margins.items()]
            yield Range(gap._replace(margin=margin if margin and ZERO < margin <= MOST else None), parts)


def _whole_request(request: ObservedCall, largest_prompt: int | None, prices: "Prices") -> Decimal | None:
    """The file does not count the prompt, so it may have filled the context window, at the dearest rate."""
    if largest_prompt is None:
        return None
    price = prices.dearest(request.model, largest_prompt, request.mode, time_of(request), us_only=True)
    if price is None or request.tokens.output <= 0:
        return None
    rate = max(price.input, price.cache_write, price.cache_write_1h)
    return price._replace(input=rate).of(Tokens(largest_prompt, request.tokens.output))


def _cache_writes(call: ObservedCall, prices: "Prices") -> Decimal:
    """All its uncached input may have been written to the cache. A call with no price has a flag already."""
    if (price := prices.of(call)) is None:
        return ZERO
    return max(ZERO, price.of(Tokens(cache_write=call.tokens.input)) - price.of(Tokens(call.tokens.input)))
