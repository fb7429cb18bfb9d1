"""A cap's balances. Nothing here is ever changed in place."""

from dataclasses import dataclass, field, replace
from datetime import date, datetime, timedelta
from decimal import Decimal
from typing import Annotated, NamedTuple

from pydantic import AwareDatetime, Field

from ledger.common.errors import Forbidden
from ledger.common.models import Difference, Dollars
from ledger.common.money import ZERO, at_most_of
from ledger.rules.budget.balances import Balance, Balances
from ledger.rules.budget.events import PROJECT, Owner
from ledger.rules.caps.cap import EACH_LABEL, Cap

# Only the current period decides anything. A few more are kept so that one wrong clock cannot push it out.
PERIODS_KEPT = 4
SKEW = timedelta(hours=1)  # how far one writer's clock may lag another's, and still find its period whole
SHARED = ""  # the key of the allowance whose value is null
Start = Annotated[AwareDatetime | date, Field(union_mode="left_to_right")]  # as `Cap.period_of` gives it


class Held(NamedTuple):
    """Once it has expired it is an unknown cost, dated by `made` if it has that. With no `expires` it always was."""

    amount: Dollars
    expires: AwareDatetime | None
    made: AwareDatetime | None = None
    bounded: bool = False
    reserves: bool = False

    def is_live(self, now: datetime) -> bool:
        return self.expires is not None and now < self.expires

    def lasted_until(self, moment: datetime) -> bool:
        return moment <= (self.expires or self.made or moment)


@dataclass(frozen=True)
class Posting:
    """What a tree adds to its caps as of its event `seq`.

    A hold that maps to `None` has ended. `unknown_at` is the time of the tree's latest unknown cost that nothing
    bounds. One that is bounded or reserved is posted as a hold that has expired.
    """

    tree: str
    seq: int
    spent: tuple[tuple[AwareDatetime, Difference], ...] = ()
    holds: dict[str, Held | None] = field(default_factory=dict)
    unknown_at: AwareDatetime | None = None


class Allowance(NamedTuple):
    at_least: Dollars = ZERO
    extended: Dollars = ZERO
    unknown: tuple[str, ...] = ()  # the trees that have an unbounded cost in the period


_UNUSED = Allowance()


@dataclass(frozen=True)
class Ask:
    """A member's ask for more. `after_declined` counts those in a row before it that were declined."""

    number: int
    at: AwareDatetime
    cost: Dollars
    reason: str
    inside_agent: bool = False
    after_declined: int = 0
    granted: Dollars | None = None
    declined: str | None = None  # the approver's reason, which may be empty

    @property
    def is_open(self) -> bool:
        return self.granted is None and self.declined is None


@dataclass(frozen=True)
class Account:
    """`periods` has the one last used at its end. It, `holds` and the latest `asks` go by the allowance's value.

    `waived` has the values whose latest posting it only counted, since another cap took its place.
    """

    cap: Cap
    periods: dict[Start, dict[str, Allowance]] = field(default_factory=dict)
    holds: dict[str, dict[str, Held]] = field(default_factory=dict)
    waived: tuple[str, ...] = ()
    asks: dict[str, Ask] = field(default_factory=dict)

    def allowance(self, period: date, value: str) -> Allowance:
        return self.periods.get(period, {}).get(value, _UNUSED)

    def ask_of(self, value: str, now: datetime) -> Ask | None:
        """An ask ends with its period."""
        ask = self.asks.get(value)
        return ask if ask and self.cap.period_of(ask.at) == self.cap.period_of(now) else None

    def balance(self, name: str, value: str, now: datetime) -> Balance:
        period = self.cap.period_of(now)
        at_least, extended, _ = self.allowance(period, value)
        held = reserved = ZERO
        if holds := self.holds.get(value):
            held = sum([hold.amount for hold in holds.values() if hold.is_live(now)], ZERO)
            reserved = sum([hold.amount for hold in self._expired(value, period, now) if hold.reserves], ZERO)
        resets = self.cap.bounds(period)[1]
        return Balance(name, self.cap.cost + extended, at_least, resets, held, value or None, reserved)

    def is_known(self, value: str, now: datetime) -> bool:
        period = self.cap.period_of(now)
        return not (self._expired(value, period, now) or self.allowance(period, value).unknown)

    def at_most(self, value: str, now: datetime) -> Decimal | None:
        period = self.cap.period_of(now)
        at_least, _, unbounded = self.allowance(period, value)
        margins = (hold.amount if hold.bounded else None for hold in self._expired(value, period, now))
        return None if unbounded else at_most_of(at_least, margins)

    def _expired(self, value: str, period: date, now: datetime) -> list[Held]:
        begun, ends = self.cap.bounds(period)
        expired = (hold for hold in self.holds.get(value, {}).values() if not hold.is_live(now))
        return [hold for hold in expired if begun <= (hold.made or hold.expires or now) < ends]

    def values(self, now: datetime) -> list[str]:
        """Those whose allowance is in use, or else just the shared one."""
        holding = [value for value, holds in self.holds.items() if holds]
        asking = [value for value in self.asks if self.ask_of(value, now)]
        used = {*self.periods.get(self.cap.period_of(now), ()), *holding}.difference(self.waived)
        return sorted(used.union(asking)) or [SHARED]

    def posted(self, value: str, posting: Posting, now: datetime, *, binds: bool = True) -> "Account":
        waived = self.waived if binds != (value in self.waived) else tuple(sorted({value} ^ {*self.waived}))
        periods, period_of = self._periods_at(now), self.cap.period_of
        unknown_in = posting.unknown_at and period_of(posting.unknown_at)
        spent = [(period_of(at), amount) for at, amount in posting.spent]
        for period in [*(spent_in for spent_in, _ in spent), unknown_in]:
            if period and period not in periods and period >= period_of(now - SKEW):
                periods[period] = {}
        for period, allowances in periods.items():
            old = new = allowances.get(value, _UNUSED)
            if amounts := [amount for spent_in, amount in spent if spent_in == period]:
                new = new._replace(at_least=sum(amounts, new.at_least))
            if (posting.tree in new.unknown) != (period == unknown_in):
                new = new._replace(unknown=tuple(sorted({posting.tree}.symmetric_difference(new.unknown))))
            if new is not old:
                periods[period] = allowances | {value: new}
        if not posting.holds:
            return Account(self.cap, periods, self.holds, waived, self.asks)
        holds = dict(self.holds.get(value, ()))
        for hold_id, hold in posting.holds.items():
            if hold:
                holds[f"{hold_id} {posting.tree}"] = hold
            else:
                holds.pop(f"{hold_id} {posting.tree}", None)
        return Account(self.cap, periods, self.holds | {value: holds}, waived, self.asks)

    def extended(self, value: str, amount: Decimal, now: datetime) -> "Account":
        periods, period = self._periods_at(now), self.cap.period_of(now)
        allowance = self.allowance(period, value)
        periods[period] = periods[period] | {value: allowance._replace(extended=allowance.extended + amount)}
        account, ask = replace(self, periods=periods), self.ask_of(value, now)
        # However the money was given, the ask is answered, so that it cannot be granted on top.
        return account.with_ask(value, replace(ask, granted=amount)) if ask and ask.is_open else account

    def with_ask(self, value: str, ask: Ask) -> "Account":
        return replace(self, asks=self.asks | {value: ask})

    def emptied(self, now: datetime) -> "Account":
        """Ready to be counted afresh: only the asks and the current period's extensions are left."""
        period = self.cap.period_of(now)
        old = self.periods.get(period, {})
        extensions = {value: Allowance(extended=each.extended) for value, each in old.items() if each.extended}
        return Account(self.cap, {period: extensions}, asks=self.asks)

    def tidied(self, now: datetime) -> "Account":
        """Without the asks of an earlier period, or the holds that expired in one."""
        begun = self.cap.bounds(self.cap.period_of(now - SKEW))[0]
        holds = {value: {k: h for k, h in each.items() if h.lasted_until(begun)} for value, each in self.holds.items()}
        asks = {value: ask for value, ask in self.asks.items() if ask.at >= begun}
        return replace(self, holds={value: each for value, each in holds.items() if each}, asks=asks)

    def _periods_at(self, now: datetime) -> dict[date, dict[str, Allowance]]:
        periods, period = dict(self.periods), self.cap.period_of(now)
        periods[period] = periods.pop(period, {})
        if len(periods) > PERIODS_KEPT:
            del periods[next(iter(periods))]
        return periods


Accounts = dict[str, Account]


def covering(accounts: Accounts, owner: Owner) -> dict[str, str]:
    """The caps that bind a tree, each with the value whose allowance it spends from.

    The members' cap gives way to any other, except one that goes by a label which the tree chose.
    """
    found = counting(accounts, owner)
    caps = [accounts[name].cap for name in found] if owner.is_member else []
    if any(not (cap.for_members or any(map(cap.goes_by, owner.chosen))) for cap in caps):
        return {name: value for name, value in found.items() if not accounts[name].cap.for_members}
    return found


def counting(accounts: Accounts, owner: Owner) -> dict[str, str]:
    """With the members' cap even where it gives way, so that its balance is right whenever it binds again."""
    return {name: each.cap.value_for(owner) or SHARED for name, each in accounts.items() if each.cap.covers(owner)}


def require_counted(accounts: Accounts, owner: Owner, labels: dict[str, str]) -> None:
    """Runs that name their customers must not all fall into one allowance, where one would block the rest."""
    ignored = {EACH_LABEL + label: label for label in labels.keys() - owner.labels.keys() - {PROJECT}}
    for name, account in accounts.items():
        if (label := ignored.get(account.cap.each or "")) and account.cap.covers(owner):
            raise Forbidden(
                f"cap {name} has an allowance for each {label}, which this token may not choose; "
                f"leave the label out, or use a token made with --may-label {label}"
            )


def balances_of(accounts: Accounts, under: dict[str, str], now: datetime) -> Balances:
    return tuple(accounts[name].balance(name, value, now) for name, value in sorted(under.items()))
