"""A member asks for more of their own allowance, and an approver grants it or declines.

An agent that holds the member's key can ask too. So an ask gives no money, cannot be changed, is for a bounded amount,
and is followed by no other until a person has answered it.
"""

from datetime import datetime, timedelta
from decimal import Decimal
from math import ceil
from typing import NamedTuple

from ledger.common.errors import Outdated, Refused
from ledger.common.money import ZERO, dollars
from ledger.rules.budget.balances import Balance
from ledger.rules.budget.events import Event, Owner
from ledger.rules.caps import commands as c
from ledger.rules.caps import events as e
from ledger.rules.caps.accounts import Account, Accounts, Ask, covering

MOST_DECLINED = 3  # in a row, after which the member waits for `PAUSE` or the next period
PAUSE = timedelta(days=1)
USUAL_SHARE = Decimal("0.25")  # of the cap's cost, for an ask that names no amount


class Asker(NamedTuple):
    """`number` is the seq that the event will have."""

    owner: Owner
    number: int
    inside_agent: bool = False


def allowances_of(accounts: Accounts, owner: Owner, now: datetime) -> dict[str, str]:
    """The caps over the member's next run, and any other in which they have used an allowance of their own."""
    used = (name for name, each in accounts.items() if each.cap.each == "user" and owner.user in each.values(now))
    return dict.fromkeys(used, owner.user) | covering(accounts, owner)


def granted_to(accounts: Accounts, owner: Owner, now: datetime) -> Decimal:
    """The most that any allowance of the member's own was extended by, in its current period."""
    own = (accounts[name] for name in covering(accounts, owner) if accounts[name].cap.each == "user")
    return max((each.allowance(each.cap.period_of(now), owner.user).extended for each in own), default=ZERO)


def usual_amount(balance: Balance, cost: Decimal) -> Decimal:
    """`cost` is the cap's, without extensions."""
    return _with_overrun(balance, cost * USUAL_SHARE)


def decide_ask(accounts: Accounts, command: c.AskForMore, now: datetime, asker: Asker) -> e.CapAsked:
    user = asker.owner.user
    balance = _chosen(accounts, command.name, asker.owner, now)
    account = accounts[balance.name]
    declined = _require_turn(account, balance, user, now)
    cost = command.cost or usual_amount(balance, account.cap.cost)
    if cost > (most := _with_overrun(balance, account.cap.cost)):
        raise Refused(f"you may ask for up to {dollars(most)} at a time under cap {balance.name}")
    ask = Ask(asker.number, now, cost, command.reason, asker.inside_agent, declined)
    return e.CapAsked(command=command, owner=asker.owner, name=balance.name, ask=ask)


def decide_answer(accounts: Accounts, command: c.GrantAsk | c.DeclineAsk, now: datetime) -> Event:
    """A grant is an extension like any other."""
    name, user, ask = _require_open(accounts, command.ask, now)
    if isinstance(command, c.DeclineAsk):
        return e.CapDeclined(command=command, name=name, value=user)
    reason = command.reason or f"{user} asked: {ask.reason}"
    cost = command.cost or ask.cost
    extension = c.ExtendCap(name=name, value=user, cost=cost, reason=reason, by=command.by, key=command.key)
    return e.CapExtended(command=extension, ask=ask.number)


def command_of(event: Event) -> c.AskCommand | None:
    """One that gives this event, if it is an ask or an answer."""
    if isinstance(event, e.CapExtended) and event.ask is not None:
        more = event.command
        return c.GrantAsk(ask=event.ask, cost=more.cost, reason=more.reason, by=more.by, key=more.key)
    return event.command if isinstance(event, e.CapAsked | e.CapDeclined) else None


def _with_overrun(balance: Balance, amount: Decimal) -> Decimal:
    """Calls that were under way may have passed the cap, and a grant must leave room all the same."""
    return Decimal(ceil(max(ZERO, balance.at_least + balance.reserved - balance.amount) + amount))


def _chosen(accounts: Accounts, name: str | None, owner: Owner, now: datetime) -> Balance:
    names = sorted(each for each in allowances_of(accounts, owner, now) if accounts[each].cap.each == "user")
    if not names:
        raise Refused("you have no allowance of your own; only an approver can extend a cap that you share")
    if name and name not in names:
        raise Refused(f"you have no allowance of your own under {name!r}, only under {', '.join(names)}")
    balances = (accounts[each].balance(each, owner.user, now) for each in ([name] if name else names))
    return min(balances, key=lambda balance: balance.amount - balance.at_least - balance.reserved)


def _require_turn(account: Account, balance: Balance, user: str, now: datetime) -> int:
    """Returns how many of the member's asks have just been declined."""
    last = account.ask_of(user, now)
    if last and last.is_open:
        raise Refused(f"you have already asked for {dollars(last.cost)} more, and an approver has yet to answer")
    if not last or last.granted or now >= last.at + PAUSE:
        return 0
    if last.after_declined + 1 >= MOST_DECLINED:
        again = min(last.at + PAUSE, balance.resets).astimezone(balance.resets.tzinfo).isoformat(" ", "minutes")
        raise Refused(f"your last {MOST_DECLINED} asks were declined, so you can next ask at {again}")
    return last.after_declined + 1


def _require_open(accounts: Accounts, number: int, now: datetime) -> tuple[str, str, Ask]:
    for name, account in accounts.items():
        for user, ask in account.asks.items():
            if ask.number == number and account.ask_of(user, now):
                if not ask.is_open:
                    raise Outdated(f"ask {number} has already been {'granted' if ask.granted else 'declined'}")
                return name, user, ask
    raise Refused(f"ask {number} is not open: it was answered, its period is over, or it was never made")
