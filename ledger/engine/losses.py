"""The ledger's side of lost history: a client that has seen more, and holds that were lost."""

from collections.abc import Iterable
from datetime import datetime

from ledger.engine.append import record
from ledger.engine.boundary import Caller, Head, Request
from ledger.rules.access.roles import may
from ledger.rules.budget import commands as c
from ledger.rules.budget.events import CheckDecided
from ledger.rules.budget.holds import seq_of
from ledger.store.batch import Batch
from ledger.store.log import StoredEvent, StoredLog, line_of
from ledger.store.losses import LOSS, era_of, loss_row, stated_in


class Losses:
    """What one commit knows of lost history. `rows` has the last of each stream of losses that it needs."""

    def __init__(self, log: StoredLog, batch: Batch, rows: dict[str, StoredEvent]) -> None:
        self._log, self._batch, self._rows = log, batch, rows
        self._saw_more: set[tuple[str, str]] = set()

    def era(self, root: str) -> str:
        return era_of(self._rows, root)

    def judge(self, root: str, request: Request, head: Head, now: datetime) -> bool:
        """Flags the tree if it lacks what the client saw. That takes the right to spend in it, which can do as much."""
        who, snapshot = request.who, self._batch.tree(root)
        if not (snapshot.tree and may(who.token, "spend", own=True)):
            return False
        if not head.seq or head.hash == snapshot.hash or head.hash == self._log.hash_at(root, head.seq):
            return True
        self._saw_more.add((root, who.writer))
        if not self._batch.first_under_key(root, root, key := f"lost-{head.hash}"):
            why = f"a client saw seq {head.seq} of a history that the store has lost, as after a restore"
            record(self._batch, root, c.Spend(run=root, unknown_cost=True, why=why, key=key), who, now)
            if not any(row.originator_id == LOSS + root for row in self._batch.rows):
                self._rows[LOSS + root] = loss_row(self._log, LOSS + root, root, self._batch.tree(root).hash)
                self._batch.rows.append(self._rows[LOSS + root])
        return True

    def may_be_reissued(self, root: str, who: Caller) -> bool:
        """With no statement, the store went on unaware until this client came, and gave out the same ids again."""
        return (root, who.writer) in self._saw_more and LOSS not in self._rows

    def counted(self, spend: c.Spend, root: str | None, who: Caller) -> c.Spend:
        """A spend whose hold was lost counts without it. The gateway's counts in the statement if its run was too."""
        tree = self._batch.tree(root).tree if root else None
        if not spend.hold:
            return spend
        unheld = {"hold": None, "so_far": False}
        if tree and spend.hold in tree.holds:
            return spend.model_copy(update=unheld) if self.may_be_reissued(tree.name, who) else spend
        if tree and spend.run in tree.runs:
            is_lost = self.era(tree.name) and not self._was_issued(tree.name, spend.hold)
            return spend.model_copy(update=unheld) if is_lost else spend
        statement = stated_in(self._rows) if who.role and not who.token else None
        return spend.model_copy(update=unheld | {"run": tree.name if tree else statement}) if statement else spend

    def _was_issued(self, root: str, hold: str) -> bool:
        row = self._log.row(root, seq) if 0 < (seq := seq_of(hold)) <= self._batch.tree(root).seq else None
        return row is not None and isinstance(event := line_of(row).record.data, CheckDecided) and event.hold == hold


def involves_holds(commands: Iterable[c.Command]) -> bool:
    return any(each.wants_hold if type(each) is c.Check else getattr(each, "hold", None) for each in commands)
