"""What the ledger does by itself for members: it keeps their daily cap, passes on grants, and closes idle runs."""

from collections.abc import Callable
from datetime import datetime
from pathlib import Path

from ledger.common.errors import Damaged, TooNew
from ledger.config.settings import load_settings
from ledger.engine.append import record
from ledger.engine.boundary import Caller
from ledger.engine.caps import change_cap
from ledger.rules.access.first_use import idle_from, raise_owed
from ledger.rules.access.guards import DEFAULT_MAX_COST
from ledger.rules.budget.commands import Close
from ledger.rules.budget.state import Tree
from ledger.rules.caps.asks import granted_to
from ledger.rules.caps.decide import members_cap_change
from ledger.store.batch import Batch, writing
from ledger.store.log import StoredLog
from ledger.store.repository import Repository
from ledger.system.environment import host_name

Clock = Callable[[], datetime]


def keep_members_cap(log: StoredLog, trees: Repository, project: Path, clock: Clock) -> None:
    """Before a member's tree starts."""
    cost = load_settings(project).budget_settings(DEFAULT_MAX_COST).most.cost
    if change := members_cap_change(trees.caps.current().accounts, cost):
        change_cap(log, trees, change, _ledger(), clock)


def pass_on_grants(batch: Batch, tree: Tree, now: datetime) -> Tree:
    """Before a check, since nothing lists a member's sessions when the grant is made."""
    owed = raise_owed(tree, granted_to(batch.caps.accounts, tree.owner, now))
    return record(batch, tree.name, owed, _ledger(), now) if owed else tree


class IdleRuns:
    """It loads a tree only when that may have become idle."""

    def __init__(self, log: StoredLog, trees: Repository, clock: Clock) -> None:
        self._log, self._trees, self._clock = log, trees, clock
        self._due: dict[str, datetime | None] = {}

    def close(self) -> None:
        listed, now = self._trees.directory.visible_to(None), self._clock()
        watched = [tree.name for tree in listed if tree.owner.first_use and not tree.is_closed]
        self._due = {name: self._due.get(name, now) for name in watched}
        for name in [name for name, due in self._due.items() if due and due <= now]:
            try:
                self._due[name] = self._close_if_idle(name)
            except (Damaged, TooNew):  # reports say so, and the others must still close
                self._due[name] = None

    def _close_if_idle(self, name: str) -> datetime | None:
        """Gives the time to look again, if it stays open."""
        due = idle_from(tree) if (tree := self._trees.find_tree(name)) else None
        if due and due <= self._clock():
            with writing(self._log, self._trees) as batch:
                due = idle_from(tree) if (tree := batch.tree(name).tree) else None  # a call may have come since
                if due and due <= (now := self._clock()):
                    record(batch, name, Close(run=name, outcome="idle"), _ledger(), now)
                    return None
        return due


def _ledger() -> Caller:
    return Caller("runtab", host_name())
