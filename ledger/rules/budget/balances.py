"""What a check is told of the caps that cover its tree, and what that means for it."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from decimal import Decimal
from math import ceil
from typing import NamedTuple

from ledger.common.money import ZERO, dollars
from ledger.rules.policy.fields import CapFacts
from ledger.rules.policy.rules import CAP_OVERRUN, CAP_USED_UP, Hit

NEARLY = Decimal("0.8")


class Balance(NamedTuple):
    """One allowance in its current period. `amount` includes the extensions, and `resets` has the cap's own offset."""

    name: str
    amount: Decimal
    at_least: Decimal
    resets: datetime
    held: Decimal = ZERO
    value: str | None = None
    reserved: Decimal = ZERO  # for the period's gateway calls of unknown cost

    @property
    def room(self) -> Decimal:
        return max(ZERO, self.amount - self.at_least - self.held - self.reserved)

    @property
    def title(self) -> str:
        return f"cap {self.name}" + (f" for {self.value}" if self.value else "")


Balances = tuple[Balance, ...]


def nearly_used(balance: Balance) -> bool:
    return balance.at_least >= balance.amount * NEARLY


def stops(balance: Balance, estimate: Decimal | None) -> bool:
    return balance.at_least >= balance.amount or (estimate is not None and estimate > balance.room)


def cap_hits(balances: Iterable[Balance], estimate: Decimal | None) -> list[Hit]:
    return [_hit(balance, estimate or ZERO) for balance in balances if stops(balance, estimate)]


def is_from_a_cap(hit: Hit) -> bool:
    """A policy may have a rule of the same id, whose hits have the values that it read."""
    return hit.rule_id in (CAP_USED_UP, CAP_OVERRUN) and hit.values is None


def _hit(balance: Balance, estimate: Decimal) -> Hit:
    spent = f"{dollars(balance.at_least)} of {dollars(balance.amount)}"
    resets = f"it resets at {balance.resets.isoformat(' ', 'minutes')}"
    if balance.at_least >= balance.amount:
        return Hit(CAP_USED_UP, "BLOCK", f"{balance.title} is used up: {spent}, and {resets}")
    held = f" and {dollars(balance.held)} held" if balance.held else ""
    if balance.reserved:
        held += f" and {dollars(balance.reserved)} reserved for calls of unknown cost"
    no_room = f"{balance.title} has no room for {dollars(estimate)}"
    return Hit(CAP_OVERRUN, "BLOCK", f"{no_room}: {spent} is spent{held}, and {resets}")


def cap_facts(balances: Sequence[Balance]) -> CapFacts:
    if not balances:
        return _NO_CAP
    used = max(int(each.at_least * 100 // each.amount) for each in balances)
    return CapFacts(used, min(ceil((each.amount - each.at_least) * 100) for each in balances))


_NO_CAP = CapFacts(None, None)
