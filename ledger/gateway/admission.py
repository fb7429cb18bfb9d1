"""Before a call: what it can cost, and how much of that the ledger holds for it."""

from decimal import Decimal
from typing import NamedTuple, NoReturn

from ledger.budget.commands import GATEWAY, Check, parse
from ledger.common.errors import RuntabError
from ledger.common.money import MOST, ZERO, dollars
from ledger.gateway.apis import ModelCall
from ledger.gateway.books import Books
from ledger.gateway.errors import Failure
from ledger.gateway.flag import Flag
from ledger.gateway.tab import Tab
from ledger.pricing.prices import Prices
from ledger.views.answers import Decision

SMALLEST_CAP = 1025  # a thinking budget is at least 1,024, and under the cap
SMALLEST_CAP_WHILE_BUSY = 16_000


class Quote(NamedTuple):
    """What to hold for a call as it was asked for, in its smallest form, and in the smallest worth not waiting for."""

    most: Decimal
    least: Decimal
    least_while_busy: Decimal


class Admitted(NamedTuple):
    hold: str
    lowered_to: Decimal | None  # what is held, if that is less than the most


def quote_for(call: ModelCall, prices: Prices, shorten: bool) -> Quote | str:
    """Or else the name that has no price."""
    caps = (call.output_cap, SMALLEST_CAP, SMALLEST_CAP_WHILE_BUSY) if shorten else (call.output_cap,) * 3
    amounts = [call.hold_for(prices, min(cap, call.output_cap)) for cap in caps]
    if None in amounts:
        return call.unpriced(prices) or call.model
    return Quote(*(min(amount or ZERO, MOST) for amount in amounts))


async def admit(books: Books, tab: Tab, quote: Quote | str, gone: Flag) -> Admitted:
    if isinstance(quote, str):
        reason = f"there is no price for {quote!r}; add one under `prices:` in the settings"
        _refuse(tab, None, reason, reason)
    asked = {"run": tab.run, "stage": tab.stage, "unit": tab.unit, "runner": GATEWAY, "underway": True, "hold": True}
    amounts = {"estimate_cost": quote.most, "least_cost": quote.least, "least_while_busy": quote.least_while_busy}
    check = parse(Check, asked | amounts | {"hold_seconds": books.timing.hold})
    answer = await books.admit(tab, check, gone)
    if isinstance(answer, RuntabError):
        tab.on_refusal(check, str(answer))
        raise answer
    assert isinstance(answer, Decision)
    if not answer.hold or answer.held is None:
        _refuse(tab, check, answer, f"{answer.message} (run {tab.run!r}; this call needs {dollars(quote.least)})")
    return Admitted(answer.hold, answer.held if answer.held < (check.estimate_cost or ZERO) else None)


def _refuse(tab: Tab, check: Check | None, why: Decision | str, message: str) -> NoReturn:
    tab.on_refusal(check, why)
    raise Failure(402, message) from None
