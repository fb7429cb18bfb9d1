"""All that a rule can read. Paths, their lint and their documentation are generated from these models."""

from datetime import timedelta
from decimal import Decimal
from math import ceil
from typing import Annotated, Literal

from msgspec import Meta, Struct
from msgspec.structs import replace

from ledger.common.money import ZERO

Stage = Literal["work", "verify", "land"]
Bounds = tuple[Decimal | None, int | None, int | None, int | None, int | None, int | None]

# `seen` narrows a field to what a rule can meet: a used-up limit answers AG-BUD-001 before any rule runs.
# Invocations and reruns are not narrowed, because a check made while underway passes at exactly the limit.
_PERCENT = Meta(ge=0, le=100)
Share = Annotated[int, _PERCENT]
ShareBelowAll = Annotated[int, _PERCENT, Meta(extra={"seen": (0, 99)})]
Whole = Annotated[int, Meta(ge=0)]
SomeLeft = Annotated[int, Meta(ge=0, extra={"seen": (1, None)})]


def _doc(meaning: str) -> Meta:
    return Meta(description=meaning)


class BudgetFacts(Struct, frozen=True):
    money_pct_used: Annotated[ShareBelowAll | None, _doc("Percent of the cost bound that is counted, truncated")]
    seconds_pct_used: Annotated[ShareBelowAll | None, _doc("Percent of the minutes used, truncated")]
    invocations_pct_used: Annotated[Share | None, _doc("Percent of the invocations used, truncated")]
    reruns_pct_used: Annotated[Share | None, _doc("Percent of the reruns used, truncated")]
    steps_pct_used: Annotated[ShareBelowAll | None, _doc("Percent of the steps used, truncated")]
    tokens_pct_used: Annotated[ShareBelowAll | None, _doc("Percent of the tokens used, truncated")]
    money_remaining_cents: Annotated[SomeLeft | None, _doc("The cost bound less what is counted, rounded up")]
    seconds_remaining: Annotated[SomeLeft | None, _doc("Seconds left, rounded up")]
    invocations_remaining: Annotated[Whole | None, _doc("Invocations left")]
    reruns_remaining: Annotated[Whole | None, _doc("Reruns left")]
    steps_remaining: Annotated[SomeLeft | None, _doc("Steps left")]
    tokens_remaining: Annotated[SomeLeft | None, _doc("Tokens left")]
    money_overrun: Annotated[
        bool | None,
        _doc("A known estimate is more than the bound less `counted` and the holds. A hold must fit beside `at_least`"),
    ]
    money_at_least_pct_used: Annotated[Share | None, _doc("As money_pct_used, with the calls of incomplete readings")]
    money_known: Annotated[bool, _doc("No unknown cost stands")]


class CapFacts(Struct, frozen=True):
    money_pct_used: Annotated[ShareBelowAll | None, _doc("Percent used of the fullest cap that covers the tree")]
    money_remaining_cents: Annotated[SomeLeft | None, _doc("The least that any such cap has left, rounded up")]


class PaceFacts(Struct, frozen=True):
    money_last_hour_cents: Annotated[Whole, _doc("The least that the tree spent in the last 60 minutes, rounded up")]
    cache_misses: Annotated[Whole, _doc("How many of the tree's latest large calls in a row read no cache")]


class PlanFacts(Struct, frozen=True):
    tasks_pct_done: Annotated[Share | None, _doc("Percent of the planned tasks that are done, truncated")]
    money_pct_since_progress: Annotated[Share | None, _doc("Percent of the bound spent since a task was last done")]


class QuotaFacts(Struct, frozen=True):
    five_hour_pct_used: Annotated[Share | None, _doc("Percent used of a subscription's five hours; null if not seen")]
    week_pct_used: Annotated[Share | None, _doc("Percent used of a subscription's week; null if not seen")]


class Derived(Struct, frozen=True):
    budget: BudgetFacts
    cap: CapFacts = CapFacts(None, None)
    pace: PaceFacts = PaceFacts(0, 0)
    plan: PlanFacts = PlanFacts(None, None)
    quota: QuotaFacts = QuotaFacts(None, None)


class CostEstimate(Struct, frozen=True):
    money_cents: Annotated[Whole, _doc("The check's estimated cost, rounded up; 0 if it gave none")]
    tokens: Annotated[Whole, _doc("The check's estimated tokens; 0 if it gave none")]
    known: Annotated[bool, _doc("False if the check said that it cannot estimate")]


class ContextFacts(Struct, frozen=True):
    cost_estimate: CostEstimate
    stage: Annotated[Stage, _doc("The check's stage")]
    unit: Annotated[str | None, _doc("The check's unit of work")]
    tool: Annotated[str | None, _doc("The tool about to run")]
    runner: Annotated[str | None, _doc("The unattended runner that asks: claude-code, exec or pydantic-ai")]
    model: Annotated[str | None, _doc("The model about to be called, or else that of the tree's latest call")]


class RunFacts(Struct, frozen=True):
    labels: Annotated[dict[str, str], _doc("A label of the run that asks, or of its nearest ancestor with that label")]


class Facts(Struct, frozen=True):
    derived: Derived
    context: ContextFacts
    run: RunFacts


class Usage(Struct, frozen=True, gc=False):
    """What a tree has used, at a time."""

    counted: Decimal
    time: timedelta
    invocations: int
    reruns: int
    steps: int
    tokens: int
    at_least: Decimal
    held: Decimal
    known: bool

    @property
    def all_counted(self) -> "Usage":
        """As if the least that the unknown costs can be were counted too."""
        return replace(self, counted=self.at_least)


def compute_derived(bounds: Bounds, usage: Usage, estimate: Decimal | None) -> BudgetFacts:
    """`estimate` is `None` where it is not known, and a bound where it is uncapped."""
    cost, minutes, invocations, reruns, steps, tokens = bounds
    micros, used_micros = minutes and minutes * 60_000_000, usage.time // _MICROSECOND
    return BudgetFacts(
        money_pct_used=_percent(usage.counted, cost),
        seconds_pct_used=_percent(used_micros, micros),
        invocations_pct_used=_percent(usage.invocations, invocations),
        reruns_pct_used=_percent(usage.reruns, reruns),
        steps_pct_used=_percent(usage.steps, steps),
        tokens_pct_used=_percent(usage.tokens, tokens),
        money_remaining_cents=max(0, ceil((cost - usage.counted) * 100)) if cost else None,
        seconds_remaining=_left(used_micros // 1_000_000, minutes and minutes * 60),
        invocations_remaining=_left(usage.invocations, invocations),
        reruns_remaining=_left(usage.reruns, reruns),
        steps_remaining=_left(usage.steps, steps),
        tokens_remaining=_left(usage.tokens, tokens),
        money_overrun=overruns(estimate, cost, usage),
        money_at_least_pct_used=_percent(usage.at_least, cost),
        money_known=usage.known,
    )


def plan_facts(done: int, tasks: int, since_progress: Decimal, bound: Decimal | None) -> PlanFacts:
    """With no plan, progress cannot be told."""
    return PlanFacts(_percent(done, tasks), _percent(since_progress, bound) if tasks else None)


def overruns(estimate: Decimal | None, bound: Decimal | None, usage: Usage) -> bool | None:
    if not bound:
        return None
    return estimate is not None and estimate > max(ZERO, bound - usage.counted - usage.held)


_MICROSECOND = timedelta(microseconds=1)


def _percent(used: Decimal | int, bound: Decimal | int | None) -> int | None:
    if not bound:
        return None
    return 100 if used >= bound else int(used * 100 // bound)


def _left(used: int, bound: int | None) -> int | None:
    if not bound:
        return None
    return 0 if used >= bound else bound - used
