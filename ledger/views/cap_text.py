"""Caps, for people."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from decimal import localcontext
from zoneinfo import ZoneInfo

from ledger.common.money import EXACT, dollars
from ledger.common.text import bar, columns
from ledger.rules.budget.balances import Balance, nearly_used, stops
from ledger.views.advice import extension
from ledger.views.answers import Decision
from ledger.views.caps import CapView
from ledger.views.descriptions import spent_text


def cap_lines(caps: Sequence[CapView], now: datetime, indent: str = "") -> list[str]:
    rows = [
        (_name(cap), *bar(cap.at_least / cap.amount, cap.at_most is not None), ", ".join(_notes(cap, now)))
        for cap in caps
    ]
    return columns(rows, right={2}, indent=indent)


def extension_lines(caps: Iterable[CapView]) -> Iterator[str]:
    if steps := [extension(cap.balance) for cap in caps if nearly_used(cap.balance)]:
        yield from ("", "To extend a cap for this period", *(f"  {step}" for step in steps))


def tightest(caps: Sequence[CapView]) -> Iterator[str]:
    """The status line has room for one cap: one that is used up, or else the one with the least left."""
    if caps:
        cap = min(caps, key=lambda cap: cap.amount - cap.at_least)
        yield f"{cap.balance.title} {_spent(cap)}"
        if stops(cap.balance, None):
            yield f"used up until {_day(cap.resets)}: {extension(cap.balance)}"


def scope(cap: CapView) -> str:
    terms = [f"the label {name}={value}" for name, value in cap.labels.items()]
    return " and ".join(terms + ([f"the repo {cap.repo}"] if cap.repo else []))


def _name(cap: CapView) -> str:
    if cap.each is None:
        return cap.name
    return f"{cap.name} for {cap.value}" if cap.value else f"{cap.name} (no {cap.each.removeprefix('label:')})"


def _notes(cap: CapView, now: datetime) -> Iterator[str]:
    yield _spent(cap) + (f" (extended by {dollars(cap.extended)})" if cap.extended else "")
    if cap.held:
        yield f"{dollars(cap.held)} held"
    if cap.reserved:
        yield f"{dollars(cap.reserved)} reserved"
    yield f"resets {_day(cap.resets)} ({cap.timezone})"
    if stops(cap.balance, None):
        yield "used up"
    elif end := used_up_at(cap, now):
        when = f"at {end:%H:%M}" if cap.per == "day" else f"on {_day(end)}"
        yield f"at this pace used up {when}{'' if cap.known else ' or sooner'}"


def _spent(cap: CapView) -> str:
    return spent_text(cap.at_least, cap.at_most, cap.amount)


def _day(at: datetime) -> str:
    return f"{at.day} {at:%b}"


def used_up_at(cap: CapView, now: datetime) -> datetime | None:
    """At the period's average rate so far, in the cap's time zone. `None` if it will last, or is used up already."""
    if not 0 < cap.at_least < cap.amount or now <= cap.from_:
        return None
    elapsed, share = now - cap.from_, float(cap.at_least) / float(cap.amount)
    if share <= elapsed / (cap.resets - cap.from_):
        return None
    return (cap.from_ + elapsed / share).astimezone(ZoneInfo(cap.timezone))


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
