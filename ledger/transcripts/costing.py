"""What transcripts cost, with no ledger."""

from collections.abc import Sequence
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

from ledger.budget.calls import CallIndex, Tokens, no_price, price_name
from ledger.budget.counting import by_model, count
from ledger.common.money import ZERO
from ledger.pricing.prices import current_prices
from ledger.system import cache
from ledger.system.environment import cache_folder
from ledger.transcripts.parser import Session
from ledger.transcripts.scan import scan
from ledger.transcripts.unrecorded import unrecorded
from ledger.views.advice import how_to_price


class ModelCost(NamedTuple):
    calls: int
    tokens: Tokens
    at_least: Decimal
    known: bool


class Unknown(NamedTuple):
    source: str
    reason: str


class Costing(NamedTuple):
    """`unattributed` is the part of the agents' own totals that no call explains."""

    at_least: Decimal
    unknown: list[Unknown]
    models: dict[str, ModelCost]
    unattributed: Decimal


def cost_of_transcripts(paths: Sequence[Path], project: Path) -> Costing:
    """The same calls at the same prices are not added up twice."""
    found, saved = scan(paths), cache_folder() / "costs" / cache.file_name(repr(paths))
    inputs = cache.fingerprint((found, current_prices(project).edition))
    if (earlier := cache.load(saved, tuple[str, Costing])) and earlier[0] == inputs:
        return earlier[1]
    costing = _add_up(found.sessions, found.gaps, project)
    cache.save(saved, (inputs, costing))
    return costing


def _add_up(sessions: list[Session], gaps: tuple[str, ...], project: Path) -> Costing:
    calls, totals = unrecorded(CallIndex(), sessions, current_prices(project).of)
    costs = {charge.model: charge.cost for charge in by_model(count(CallIndex(), calls, totals).charges)}
    unpriced = {(call.model, call.mode) for call in calls if call.price is None}
    used: dict[str, list[Tokens]] = {}
    for call in calls:
        used.setdefault(call.model, []).append(call.tokens)
    models = {
        model: ModelCost(
            len(each),
            Tokens._make(map(sum, zip(*each, strict=True))),
            costs[model],
            known=all(model != name for name, _ in unpriced),
        )
        for model, each in sorted(used.items())
    }
    reasons = [Unknown(gap.partition(": ")[0], gap) for gap in gaps]
    for model, mode in sorted(unpriced):
        name = price_name(model, mode)
        reasons.append(Unknown(model, f"{no_price(name)}; {how_to_price(name)}"))
    return Costing(sum(costs.values(), ZERO), reasons, models, costs.get(None, ZERO))
