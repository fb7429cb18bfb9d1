"""How a tree stands now: what a person needs to know to let it go on."""

from dataclasses import dataclass
from datetime import datetime

from sqlite_utils import Database

from ledger.rules.budget.limits import Amount
from ledger.rules.budget.state import Tree
from ledger.rules.caps.accounts import Accounts, balances_of, covering
from ledger.views.advice import Situation, is_stopped, results, situation, tasks_done
from ledger.views.status import status
from ledger.views.tables import State
from ledger.views.totals import Share, Total, share
from projections.projector import load_trees
from projections.reports.costs import spent
from projections.reports.waiting import FAILED_TREES, RESUMABLE, state_of


@dataclass(frozen=True)
class Standing:
    tree: Tree
    now: datetime
    situation: Situation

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


def standing(tree: Tree, now: datetime, accounts: Accounts) -> Standing:
    balances = balances_of(accounts, covering(accounts, tree.owner), now) if tree.stopped_by else ()
    return Standing(tree, now, situation(tree, now, balances))


def stopped(db: Database, now: datetime, accounts: Accounts) -> list[Standing]:
    """The trees whose latest check was not allowed or that have failed, the latest to stop first."""
    # A runner that waits keeps checking, so the order goes by the first of its refused checks, which stays put.
    rows = db.query(f"""
        SELECT tree FROM trees WHERE (stopped_by IS NOT NULL AND state != 'closed') OR ({FAILED_TREES})
        ORDER BY coalesce((SELECT min(at) FROM decisions WHERE tree = trees.tree AND seq > coalesce(
            (SELECT max(seq) FROM decisions WHERE tree = trees.tree AND decision = 'ALLOW'), 0)),
            last_at) DESC, tree""")
    return [standing(tree, now, accounts) for tree in load_trees(db, [row["tree"] for row in rows]).values()]
