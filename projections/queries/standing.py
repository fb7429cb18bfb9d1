"""How a tree stands now: what a person needs to know to let it go on."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta
from decimal import Decimal

from sqlite_utils import Database

from ledger.rules.budget.balances import Balances, stops
from ledger.rules.budget.freeze import Freeze
from ledger.rules.budget.limits import Amount
from ledger.rules.budget.state import Tree
from ledger.views.advice import (
    FAILURES,
    Situation,
    Step,
    commands_for,
    is_stopped,
    only_landing_waits,
    results,
    situation,
    state_text,
    tasks_done,
)
from ledger.views.status import status
from ledger.views.tables import Commands, State
from ledger.views.totals import Share, Total, share
from projections.queries.spending import spent

RESUMABLE = "resumable"
LEFT_AFTER = timedelta(days=3)  # longer than a weekend
_STOPPED = f"SELECT tree FROM trees WHERE stopped_by IS NOT NULL OR (outcome IN {FAILURES} AND state != 'closed')"
# A runner that waits keeps checking, so the order goes by the first of its refused checks, which stays put.
_LATEST_FIRST = """
    ORDER BY coalesce((SELECT min(at) FROM decisions WHERE tree = trees.tree AND seq > coalesce(
        (SELECT max(seq) FROM decisions WHERE tree = trees.tree AND decision = 'ALLOW'), 0)), last_at) DESC, tree"""


@dataclass(frozen=True)
class Standing:
    tree: Tree
    now: datetime
    situation: Situation
    full: Balances = ()  # the caps that stop it

    @property
    def cap_resets(self) -> datetime | None:
        """When they will all have reset."""
        return max((balance.resets for balance in self.full), default=None)

    @property
    def estimate(self) -> Decimal | None:
        return self.tree.stopped_by.command.known_estimate if self.tree.stopped_by else None

    @property
    def waits_only_for_caps(self) -> bool:
        return {step.op for step in self.situation.steps} == {"cap_extend"}

    @property
    def is_left(self) -> bool:
        """Its job has gone, as far as silence can tell."""
        return self.now - self.tree.at > LEFT_AFTER

    def seen_by(self, step: Step) -> dict[str, object]:
        """The options that tie a step to this state."""
        if step.op != "cap_extend":
            return {"seen": self.tree.seq}
        allowance = step.name, step.options.get("value")
        return {"was": next(each.amount for each in self.full if (each.name, each.value) == allowance)}

    @property
    def steps(self) -> Commands:
        return Commands(commands_for(self.tree, self.situation))

    @property
    def is_freed(self) -> bool:
        """It stopped, and now only needs to be resumed."""
        return is_stopped(self.tree) and not self.situation.waits

    @property
    def state(self) -> State:
        return State(RESUMABLE, RESUMABLE) if self.is_freed else state_of(self.tree)

    @property
    def spent(self) -> Total:
        return spent(self.tree, self.now)

    @property
    def used(self) -> Share | None:
        return share(self.spent, self.tree.limits.cost)

    @property
    def other_limits_reached(self) -> list[tuple[str, int, Amount]]:
        used = status(self.tree, self.tree.name, self.now).used
        limits = {name: limit for name, limit in self.tree.limits.named().items() if limit and name != "cost"}
        return [(name, int(used[name]), limit) for name, limit in limits.items() if used[name] >= limit]

    @property
    def tasks(self) -> tuple[int, int] | None:
        return tasks_done(self.tree)

    @property
    def reviews(self) -> dict[str, bool | None]:
        return results(self.tree)


def standing(
    tree: Tree,
    now: datetime,
    balances_for: Callable[[Tree], Balances | None],
    freeze_for: Callable[[Tree], Freeze | None],
) -> Standing:
    """Only a stopped tree's caps and freeze are asked for, since each may cost a request."""
    if tree.stopped_by is None:
        return Standing(tree, now, situation(tree, now))
    balances, estimate = balances_for(tree), tree.stopped_by.command.known_estimate
    full = tuple(balance for balance in balances or () if stops(balance, estimate))
    return Standing(tree, now, situation(tree, now, balances, freeze_for(tree)), full)


def stopped_trees(db: Database, *, latest_first: bool = False) -> list[str]:
    """Those whose latest check was not allowed, and those whose runner has failed."""
    return [name for (name,) in db.execute(_STOPPED + (_LATEST_FIRST if latest_first else " ORDER BY tree"))]


def state_of(tree: Tree) -> State:
    held = ", landing waits" if tree.outcome and only_landing_waits(tree) else ""
    return State(tree.phase, state_text(tree.phase, tree.outcome) + held)
