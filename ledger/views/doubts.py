"""What a person is asked before an amount goes through that looks like a slip, or that would not help."""

from decimal import Decimal

from ledger.common.money import dollars
from ledger.rules.budget.balances import Balance
from ledger.rules.budget.commands import Raise
from ledger.views.descriptions import amount_text
from ledger.views.status import Status

LEAP = 10  # times what there is


def about_raise(ask: Raise, status: Status) -> list[str]:
    doubts = []
    for name, new in ask.limit_values().items():
        old, used = status.limits[name], status.cost.at_least if name == "cost" else int(status.used[name])
        if old is None or 0 < new <= old:  # the ledger refuses it
            continue
        if not new:
            doubts.append(f"0 removes the limit on {name} for good: it can never be put back.")
        elif new <= used:
            doubts.append(f"The run has used {amount_text(used)}, so at {amount_text(new)} it stays stopped.")
        elif new > LEAP * max(old, used):
            doubts.append(f"{amount_text(new)} is over {LEAP} times the limit of {amount_text(old)}, and is for good.")
    if ask.quota is not None and (quota := status.quota) and quota.limit:
        if not ask.quota:
            doubts.append("0 removes the limit on the quota for good: it can never be put back.")
        elif quota.week and quota.limit < ask.quota <= quota.week.used:
            doubts.append(f"{quota.week.used}% of the week is used, so at {ask.quota}% the run stays stopped.")
    return doubts


def about_extension(cost: Decimal, balance: Balance) -> list[str]:
    if (amount := balance.amount + cost) <= balance.at_least:
        return [f"{dollars(balance.at_least)} is spent, so at {dollars(amount)} the cap stays used up."]
    if cost > LEAP * max(balance.amount, balance.at_least):
        return [f"{dollars(cost)} is over {LEAP} times the cap's {dollars(balance.amount)}."]
    return []
