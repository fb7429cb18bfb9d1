"""What calls, and the agents' own totals, add to those already recorded. No cost falls here."""

from collections import defaultdict
from collections.abc import Container, Iterable, Mapping
from decimal import Decimal
from typing import NamedTuple

from ledger.common.money import ZERO, round_up
from ledger.rules.budget import call_ids
from ledger.rules.budget.calls import Call, CallIndex, Charge, SessionCost


class Count(NamedTuple):
    charges: tuple[Charge, ...]
    sessions: dict[str, SessionCost]


def count(
    index: CallIndex, calls: Iterable[Call], totals: Mapping[str, Decimal], in_full: Container[str] = ()
) -> Count:
    """No call may be given twice. `in_full` has the ids of those that no earlier total can have included."""
    added: dict[str, list[Charge]] = {session: [] for session in totals}
    unpaid: defaultdict[str, Decimal] = defaultdict(Decimal)
    for call in sorted(map(index.merged, calls), key=lambda call: call.id not in in_full):
        old = index.call(call.id) if call.id in index.entries else None
        earlier, tokens = (old.cost, old.tokens.total) if old else (ZERO, 0)
        name = call_ids.charge_name(call.id, call.model, call.tokens.prompt)
        charge = Charge(call.model, call.cost - earlier, call.tokens.total - tokens, call.at, name, earlier)
        added.setdefault(call.session, []).append(charge)
        if call.id in in_full:
            unpaid[call.session] += charge.cost
    charges: list[Charge] = []
    sessions = {}
    for session, grown in added.items():
        was = index.sessions.get(session, SessionCost())
        by_calls = was.calls + sum(charge.cost for charge in grown)
        paid = was.cost + unpaid[session]
        sessions[session] = was._replace(calls=by_calls, cost=max(paid, by_calls, totals.get(session, ZERO)))
        rise = sessions[session].cost - was.cost
        for charge in grown:  # the rise is less than the calls' cost where an earlier total has paid for them
            charges.append(charge if charge.cost <= rise else charge._replace(cost=rise))
            rise -= charges[-1].cost
        if rise:
            at = max((charge.at for charge in grown if charge.at), default=None)
            charges.append(Charge(None, rise, 0, at, call_ids.total_name(session), was.cost - was.calls))
    return Count(tuple(charges), sessions)


def by_model(charges: Iterable[Charge]) -> tuple[Charge, ...]:
    sums: dict[str | None, tuple[Decimal, int]] = {}
    for charge in charges:
        cost, tokens = sums.get(charge.model, (ZERO, 0))
        sums[charge.model] = cost + charge.cost, tokens + charge.tokens
    return tuple(Charge(model, cost, tokens) for model, (cost, tokens) in sums.items())


def after_discounts(total: Decimal, session: str, index: CallIndex, fresh: Mapping[str, Call]) -> Decimal:
    """An agent's own total is at list prices. It gets the discount that the session's calls got."""
    if not any(price and price.discount for price in [*index.prices, *(call.price for call in fresh.values())]):
        return total
    calls = {call_id: index.call(call_id) for call_id, entry in index.entries.items() if entry.session == session}
    paid = listed = ZERO
    for call in (calls | dict(fresh)).values():
        if call.price and call.session == session:
            paid += call.price.of(call.tokens)
            listed += call.price._replace(discount=ZERO).of(call.tokens)
    return round_up(total * paid / listed) if listed else total
