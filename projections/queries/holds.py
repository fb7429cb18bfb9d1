"""The live holds that take up room under a limit or a cap."""

from datetime import datetime
from typing import NamedTuple

from sqlite_utils import Database

from ledger.rules.budget.state import Hold
from ledger.rules.caps.accounts import SHARED, Accounts, covering
from ledger.views.caps import CapView
from projections.projector import each_tree


class LiveHold(NamedTuple):
    tree: str
    id: str
    hold: Hold
    until: datetime
    caps: dict[str, str]

    @property
    def is_gateways(self) -> bool:
        """Its call may still be under way, so only the gateway settles it."""
        return self.hold.is_relayed

    def is_under(self, cap: CapView) -> bool:
        return self.caps.get(cap.name) == (cap.value or SHARED)


def live_holds(db: Database, now: datetime, accounts: Accounts) -> list[LiveHold]:
    """The largest first."""
    holding = [name for (name,) in db.execute("SELECT tree FROM trees WHERE held_nanos > 0 ORDER BY tree")]
    found = [
        LiveHold(tree.name, id_, hold, hold.expires - tree.skew, covering(accounts, tree.owner))
        for tree in each_tree(db, holding)
        for id_, hold in tree.holds.at(tree.time_at(now)).live.items()
        if hold.amount
    ]
    return sorted(found, key=lambda each: -each.hold.amount)
