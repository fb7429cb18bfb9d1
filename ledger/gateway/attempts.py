"""The request as it goes upstream, and what is sent in its place if the host rejects what the gateway added.

A rejected request costs nothing, and no later attempt can cost more than the first.
"""

from collections.abc import Iterator

from ledger.gateway.admission import SMALLEST_CAP
from ledger.gateway.forwarding import Outgoing
from ledger.providers.call import ModelCall
from ledger.providers.meter import Meter

REJECTED = 400, 422
LOWER_CAPS = 32_768, 8_192, 4_096, SMALLEST_CAP  # few hosts say which they take


class Attempts:
    """`request` is as the client sent it, and `cap` is the highest that the hold pays for."""

    def __init__(self, call: ModelCall, request: Outgoing, cap: int) -> None:
        self.call, self._original = call, request
        self.dropped_usage_option = False
        self._caps = self._each_cap(cap)
        self.try_another()

    def try_another(self) -> bool:
        if (cap := next(self._caps, None)) is None:
            return False
        body, request = self.call.body_with(cap), self._original
        request = request if body is self.call.fields.text else request.with_plain(body)
        self.cap, self.request = cap, request.for_plain_answer() if self.call.stream_filter else request
        return True

    @property
    def shortened_to(self) -> int | None:
        """The answer's cap, if any limit of the request was lowered or added."""
        return min(self.cap, self.call.answer_cap) if self.cap < self.call.output_cap else None

    def cut_short(self, meter: Meter) -> bool:
        """Whether the answer ran into a limit that the gateway set."""
        call = self.call
        if self.shortened_to is None:
            return False
        if meter.ran_out_of_uses and any(tool.uses(self.cap) != tool.stated_uses for tool in call.server_tools):
            return True
        # Not every host says so, and such an answer may report a few tokens less than its cap.
        written = sum(spend.get("output_tokens") or 0 for spend in meter.spends())
        is_full = written >= 0.98 * self.cap and not (call.has_inner_calls and call.server_tools)
        return self.cap < call.answer_cap and (meter.ran_out_of_tokens or is_full)

    def _each_cap(self, cap: int) -> Iterator[int]:
        call, caps = self.call, [cap]
        if call.lacks_cap and cap < call.answer_cap:
            if call.window:  # the prompt takes some of it, at two bytes or more for a token
                cap = min(cap, max(call.window - call.input_tokens // 2, call.window // 8))
            caps = [cap, *(lower for lower in LOWER_CAPS if lower < cap)]
        yield from caps
        if call.stream_filter and not call.needs_usage_option:  # if no usage comes, the hold stays reserved
            call.stream_filter, self.dropped_usage_option = None, True
            yield from caps
