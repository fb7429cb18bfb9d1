"""How a tree stands now: what a person needs to know to let it go on."""

from dataclasses import dataclass
from datetime import datetime

from sqlite_utils import Database

from ledger.budget.balances import Balances
from ledger.budget.check import judge
from ledger.budget.limits import Amount
from ledger.budget.state import Tree
from ledger.caps.accounts import Accounts, balances_of, covering
from ledger.policy.rules import decision_of, message_of
from ledger.views.advice import remedies
from ledger.views.status import status
from projections.projector import load_trees
from projections.reports.document import Share, Total, share
from projections.reports.fleet import spent


@dataclass(frozen=True)
class Standing:
    tree: Tree
    now: datetime
    balances: Balances = ()
    why: str | None = None  # the check that stopped it would be refused again, for this reason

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
        """Done, and planned."""
        planned = [part for part in self.tree.parts if part.tasks is not None]
        return (sum(part.done for part in planned), sum(part.tasks or 0 for part in planned)) if planned else None

    @property
    def reviews(self) -> dict[str, bool | None]:
        """`None` for a mandatory check that has no result yet."""
        return dict.fromkeys(self.tree.required) | self.tree.passed

    @property
    def steps(self) -> list[str]:
        return remedies(self.tree, self.now, self.balances) if self.why else []


def standing(tree: Tree, now: datetime, accounts: Accounts) -> Standing:
    if not tree.stopped_by or tree.phase == "closed":
        return Standing(tree, now)
    balances = balances_of(accounts, covering(accounts, tree.owner), now)
    hits = judge(tree, tree.stopped_by.command, tree.time_at(now), tree.policy, balances).hits
    return Standing(tree, now, balances, None if decision_of(hits) == "ALLOW" else message_of(hits))


def stopped(db: Database, now: datetime, accounts: Accounts) -> list[Standing]:
    """The trees whose latest check was not allowed, the latest to stop first."""
    # A runner that waits keeps checking, so the order goes by the first of its refused checks, which stays put.
    rows = db.query("""
        SELECT tree FROM trees WHERE stopped_by IS NOT NULL AND state != 'closed'
        ORDER BY (SELECT min(at) FROM decisions WHERE tree = trees.tree AND seq > coalesce(
            (SELECT max(seq) FROM decisions WHERE tree = trees.tree AND decision = 'ALLOW'), 0)) DESC, tree""")
    return [standing(tree, now, accounts) for tree in load_trees(db, [row["tree"] for row in rows]).values()]
