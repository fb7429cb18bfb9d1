"""What a runner can ask. The command line, `runtab append` and the Python API all build these models.

They are also stored, without their defaults. So a field's type may only widen, and its default never changes.
"""

from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import Annotated, ClassVar, Literal, Self, TypeVar

from pydantic import AfterValidator, AwareDatetime, BeforeValidator, Field, PlainSerializer, PlainValidator

from ledger.common.errors import InvalidInput
from ledger.common.models import Count, Model, Money, Name, PathText, Text, validate
from ledger.rules.budget.call_ids import CallId
from ledger.rules.budget.calls import Call, ObservedCall, Price, Tokens
from ledger.rules.budget.limits import LIMITS, Amount, Limit
from ledger.rules.budget.quota import QuotaReading, Window
from ledger.rules.policy.fields import Stage

Items = Annotated[Count, Field(le=1_000_000)]
Seconds = Annotated[Count, Field(ge=1, le=366 * 86_400)]
MOST_REPEATS = 1000
NO_TOKENS = Tokens()
GATEWAY = "gateway"  # the runner of the gateway's checks
CLEARED = "cleared"  # the outcome of a session that its user has left for a new one
AGENTS_OWN = "agent"  # in place of a plan's file


def _listed(value: object) -> object:
    return [value] if isinstance(value, str) else value


def _pairs(value: object) -> object:
    items = _listed(value)
    if not isinstance(items, list | tuple):
        return value
    if not all(isinstance(item, str) and "=" in item for item in items):
        raise ValueError("expected NAME=VALUE")
    return dict(item.split("=", 1) for item in items)


def _time(value: object) -> datetime:
    try:
        moment = datetime.fromisoformat(str(value).strip()).astimezone(UTC)
        if 2000 <= moment.year < 9000:
            return moment
    except (ValueError, OverflowError):
        pass
    raise ValueError("expected a time such as 2026-12-24T23:00:00Z")


def _end(value: object) -> object:
    """A date lasts to its end."""
    with suppress(ValueError, OverflowError):
        value = str(date.fromisoformat(str(value)) + timedelta(days=1))
    return value


def _percent(value: object) -> int:
    text = str(value).strip().removesuffix("%").rstrip()
    if not (len(text) <= 3 and text.isdecimal() and int(text) <= 100):
        raise ValueError("expected a whole percentage from 0 to 100, such as 80")
    return int(text)


WholePercent = Annotated[int, BeforeValidator(_percent)]
Time = Annotated[AwareDatetime, BeforeValidator(_time)]
EndTime = Annotated[Time, BeforeValidator(_end)]
Counts = Annotated[dict[Name, Count], Field(max_length=MOST_REPEATS), BeforeValidator(_pairs)]
Names = Annotated[tuple[Name, ...], Field(max_length=MOST_REPEATS), BeforeValidator(_listed)]
Labels = Annotated[dict[Name, Text], Field(max_length=MOST_REPEATS), BeforeValidator(_pairs)]


class Asked(Model):
    """What every command has, whether it is for a run or a cap."""

    op: ClassVar[str]
    by: Name | None = Field(
        default=None, description="Who asks. Recorded beside the OS user and host; not authenticated."
    )
    key: Name | None = Field(default=None, description="Makes a retry safe: the same key gets the first answer again.")


class Command(Asked):
    run: Name


class Ruling(Command):
    """What a person decides about a run. Two who saw the same state must not both act on it."""

    seen: Count | None = Field(
        default=None, description="The seq of the status that you saw. Refuse if someone has decided since."
    )


class LimitValues(Model):
    cost: Money | None = Field(default=None, description="Limit in US dollars; 0 is uncapped, here and below.")
    minutes: Count | None = Field(default=None, description="Limit on running time.")
    invocations: Count | None = Field(default=None, description="Limit on starts of an agent.")
    reruns: Count | None = Field(default=None, description="Limit on CI reruns.")
    steps: Count | None = Field(default=None, description="Limit on steps, such as tool calls.")
    tokens: Count | None = Field(default=None, description="Limit on tokens of every kind.")

    def limit_values(self) -> dict[Limit, Amount]:
        return {name: value for name in LIMITS if (value := getattr(self, name)) is not None}


class PartCommand(Command):
    spec: Name | None = Field(default=None, description="The spec of the part.")
    repo: Name | None = Field(default=None, description="The repo of the part.")


class Start(LimitValues, PartCommand):
    """Start a run: a new tree with its own budget, or a child that spends from its parent's."""

    op = "start"
    parent: Name | None = Field(default=None, description="Join this run's tree.")
    require: Names = Field(default=(), description="A mandatory check that must be attested before landing.")
    label: Labels = Field(default={}, description="NAME=VALUE, for policies and reports.")
    policy: Text | None = Field(
        default=None, description="A policy file. Default: .runtab/policy.yaml, if there is one."
    )
    plan: PathText | None = Field(
        default=None, description="Follow this plan file or spec's folder, or with `agent` the agent's own task list."
    )
    max_cost: Money | None = Field(default=None, description="The most that plans may raise the cost limit to.")
    quota: WholePercent | None = Field(
        default=None, description="Stop once the subscription's weekly window is this full; 0 is uncapped."
    )

    def check_input(self) -> None:
        if self.max_cost and self.cost is not None and not 0 < self.cost <= self.max_cost:
            raise InvalidInput("cost fixes the limit, and is above max_cost; give only max_cost")


class Ship(Command):
    """Add a placeholder part, at the floors, for each repo that has no part."""

    op = "ship"
    repo: Names = Field(min_length=1, description="A repo that the ship touches.")


class Plan(PartCommand):
    """Record a plan's size, which raises its part to the formula."""

    op = "plan"
    tasks: Items | None = Field(default=None, description="How many tasks the plan has.")
    criteria: Items | None = Field(default=None, description="Its active criteria. Default: the file's, or 0.")
    file: Text | None = Field(default=None, description="Count both from this plan file or spec's folder.")
    criteria_file: Text | None = Field(default=None, description="With file: count the criteria from this spec.")
    follow: bool = Field(default=False, description="With file: every later check records what has changed in it.")

    def check_input(self) -> None:
        if self.follow and (self.file is None or self.criteria_file or self.criteria is not None):
            raise InvalidInput("follow needs file, and takes the criteria from it")
        if (self.tasks is None) == (self.file is None):
            raise InvalidInput("give either tasks and criteria, or file")
        if self.criteria_file and (self.file is None or self.criteria is not None):
            raise InvalidInput("criteria_file goes with file, in place of criteria")


class Progress(PartCommand):
    """Record how many of a plan's tasks are done now."""

    op = "progress"
    done: Items | None = Field(default=None, description="How many tasks are done.")
    file: Text | None = Field(default=None, description="Count the done tasks of this plan or spec's folder.")

    def check_input(self) -> None:
        if (self.done is None) == (self.file is None):
            raise InvalidInput("give either done or file")


class Spend(Command):
    """Record what was spent. Spending is a fact: it is recorded past a limit and after a close too."""

    op = "spend"
    cost: Money | None = Field(default=None, description="US dollars.")
    unknown_cost: bool = Field(default=False, description="Something was spent, but the amount is not known.")
    at_least: Money | None = Field(default=None, description="The least that an unknown or priced cost came to.")
    at_most: Money | None = Field(default=None, description="The most that it came to, if the cost is unknown.")
    why: Text | None = Field(default=None, description="What happened, if the cost is unknown.")
    model: Name | None = Field(
        default=None, description="The model. Without a cost, its price and the tokens give one."
    )
    deployment: bool = Field(
        default=False, description="The model may be only a deployment's name, so the settings must give its price."
    )
    provider: Annotated[Name, AfterValidator(str.lower)] | None = Field(
        default=None, description="Who bills it, such as openrouter, or free. Default: told from the model's name."
    )
    input_tokens: Count | None = Field(default=None, description="Uncached input tokens.")
    output_tokens: Count | None = Field(default=None, description="Output tokens, reasoning included.")
    cache_read_tokens: Count | None = Field(default=None, description="Input tokens read from the cache.")
    cache_write_tokens: Count | None = Field(default=None, description="Input tokens written to the cache.")
    cache_write_1h_tokens: Count | None = Field(default=None, description="Those written for an hour, counted apart.")
    web_searches: Count | None = Field(default=None, description="Searches that the provider ran.")
    detail: Counts = Field(
        default_factory=dict, description="A dearer kind among the counts, such as input_audio_tokens=500."
    )
    tier: Name | None = Field(default=None, description="The service tier, such as priority. Default: standard.")
    us_only: bool = Field(default=False, description="The call was kept in the US, which costs more.")
    call_id: Name | None = Field(
        default=None, description="The response's id. It counts once, here or in a transcript."
    )
    session: Name | None = Field(default=None, description="The agent session whose own total includes this call.")
    subagent: Name | None = Field(default=None, description="The id of that session's subagent that made the call.")
    agent_type: Name | None = Field(default=None, description="The kind of subagent that spent it, for reports.")
    at: Time | None = Field(default=None, description="When it was spent (local, if it has no offset). Default: now.")
    tokens: Count | None = Field(default=None, description="Tokens of every kind, in all. Alone, they add no cost.")
    steps: Count | None = Field(default=None, description="Steps used.")
    invocations: Count | None = Field(default=None, description="Invocations used.")
    reruns: Count | None = Field(default=None, description="Reruns used.")
    unit: Name | None = Field(default=None, description="The unit of work, for reports.")
    hold: Name | None = Field(default=None, description="The hold that this spend settles.")
    so_far: bool = Field(default=False, description="The call goes on: lower its hold by this much, and renew it.")
    resolves: Count | None = Field(default=None, description="The seq of an unknown cost whose missing amount this is.")
    total_of: Name | None = Field(
        default=None,
        description="The cost is this agent session's running total: only what is not yet recorded counts.",
    )

    @property
    def kinds(self) -> tuple[int | None, ...]:
        writes = self.cache_write_tokens, self.cache_write_1h_tokens
        return self.input_tokens, self.output_tokens, self.cache_read_tokens, *writes, self.web_searches

    @property
    def used(self) -> Tokens:
        kinds = self.kinds
        return Tokens(*[count or 0 for count in kinds]) if any(kinds) else NO_TOKENS

    @property
    def needs_price(self) -> bool:
        """An unknown cost is priced too, for its floor, if it says that it has one."""
        wanted = not self.unknown_cost or self.at_least is not None
        return self.cost is None and self.model is not None and wanted

    def as_observed(self, at: datetime) -> ObservedCall:
        call = self.model or "", at.isoformat(), self.used
        return ObservedCall(*call, self.tier or "", self.us_only, self.detail or None)

    def as_call(self, call_id: CallId, price: object, amount: Decimal) -> Call:
        used, rates = self.used, price if isinstance(price, Price) else None
        if rates is None:  # tokens of no stated kind
            used = used._replace(input=used.input + max(0, (self.tokens or 0) - used.total))
        return Call(call_id, self.session or "", self.model or "", used, rates, self.tier or "", None, amount)

    def check_input(self) -> None:
        if self.call_id and (self.total_of or self.resolves is not None):
            raise InvalidInput("call_id cannot go with total_of or resolves")
        if self.so_far and not self.hold:
            raise InvalidInput("so_far needs hold")
        if self.session and not self.call_id:
            raise InvalidInput("session needs call_id")
        for name in ("at_least", "at_most", "why"):
            if getattr(self, name) is not None and (self.cost is not None or not (self.unknown_cost or self.model)):
                raise InvalidInput(f"{name} goes with unknown_cost, or with a model and its tokens")
        if self.at_most is not None and self.at_most < (self.at_least or 0):
            raise InvalidInput("at_most is less than at_least")
        if self.cost is not None:
            if self.unknown_cost:
                raise InvalidInput("give either cost or unknown_cost")
        elif self.total_of:
            raise InvalidInput("total_of needs cost")
        elif not self.unknown_cost:
            if (self.model is not None) != any(count is not None for count in self.kinds):
                raise InvalidInput(
                    "to price a spend, give both model and its input_tokens, output_tokens or cache tokens"
                )
            counts = self.tokens, self.steps, self.invocations, self.reruns
            if not self.model and (self.hold or self.resolves is not None or all(n is None for n in counts)):
                raise InvalidInput("say what was spent: cost, unknown_cost, or model with its tokens")


class Read(Command):
    """Attach a transcript, or a folder of them, and read it now. Every later check reads it again."""

    op = "read"
    transcript: PathText = Field(description="An agent's transcript, or a folder of them.")
    unit: Name | None = Field(default=None, description="The unit of work, for reports.")
    finished: bool = Field(default=False, description="The session has ended: its cost stays known if it is deleted.")


class Quota(Command):
    """Record how full a subscription's window is. The fullest reading stands until its reset."""

    op = "quota"
    window: Window = Field(description="Which window.")
    used: WholePercent = Field(description="How full it is.")
    resets: Time = Field(description="When it resets (local, if it has no offset).")

    @classmethod
    def of(cls, run: str, reading: QuotaReading) -> Self:
        return cls(run=run, **reading._asdict())

    @property
    def reading(self) -> QuotaReading:
        return QuotaReading(self.window, self.used, self.resets)


class Check(Command):
    """Ask whether the run may go on. Exits 0 if so, 3 if it is blocked, 4 if it needs approval."""

    op = "check"
    stage: Stage = Field(default="work", description="What comes next. Only verify can get the grace.")
    unit: Name | None = Field(default=None, description="The unit of work, for policies.")
    task: Name | None = Field(default=None, description="The task that the run works on from now, for reports.")
    tool: Name | None = Field(default=None, description="The tool about to run, for policies.")
    model: Name | None = Field(default=None, description="The model about to be called, for policies.")
    runner: Name | None = Field(default=None, description="The unattended runner that asks.")
    underway: bool = Field(default=False, description="Asked from inside an invocation that was already admitted.")
    estimate_cost: Money | None = Field(default=None, description="What the next action should cost, in US dollars.")
    estimate_tokens: Count | None = Field(default=None, description="How many tokens it should use.")
    estimate_unknown: bool = Field(default=False, description="Its cost cannot be estimated.")
    count: Literal["step", "invocation", "rerun"] | None = Field(
        default=None, description="If allowed, use one of these."
    )
    hold: bool = Field(default=False, description="If allowed, reserve the estimated cost.")
    bounded: bool = Field(default=False, description="It can cost no more than is held, so an unknown cost is a range.")
    hold_seconds: Seconds = Field(
        default=900, description="Seconds until an unsettled hold becomes an unknown cost. Default: 900."
    )
    least_cost: Money | None = Field(
        default=None, description="Hold as much of the estimate as fits, but at least this, whatever the policy says."
    )
    least_while_busy: Money | None = Field(
        default=None, description="If other holds leave less than this, record nothing and refuse for now."
    )
    whole_only: bool = Field(
        default=False, description="If only money keeps the whole estimate out, record nothing and refuse for now."
    )
    unpriced: Name | None = Field(
        default=None, description="Record that the gateway refused a call because this model has no price."
    )
    lease_seconds: Seconds | None = Field(
        default=None, description="If allowed, hold $0 for this long: work that never reports is then an unknown cost."
    )
    renew: Name | None = Field(default=None, description="Make this lease last for lease_seconds from now.")
    listener: Name | None = Field(default=None, description="The agent session that gets a note, if one is due.")
    subagent: Name | None = Field(default=None, description="With listener: the subagent of that session that asks.")
    explain: bool = Field(default=False, exclude=True, description="Show each rule that hit, with the values it read.")

    def check_input(self) -> None:
        if self.hold and (self.estimate_cost is None or self.estimate_unknown):
            raise InvalidInput("hold needs a known estimate_cost")
        if self.least_cost is not None and not (self.hold and self.least_cost <= (self.estimate_cost or 0)):
            raise InvalidInput("least_cost needs hold, and is at most estimate_cost")
        if self.bounded and not self.hold:
            raise InvalidInput("bounded needs hold")
        if self.least_while_busy is not None and self.least_cost is None:
            raise InvalidInput("least_while_busy needs least_cost")
        if self.whole_only and self.least_cost is None:
            raise InvalidInput("whole_only needs least_cost")
        if self.unpriced and not self.is_relayed:
            raise InvalidInput("unpriced is only for the gateway's checks")
        if self.hold and self.lease_seconds:
            raise InvalidInput("give either hold or lease_seconds")
        if self.subagent and not self.listener:
            raise InvalidInput("subagent needs listener")
        if self.renew and not self.lease_seconds:
            raise InvalidInput("renew needs lease_seconds")

    @property
    def known_estimate(self) -> Decimal | None:
        """The least that must fit."""
        if self.least_cost is not None:
            return self.least_cost
        return None if self.estimate_unknown else self.estimate_cost

    @property
    def is_relayed(self) -> bool:
        """It is for one model call, and whoever asks will see that call's answer from the provider."""
        return self.runner == GATEWAY

    @property
    def wants_hold(self) -> bool:
        return self.hold or bool(self.lease_seconds and not self.renew)


class Release(Command):
    """Free a hold on which nothing was spent."""

    op = "release"
    hold: Name = Field(description="The id that the check answered.")


class Raise(LimitValues, Ruling):
    """Raise limits of the run's tree. No limit is ever lowered."""

    op = "raise"
    quota: WholePercent | None = Field(default=None, description="How full the subscription's weekly window may get.")
    reason: Text = Field(description="Why, for the record.")

    def check_input(self) -> None:
        if not self.limit_values() and self.quota is None:
            raise InvalidInput(f"give at least one of {', '.join(LIMITS)}, quota")


class Correct(Ruling):
    """Say what a spend really cost. The difference is a new entry, dated with the spend."""

    op = "correct"
    seq: Count = Field(description="The spend's number, in the first column of `runtab history RUN`.")
    cost: Money = Field(description="What it really cost, in US dollars.")
    reason: Text = Field(description="Why, for the record.")


class Reprice(Model):
    """Price recorded calls again from today's settings. A cost that was stated or corrected stays as it is."""

    op: ClassVar[str] = "reprice"
    model: Name = Field(description="The model, as reports name it.")
    since: Time | None = Field(default=None, description="Only calls from this date or time on.")
    until: EndTime | None = Field(default=None, description="Only calls up to this time, or to the end of this date.")
    reason: Text = Field(description="Why, for the record.")
    dry_run: bool = Field(default=False, description="Show what would change, and record nothing.")
    by: Name | None = Field(default=None, description=Asked.model_fields["by"].description)


class RepriceTree(Command):
    """What `reprice` comes to in one tree. Only the ledger gives it."""

    op = "reprice_tree"
    model: Name
    reason: Text


class Approve(Ruling):
    """Approve a REQUIRE_APPROVAL rule for the whole tree."""

    op = "approve"
    rule: Name = Field(description="The rule's id.")
    reason: Text | None = Field(default=None, description="Why, for the record.")


class Attest(Command):
    """Record the result of a mandatory check."""

    op = "attest"
    name: Name = Field(description="The check, as named by start --require.")
    result: Literal["pass", "fail", "pending"] = Field(
        description="Its result. The latest one counts. `pending` makes it mandatory, with no result yet."
    )


class ApplyPolicy(Command):
    """Put a policy file in force for the run's tree."""

    op = "policy_apply"
    policy: Text | None = Field(
        default=None, description="A policy file. Default: .runtab/policy.yaml, if there is one."
    )


class Pause(Command):
    """Stop the tree's clock until the next allowed check."""

    op = "pause"
    outcome: Text | None = Field(default=None, description="How the work so far ended, such as verified.")
    reason: Text | None = Field(
        default=None, description="What went wrong, if the outcome is `failed`. The run then waits for a person."
    )


class Close(Ruling):
    """Close the tree. Late spending is still recorded."""

    op = "close"
    outcome: Text | None = Field(default=None, description="How it ended, such as landed.")


def _seq_or_time(value: object) -> int | datetime:
    text = str(value).strip()
    try:
        return int(text) if text.isdecimal() else datetime.fromisoformat(text).astimezone(UTC)
    except (ValueError, OverflowError):
        raise ValueError("expected a seq, or a time such as 2026-12-24T23:00:00Z") from None


class StatusQuery(Model):
    """Show the limits, totals, parts, changes and unknown costs of the run's tree, now or at an earlier point."""

    op: ClassVar[str] = "status"
    run: Name
    at: Annotated[int | datetime, PlainValidator(_seq_or_time), PlainSerializer(str, when_used="json")] | None = Field(
        default=None, description="A seq, or an ISO time (local, if it has no offset)."
    )


COMMANDS: dict[str, type[Command]] = {
    kind.op: kind
    for kind in (
        *(Start, Ship, Plan, Progress, Spend, Read, Quota, Check),
        *(Release, Raise, Correct, Approve, Attest, ApplyPolicy, Pause, Close),
    )
}

M = TypeVar("M", bound=Model)


def parse(kind: type[M], options: Mapping[str, object]) -> M:
    """An option that is null is left out. But tokens at a null cost, as answers spell an unknown one, were not free."""
    given = {
        name: value for name, value in options.items() if value is not None or name not in kind.__pydantic_fields__
    }
    if kind is Spend and options.get("cost", 0) is None and given.get("tokens") and "model" not in given:
        given["unknown_cost"] = True
    return validate(kind, given)
