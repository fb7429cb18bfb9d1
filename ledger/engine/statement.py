"""An admin's statement of what a restore lost."""

from datetime import datetime
from decimal import localcontext
from pathlib import Path

from pydantic import Field

from ledger.common.errors import InvalidInput, Refused
from ledger.common.models import Model, Money, Name, Text
from ledger.common.money import EXACT
from ledger.engine.append import record
from ledger.engine.boundary import Caller, Request
from ledger.engine.inputs import steps_for
from ledger.rules.access.guards import member_of
from ledger.rules.budget import commands as c
from ledger.rules.budget.events import Owner, StartInputs
from ledger.rules.caps.accounts import Accounts, covering
from ledger.store.batch import writing
from ledger.store.log import StoredLog
from ledger.store.losses import LOSS, loss_row
from ledger.store.repository import Repository
from ledger.store.tokens import whole_keyring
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
    by: Name | None = Field(default=None, description=c.Asked.model_fields["by"].description)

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
    keys = (token for token in whole_keyring(log, now).all_unrevoked() if token.user == loss.user)
    whose = next(filter(None, map(member_of, keys)), Owner(loss.user or who.user, None, {}))
    owner = whose._replace(repo=loss.repo or whose.repo, labels=inputs.labels | whose.labels | start.label)
    why = f"a restore lost what was spent: {loss.reason}" if loss.unknown_cost else None
    spend = c.Spend(run=loss.run or name, by=loss.by, cost=loss.cost, unknown_cost=loss.unknown_cost, why=why)
    with localcontext(EXACT), writing(log, trees) as batch:
        _require_whose(loss, batch.caps.accounts)
        record(batch, name, start, who, now, inputs.model_copy(update={"owner": owner}))
        payer = record(batch, trees.require_root(loss.run) if loss.run else name, spend, who, now)
        record(batch, name, c.Close(run=name, by=loss.by, outcome="lost in a restore"), who, now)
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
