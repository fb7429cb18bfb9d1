"""Where a member stands: their allowances, their asks, and how to ask for more."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from decimal import Decimal

from ledger.common.money import dollars
from ledger.rules.budget.balances import nearly_used, stops
from ledger.rules.budget.events import Owner
from ledger.rules.caps.accounts import Accounts
from ledger.rules.caps.asks import allowances_of
from ledger.rules.policy.rules import EXHAUSTED, NO_ROOM, OVERRUN
from ledger.views.advice import NEW_SESSION, ask_step, is_members
from ledger.views.answers import Decision, View
from ledger.views.cap_text import ask_text, asking_lines, cap_lines, is_own, resets_text
from ledger.views.caps import CapView, cap_views
from ledger.views.descriptions import spent_text
from ledger.views.status import Status
from ledger.views.status_text import one_line

PERIODS = {"hour": "this hour", "day": "today", "week": "this week", "month": "this month"}


class Allowances(View):
    """`member` is `None`, and there are no `caps`, for anyone but a member. `status` is of the run, if it is there."""

    ok: bool = True
    member: str | None
    at: datetime
    caps: list[CapView]
    status: Status | None = None


def allowances(accounts: Accounts, member: Owner | None, now: datetime, status: Status | None = None) -> Allowances:
    caps = cap_views(accounts, allowances_of(accounts, member, now).items(), now) if member else []
    caps.sort(key=lambda cap: cap.amount - cap.at_least)
    return Allowances(member=member and member.user, at=now, caps=caps, status=status)


def allowance_lines(view: Allowances) -> Iterator[str]:
    assert view.member
    own = [cap for cap in view.caps if is_own(cap, view.member)]
    if not view.caps:
        yield f"{view.member}: no cap covers you yet. `runtab report` shows what you have spent."
    for title, caps in (f"{view.member}'s allowance", own), ("Shared with others", _others(view.caps, own)):
        if caps:
            yield from (*([""] if own and caps is not own else []), title, *cap_lines(caps, view.at, "  "))
    if answers := [ask_text(cap.ask) for cap in own if cap.ask]:
        yield from ("", *answers)
    yield from asking_lines(own, view.member)


def allowance_line(view: Allowances) -> str:
    """For Claude Code's status line, which has room for the cap with the least left."""
    if not (view.member and view.caps):
        return one_line(view.status) if view.status else "runtab: no run yet"
    cap, facts = view.caps[0], []
    if view.status:
        facts.append(f"session {dollars(view.status.cost.at_least, view.status.cost.at_most)}")
    spent = f"{spent_text(cap.at_least, cap.at_most, cap.amount)} {PERIODS.get(cap.per, '')}"
    facts.append(spent if is_own(cap, view.member) else f"shared {cap.balance.title} {spent}")
    if nearly_used(cap.balance) or (view.status and view.status.situation.steps):
        share = int(cap.at_least * 100 // cap.amount)
        facts += ["used up" if share >= 100 else f"{share}% used", f"resets {resets_text(cap)}"]
        if is_own(cap, view.member):
            facts.append(_asking(cap))
    return "runtab " + " · ".join(facts)


def refusal_advice(refusal: Decision, needed: Decimal | None, member: str, site: str, *, is_session: bool) -> str:
    """What a member can do about a call that the gateway has refused."""
    full = [cap.balance for cap in refusal.caps if is_members(cap.balance, member) and stops(cap.balance, needed)]
    if not full:
        return NEW_SESSION if is_session and {EXHAUSTED, NO_ROOM, OVERRUN}.intersection(refusal.rules) else ""
    resets = max(balance.resets for balance in full).isoformat(" ", "minutes")
    when = "" if resets in refusal.words else f"Your allowance resets at {resets}. "
    return f"{when}To ask for more, open {site} or run `{ask_step(full[0]).command}`."


def _asking(cap: CapView) -> str:
    if cap.ask and cap.ask.state != "granted":
        return f"asked for {dollars(cap.ask.cost)} more" + (": declined" if cap.ask.state == "declined" else "")
    return "for more: runtab cap ask"


def _others(caps: Sequence[CapView], own: Sequence[CapView]) -> list[CapView]:
    return [cap for cap in caps if cap not in own]
