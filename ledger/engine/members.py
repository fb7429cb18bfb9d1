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
from ledger.rules.budget.events import RunClosed, RunStarted
from ledger.rules.budget.state import Tree
from ledger.rules.caps.asks import granted_to
from ledger.rules.caps.decide import members_cap_change
from ledger.store.batch import Batch, writing
from ledger.store.log import PAGE, TREE, StoredLog, text_of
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
    """It follows the log's starts and closes, and loads a tree only when that may have become idle."""

    def __init__(self, log: StoredLog, trees: Repository, clock: Clock) -> None:
        self._log, self._trees, self._clock = log, trees, clock
        self._position, self._due = 0, dict[str, datetime]()

    def close(self) -> None:
        self._follow()
        for name in [name for name, due in self._due.items() if due <= self._clock()]:
            try:
                due = self._close_if_idle(name)
            except (Damaged, TooNew):  # reports say so, and the others must still close
                due = None
            if due:
                self._due[name] = due
            else:
                del self._due[name]

    def _follow(self) -> None:
        select, last = self._log.database.recorder.select_notifications, self._log.last_position()
        if last < self._position:  # the store was restored
            self._position = 0
        while self._position < last:
            rows = select(self._position + 1, PAGE, last, [RunStarted.type, RunClosed.type])
            for row in rows:
                name = str(row.originator_id).removeprefix(TREE)
                if row.topic == RunClosed.type:
                    self._due.pop(name, None)
                elif b'"first_use"' in text_of(row):
                    self._due[name] = self._clock()
            self._position = rows[-1].id if len(rows) == PAGE else last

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
