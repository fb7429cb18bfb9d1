"""What a scan shows that an index of calls does not have yet."""

from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from decimal import Decimal
from itertools import starmap
from typing import NamedTuple

from ledger.common.money import CENT, ZERO, round_up
from ledger.metering.settled import Pairs, without_pairs
from ledger.providers.hosts import has_makers_price
from ledger.rules.budget.call_ids import CallId, billed_with, is_logged_again, logged_again
from ledger.rules.budget.calls import Call, CallIndex, ObservedCall, OwnTotal, Price, SessionCost
from ledger.rules.budget.counting import after_discounts
from ledger.transcripts.parser import Session


class Unrecorded(NamedTuple):
    calls: list[Call]
    totals: dict[str, Decimal]
    own_totals: dict[str, OwnTotal]


def trimmed(index: CallIndex, session: Session) -> Session:
    """The session with only the calls that `unrecorded` could need."""
    calls = {
        call_id: seen
        for call_id, seen in without_pairs(index, session).calls.items()
        if (entry := index.entries.get(call_id)) is None
        or entry.price is None
        or entry.tokens != seen.tokens
        or (session.total is not None and (entry.session != session.id or call_id in session.after_total))
    }
    return session._replace(calls=calls, fillable=())


def unrecorded(
    index: CallIndex,
    sessions: list[Session],
    price: Callable[[ObservedCall, str | None], Price | None],
    unpriced: Iterable[str] = (),
    is_relaying: bool = False,
) -> Unrecorded:
    """The calls that are new, have grown or now have a price, and each session's total where it proves more.

    `unpriced` are calls of the index to try again, even if their file no longer has them. A transcript may show a
    call before the gateway has settled it, so while it `is_relaying`, `price` is told who billed the
    session's last call to that model.
    """
    fresh: dict[str, Call] = {}
    pairs = Pairs(index)
    sessions = [pairs.without_settled(_told_apart(index, session)) for session in sessions]
    for session in [*sessions, *_as_sessions(index, unpriced)]:
        providers = index.providers.get(session.own_id or session.id, {}) if is_relaying else {}
        for call_id, seen in session.calls.items():
            entry, earlier = index.entries.get(call_id), fresh.get(call_id)
            provider = providers.get(seen.model)
            if earlier:
                fresh[call_id] = earlier._replace(tokens=earlier.tokens.at_least(seen.tokens))
            elif entry is None:
                fresh[call_id] = _first_seen(call_id, session.id, seen, price(seen, provider), provider)
            elif not entry.final and (entry.price is None or entry.tokens != seen.tokens):
                known = index.call(call_id)
                rates = known.price or price(seen, provider)
                grown = known._replace(tokens=known.tokens.at_least(seen.tokens), price=rates)
                if grown != known:
                    fresh[call_id] = grown._replace(at=time_of(seen), subagent=seen.subagent)
    totals: dict[str, Decimal] = {}
    own_totals: dict[str, OwnTotal] = {}
    for session in sessions:
        if not all(starmap(has_makers_price, index.providers.get(session.own_id or session.id, {}).items())):
            continue  # its total is at prices that nobody charged
        if session.total is None:
            continue
        was, own = index.sessions.get(session.id, SessionCost()), _own_total(index, fresh, session, session.total)
        later = sum(((fresh.get(key) or index.call(key)).cost for key in own.later), ZERO)
        proven = after_discounts(session.total, session.id, index, fresh) + later - own.borrowed
        if proven > max(was.cost, totals.get(session.id, 0)):
            totals[session.id] = proven
        # One that agrees with the calls hides nothing, and is not worth an event.
        is_telling = proven > was.cost or proven < was.cost - CENT
        if is_telling and own.amount > max(was.own_total, own_totals.get(session.id, OwnTotal(ZERO)).amount):
            own_totals[session.id] = own
    return Unrecorded([*fresh.values(), *pairs.new], totals, own_totals)


def _first_seen(call_id: CallId, session: str, seen: ObservedCall, price: Price | None, provider: str | None) -> Call:
    return Call(
        call_id,
        session,
        seen.model,
        seen.tokens,
        price,
        seen.mode,
        time_of(seen),
        us_only=seen.us_only,
        details=seen.details,
        provider=provider,
        subagent=seen.subagent,
    )


def _told_apart(index: CallIndex, session: Session) -> Session:
    """New ids for calls whose id an earlier session has for another call, if this session is known to reuse that id."""
    changed = {
        key: own
        for key, call in session.calls.items()
        if (entry := index.entries.get(key))
        and entry.session != session.id
        and entry.tokens.is_of_another_prompt(call.tokens)
        and (
            (own := logged_again(key, call.at, call.tokens.prompt)) in index.entries
            or any(is_logged_again(other, key) for other in session.calls)
        )
    }
    if not changed:
        return session
    calls = {changed.get(key, key): call for key, call in session.calls.items()}
    return session._replace(calls=calls, after_total=frozenset(changed.get(key, key) for key in session.after_total))


def _own_total(index: CallIndex, fresh: dict[str, Call], session: Session, total: Decimal) -> OwnTotal:
    borrowed, later = _side_calls_of_a_fork(index, session), []
    for call_id in session.calls:
        ours = (fresh.get(call_id) or index.entries[call_id]).session == session.id
        if ours and call_id in session.after_total:
            later.append(call_id)
        elif not ours and call_id not in session.after_total:
            borrowed += (fresh.get(call_id) or index.call(call_id)).cost
    return OwnTotal(round_up(total), borrowed, tuple(later))


def _side_calls_of_a_fork(index: CallIndex, session: Session) -> Decimal:
    """The gateway settles them under the fork's own id, and the total has them too."""
    if session.own_id == session.id or session.own_id not in index.sessions:
        return ZERO
    own = (key for key, entry in index.entries.items() if entry.session == session.own_id and entry.stated is not None)
    return sum((index.call(key).cost for key in own if key not in session.calls), ZERO)


def time_of(call: ObservedCall) -> datetime | None:
    try:
        at = datetime.fromisoformat(call.at)
    except ValueError:
        return None
    return (at if at.tzinfo else at.replace(tzinfo=UTC)) if 2000 <= at.year < 9000 else None


def _as_sessions(index: CallIndex, call_ids: Iterable[str]) -> Iterable[Session]:
    for call in map(index.call, call_ids):
        if billed_with(call.id) == call.id:  # the index lacks the counts of fees, so here they would be free
            yield Session(call.session, {call.id: ObservedCall(call.model, "", call.tokens, call.mode)})
