"""What the log holds. Names, fields and defaults are a stored format: add to them, and change nothing."""

from datetime import datetime
from decimal import Decimal
from typing import Annotated, Any, ClassVar, Generic, Literal, NamedTuple, TypeVar

from pydantic import AfterValidator, AwareDatetime, BeforeValidator, Field, StrictInt

from ledger.common.calendar import comparable
from ledger.common.models import KEYED, Dollars, Model, Name, Text, stored_as
from ledger.common.money import ZERO, at_most_of
from ledger.rules.budget import commands
from ledger.rules.budget.balances import Balance, Balances
from ledger.rules.budget.calls import Call, Charge, Extent, OwnTotal, Price, SessionCost, no_price, price_name
from ledger.rules.budget.freeze import Freeze
from ledger.rules.budget.gaps import Gap
from ledger.rules.budget.limits import BudgetSettings, Limit, Limits
from ledger.rules.budget.quota import QuotaReading
from ledger.rules.policy.rules import Hit, Policy, Verdict

SCHEMA_VERSION = "1.0"
EVENTS: dict[str, type["Event"]] = {}


class Event(Model):
    type: ClassVar[str]

    def __init_subclass__(cls) -> None:
        if "type" in vars(cls):
            EVENTS[cls.type] = cls


class CommandEvent(Event):
    """A command's first event. It has all that the decision depended on, so replay needs nothing else."""

    command: commands.Command
    inputs: Any = stored_as("given", None)


E = TypeVar("E", bound=Event, covariant=True)


class Record(Model, Generic[E]):
    """An event in its place in a tree's history. `clock` is the writer's own time, where that is far behind `at`."""

    type: str
    schema_version: Literal["1.0"]
    rules_version: int
    tree: str
    run: str
    seq: int
    at: AwareDatetime
    clock: AwareDatetime | None = None
    writer: str
    role: str | None = None  # of the token that `writer` names
    inside_agent: bool = False
    data: E
    prev: str

    @property
    def when(self) -> datetime:
        """For a calendar. `at` is for durations, and stays ahead once one clock has been."""
        return self.clock or self.at


class Part(NamedTuple):
    """A share of the budget, known by repo and spec. `tasks` is `None` until it has a plan."""

    number: int
    limits: Limits
    repo: str | None = None
    spec: str | None = None
    tasks: int | None = None
    criteria: int | None = None
    done: int = 0


PROJECT = "project"  # the label that the hook and `exec` give unasked
FirstUse = Literal["session", "job"]


class Owner(NamedTuple):
    """Whose a tree is: who started its root, and the root's repo and labels.

    `chosen` names the labels whose values the run chose, as its token let it. `first_use` is the kind of a member's
    tree that started by itself. Such a tree closes by itself too, and waits for nobody.
    """

    user: str
    repo: str | None = None
    labels: dict[str, str] = {}
    is_token: bool = False
    is_member: bool = False
    chosen: tuple[str, ...] = ()
    first_use: FirstUse | None = None


class StartInputs(Model):
    """What the settings and the policy file said when a tree started."""

    settings: BudgetSettings = stored_as("terms")
    policy: Policy
    labels: dict[str, str] = Field(default_factory=dict)
    owner: Annotated[Owner, KEYED] | None = None  # under the service
    quota: int | None = None


MOST_FOLLOWED = 2000
TaskId = Annotated[str, Field(max_length=16)]
TaskIds = Annotated[tuple[TaskId, ...], Field(max_length=MOST_FOLLOWED)]


class PlanSource(NamedTuple):
    host: Name
    path: Text
    machine: Name | None = None
    is_agents_own: bool = False


class PlanCounts(Model):
    """What a plan's files counted to, and what their reader had to say of them.

    A followed plan also has its `source`, and a short hash for each task. It has no tasks while it cannot be counted.
    """

    tasks: commands.Items
    criteria: commands.Items
    done: commands.Items
    notes: tuple[Text, ...] = Field(default=(), max_length=20)
    source: Annotated[PlanSource, KEYED] | None = None
    open: TaskIds = ()
    others: TaskIds = ()  # done, or optional
    unended: TaskId | None = None  # the one on the last line, if that has no line break
    next: Name | None = None  # the title of the first that is open


def _from_words(gap: object) -> object:
    """Formats 1 and 2 have only the words."""
    return Gap("", gap, gap) if isinstance(gap, str) else gap


def _adds_cost(gap: Gap) -> Gap:
    if gap.margin and gap.margin < 0:
        raise ValueError("a margin should be 0 or more")
    return gap


StoredGap = Annotated[Gap, BeforeValidator(_from_words), AfterValidator(_adds_cost), KEYED]


class Reading(Model):
    """What one look at a transcript found that the tree did not know. Any gap makes it incomplete."""

    host: str
    machine: str | None = Field(default=None, description="An id that outlasts the host's name.")
    path: str
    calls: tuple[Annotated[Call, KEYED], ...] = ()
    totals: dict[str, Dollars] = Field(default_factory=dict, description="What a session's own total proves it cost.")
    own_totals: dict[str, Annotated[OwnTotal, KEYED]] = Field(default_factory=dict)
    subagents: dict[str, str] = Field(default_factory=dict, description="The type of each that is new, by its id.")
    gaps: tuple[StoredGap, ...] = ()
    extents: dict[str, Annotated[Extent, KEYED]] = Field(
        default_factory=dict, description="Of the gaps that one session has, by their text."
    )
    deleted: bool = Field(default=False, description="Every gap is a file that is not there.")
    finished: bool = Field(default=False, description="The files show that the session has ended.")
    user: str | None = Field(default=None, description="The OS user who read it, unless a file was forbidden to them.")

    @property
    def source(self) -> str:
        return source_of(self.host, self.path)


def source_of(host: str, path: str) -> str:
    return f"{host}:{path}"


class Unpriced(Model):
    """Why a call has no price that the settings could supply, and what the part of it that has one costs."""

    cause: str
    at_least: Dollars = ZERO


RecordedInputs = dict[str, Price] | StartInputs | PlanCounts | Policy | Price | Unpriced | Reading | Balances | None


class RunStarted(CommandEvent):
    type = "run.started"
    command: commands.Start
    inputs: StartInputs | None = stored_as("given", None)
    part: Annotated[Part, KEYED] | None = None
    limits: Annotated[Limits, KEYED] | None = None


class ShipStarted(CommandEvent):
    type = "ship.started"
    command: commands.Ship


class PartAdded(Event):
    type = "part.added"
    part: Annotated[Part, KEYED]


class PlanChecked(CommandEvent):
    type = "plan.checked"
    command: commands.Plan
    inputs: PlanCounts | None = stored_as("given", None)
    part: Annotated[Part, KEYED]


class ProgressRecorded(CommandEvent):
    type = "progress.recorded"
    command: commands.Progress
    inputs: PlanCounts | None = stored_as("given", None)
    part: Annotated[Part, KEYED]


class RaiseRequested(CommandEvent):
    type = "raise.requested"
    command: commands.Raise


class LimitRaised(Event):
    type = "limit.raised"
    limit: Limit
    from_: StrictInt | Dollars = stored_as("from")
    to: StrictInt | Dollars | None
    reason: str


class SpendRecorded(CommandEvent):
    """`cost` is `None` where it is not known, and `floor` is then the least that it is.

    It may be more by `margin`, or by any amount if that is `None`. `reserved` is how much of its hold stays held.
    A plain spend has no `charges` or `sessions`. `call` is the id that it went under, and its whole cost.
    """

    type = "spend.recorded"
    command: commands.Spend
    inputs: Annotated[Price | Unpriced, KEYED] | None = stored_as("given", None)
    cost: Dollars | None
    floor: Dollars = ZERO
    margin: Dollars | None = None
    reserved: Dollars = ZERO
    tokens: int = 0
    call: tuple[str, Dollars] | None = None
    in_full: bool = False  # the gateway saw it paid for, so nothing that a client reported can stand in for it
    final: bool = False  # and it saw the call's last counts
    charges: tuple[Annotated[Charge, KEYED], ...] = ()
    sessions: dict[str, Annotated[SessionCost, KEYED]] = Field(default_factory=dict)

    @property
    def at_least(self) -> Decimal:
        return self.floor if self.cost is None else self.cost

    @property
    def at_most(self) -> Decimal | None:
        return at_most_of(self.floor, [self.margin]) if self.cost is None else self.cost

    @property
    def unpriced(self) -> str | None:
        """The model whose price the settings could supply."""
        spend = self.command
        has_none = spend.needs_price and self.inputs is None
        return price_name(spend.model or "", spend.tier or "", spend.provider) if has_none else None

    @property
    def why_unknown(self) -> str:
        if isinstance(self.inputs, Unpriced):
            return self.inputs.cause
        if isinstance(self.inputs, Price) and not self.command.unknown_cost:
            return "some of its tokens are of no stated kind"
        return no_price(self.unpriced) if self.unpriced else self.command.why or "the cost was not reported"


class TranscriptRead(CommandEvent):
    """`gaps` are those that raise a flag: the reading's own, less those resolved, and each model without a price."""

    type = "transcript.read"
    command: commands.Read
    inputs: Reading = stored_as("given")
    charges: tuple[Annotated[Charge, KEYED], ...] = ()
    sessions: dict[str, Annotated[SessionCost, KEYED]] = Field(default_factory=dict)
    gaps: tuple[str, ...] = ()

    @property
    def cost(self) -> Decimal:
        return sum((charge.cost for charge in self.charges), ZERO)

    @property
    def at_most(self) -> Decimal | None:
        margins = {gap.text: gap.margin for gap in self.inputs.gaps}
        return at_most_of(self.cost, map(margins.get, self.gaps))

    @property
    def tokens(self) -> int:
        return sum(charge.tokens for charge in self.charges)


class QuotaSeen(CommandEvent):
    type = "quota.seen"
    command: commands.Quota


class Correction(Model):
    """One call or spend, which stood at `was`. `net` is how much of its new `cost` no other tree has counted."""

    key: str
    seq: int
    run: str
    unit: str | None = None
    provider: str | None = None
    source: str | None = None  # the transcript that showed it
    was: Dollars
    cost: Dollars
    net: Dollars
    counted_by: str | None = None
    was_known: bool = True
    is_known: bool = True
    margin: Dollars | None = None
    charges: tuple[Annotated[Charge, KEYED], ...]

    @property
    def change(self) -> Decimal:
        """To a total across trees."""
        return sum((charge.net for charge in self.charges), ZERO)


class CostCorrected(CommandEvent):
    """`inputs` are the new prices, by the `key` of what they are for."""

    type = "cost.corrected"
    command: commands.Correct | commands.RepriceTree
    inputs: dict[str, Annotated[Price, KEYED]] | None = stored_as("given", None)
    corrections: tuple[Correction, ...]
    sessions: dict[str, Annotated[SessionCost, KEYED]] = Field(default_factory=dict)

    @property
    def charges(self) -> tuple[Charge, ...]:
        return tuple(charge for each in self.corrections for charge in each.charges)


Urgency = Literal["room", "half", "most", "last"]


class Mark(NamedTuple):
    """Where a limit or a cap stood when a model was told of it. Minutes are counted in seconds."""

    name: str
    urgency: Urgency
    bound: Decimal
    used: Decimal
    left: Decimal
    resets: datetime | None = None


class Note(NamedTuple):
    """Words for a model. `marks` are all that it has been told, with this note."""

    urgency: Urgency
    text: str
    marks: tuple[Annotated[Mark, KEYED], ...]


class CheckDecided(CommandEvent):
    type = "check.decided"
    command: commands.Check
    inputs: tuple[Annotated[Balance, KEYED], ...] | None = stored_as("given", None)
    policy: str
    decision: Verdict
    hits: tuple[Annotated[Hit, KEYED], ...] = ()
    grace: bool = False
    hold: str | None = None
    held: Dollars | None = None  # of a check that holds as much as fits
    reserves: bool = False  # the hold stays held if its cost is never known
    note: Annotated[Note, KEYED] | None = None
    freeze: Freeze | None = None  # an input, like the balances
    quota: tuple[Annotated[QuotaReading, KEYED], ...] = ()  # the readings that stood
    notify: tuple[str, ...] = ()  # the rules with `notify` that hit the tree for the first time

    @property
    def notices(self) -> list[Hit]:
        return [hit for hit in self.hits if hit.rule_id in self.notify]

    @property
    def amount_held(self) -> Decimal | None:
        if not (self.hold and self.command.hold):
            return None
        return self.command.estimate_cost if self.held is None else self.held


class GraceGranted(Event):
    type = "grace.granted"
    ceilings: Annotated[Limits, KEYED]


class HoldReleased(CommandEvent):
    type = "hold.released"
    command: commands.Release


class RuleApproved(CommandEvent):
    type = "rule.approved"
    command: commands.Approve


class CheckAttested(CommandEvent):
    type = "check.attested"
    command: commands.Attest


class PolicyApplied(CommandEvent):
    type = "policy.applied"
    command: commands.ApplyPolicy
    inputs: Policy = stored_as("given")


class RunPaused(CommandEvent):
    type = "run.paused"
    command: commands.Pause


class RunClosed(CommandEvent):
    type = "run.closed"
    command: commands.Close
    expired: tuple[str, ...] = ()  # the holds that end with the run


def charges_of(record: Record[Event]) -> list[Charge]:
    """What the event adds to its tree, each part with the time at which it was spent. That is never in the future."""
    return charges_at(record.data, record.when)


def charges_at(event: Event, recorded: datetime) -> list[Charge]:
    if type(event) is SpendRecorded:
        at = event.command.at
        if not event.charges:
            return [Charge(event.command.model, event.at_least, event.tokens, min(at or recorded, recorded))]
        return [
            charge._replace(at=min(comparable(at or charge.at or recorded), recorded), in_full=event.in_full)
            for charge in event.charges
        ]
    if type(event) is TranscriptRead:
        return [charge._replace(at=min(charge.at or recorded, recorded)) for charge in event.charges]
    return list(event.charges) if type(event) is CostCorrected else []
