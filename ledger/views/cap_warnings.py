"""The warning that a cap is nearly used up, in the same words through every door."""

from decimal import localcontext

from ledger.common.money import EXACT, dollars
from ledger.rules.budget.balances import Balance, nearly_used
from ledger.views.answers import Decision


def cap_warnings(decision: Decision) -> dict[str, str]:
    """Each under a key that stands for its allowance and period, so that the caller can give it only once."""
    balances = [cap.balance for cap in decision.caps]
    with localcontext(EXACT):
        return {_warning_key(balance): _warning(balance) for balance in balances if nearly_used(balance)}


def _warning_key(balance: Balance) -> str:
    return f"cap {balance.name!r} {balance.value!r} until {balance.resets.isoformat()}"


def _warning(balance: Balance) -> str:
    share = int(balance.at_least * 100 // balance.amount)
    spent = f"{dollars(balance.at_least)} of {dollars(balance.amount)}"
    if balance.reserved:
        spent += f", with {dollars(balance.reserved)} more reserved for calls of unknown cost"
    return f"{balance.title} is {share}% used: {spent}, and it resets at {balance.resets.isoformat(' ', 'minutes')}"
