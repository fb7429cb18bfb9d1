"""One call's hold: renewed while the call lasts, and then settled or freed."""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import suppress
from uuid import uuid4

from ledger.common.durations import back_off
from ledger.common.errors import InvalidInput, RuntabError, Unauthorized
from ledger.gateway.books import Books
from ledger.gateway.tab import Tab
from ledger.providers.usage import Options
from ledger.rules.budget.commands import Command, Release, Spend, parse
from ledger.views.answers import Receipt

LONGEST_PAUSE = 10

_NOT_TAKEN = {"unknown_cost": True, "why": "the ledger did not take the usage that the answer gave"}

logger = logging.getLogger("runtab.gateway")


class Hold:
    def __init__(self, books: Books, tab: Tab, hold_id: str) -> None:
        self._books, self._tab, self._id = books, tab, hold_id
        self._timer: asyncio.TimerHandle | None = None
        self._renewing: asyncio.Task[None] | None = None

    def keep(self) -> None:
        self._renew_in(self._books.timing.renewal)

    async def free(self) -> None:
        await self._end([Release(run=self._tab.run, hold=self._id, key=uuid4().hex)])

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
        own = {"run": self._tab.run, "unit": self._tab.unit, "hold": self._id, "key": uuid4().hex} | own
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
        pause = self._books.timing.renewal
        try:
            await self._books.submit(self._tab, [self._spend({"cost": 0}, so_far=True)])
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
        books, now = self._books, asyncio.get_running_loop().time
        pauses, deadline = back_off(0.1, LONGEST_PAUSE), now() + books.timing.retry
        while True:
            try:
                answers = await books.submit(self._tab, commands)
            except Exception as error:
                if isinstance(error, Unauthorized) or books.closing.is_set or now() >= deadline:
                    self._warn("was not settled, and will become an unknown cost", error)
                    return []
                self._warn("is not settled yet", error)
            else:
                books.note_settled()
                return answers
            with suppress(TimeoutError):
                async with books.closing.interrupts():
                    await asyncio.sleep(next(pauses))

    def _warn(self, what: str, error: Exception) -> None:
        why = error if isinstance(error, RuntabError) else type(error).__name__
        logger.warning("Hold %s of run %r %s: %s", self._id, self._tab.run, what, why)
