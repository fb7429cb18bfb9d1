"""After a call: its spends, and for an unknown cost, the most that it can have been."""

from decimal import Decimal
from math import ceil
from time import monotonic

from ledger.pricing.prices import Prices
from ledger.providers.call import ModelCall, Turn
from ledger.providers.estimates import HIDDEN_THINKING
from ledger.providers.usage import Options
from ledger.rules.budget.calls import ObservedCall, Tokens

_COUNTS = *(f"{kind}_tokens" for kind in Tokens._fields[:-1]), "web_searches"


class Settlement:
    """Make it just before the call is sent. `cap` is the output cap that it is sent with."""

    def __init__(self, call: ModelCall, prices: Prices, cap: int) -> None:
        self._call, self._prices, self._cap = call, prices, cap
        self.meter, self._began = call.meter(), monotonic()

    def spends(self, why: str) -> list[Options]:
        """An unknown cost comes last, so that it is the one to settle the hold. `why` is for its flag."""
        own, *others = spends = self.meter.spends()
        if not self._call.lets_provider_choose and not self._prices.dearest(answered := own["model"], 1):
            for spend in spends:  # a relay has its own names for the model that was asked for
                spend |= {"model": self._call.model} if spend.get("model") == answered else {}
        if own.get("unknown_cost"):
            own["why"] = why
            if not others and (most := self._most(own)) is not None:
                own["at_most"] = most
        return sorted(spends, key=lambda spend: "unknown_cost" in spend)

    def _most(self, spend: Options) -> Decimal | None:
        """`None` leaves it to the ledger, which takes the hold if that is a bound and no price is lacking."""
        call, prices = self._call, self._prices
        if call.further_turns or not call.is_bounded(prices):
            return None
        counted = Tokens._make(spend.get(name, 0) for name in _COUNTS)
        answered = Turn(spend["model"], spend.get("tier", ""))
        seen = ObservedCall(answered.model, "", counted, answered.tier, details=spend.get("detail"))
        if counted.total and prices.of(seen) is None:
            return None
        return call.most_for(prices, answered, counted, self._most_output(counted.output))

    def _most_output(self, counted: int) -> int:
        call, meter = self._call, self.meter
        if meter.has_final_counts:
            return counted
        most = self._cap * call.answers  # where only the connection ended, the model may have gone on
        # Pictures and sound come in one piece at the end, and so does an answer that is not streamed.
        if meter.has_failed and call.streams and not any(kind.startswith("output") for kind in call.dear_kinds):
            hidden = HIDDEN_THINKING * ceil(monotonic() - self._began) * call.answers
            most = min(most, max(counted, meter.output_bytes) + hidden)
        return max(most, counted)
