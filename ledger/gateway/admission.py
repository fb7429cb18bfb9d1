"""Before a call: what it can cost, its wait for money, and how much the ledger holds for it."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from decimal import Decimal
from typing import NamedTuple, TypeVar
from weakref import WeakValueDictionary

from ledger.common.errors import Busy, RuntabError, StoreError, Unauthorized
from ledger.common.models import LONGEST_NAME
from ledger.common.money import MOST, ZERO, dollars
from ledger.common.text import plain
from ledger.gateway.errors import ClientLeft, GatewayError
from ledger.gateway.payers import Payer
from ledger.gateway.waiting import StopEvent, Timing
from ledger.pricing.kept import old_list_note
from ledger.pricing.prices import Prices
from ledger.providers.call import ModelCall
from ledger.rules.budget.commands import GATEWAY, Check, Command, parse
from ledger.views.answers import Decision, Receipt

SMALLEST_CAP = 1025  # a thinking budget is at least 1,024, and under the cap
SMALLEST_CAP_WHILE_BUSY = 16_000
THREADS = 256
THREADS_FOR_A_RUN = 4  # so that a run whose writes stall leaves threads for the others

T = TypeVar("T")


class Admitted(NamedTuple):
    hold: str
    lowered_to: Decimal | None  # what is held, if that is less than the most


class _NoPrice(GatewayError):
    """`check` records the refusal."""

    def __init__(self, payer: Payer, model: str) -> None:
        self.reason = f"there is no price for {model!r}; add one under `prices:` in the settings ({old_list_note()})"
        super().__init__(402, self.reason)
        self.check = parse(Check, _asked_by(payer) | {"unpriced": model[:LONGEST_NAME]})


def _asked_by(payer: Payer) -> dict[str, object]:
    return {"run": payer.run, "stage": payer.stage, "unit": payer.unit, "runner": GATEWAY, "underway": True}


def check_for(payer: Payer, call: ModelCall, prices: Prices, shorten: bool, hold_seconds: int) -> Check:
    """It prices the call as it was asked for, in its smallest form, and in the smallest worth not waiting for."""
    caps = {"estimate_cost": call.output_cap, "least_cost": SMALLEST_CAP, "least_while_busy": SMALLEST_CAP_WHILE_BUSY}
    amounts = {}
    for name, cap in caps.items():
        cap = min(cap, call.output_cap) if shorten else call.output_cap
        if (amount := call.hold_for(prices, cap, at_worst=name == "estimate_cost")) is None:
            raise _NoPrice(payer, call.unpriced(prices) or call.model)
        amounts[name] = min(amount, MOST)
    asked = _asked_by(payer) | {"hold": True, "model": plain(call.model).strip()[:LONGEST_NAME] or None}
    return parse(Check, asked | amounts | {"hold_seconds": hold_seconds, "bounded": call.is_bounded(prices)})


def admitted(payer: Payer, check: Check, answer: Receipt | RuntabError) -> Admitted:
    if isinstance(answer, RuntabError):
        payer.on_refusal(check, str(answer))
        raise answer
    assert isinstance(answer, Decision)
    if not answer.hold or answer.held is None:
        needs = dollars(check.least_cost or ZERO, exact=True)
        payer.on_refusal(check, answer)
        words = f"{answer.words} (run {payer.run!r}; this call needs {needs})"
        raise GatewayError(402, ". ".join(filter(None, [words, payer.advice(check, answer)])))
    return Admitted(answer.hold, answer.held if answer.held < (check.estimate_cost or ZERO) else None)


class _RunQueue:
    def __init__(self) -> None:
        self.head = asyncio.Lock()
        self.failure: StoreError | None = None  # the store's latest


class LedgerQueue:
    """The way to the ledger, which blocks, and the queue in which each run's calls wait for money."""

    def __init__(self, timing: Timing) -> None:
        self.timing, self.closing = timing, StopEvent()
        self._threads = ThreadPoolExecutor(THREADS, "gateway")
        self._queues: WeakValueDictionary[str, _RunQueue] = WeakValueDictionary()
        self._writers: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()
        self._next_settle = asyncio.Event()

    async def in_thread(self, work: Callable[..., T], *arguments: object) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._threads, copy_context().run, work, *arguments)

    async def submit(self, payer: Payer, commands: Sequence[Command]) -> Sequence[Receipt | RuntabError]:
        async with self._turn_to_write(payer):
            return await self.in_thread(payer.submit, commands)

    async def admit(
        self, payer: Payer, check: Callable[[], Check], narrow: Callable[[], Awaitable[bool]], gone: StopEvent
    ) -> Receipt | RuntabError:
        """First come, first served: only the head of a run's queue asks, and `asyncio.Lock` is fair.

        `check` may block. It is called for each try, on the same trip to a thread as the write.
        `narrow` is called when money is short, and says whether there is a new check to try.
        """
        try:
            return await self._admit_in_turn(payer, check, narrow, gone)
        except _NoPrice as refusal:
            payer.on_refusal(refusal.check, refusal.reason)
            with suppress(RuntabError):  # the call is refused all the same, and for this reason
                await self.submit(payer, [refusal.check])
            raise

    async def _admit_in_turn(
        self, payer: Payer, check: Callable[[], Check], narrow: Callable[[], Awaitable[bool]], gone: StopEvent
    ) -> Receipt | RuntabError:
        def ask(is_last_try: bool) -> Receipt | RuntabError:
            asked = check()
            return payer.submit([asked.model_copy(update={"least_while_busy": None}) if is_last_try else asked])[0]

        now = asyncio.get_running_loop().time
        deadline, queue = now() + payer.wait_seconds, self._queues.setdefault(payer.run, _RunQueue())
        earlier_failure = queue.failure
        if queue.head.locked():  # a request that has a mistake need not wait to be told
            await self.in_thread(check)
        try:
            async with gone.interrupts():
                await queue.head.acquire()
        except TimeoutError:
            raise ClientLeft from None
        if queue.failure is not earlier_failure:  # or else each would wait out the timeouts of all before it
            queue.head.release()
            raise StoreError(str(queue.failure))
        try:
            while not gone.is_set:
                settled, is_last_try = self._next_settle, now() >= deadline  # taken first, so that no settle is missed
                async with self._turn_to_write(payer):
                    answer = await self.in_thread(ask, is_last_try)
                if isinstance(answer, Busy) and await narrow():
                    continue
                if is_last_try or not isinstance(answer, Busy):
                    return answer
                with suppress(TimeoutError):
                    async with gone.interrupts(min(self.timing.poll, deadline - now())):
                        await settled.wait()
            raise ClientLeft
        except StoreError as error:
            if not isinstance(error, Unauthorized):
                queue.failure = error
            raise
        finally:
            queue.head.release()

    def note_settled(self) -> None:
        """Every queue wakes, since runs share trees and caps."""
        self._next_settle.set()
        self._next_settle = asyncio.Event()

    def close(self) -> None:
        self._threads.shutdown()

    def _turn_to_write(self, payer: Payer) -> asyncio.Semaphore:
        return self._writers.setdefault(payer.run, asyncio.Semaphore(THREADS_FOR_A_RUN))
