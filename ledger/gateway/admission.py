"""Before a call: what it can cost, and how much of that the ledger holds for it."""

from decimal import Decimal
from typing import NamedTuple, NoReturn

from ledger.common.errors import RuntabError
from ledger.common.money import MOST, ZERO, dollars
from ledger.gateway.errors import Failure
from ledger.gateway.tab import Tab
from ledger.pricing.prices import Prices
from ledger.providers.call import ModelCall
from ledger.rules.budget.commands import GATEWAY, Check, parse
from ledger.views.answers import Decision, Receipt

SMALLEST_CAP = 1025  # a thinking budget is at least 1,024, and under the cap
SMALLEST_CAP_WHILE_BUSY = 16_000


class Admitted(NamedTuple):
    hold: str
    lowered_to: Decimal | None  # what is held, if that is less than the most


def check_for(tab: Tab, call: ModelCall, prices: Prices, shorten: bool, hold_seconds: int) -> Check:
    """It prices the call as it was asked for, in its smallest form, and in the smallest worth not waiting for."""
    caps = {"estimate_cost": call.output_cap, "least_cost": SMALLEST_CAP, "least_while_busy": SMALLEST_CAP_WHILE_BUSY}
    amounts = {}
    for name, cap in caps.items():
        if (amount := call.hold_for(prices, min(cap, call.output_cap) if shorten else call.output_cap)) is None:
            model = call.unpriced(prices) or call.model
            reason = f"there is no price for {model!r}; add one under `prices:` in the settings"
            _refuse(tab, None, reason, reason)
        amounts[name] = min(amount, MOST)
    asked = {"run": tab.run, "stage": tab.stage, "unit": tab.unit, "runner": GATEWAY, "underway": True, "hold": True}
    return parse(Check, asked | amounts | {"hold_seconds": hold_seconds, "bounded": call.is_bounded(prices)})


def admitted(tab: Tab, check: Check, answer: Receipt | RuntabError) -> Admitted:
    if isinstance(answer, RuntabError):
        tab.on_refusal(check, str(answer))
        raise answer
    assert isinstance(answer, Decision)
    if not answer.hold or answer.held is None:
        needs = dollars(check.least_cost or ZERO, exact=True)
        _refuse(tab, check, answer, f"{answer.words} (run {tab.run!r}; this call needs {needs})")
    return Admitted(answer.hold, answer.held if answer.held < (check.estimate_cost or ZERO) else None)


def _refuse(tab: Tab, check: Check | None, why: Decision | str, message: str) -> NoReturn:
    tab.on_refusal(check, why)
    raise Failure(402, message) from None
