"""A recorded cost falls only by a correction. It is a new entry for the difference, dated with what it corrects."""

from collections.abc import Callable, Iterable, Mapping
from decimal import Decimal

from msgspec.structs import replace

from ledger.common.errors import Refused
from ledger.common.money import ZERO, dollars, round_up
from ledger.rules.budget.call_ids import CallId, billed_with, total_name
from ledger.rules.budget.calls import Call, Charge, ObservedCall, Price, SessionCost, Tokens
from ledger.rules.budget.commands import Correct, RepriceTree
from ledger.rules.budget.counting import after_discounts
from ledger.rules.budget.events import Correction, CostCorrected
from ledger.rules.budget.expenses import Expense, Expenses, Key
from ledger.rules.budget.state import Flag, Tree

PriceOf = Callable[[ObservedCall, Expense], Price | None]


def corrected(tree: Tree, expenses: Expenses, correct: Correct) -> CostCorrected:
    if (key := expenses.key_of_spend.get(correct.seq)) is None:
        dearest = [
            f"seq {seq} ({dollars(cost, cost if each.is_known else None)})"
            for seq, cost, each in dearest_spends(tree, expenses)[:3]
        ]
        hint = f"its dearest spends are {', '.join(dearest)}; " if dearest else ""
        raise Refused(
            f"seq {correct.seq} of {tree.name!r} is not a spend; {hint}for a transcript's calls, use `reprice`"
        )
    expense = expenses.by_key[key]._replace(seq=correct.seq)
    if _is_under_way(tree, expense):
        raise Refused(f"the call at seq {correct.seq} is still under way; settle or release its hold first")
    if correct.cost == _cost_of(tree, expense) and not _flag_of(tree, expense):
        raise Refused(f"the spend at seq {correct.seq} already stands at {dollars(correct.cost, exact=True)}")
    sessions: dict[str, SessionCost] = {}
    made = [_correction(tree, expenses, key, expense, correct.cost, sessions)]
    return CostCorrected(
        command=correct, corrections=_held_to_totals(tree, expenses, made, {}, sessions), sessions=sessions
    )


def dearest_spends(tree: Tree, expenses: Expenses) -> list[tuple[int, Decimal, Expense]]:
    """What `correct` can name: each with its seq, and what it stands at."""
    seqs = {key: seq for seq, key in expenses.key_of_spend.items()}
    unknown, spends = {flag.seq for flag in tree.unknown_spends}, []
    for key, seq in seqs.items():
        expense = expenses.by_key[key]
        spends.append((seq, _cost_of(tree, expense), expense._replace(is_known=expense.seq not in unknown)))
    return sorted(spends, key=lambda spend: (-spend[1], spend[0]))


def new_prices(tree: Tree, expenses: Expenses, keys: Iterable[Key], price_of: PriceOf) -> dict[Key, Price | None]:
    """Of those that may be priced again, each whose cost today's price would change, or that has none today."""
    prices = {}
    for key in keys:
        if _may_be_repriced(tree, expense := expenses.by_key[key]):
            price, tokens = _price(tree, expense, price_of), _tokens_of(tree, expense)
            if not (price and expense.price and price.of(tokens) == expense.price.of(tokens)):
                prices[key] = price
    return prices


def _price(tree: Tree, expense: Expense, price_of: PriceOf) -> Price | None:
    model, tokens = expense.model or "", _tokens_of(tree, expense)
    if spend := expense.spend:
        return price_of(replace(spend.as_observed(expense.at), model=model, tokens=tokens), expense)
    logged = expense.logged
    assert logged
    call = ObservedCall(model, expense.at.isoformat(), tokens, logged.mode, logged.us_only, logged.details)
    # Formats 1 and 2 did not say whether a logged call was kept in the US, but its price may show it.
    was_in_the_us = expense.rules_version < 3 and price_of(replace(call, us_only=True), expense) == expense.price
    return expense.price if was_in_the_us else price_of(call, expense)


def repriced(tree: Tree, expenses: Expenses, reprice: RepriceTree, prices: Mapping[Key, Price]) -> CostCorrected:
    sessions: dict[str, SessionCost] = {}
    corrections = []
    for key, price in prices.items():
        if not ((expense := expenses.by_key.get(key)) and _may_be_repriced(tree, expense)):
            raise Refused(f"the cost of {key.strip()!r} was stated or corrected, and cannot be priced again")
        spend = expense.spend
        cost = max(price.of(_tokens_of(tree, expense)), (spend and spend.at_least) or ZERO)
        correction = _correction(tree, expenses, key, expense, cost, sessions)
        lacks_counts = spend and (spend.unknown_cost or (spend.tokens or 0) > spend.used.total)
        if lacks_counts and (flag := _flag_of(tree, expense)):
            margin = _margin(flag, expense.price, price, correction)
            correction = correction.model_copy(update={"is_known": False, "margin": margin})
        corrections.append(correction)
    made = _held_to_totals(tree, expenses, corrections, prices, sessions)
    return CostCorrected(command=reprice, inputs=dict(prices), corrections=made, sessions=sessions)


def _may_be_repriced(tree: Tree, expense: Expense) -> bool:
    if expense.is_stated or _is_under_way(tree, expense):
        return False
    if expense.spend:  # whoever resolved it has stated what was missing
        return expense.spend.needs_price and (expense.is_known or _flag_of(tree, expense) is not None)
    call = CallId(expense.call or "")
    if expense.price is None and tree.calls.entries[call].price is not None:  # likewise
        return False
    # Formats 1 and 2 did not keep the counts that fees and the dearer kinds of token are priced by.
    has_details = billed_with(call) != call or bool(expense.price and expense.price.extra)
    return not has_details or bool(expense.logged and expense.logged.details)


def _is_under_way(tree: Tree, expense: Expense) -> bool:
    hold = tree.holds.get((expense.spend and expense.spend.hold) or "")
    return hold is not None and expense.call in hold.calls.values()


def _flag_of(tree: Tree, expense: Expense) -> Flag | None:
    return next((flag for flag in tree.unknown_spends if flag.seq == expense.seq), None)


def _tokens_of(tree: Tree, expense: Expense) -> Tokens:
    return expense.spend.used if expense.spend and not expense.call else tree.calls.entries[expense.call or ""].tokens


def _cost_of(tree: Tree, expense: Expense) -> Decimal:
    return tree.calls.call(expense.call).cost if expense.call else expense.charged or ZERO


def _margin(flag: Flag, old: Price | None, new: Price, correction: Correction) -> Decimal | None:
    """A bound that was worked out from the old rates still holds if it moves as the one that rose most."""
    if flag.margin is None:
        return None
    factor = Decimal(1)
    if old:
        rates = list(zip(old[:-1], new[:-1], strict=True))
        if any(rate and not before for before, rate in rates):
            return None
        factor = max((rate / before for before, rate in rates if before), default=factor)
        factor *= (100 - new.discount) / (100 - old.discount)
    most = round_up((correction.was + flag.margin) * factor)
    return most - correction.cost if most >= correction.cost else None


def _correction(
    tree: Tree, expenses: Expenses, key: Key, expense: Expense, cost: Decimal, sessions: dict[str, SessionCost]
) -> Correction:
    """It also brings `sessions` up to date."""
    was = _cost_of(tree, expense)
    charged, net = (was, was) if expense.charged is None else (expense.charged, expense.net)
    rise = _rise(tree, expenses, expense, cost - was, sessions)
    share = _share(expense, net, charged)
    own, new_net = cost - charged, round_up(cost * share)
    charge = Charge(expense.model, ZERO, 0, expense.at, in_full=expense.in_full, corrects=expense.seq)
    rest = round_up((rise - own) * share)  # an agent's own total pays for whatever its calls do not explain
    charges = (
        charge._replace(cost=new_net - net, call=expense.name, earlier=cost - (new_net - net)),
        _repeat(charge, own - (new_net - net)),
        charge._replace(model=None, cost=rest),
        _repeat(charge._replace(model=None), rise - own - rest),
    )
    return Correction(
        key=key,
        seq=expense.seq,
        run=expense.run,
        unit=expense.unit,
        provider=expense.spend.provider if expense.spend else None,
        source=expense.source,
        was=was,
        was_known=not _flag_of(tree, expense) if expense.spend else expense.price is not None,
        cost=cost,
        net=new_net,
        counted_by=expense.counted_by,
        charges=(charges[0], *(each for each in charges[1:] if each.cost)),
    )


def _share(expense: Expense, net: Decimal, whole: Decimal) -> Decimal:
    """That no other tree has counted."""
    return net / whole if whole else Decimal(expense.counted_by is None)


def _held_to_totals(
    tree: Tree,
    expenses: Expenses,
    made: list[Correction],
    prices: Mapping[Key, Price],
    sessions: dict[str, SessionCost],
) -> tuple[Correction, ...]:
    """A session costs no less than its agent's own total. Dear calls may have hidden an unlogged one that it shows."""
    calls = {each.key: tree.calls.call(each.key) for each in made if each.key in tree.calls.entries}
    now = {
        each.key: call._replace(price=prices.get(each.key), stated=each.cost)
        for each in made
        if (call := calls.get(each.key))
    }
    last = {calls[each.key].session: place for place, each in enumerate(made) if each.key in calls}
    for name, place in last.items():
        session, each = sessions[name], made[place]
        # A session that stood at its total follows it down too, as when the calls get a discount.
        stood_at_it = prices and round_up(_proven(tree, expenses, name, {})) == tree.calls.cost_of(name)
        cost = max(round_up(_proven(tree, expenses, name, now)), session.calls if stood_at_it else session.cost)
        if change := cost - session.cost:
            sessions[name] = session._replace(cost=cost)
            net = round_up(change * _share(expenses.by_key[each.key], each.net, each.cost))
            charge = Charge(None, net, 0, each.charges[0].at, corrects=each.seq)
            named = charge._replace(call=total_name(name), earlier=max(ZERO, cost - session.calls - net))
            more = (charge for charge in (named, _repeat(charge, change - net)) if charge.cost)
            made[place] = each.model_copy(update={"charges": (*each.charges, *more)})
    return tuple(made)


def _proven(tree: Tree, expenses: Expenses, name: str, corrected: Mapping[str, Call]) -> Decimal:
    """The most that a total of the session proves, with the calls that it cannot have included."""
    index, every = tree.calls, expenses.by_key.values()

    def with_calls(total: Decimal, later: Iterable[str | None]) -> Decimal:
        calls = (corrected.get(key) or index.call(key) for key in set(later) if key and key in index.entries)
        since = sum((call.cost for call in calls if call.session == name), ZERO)
        return after_discounts(total, name, index, corrected) + since

    proven = ZERO
    if name in expenses.own_totals:
        seq, own = expenses.own_totals[name]
        later = (each.call for each in every if each.seq > seq and (each.logged or each.in_full))
        proven = with_calls(own.amount, [*own.later, *later]) - own.borrowed
    if name in expenses.last_total:  # a transcript may be read after the total that has paid for it
        seq, session = expenses.last_total[name], index.sessions[name]
        later = (each.call for each in every if each.seq > seq and each.in_full)
        proven = max(proven, with_calls(session.before_restart + session.last_total, later))
    return proven


def _repeat(charge: Charge, amount: Decimal) -> Charge:
    """One that moves this tree's cost, and no total across trees."""
    return charge._replace(cost=amount, counted=abs(amount))


def _rise(
    tree: Tree, expenses: Expenses, expense: Expense, change: Decimal, sessions: dict[str, SessionCost]
) -> Decimal:
    """What the change does to the tree's cost. An agent's own total may have paid for a rise already."""
    total_of = expense.spend and expense.spend.total_of
    name = total_of or (tree.calls.entries[expense.call].session if expense.call else None)
    if name is None:
        return change
    was = sessions.get(name) or tree.calls.sessions.get(name, SessionCost())
    if total_of:
        if was.cost + change < was.calls:
            raise Refused(f"the calls of session {name!r} alone cost {dollars(was.calls, exact=True)}; reprice those")
        # Or else the next total would be measured against the wrong one.
        field = "last_total" if expenses.last_total[name] == expense.seq else "before_restart"
        sessions[name] = was._replace(cost=was.cost + change, **{field: max(ZERO, getattr(was, field) + change)})
        return change
    rise = change if change < 0 or expense.in_full else max(ZERO, was.calls + change - was.cost)
    sessions[name] = was._replace(calls=was.calls + change, cost=was.cost + rise)
    return rise
