"""What calls, and the agents' own totals, add to those already recorded. No cost ever falls."""

from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import NamedTuple

from ledger.budget.calls import Call, CallIndex, Charge, SessionCost, cost_of
from ledger.common.money import ZERO


class Count(NamedTuple):
    charges: tuple[Charge, ...]
    sessions: dict[str, SessionCost]


def count(index: CallIndex, calls: Iterable[Call], totals: Mapping[str, Decimal]) -> Count:
    """No call may be given twice."""
    added: dict[str, list[Charge]] = {session: [] for session in totals}
    for call in map(index.merged, calls):
        cost, tokens = cost_of(call.tokens, call.price), call.tokens.total
        if old := index.entries.get(call.id):
            cost, tokens = cost - cost_of(old.tokens, index.price_of(old)), tokens - old.tokens.total
        added.setdefault(call.session, []).append(Charge(call.model, cost, tokens))
    charges: list[Charge] = []
    sessions = {}
    for session, grown in added.items():
        was = index.sessions.get(session, SessionCost())
        by_calls = was.calls + sum(charge.cost for charge in grown)
        sessions[session] = SessionCost(by_calls, max(was.cost, by_calls, totals.get(session, ZERO)))
        charges += _share_out(sessions[session].cost - was.cost, grown)
    return Count(_by_model(charges), sessions)


def _share_out(rise: Decimal, grown: list[Charge]) -> Iterable[Charge]:
    # The rise is less than the calls' cost where an earlier total has already paid for them.
    for model, cost, tokens in grown:
        share = min(cost, rise)
        rise -= share
        yield Charge(model, share, tokens)
    if rise:
        yield Charge(None, rise, 0)


def _by_model(charges: list[Charge]) -> tuple[Charge, ...]:
    sums: dict[str | None, tuple[Decimal, int]] = {}
    for model, cost, tokens in charges:
        cost_before, tokens_before = sums.get(model, (ZERO, 0))
        sums[model] = cost_before + cost, tokens_before + tokens
    return tuple(Charge(model, cost, tokens) for model, (cost, tokens) in sums.items())
