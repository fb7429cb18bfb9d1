"""Caps, for people."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from decimal import localcontext
from zoneinfo import ZoneInfo

from ledger.common.money import EXACT, dollars
from ledger.common.text import bar, columns
from ledger.rules.budget.balances import Balance, nearly_used, stops
from ledger.views.advice import ask_step, extension, is_members
from ledger.views.answers import Decision
from ledger.views.caps import AskView, CapView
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


def is_own(cap: CapView, member: str | None) -> bool:
    return cap.each == "user" and member is not None and cap.value == member


def asking_lines(caps: Iterable[CapView], member: str) -> Iterator[str]:
    short = [cap for cap in caps if is_own(cap, member) and nearly_used(cap.balance)]
    if steps := [ask_step(cap.balance).command for cap in short if not (cap.ask and cap.ask.state == "open")]:
        yield from ("", "To ask for more", *(f"  {step}" for step in steps))


def ask_text(ask: AskView) -> str:
    """For the member."""
    asked = f"You asked for {dollars(ask.cost)} more"
    if ask.granted:
        return f"{asked}, and were granted {'it' if ask.granted == ask.cost else dollars(ask.granted)}."
    if ask.state == "declined":
        return f"{asked}, and it was declined" + (f": {ask.answer}" if ask.answer else ".")
    return f"{asked}. An approver has yet to answer."


def open_asks(caps: Iterable[CapView]) -> list[tuple[AskView, CapView]]:
    """The oldest first."""
    return sorted(((cap.ask, cap) for cap in caps if cap.ask and cap.ask.state == "open"), key=lambda pair: pair[0].ask)


def open_ask_lines(caps: Iterable[CapView]) -> Iterator[str]:
    """For an approver."""
    rows = [
        (str(ask.ask), _name(cap), dollars(ask.cost), "(from an agent's session) " * ask.inside_agent + ask.reason)
        for ask, cap in open_asks(caps)
    ]
    if rows:
        yield from ("", "Asks for more, to answer with `runtab cap grant NUMBER` or `runtab cap decline NUMBER`")
        yield from columns(rows, right={2}, indent="  ")


def resets_text(cap: CapView) -> str:
    return f"{_day(cap.resets)} {cap.resets:%H:%M} {cap.timezone}"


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
    resets = f"at {cap.resets:%H:%M}" if cap.per == "hour" else _day(cap.resets)
    yield f"resets {resets} ({cap.timezone})"
    if stops(cap.balance, None):
        yield "used up"
    elif end := used_up_at(cap, now):
        when = f"at {end:%H:%M}" if cap.per in ("hour", "day") else f"on {_day(end)}"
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


def cap_warnings(decision: Decision, member: str | None = None) -> dict[str, str]:
    """Each under a key that stands for its allowance, amount and period, so that the caller can give it only once."""
    balances = [cap.balance for cap in decision.caps]
    with localcontext(EXACT):
        return {_warning_key(balance): _warning(balance, member) for balance in balances if nearly_used(balance)}


def _warning_key(balance: Balance) -> str:
    return f"cap {balance.name!r} {balance.value!r} of {balance.amount:.2f} until {balance.resets.isoformat()}"


def _warning(balance: Balance, member: str | None) -> str:
    share = int(balance.at_least * 100 // balance.amount)
    spent = f"{dollars(balance.at_least)} of {dollars(balance.amount)}"
    if balance.reserved:
        spent += f", with {dollars(balance.reserved)} more reserved for calls of unknown cost"
    more = f". To ask for more: `{ask_step(balance).command}`" if is_members(balance, member) else ""
    resets = balance.resets.isoformat(" ", "minutes")
    return f"{balance.title} is {share}% used: {spent}, and it resets at {resets}{more}"
