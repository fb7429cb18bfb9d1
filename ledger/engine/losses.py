"""The ledger's side of lost history: an admin's statement, a client that has seen more, and holds that were lost."""

from collections.abc import Iterable
from datetime import datetime
from decimal import localcontext
from pathlib import Path

from eventsourcing.persistence import StoredEvent
from pydantic import Field

from ledger.access.roles import may
from ledger.budget import commands as c
from ledger.budget.decide import decide
from ledger.budget.events import CheckDecided, Owner, RecordedInputs, StartInputs
from ledger.budget.holds import seq_of
from ledger.budget.state import Tree
from ledger.caps.accounts import Accounts, covering
from ledger.common.errors import InvalidInput, Refused
from ledger.common.models import Model, Money, Name, Text
from ledger.common.money import EXACT
from ledger.engine.boundary import Caller, Head, Request
from ledger.engine.inputs import steps_for
from ledger.store.batch import Batch, writing
from ledger.store.log import StoredLog, line_of
from ledger.store.losses import LOSS, era_of, loss_row, stated_in
from ledger.store.repository import Repository
from ledger.views.answers import View


class StateLoss(Model):
    """Say what was spent in the history that a restore lost, so that the service goes on."""

    cost: Money | None = Field(default=None, description="US dollars that were spent, and that the store now lacks.")
    unknown_cost: bool = Field(default=False, description="Something was spent, but the amount is not known.")
    reason: Text = Field(description="What happened, for the record.")
    run: Name | None = Field(default=None, description="Count it in this run, under its limits and its caps.")
    label: c.Labels = Field(default={}, description="Count it under the caps that cover this NAME=VALUE.")
    repo: Name | None = Field(default=None, description="Count it under the caps that cover this repo.")
    user: Name | None = Field(default=None, description="Count it in the allowance of this user or runner's token.")
    by: Name | None = c.Asked.model_fields["by"]

    def check_input(self) -> None:
        if (self.cost is not None) == self.unknown_cost:
            raise InvalidInput("give either cost or unknown_cost")
        if self.run and (self.label or self.repo or self.user):
            raise InvalidInput("a run has its own labels, repo and user; give either run or those")


class LossStated(View):
    """`run` has the statement. `caps` are those under which the money counts."""

    ok: bool = True
    run: str
    caps: list[str]


def state_loss(
    log: StoredLog, trees: Repository, loss: StateLoss, who: Caller, project: Path, now: datetime
) -> LossStated:
    """The statement is a run of its own. No route leads here, since a token may be one whose revocation was lost."""
    name = f"lost-{now:%Y%m%d-%H%M%S-%f}"
    start = c.Start(run=name, by=loss.by, repo=loss.repo, label=loss.label | {"lost": loss.reason})
    inputs = steps_for(Request(start, who), None, project, now)[0].inputs
    assert isinstance(inputs, StartInputs)
    owner = Owner(loss.user or who.user, loss.repo, inputs.labels | start.label)
    why = f"a restore lost what was spent: {loss.reason}" if loss.unknown_cost else None
    spend = c.Spend(run=loss.run or name, by=loss.by, cost=loss.cost, unknown_cost=loss.unknown_cost, why=why)
    with localcontext(EXACT), writing(log, trees) as batch:
        _require_whose(loss, batch.caps.accounts)
        _record(batch, name, start, who, now, inputs.model_copy(update={"owner": owner}))
        payer = _record(batch, trees.require_root(loss.run) if loss.run else name, spend, who, now)
        _record(batch, name, c.Close(run=name, by=loss.by, outcome="lost in a restore"), who, now)
        batch.rows.append(loss_row(log, LOSS, name, batch.tree(name).hash))
        return LossStated(run=name, caps=sorted(covering(batch.caps.accounts, payer.owner)))


def _require_whose(loss: StateLoss, accounts: Accounts) -> None:
    """Or the money would pass by every cap that is only some runs'."""
    narrow = sorted(name for name, each in accounts.items() if each.cap.labels or each.cap.repo or each.cap.each)
    if narrow and loss.cost != 0 and not (loss.run or loss.label or loss.repo or loss.user):
        raise Refused(
            f"some caps go by whose money it was ({', '.join(narrow)}); say so with --run, or with --label, --repo "
            "and --user, in one command for each share"
        )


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
            _record(self._batch, root, c.Spend(run=root, unknown_cost=True, why=why, key=key), who, now)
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


def _record(
    batch: Batch, root: str, command: c.Command, who: Caller, now: datetime, inputs: RecordedInputs = None
) -> Tree:
    tree = batch.tree(root).tree
    at, behind = (tree.time_at(now), now if tree.is_far_ahead_of(now) else None) if tree else (now, None)
    tree = batch.add(root, command, decide(tree, command, at, inputs), who.stamp(command.run, at, command, behind))
    assert tree
    return tree
