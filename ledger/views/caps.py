"""Caps, as callers see them."""

from collections.abc import Iterable
from datetime import datetime

from pydantic import Field

from ledger.common.calendar import Period
from ledger.common.models import Dollars
from ledger.rules.caps.accounts import Accounts
from ledger.views.answers import BalanceView, View


class CapView(BalanceView):
    per: Period | str
    timezone: str
    from_: datetime = Field(serialization_alias="from", validation_alias="from")
    known: bool
    at_most: Dollars | None
    extended: Dollars
    labels: dict[str, str]
    repo: str | None
    each: str | None


class CapList(View):
    ok: bool = True
    caps: list[CapView]


class CapReceipt(CapList):
    """`runs` is how many trees a cap covered when it was set. `caps` has its allowances now."""

    name: str
    seq: int
    repeat: bool = False
    runs: int | None = None


def cap_views(accounts: Accounts, allowances: Iterable[tuple[str, str]], now: datetime) -> list[CapView]:
    views = []
    for name, value in sorted(allowances):
        account = accounts[name]
        cap, balance = account.cap, account.balance(name, value, now)
        period = {"from": cap.bounds(cap.period_of(now))[0], "per": cap.per, "timezone": cap.timezone}
        scope = {"labels": cap.labels, "repo": cap.repo, "each": cap.each}
        state = {
            "known": account.is_known(value, now),
            "at_most": account.at_most(value, now),
            "extended": balance.amount - cap.cost,
        }
        views.append(CapView.model_validate(balance._asdict() | period | scope | state))
    return views


def cap_list(accounts: Accounts, names: Iterable[str], now: datetime) -> list[CapView]:
    return cap_views(accounts, [(name, value) for name in names for value in accounts[name].values(now)], now)
