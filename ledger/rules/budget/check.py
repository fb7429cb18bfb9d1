"""May the run go on? In order: a freeze, the quota, the grace, limits, caps, mandatory checks and the policy."""

from datetime import datetime
from decimal import Decimal
from itertools import compress
from math import ceil

from msgspec import Struct
from msgspec.structs import replace

from ledger.common.errors import Refused
from ledger.common.money import ZERO
from ledger.rules.budget.balances import Balances, cap_facts, cap_hits
from ledger.rules.budget.calls import no_price
from ledger.rules.budget.commands import Check
from ledger.rules.budget.events import CheckDecided
from ledger.rules.budget.freeze import Freeze
from ledger.rules.budget.limits import LIMITS, MINUTE, Limit, Limits, grace_ceilings, higher
from ledger.rules.budget.parts import only_verification_is_left
from ledger.rules.budget.quota import quota_facts, quota_hits
from ledger.rules.budget.state import Tree
from ledger.rules.budget.versions import CURRENT, Rules
from ledger.rules.policy.fields import (
    ContextFacts,
    CostEstimate,
    Derived,
    Facts,
    PaceFacts,
    RunFacts,
    Stage,
    Usage,
    compute_derived,
    overruns,
    plan_facts,
)
from ledger.rules.policy.rules import CLOSED, EXHAUSTED, NO_PRICE, NO_ROOM, UNATTESTED, Hit, Policy, decision_of


class Judgement(Struct, frozen=True):
    hits: tuple[Hit, ...]
    under_grace: bool = False
    new_ceilings: Limits | None = None
    held: Decimal | None = None  # for a check that holds as much as fits


def judge(
    tree: Tree,
    check: Check,
    now: datetime,
    policy: Policy,
    balances: Balances = (),
    freeze: Freeze | None = None,
    rules: Rules = CURRENT,
) -> Judgement:
    if check.unpriced:
        return Judgement((Hit(NO_PRICE, "BLOCK", no_price(check.unpriced)),))
    if freeze and tree.phase != "closed":
        return Judgement((freeze.hit,))
    usage = usage_of(tree, now)
    if check.least_cost is None:
        if check.hold and rules.holds_fit_the_floor and (floors := usage.at_least - usage.counted):
            usage = replace(usage, held=usage.held + floors)
        return _judge(tree, check, now, policy, balances, usage)
    room, most = money_left(tree, check.stage, now, balances), check.estimate_cost or ZERO
    amount = most if room is None else max(check.least_cost, min(most, room))
    fitted = check.model_copy(update={"estimate_cost": amount, "least_cost": None})
    judged = _judge(tree, fitted, now, policy, balances, usage)
    if room is not None and amount > room and decision_of(judged.hits) != "BLOCK":
        no_room = Hit(NO_ROOM, "BLOCK", "the call could cost more than what remains")
        return replace(judged, hits=tuple(sorted([*judged.hits, no_room])))
    return replace(judged, held=amount if decision_of(judged.hits) == "ALLOW" else None)


def lacks_only_money(tree: Tree, check: Check, now: datetime, balances: Balances) -> bool:
    """Whether the estimate does not fit, for a check that a smaller one would get allowed."""
    room = money_left(tree, check.stage, now, balances)
    if room is None or room >= (check.estimate_cost or ZERO):
        return False
    free = check.model_copy(update={"estimate_cost": ZERO, "least_cost": None})
    alone, freed = _without_holds(tree, now, balances)
    return decision_of(judge(alone, free, now, tree.policy, freed).hits) == "ALLOW"


def must_wait(tree: Tree, check: Check, now: datetime, balances: Balances) -> bool:
    """Whether other holds leave too little for now, for a check that would be allowed without them."""
    room = money_left(tree, check.stage, now, balances) if check.least_while_busy is not None else None
    if room is None or room >= min(check.least_while_busy or ZERO, check.estimate_cost or ZERO):
        return False
    alone, freed = _without_holds(tree, now, balances)
    has_more = (money_left(alone, check.stage, now, freed) or ZERO) > room
    return has_more and decision_of(judge(alone, check, now, tree.policy, freed).hits) == "ALLOW"


def _without_holds(tree: Tree, now: datetime, balances: Balances) -> tuple[Tree, Balances]:
    return replace(tree, holds=replace(tree.holds.at(now), live={})), tuple(b._replace(held=ZERO) for b in balances)


def _judge(tree: Tree, check: Check, now: datetime, policy: Policy, balances: Balances, usage: Usage) -> Judgement:
    if tree.phase == "closed":
        return Judgement((Hit(CLOSED, "BLOCK", "the run is closed"),))
    if tree.quota and (hits := quota_hits(tree.quota, tree.quota_seen(now))):
        return Judgement(tuple(hits))
    under_grace = _is_eligible(tree, check.stage) and bool(tree.grace or _needs_grace(tree.limits, usage, check))
    bounds = utmost_bounds(tree) if under_grace else tree.limits

    if spent := used_up(bounds, usage, check.underway):
        message = f"budget exhausted: {spent[0]}" + (" (grace used)" if under_grace else "")
        hits = [Hit(EXHAUSTED, "BLOCK", message)]
    elif balances and (hits := cap_hits(balances, check.known_estimate)):
        return Judgement(tuple(sorted(hits)), under_grace and bool(tree.grace))  # a new grace is kept for later
    else:
        hits = policy.hits(_facts(tree, check, now, bounds, usage, balances), tree.approved)
        if check.stage == "land" and tree.unattested:
            hits.append(Hit(UNATTESTED, "BLOCK", f"mandatory check not passed: {', '.join(tree.unattested)}"))
    return Judgement(tuple(sorted(hits)), under_grace, bounds if under_grace and not tree.grace else None)


def usage_of(tree: Tree, now: datetime) -> Usage:
    return Usage(
        tree.counted,
        tree.running_time(now),
        tree.invocations,
        tree.reruns,
        tree.steps,
        tree.tokens,
        tree.at_least,
        tree.held(now) + tree.reserved(now),
        tree.cost_is_known(now),
    )


def used_up(bounds: Limits, usage: Usage, underway: bool = False) -> list[Limit]:
    cost, minutes, invocations, reruns, steps, tokens = bounds
    reached = (
        cost is not None and usage.counted >= cost,
        minutes is not None and usage.time // MINUTE >= minutes,
        # An invocation or rerun was counted when it was admitted, so the last one may finish.
        invocations is not None and usage.invocations - underway >= invocations,
        reruns is not None and usage.reruns - underway >= reruns,
        steps is not None and usage.steps >= steps,
        tokens is not None and usage.tokens >= tokens,
    )
    return [*compress(LIMITS, reached)]


def utmost_bounds(tree: Tree) -> Limits:
    """What verification is held to, once it has its grace."""
    return higher(tree.limits, tree.grace.ceilings if tree.grace else grace_ceilings(tree.limits))


def bounds_for(tree: Tree, stage: Stage) -> Limits:
    """What a stage will be held to, with the grace if it would get one."""
    return utmost_bounds(tree) if _is_eligible(tree, stage) else tree.limits


def money_left(tree: Tree, stage: Stage, now: datetime, balances: Balances = ()) -> Decimal | None:
    """The most that a stage could still be allowed to spend, or `None` if nothing bounds it."""
    bound = bounds_for(tree, stage).cost
    own = [] if bound is None else [max(ZERO, bound - tree.at_least - tree.held(now) - tree.reserved(now))]
    return min([*own, *(balance.room for balance in balances)], default=None)


def require_still_allowed(
    tree: Tree, first: CheckDecided, seq: int, now: datetime, balances: Balances, freeze: Freeze | None
) -> None:
    """A retry may not carry an old ALLOW past a close, a freeze, its hold's end, or a used-up limit or cap."""
    if tree.phase == "closed":
        raise Refused(f"the check at seq {seq} was allowed, but the run has since been closed")
    if first.hold and (first.hold not in tree.holds or tree.holds[first.hold].has_expired(now)):
        raise Refused(f"the check at seq {seq} was allowed, but hold {first.hold} is no longer held; use a new key")
    if hits := [freeze.hit] if freeze else cap_hits(balances, None) + quota_hits(tree.quota, tree.quota_seen(now)):
        raise Refused(f"the check at seq {seq} was allowed, but now {hits[0].message}; use a new key")
    bounds = utmost_bounds(tree) if first.grace else tree.limits
    for name in used_up(bounds, usage_of(tree, now), first.command.underway):
        if tree.last_spent.get(name, 0) > seq:
            raise Refused(f"the check at seq {seq} was allowed, but {name} has since been used up; use a new key")


def short_limits(tree: Tree, check: Check, now: datetime) -> tuple[Limit, ...]:
    """Those for which a check needs the grace. If none is used up, its estimate did not fit."""
    return tuple(used_up(tree.limits, usage_of(tree, now).all_counted, check.underway)) or ("cost",)


def _is_eligible(tree: Tree, stage: Stage) -> bool:
    return stage == "verify" and only_verification_is_left(tree)


def _needs_grace(limits: Limits, usage: Usage, check: Check) -> bool:
    if used_up(limits, usage.all_counted, check.underway):
        return True
    estimate = check.known_estimate
    return bool(overruns(estimate, limits.cost, usage)) and not overruns(estimate, grace_ceilings(limits).cost, usage)


def _facts(tree: Tree, check: Check, now: datetime, bounds: Limits, usage: Usage, balances: Balances) -> Facts:
    cost, known = check.estimate_cost or ZERO, not check.estimate_unknown
    estimate = CostEstimate(ceil(cost * 100), check.estimate_tokens or 0, known)
    pace = tree.pace
    return Facts(
        Derived(
            compute_derived(bounds, usage, cost if known else None),
            cap_facts(balances),
            PaceFacts(ceil(pace.last_hour(now - tree.skew) * 100), pace.cache_misses),
            plan_facts(*tree.tasks_done, pace.since_progress, bounds.cost),
            quota_facts(tree.quota_seen(now)),
        ),
        ContextFacts(estimate, check.stage, check.unit, check.tool, check.runner, check.model or pace.model),
        RunFacts(tree.runs[check.run].labels),
    )
