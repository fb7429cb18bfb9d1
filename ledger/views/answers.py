"""What a command answers. An answer is a view of the command's first event, so a retry gets the same one."""

from collections.abc import Sequence
from datetime import datetime
from typing import Annotated, Any, Self, get_args

from pydantic import BeforeValidator, ConfigDict, Field

from ledger.common.models import Difference, Dollars, Model
from ledger.common.money import ZERO
from ledger.rules.budget import events as e
from ledger.rules.budget.balances import Balance
from ledger.rules.budget.state import Tree
from ledger.rules.policy.rules import Hit, Mode, Verdict, decision_of, message_of
from ledger.views.descriptions import is_out_of_money, verdict_text
from ledger.views.plan_notes import plan_notes

# A newer service may have more verdicts, and none of them lets a run go on.
KnownVerdict = Annotated[Verdict, BeforeValidator(lambda verdict: verdict if verdict in _VERDICTS else "BLOCK")]
_VERDICTS = get_args(Verdict)


class View(Model):
    """JSON keys are attributes, and items too, which is the way to a key such as `from`."""

    model_config = ConfigDict(extra="ignore")  # a newer service may answer with more keys

    def __getitem__(self, key: str) -> Any:
        return getattr(self, "from_" if key == "from" else key)


class Receipt(View):
    ok: bool = True
    run: str
    seq: int
    repeat: bool = False


class Counted(Receipt):
    """The part's plan, after a `plan` or a `progress`. `notes` say what the counts do not."""

    tasks: int
    criteria: int
    done: int
    notes: list[str] = Field(default=[])


class Spent(Receipt):
    """`cost` is what the command added, or `None` if that is not known; `unknown` then says why."""

    cost: Dollars | None
    at_least: Dollars
    at_most: Dollars | None
    tokens: int
    unknown: list[str]


class Corrected(Receipt):
    """`change` is what that does to totals across runs, which leave out a call that another tree counted first."""

    was: Dollars
    cost: Dollars
    change: Difference
    counted_by: str | None = None


class RepricedRun(View):
    run: str
    calls: int
    was: Dollars
    was_known: bool
    cost: Dollars
    change: Difference

    @classmethod
    def of(cls, run: str, made: Sequence[e.Correction]) -> Self:
        sums = {name: sum((getattr(each, name) for each in made), ZERO) for name in ("was", "cost", "change")}
        return cls(run=run, calls=len(made), was_known=all(each.was_known for each in made), **sums)


class Repriced(View):
    """`matched` counts the model's calls in that time, and `unpriced` those for which the settings have no price."""

    ok: bool = True
    dry_run: bool
    matched: int
    unpriced: int
    runs: list[RepricedRun]


class Explanation(View):
    rule_id: str
    verdict: KnownVerdict
    mode: Mode | str
    message: str
    values: dict[str, bool | int | str | None]


class BalanceView(View):
    name: str
    value: str | None
    amount: Dollars
    at_least: Dollars
    held: Dollars
    reserved: Dollars
    resets: datetime

    @property
    def balance(self) -> Balance:
        return Balance(self.name, self.amount, self.at_least, self.resets, self.held, self.value, self.reserved)


class Decision(Receipt):
    decision: KnownVerdict
    would_decision: KnownVerdict
    rules: list[str]
    message: str
    grace: bool
    hold: str | None
    held: Dollars | None
    hits: list[Explanation]
    caps: list[BalanceView]
    remaining: Dollars | None = None  # before its own hold, for the first answer to a check that holds what fits
    note: str | None = None  # for the model of the check's listener

    @property
    def allowed(self) -> bool:
        return self.decision == "ALLOW"

    @property
    def words(self) -> str:
        """The message, for people."""
        hits = tuple(Hit(hit.rule_id, hit.verdict, hit.message) for hit in self.hits if hit.mode == "enforce")
        return verdict_text(hits) if any(map(is_out_of_money, hits)) else self.message

    def __bool__(self) -> bool:
        # `if run.check():` must not wave a blocked run through.
        return self.allowed


def answer(event: e.CommandEvent, seq: int, repeat: bool = False, tree: Tree | None = None) -> Receipt:
    """Only a plan's warning of its size needs the `tree`, as the command left it."""
    receipt: dict[str, Any] = {"run": event.command.run, "seq": seq, "repeat": repeat}
    if type(event) is e.SpendRecorded:
        unknown = [event.why_unknown] if event.cost is None else []
        return Spent(
            **receipt,
            cost=event.cost,
            at_least=event.at_least,
            at_most=event.at_most,
            tokens=event.tokens,
            unknown=unknown,
        )
    if type(event) is e.CheckDecided:
        return Decision(
            **receipt,
            decision=event.decision,
            would_decision=decision_of(event.hits, shadow=True),
            rules=list(dict.fromkeys(hit.rule_id for hit in event.hits)),
            message=message_of(event.hits),
            grace=event.grace,
            hold=event.hold,
            held=event.amount_held,
            hits=[Explanation(**hit._replace(values=hit.values or {})._asdict()) for hit in event.hits],
            caps=[BalanceView(**balance._asdict()) for balance in event.inputs or ()],
            note=event.note.text if event.note else None,
        )
    if isinstance(event, e.TranscriptRead):
        cost = None if event.gaps else event.cost
        return Spent(
            **receipt,
            cost=cost,
            at_least=event.cost,
            at_most=event.at_most,
            tokens=event.tokens,
            unknown=list(event.gaps),
        )
    if isinstance(event, e.CostCorrected):
        (made,) = event.corrections
        return Corrected(**receipt, was=made.was, cost=made.cost, change=made.change, counted_by=made.counted_by)
    if isinstance(event, e.PlanChecked | e.ProgressRecorded):
        part = event.part
        receipt["notes"] = plan_notes(event, tree)
        return Counted(**receipt, tasks=part.tasks or 0, criteria=part.criteria or 0, done=part.done)
    return Receipt(**receipt)
