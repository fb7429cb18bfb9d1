"""The end of a call's hold: the spends that settle it, and for an unknown cost, the most that it can have been."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from decimal import Decimal
from functools import partial
from math import ceil
from time import monotonic
from typing import TypeVar
from uuid import uuid4

from ledger.common.durations import back_off
from ledger.common.errors import InDoubt, InvalidInput, RuntabError, Unauthorized
from ledger.common.money import ZERO
from ledger.gateway.admission import LedgerQueue
from ledger.gateway.payers import Payer
from ledger.pricing.prices import Prices
from ledger.providers.call import ModelCall, ModelTurn
from ledger.providers.estimates import HIDDEN_THINKING
from ledger.providers.models import family_of, makers_name
from ledger.providers.registry import BY_NAME
from ledger.providers.stated import costing
from ledger.providers.usage import Options
from ledger.rules.budget.calls import FREE, ObservedCall, Tokens
from ledger.rules.budget.commands import Command, Release, Spend, parse
from ledger.views.answers import Decision, Receipt

LONGEST_PAUSE = 10

T = TypeVar("T")

_COUNTS = *(f"{kind}_tokens" for kind in Tokens._fields[:-1]), "web_searches"
_NOT_TAKEN = {"unknown_cost": True, "why": "the ledger did not take the usage that the answer gave"}

logger = logging.getLogger("runtab.gateway")


class Settlement:
    """Make it just before the call is sent. `cap` is the output cap that it is sent with."""

    def __init__(self, call: ModelCall, prices: Prices, cap: int) -> None:
        self._call, self._prices, self._cap = call, prices, cap
        self.meter, self._began = call.meter(), monotonic()

    def spends(self, why: str) -> list[Options]:
        """An unknown cost comes last, so that it is the one to settle the hold. `why` is for its flag."""
        own, *others = spends = list(map(self._call.as_billed, self.meter.spends(self._prices.provider)))
        answered = own["model"]
        own["deployment"] = answered == self._call.model and self._call.may_be_echoed(self._prices.provider)
        if not self._call.lets_provider_choose and self._asked_name_stands(answered):
            for spend in spends:
                spend |= {"model": self._call.model} if spend.get("model") == answered else {}
        if self._prices.provider == FREE:  # however the answer ended
            return [costing(spend, spend.get("at_least", ZERO)) for spend in spends]
        if own.get("unknown_cost"):
            own["why"] = why
            if not others and (most := self._most(own)) is not None:
                own["at_most"] = max(most, own.get("at_least", ZERO))
        return sorted(spends, key=lambda spend: "unknown_cost" in spend)

    def _asked_name_stands(self, answered: str) -> bool:
        """A relay has its own names for a model. A cloud's profile or deployment has a price of its own."""
        asked, prices = self._call.model, self._prices
        if not (cloud := BY_NAME.get(prices.provider or "")) or not cloud.bills_the_name_asked:
            return not prices.dearest(answered, 1)
        if makers_name(answered) == makers_name(asked):
            return True
        # It may have been named after one model, and run a dearer one.
        held, makers = prices.dearest(asked, 1), prices.on(None).dearest(answered, 1)
        if not (held and makers):
            return family_of(asked) is None or family_of(answered) is None
        return held.input >= makers.input and held.output >= makers.output

    def _most(self, spend: Options) -> Decimal | None:
        """`None` leaves it to the ledger, which takes the hold if that is a bound and no price is lacking."""
        call, prices = self._call, self._prices
        if call.further_turns or not call.is_bounded(prices):
            return None
        counted = Tokens._make(spend.get(name, 0) for name in _COUNTS)
        answered = ModelTurn(spend["model"], spend.get("tier", ""))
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


class CallHold:
    """Renewed while the call lasts, and then settled or freed."""

    def __init__(self, ledger: LedgerQueue, payer: Payer, hold_id: str) -> None:
        self._ledger, self._payer, self._id = ledger, payer, hold_id
        self._timer: asyncio.TimerHandle | None = None
        self._renewing: asyncio.Task[None] | None = None

    def keep(self) -> None:
        self._renew_in(self._ledger.timing.renewal)

    async def free(self) -> None:
        await self._end([Release(run=self._payer.run, hold=self._id, key=uuid4().hex)])

    async def settle(self, spends: list[Options]) -> None:
        """In one commit. Whatever the ledger will not take as it is becomes an unknown cost."""
        *first, last = spends
        commands = [*(self._spend(options, so_far=True) for options in first), self._spend(last)]
        refused = [isinstance(answer, RuntabError) for answer in await self._end(commands)]
        if any(refused):
            unknown = self._spend(_NOT_TAKEN)
            retried = await self._end([unknown]) if refused[-1] else None
            if retried is None or any(isinstance(answer, RuntabError) for answer in retried):
                await self._end([self._spend(_NOT_TAKEN, hold=None)])  # the hold is no longer there

    def _spend(self, options: Options, **own: object) -> Spend:
        own = {"run": self._payer.run, "unit": self._payer.unit, "hold": self._id, "key": uuid4().hex} | own
        try:
            return parse(Spend, options | own)
        except InvalidInput:
            return parse(Spend, _NOT_TAKEN | own)

    def _renew_in(self, seconds: float) -> None:
        def start() -> None:
            self._renewing = asyncio.create_task(self._renew())

        self._timer = asyncio.get_running_loop().call_later(seconds, start)

    async def _renew(self) -> None:
        """It records no counts, since a stream may yet correct them downward."""
        pause = self._ledger.timing.renewal
        try:
            await self._ledger.submit(self._payer, [self._spend({"cost": 0}, so_far=True)])
        except Exception as error:
            self._warn("was not renewed", error)
            pause = min(pause, LONGEST_PAUSE)
        self._renew_in(pause)

    async def _end(self, commands: Sequence[Command]) -> Sequence[Receipt | RuntabError]:
        """Each command has a key, since a write that seemed to fail may have been committed."""
        while self._renewing and not self._renewing.done():
            await asyncio.wait([self._renewing])
        if self._timer:
            self._timer.cancel()
        answers = await _keep_trying(self._ledger, lambda: self._ledger.submit(self._payer, commands), self._warn)
        if answers:
            self._ledger.note_settled()
        return answers

    def _warn(self, what: str, error: Exception) -> None:
        _warn(f"Hold {self._id}", self._payer, what, error)


async def free_if_held(ledger: LedgerQueue, payer: Payer, check: InDoubt) -> None:
    """The call was not made, but its hold may have been, and would become an unknown cost."""
    warn = partial(_warn, "A hold in doubt", payer)
    for answer in await _keep_trying(ledger, lambda: ledger.in_thread(check.find_out), warn):
        if isinstance(answer, Decision) and answer.hold:
            await CallHold(ledger, payer, answer.hold).free()


async def _keep_trying(
    ledger: LedgerQueue, attempt: Callable[[], Awaitable[Sequence[T]]], warn: Callable[[str, Exception], None]
) -> Sequence[T]:
    """The answers, or none if it gave up."""
    now = asyncio.get_running_loop().time
    pauses, deadline = back_off(0.1, LONGEST_PAUSE), now() + ledger.timing.retry
    while True:
        try:
            return await attempt()
        except Exception as error:
            if isinstance(error, Unauthorized) or ledger.closing.is_set or now() >= deadline:
                warn("was not settled, and will become an unknown cost", error)
                return []
            warn("is not settled yet", error)
        with suppress(TimeoutError):
            async with ledger.closing.interrupts():
                await asyncio.sleep(next(pauses))


def _warn(hold: str, payer: Payer, what: str, error: Exception) -> None:
    why = error if isinstance(error, RuntabError) else type(error).__name__
    logger.warning("%s of run %r %s: %s", hold, payer.run, what, why)
