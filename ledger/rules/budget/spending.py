"""What a spend adds to its tree."""

from datetime import datetime
from decimal import Decimal

from ledger.common.calendar import comparable
from ledger.common.money import ZERO
from ledger.rules.budget import call_ids
from ledger.rules.budget.call_ids import CallId
from ledger.rules.budget.calls import CallIndex, Charge, Price, SessionCost
from ledger.rules.budget.commands import Spend
from ledger.rules.budget.counting import after_discounts, count
from ledger.rules.budget.events import SpendRecorded, Unpriced
from ledger.rules.budget.readings import flagged_by
from ledger.rules.budget.state import CLOCK_TOLERANCE, Hold, Tree
from ledger.rules.budget.versions import Rules


def spent(tree: Tree, spend: Spend, price: Price | Unpriced | None, now: datetime, rules: Rules) -> SpendRecorded:
    event, hold = _counted(tree, spend, price, now, rules), tree.holds.get(spend.hold or "")
    if hold and hold.reserves and (event.charges or event.at_least or event.cost is None):
        # The call belongs to the period whose money was held for it.
        charges = event.charges or [Charge(spend.model, event.at_least, event.tokens)]
        event = event.model_copy(update={"charges": tuple(c._replace(at=hold.made - tree.skew) for c in charges)})
    if event.cost is None and rules.ranges:
        margin = _margin(event, hold)
        rest = max(ZERO, hold.reserved - event.floor) if hold and not spend.so_far else ZERO
        event = event.model_copy(update={"margin": margin, "reserved": margin if rest and margin is not None else rest})
    return event


def _margin(event: SpendRecorded, hold: Hold | None) -> Decimal | None:
    """A stated bound comes first. One below what was seen is no bound, nor is a hold for what has no price."""
    spend, margins = event.command, []
    if spend.at_most is not None:
        margins.append(spend.at_most - (event.call[1] if event.call else event.floor))
    if hold and hold.bounded and not (spend.needs_price and not isinstance(event.inputs, Price)):
        margins.append(hold.amount - event.floor)
    return next((margin for margin in margins if margin >= 0), None)


def _counted(tree: Tree, spend: Spend, price: Price | Unpriced | None, now: datetime, rules: Rules) -> SpendRecorded:
    amount, known = _amount(spend, price)
    index, of_a_kind = tree.calls, spend.used.total
    tokens = max(spend.tokens or 0, of_a_kind)
    if rules.unpriced_tokens_are_unknown and tokens > of_a_kind and spend.needs_price:
        known = False
    if spend.total_of and not rules.totals_restart:
        amount = max(ZERO, amount - index.cost_of(spend.total_of))
    elif spend.total_of:
        return _total(index, spend, spend.total_of, amount, tokens)
    elif spend.call_id:
        return _call(tree, spend, price, amount, known, now, rules)
    cost, floor = (amount, ZERO) if known else (None, amount)
    return SpendRecorded(command=spend, inputs=price, cost=cost, floor=floor, tokens=tokens)


def in_place_of(tree: Tree, seq: int, event: SpendRecorded) -> SpendRecorded:
    """A missing amount takes the time and model of the unknown that it resolves, or else that day would be too low."""
    transcript = tree.transcripts.get(flagged_by(tree, seq) or "")
    flags = transcript.flags() if transcript else [flag for flag in tree.unknown_spends if flag.seq == seq]
    extents = [flag.extent for flag in flags if flag.extent]
    at = max((extent.last for extent in extents if extent.last), key=comparable, default=None)
    model = None if transcript else next((name for extent in extents for name in extent.models), None)
    charges = event.charges or [Charge(event.command.model, event.at_least, event.tokens)]
    return event.model_copy(update={"charges": tuple(c._replace(at=at, model=c.model or model) for c in charges)})


def _amount(spend: Spend, price: Price | Unpriced | None) -> tuple[Decimal, bool]:
    """The least that was spent, and whether that is all."""
    floor = spend.at_least or ZERO
    if spend.cost is not None:
        return spend.cost, True
    if not spend.needs_price:
        return floor, not spend.unknown_cost
    if isinstance(price, Price):
        return max(floor, price.of(spend.used)), not spend.unknown_cost
    return max(floor, price.at_least if price else ZERO), False


def _total(index: CallIndex, spend: Spend, session: str, total: Decimal, tokens: int) -> SpendRecorded:
    was = index.sessions.get(session, SessionCost())
    before = was.before_restart + (was.last_total if total < was.last_total else ZERO)
    charges, sessions = count(index, (), {session: after_discounts(before + total, session, index, {})})
    sessions[session] = sessions[session]._replace(last_total=total, before_restart=before)
    charges = tuple(charge._replace(model=spend.model, tokens=tokens) for charge in charges)
    cost = sessions[session].cost - was.cost
    return SpendRecorded(command=spend, cost=cost, tokens=tokens, charges=charges, sessions=sessions)


def _id_for(tree: Tree, spend: Spend, hold: Hold | None, now: datetime) -> CallId:
    call_id = CallId(spend.call_id or "")
    old = tree.calls.entries.get(call_id)
    if hold and call_id in hold.calls:
        return CallId(hold.calls[call_id])
    if old and hold and hold.is_relayed:
        # A transcript may show a call while it still streams. Anything else under that id was another call.
        began = (hold.made - tree.skew - CLOCK_TOLERANCE).timestamp() // 60
        is_recent = old.minute is None or old.minute >= began
        was_shown = call_id in hold.shown if hold.reserves and not hold.has_expired(now) else is_recent
        return call_id if was_shown and old.stated is None else call_ids.held_again(call_id, hold.seq)
    if old and old.stated is not None and spend.used.prompt not in (0, old.tokens.prompt):
        return call_ids.spent_again(call_id, spend.used.prompt)
    return call_id


def _call(
    tree: Tree, spend: Spend, price: Price | Unpriced | None, amount: Decimal, known: bool, now: datetime, rules: Rules
) -> SpendRecorded:
    index, hold = tree.calls, tree.holds.get(spend.hold or "")
    call_id, in_full = _id_for(tree, spend, hold, now), hold is not None and hold.is_relayed
    old = index.entries.get(call_id)
    (charge,), sessions = count(index, [spend.as_call(call_id, price, amount)], {}, [call_id] if in_full else ())
    if rules.own_ids_stay_home and not (in_full or call_ids.is_a_providers(call_id)):
        charge = charge._replace(call=None)  # two runs that each call their first step `1` have made two calls
    is_under_way = in_full or (hold is not None and spend.call_id in hold.calls)
    is_repeat = not is_under_way and old is not None and old.stated is not None and not (charge.cost or charge.tokens)
    cost, floor = (charge.cost, ZERO) if known or is_repeat else (None, charge.cost)
    return SpendRecorded(
        command=spend,
        inputs=price,
        cost=cost,
        floor=floor,
        tokens=charge.tokens,
        call=(call_id, amount),
        in_full=in_full,
        final=in_full and known and not spend.so_far and rules.gateway_prevails,
        charges=(charge._replace(model=spend.model),),
        sessions=sessions,
    )
