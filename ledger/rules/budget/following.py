"""A part that follows its plan's file. The agent can edit that file, so what the file can give is bounded."""

from decimal import Decimal

from ledger.common.money import ZERO
from ledger.rules.budget.commands import Plan
from ledger.rules.budget.events import Part, PlanCounts
from ledger.rules.budget.limits import Limits, higher, is_higher, lower
from ledger.rules.budget.state import FollowedPlan, Tree

MOST_GROWTH = 3  # times what the plan gave when it was attached
MOST_COST = Decimal(250)


def follower(tree: Tree, plan: Plan, seen: PlanCounts) -> Part | None:
    """The part for which this run has attached that file, unless the command names another."""
    attached = (n for n, known in tree.plans.items() if (known.run, known.seen.source) == (plan.run, seen.source))
    return None if plan.spec or plan.repo else next((tree.parts[number] for number in attached), None)


def followed_part(tree: Tree, part: Part, seen: PlanCounts) -> Part:
    """A file that cannot be counted changes nothing, and a task that was deleted while open stays open."""
    if not seen.tasks:
        return part
    known = tree.plans.get(part.number)
    tasks = seen.tasks + len(_deleted(known, seen))
    limits = lower(tree.settings.planned(part.limits, tasks, seen.criteria), _most(tree, part.number))
    return part._replace(limits=higher(limits, part.limits), tasks=tasks, criteria=seen.criteria, done=seen.done)


def after_reading(tree: Tree, run: str, part: Part, seen: PlanCounts) -> FollowedPlan:
    """`part` is as the reading left it."""
    known = tree.plans.get(part.number) or FollowedPlan(run, seen, tree.seq, part.limits)
    if not seen.tasks:
        return known._replace(run=run, seen=seen)
    still_open, done = (*seen.open, *_deleted(known, seen)), known.done | ({*seen.others} - {seen.unended})
    return known._replace(run=run, seen=seen, open=still_open, done=done)


def restated(known: FollowedPlan) -> FollowedPlan:
    """A plan that is recorded with `plan` stands, so the tasks that were deleted before it are gone."""
    return known._replace(open=known.seen.open)


def has_changed(tree: Tree, seen: PlanCounts) -> bool:
    return tree.phase != "closed" and any(
        known.seen.source == seen.source and known.seen != seen for known in tree.plans.values()
    )


def most_cost(tree: Tree) -> Decimal | None:
    """The highest that the cost limit can go with nobody raising it or recording a plan."""
    limit, most = tree.limits.cost, tree.settings.most.cost
    if limit is None or "cost" in tree.pinned or not (tree.plans or "cost" in tree.settings.chosen):
        return limit
    if "cost" not in tree.settings.chosen:
        grown = (MOST_GROWTH * (known.first.cost or ZERO) for known in tree.plans.values())
        others = (part.limits.cost or ZERO for part in tree.parts if part.number not in tree.plans)
        most = min(sum([*grown, *others], ZERO), MOST_COST)
    return most if is_higher(most, limit) else limit


def _deleted(known: FollowedPlan | None, seen: PlanCounts) -> list[str]:
    """Each task that is new may be one of them in other words, so it takes that one's place.

    Not so a ticked one whose line has no end: that may be an old task, cut short as the file is written.
    """
    if known is None:
        return []
    present = {*seen.open, *seen.others}
    new = present - known.done - {*known.open} - ({seen.unended} & {*seen.others})
    return [task for task in known.open if task not in present][len(new) :]


def _most(tree: Tree, number: int) -> Limits:
    """A limit that has a `budget_max` is bounded by that instead."""
    known = tree.plans.get(number)
    most = Limits._make(limit and MOST_GROWTH * limit for limit in known.first) if known else Limits()
    others = sum((part.limits.cost or ZERO for part in tree.parts if part.number != number), ZERO)
    return lower(most, Limits(cost=MOST_COST - others)).replacing(dict.fromkeys(tree.settings.chosen, 0))
