"""Caps and freezes, as callers see them."""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from typing import Literal

from pydantic import Field

from ledger.common.models import Dollars
from ledger.rules.budget.freeze import Freeze
from ledger.rules.caps.accounts import Accounts, Ask
from ledger.rules.caps.cap import Per
from ledger.rules.caps.freezes import lifting
from ledger.views.answers import BalanceView, View


class AskView(View):
    """`ask` is its number. `granted` is what an approver gave, and `answer` is their reason for declining."""

    ask: int
    state: Literal["open", "granted", "declined"] | str
    at: datetime
    cost: Dollars
    reason: str
    inside_agent: bool
    granted: Dollars | None
    answer: str | None


class CapView(BalanceView):
    per: Per | str
    timezone: str
    from_: datetime = Field(serialization_alias="from", validation_alias="from")
    known: bool
    at_most: Dollars | None
    extended: Dollars
    labels: dict[str, str]
    repo: str | None
    each: str | None
    ask: AskView | None = None  # the latest for this allowance in this period


class _Caps(View):
    ok: bool = True
    caps: list[CapView]


class CapList(_Caps):
    freezes: list[Freeze] = Field(default=[])


class CapReceipt(_Caps):
    """`runs` is how many trees a cap covered when it was set. `caps` has its allowances now."""

    name: str
    seq: int
    repeat: bool = False
    runs: int | None = None


class AskReceipt(_Caps):
    """`caps` has the member's allowance now, with its latest ask."""

    name: str
    user: str
    seq: int
    repeat: bool = False


class FreezeReceipt(View):
    """`freeze` is the one that was set or lifted. `freezes` are all that are now in force."""

    ok: bool = True
    seq: int
    repeat: bool = False
    freeze: Freeze
    freezes: list[Freeze]


def freeze_lines(freezes: Iterable[Freeze]) -> Iterator[str]:
    for freeze in freezes:
        yield f"Frozen: {freeze.scope}, by {freeze.by} at {freeze.at.astimezone(UTC):%F %R} UTC: {freeze.reason}"
        yield f"  To lift it: {lifting(freeze)}"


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
            "ask": (ask := account.ask_of(value, now)) and _ask_view(ask),
        }
        views.append(CapView.model_validate(balance._asdict() | period | scope | state))
    return views


def cap_list(accounts: Accounts, names: Iterable[str], now: datetime) -> list[CapView]:
    return cap_views(accounts, [(name, value) for name in names for value in accounts[name].values(now)], now)


def _ask_view(ask: Ask) -> AskView:
    state = "open" if ask.is_open else "granted" if ask.granted else "declined"
    return AskView.model_validate(vars(ask) | {"ask": ask.number, "state": state, "answer": ask.declined or None})
