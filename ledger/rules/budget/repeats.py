"""A call that several trees have read, as after a resume or a fork, counts once in any total across trees.

Each tree keeps its whole cost. The first to count a call claims it, and a later one notes how much was claimed.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from decimal import Decimal
from typing import NamedTuple, TypeVar

from ledger.common.money import ZERO, round_up
from ledger.rules.budget.call_ids import is_total
from ledger.rules.budget.calls import Charge
from ledger.rules.budget.events import CostCorrected, Event, SpendRecorded, TranscriptRead

E = TypeVar("E", bound=Event)


class Claim(NamedTuple):
    """A tree has counted this much of a call."""

    tree: str
    amount: Decimal


def named_charges(event: Event) -> tuple[Charge, ...]:
    if type(event) is SpendRecorded or type(event) is TranscriptRead or type(event) is CostCorrected:
        return event.charges
    return ()


def claims_made(tree: str, event: Event) -> Iterator[tuple[str, Claim]]:
    for charge in named_charges(event):
        if charge.call and (charge.net or not (charge.counted_by or charge.earlier)):
            yield charge.call, Claim(tree, charge.earlier + charge.cost)


def claims_cited(event: Event) -> dict[str, Claim]:
    return {c.call: Claim(c.counted_by, c.counted) for c in named_charges(event) if c.call and c.counted_by}


def citing(event: E, tree: str, made: Mapping[str, Iterable[Claim]]) -> E:
    """A tree's event, given the claims on its calls. It cites the highest that another tree has made on each."""
    theirs = {call: [claim for claim in each if claim.tree != tree] for call, each in made.items() if each}
    claims = {call: max(each, key=lambda claim: claim.amount) for call, each in theirs.items() if each}
    if not claims or isinstance(event, CostCorrected) or (isinstance(event, SpendRecorded) and event.in_full):
        return event
    charges = [_citing(charge, claims.get(charge.call or "")) for charge in named_charges(event)]
    return event.model_copy(update={"charges": tuple(charges)})


def _citing(charge: Charge, claim: Claim | None) -> Charge:
    if claim is None or charge.in_full:
        return charge
    # A total goes on from another tree's only if it is this tree's first, and no lower.
    if is_total(charge.call) and (charge.earlier or charge.cost < claim.amount):
        return charge
    return charge._replace(counted_by=claim.tree, counted=claim.amount)


def uncited(charges: Iterable[tuple[str, Charge]]) -> Iterator[Decimal]:
    """For one call's charges, each with its tree, in the order of their recording: how much of each `net` is a repeat.

    Trees that read a call in two ledgers cannot have cited each other. Each charge counts a stretch of the call's cost,
    so what is left adds up to the same in any order.
    """
    counted: list[tuple[Decimal, Decimal]] = []
    totals: Counter[tuple[str, Decimal, Decimal]] = Counter()
    nets: dict[str, tuple[Decimal, Decimal]] = {}  # each tree's so far, and how much of it was a repeat
    for tree, charge in charges:
        low, high = charge.earlier + charge.repeated, charge.earlier + charge.cost
        net, repeated = nets.setdefault(tree, (ZERO, ZERO))
        if charge.in_full:
            repeat = ZERO
        elif charge.corrects:  # it is a repeat in the same measure as what it corrects
            repeat = round_up(charge.net * repeated / net) if net else charge.net * (tree != next(iter(nets)))
        elif is_total(charge.call):  # a total can run ahead of its calls by the same stretch again
            totals[tree, low, high] += 1
            others = (times for (other, *stretch), times in totals.items() if other != tree and stretch == [low, high])
            repeat = high - low if max(others, default=0) >= totals[tree, low, high] else ZERO
        else:
            repeat = _overlap(low, high, counted)
        counted.append((low, high))
        nets[tree] = net + charge.net, repeated + repeat
        yield repeat


def _overlap(low: Decimal, high: Decimal, stretches: list[tuple[Decimal, Decimal]]) -> Decimal:
    shared = ZERO
    for start, end in sorted(stretches):
        if (start := max(start, low)) < (end := min(end, high)):
            shared, low = shared + end - start, end
    return shared
