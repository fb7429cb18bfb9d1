"""What the log holds. Names, fields and defaults are a stored format: add to them, and change nothing."""

from decimal import Decimal
from typing import Annotated, Any, ClassVar, Generic, Literal, NamedTuple, TypeVar

from pydantic import AwareDatetime, Field, StrictInt

from ledger.budget import commands
from ledger.budget.calls import NO_PRICE, Call, Charge, Price
from ledger.budget.limits import Limit, Limits, Terms
from ledger.money import ZERO
from ledger.policy.rules import Hit, Policy, Verdict
from ledger.values import KEYED, Dollars, Model

SCHEMA_VERSION = "1.0"
EVENTS: dict[str, type["Event"]] = {}


class Event(Model):
    type: ClassVar[str]

    def __init_subclass__(cls) -> None:
        if "type" in vars(cls):
            EVENTS[cls.type] = cls


class Head(Event):
    """A command's first event. It has all that the decision depended on, so replay needs nothing else."""

    command: commands.Command
    given: Any = None


E = TypeVar("E", bound=Event, covariant=True)


class Record(Model, Generic[E]):
    """An event in its place in a tree's history."""

    type: str
    schema_version: Literal["1.0"]
    rules_version: int
    tree: str
    run: str
    seq: int
    at: AwareDatetime
    writer: str
    data: E
    prev: str


class Part(NamedTuple):
    """A share of the budget, known by repo and spec. `tasks` is `None` until it has a plan."""

    number: int
    limits: Limits
    repo: str | None = None
    spec: str | None = None
    tasks: int | None = None
    criteria: int | None = None
    done: int = 0


class Charter(Model):
    """What the settings and the policy file said when a tree started."""

    terms: Terms
    policy: Policy


class Checklist(Model):
    """What a Markdown plan counted to."""

    tasks: commands.Items
    criteria: commands.Items
    done: commands.Items


class Reading(Model):
    """What one look at a transcript found that the tree did not know. Any gap makes it incomplete."""

    host: str
    path: str
    calls: tuple[Annotated[Call, KEYED], ...] = ()
    totals: dict[str, Dollars] = Field(default={}, description="What a session's own total proves it cost.")
    gaps: tuple[str, ...] = ()

    @property
    def source(self) -> str:
        return source_of(self.host, self.path)


def source_of(host: str, path: str) -> str:
    return f"{host}:{path}"


Given = Charter | Checklist | Policy | Price | Reading | None


class RunStarted(Head):
    type = "run.started"
    command: commands.Start
    given: Charter | None = None
    part: Annotated[Part, KEYED] | None = None
    limits: Annotated[Limits, KEYED] | None = None


class ShipStarted(Head):
    type = "ship.started"
    command: commands.Ship


class PartAdded(Event):
    type = "part.added"
    part: Annotated[Part, KEYED]


class PlanChecked(Head):
    type = "plan.checked"
    command: commands.Plan
    given: Checklist | None = None
    part: Annotated[Part, KEYED]


class ProgressRecorded(Head):
    type = "progress.recorded"
    command: commands.Progress
    given: Checklist | None = None
    part: Annotated[Part, KEYED]


class RaiseRequested(Head):
    type = "raise.requested"
    command: commands.Raise


class LimitRaised(Event):
    type = "limit.raised"
    limit: Limit
    from_: StrictInt | Dollars = Field(validation_alias="from", serialization_alias="from")
    to: StrictInt | Dollars | None
    reason: str


class SpendRecorded(Head):
    """`cost` is `None` where it is not known."""

    type = "spend.recorded"
    command: commands.Spend
    given: Annotated[Price, KEYED] | None = None
    cost: Dollars | None
    tokens: int = 0

    @property
    def why_unknown(self) -> str:
        return f"{NO_PRICE}{self.command.model}" if self.command.needs_price else "the cost was not reported"


class TranscriptRead(Head):
    """`gaps` are those that raise a flag: the reading's own, less those resolved, and each model without a price."""

    type = "transcript.read"
    command: commands.Read
    given: Reading
    charges: tuple[Annotated[Charge, KEYED], ...] = ()
    gaps: tuple[str, ...] = ()

    @property
    def cost(self) -> Decimal:
        return sum((charge.cost for charge in self.charges), ZERO)

    @property
    def tokens(self) -> int:
        return sum(charge.tokens for charge in self.charges)


class CheckDecided(Head):
    type = "check.decided"
    command: commands.Check
    policy: str
    decision: Verdict
    hits: tuple[Annotated[Hit, KEYED], ...] = ()
    grace: bool = False
    hold: str | None = None


class GraceGranted(Event):
    type = "grace.granted"
    ceilings: Annotated[Limits, KEYED]


class HoldReleased(Head):
    type = "hold.released"
    command: commands.Release


class RuleApproved(Head):
    type = "rule.approved"
    command: commands.Approve


class CheckAttested(Head):
    type = "check.attested"
    command: commands.Attest


class PolicyApplied(Head):
    type = "policy.applied"
    command: commands.ApplyPolicy
    given: Policy


class RunPaused(Head):
    type = "run.paused"
    command: commands.Pause


class RunClosed(Head):
    type = "run.closed"
    command: commands.Close
