"""A run tree, as the fold of its events. Nothing here is ever changed in place."""

from collections.abc import ItemsView, Iterator, ValuesView
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Literal, NamedTuple

from msgspec import Struct, field
from msgspec.structs import replace

from ledger.common.layered import Layered
from ledger.common.money import ZERO, at_most_of
from ledger.rules.budget.audience import Audience
from ledger.rules.budget.calls import CallIndex, Extent, no_price
from ledger.rules.budget.events import CheckDecided, Owner, Part, PlanCounts
from ledger.rules.budget.gaps import Gap
from ledger.rules.budget.limits import Amount, BudgetSettings, Limit, Limits
from ledger.rules.budget.pace import Pace
from ledger.rules.budget.quota import QuotaReadings, standing
from ledger.rules.policy.rules import Policy

Phase = Literal["open", "paused", "escalated", "closed"]
CLOCK_TOLERANCE = timedelta(minutes=5)


class Member(NamedTuple):
    """A run of the tree. `part` is its own, or else its nearest ancestor's."""

    parent: str | None
    part: int
    owns_part: bool
    labels: dict[str, str]
    shipped: bool = False


class Change(NamedTuple):
    seq: int
    limit: Limit
    old: Amount
    new: Amount | None
    reason: str


class Ruled(NamedTuple):
    """`what` follows the writer's name in a sentence."""

    seq: int
    writer: str
    what: str


class Grace(NamedTuple):
    seq: int
    ceilings: Limits


class FollowedPlan(NamedTuple):
    run: str
    seen: PlanCounts  # the latest reading
    attached_at: int
    first: Limits  # the part's, once it was attached
    open: tuple[str, ...] = ()  # the tasks that are open, with those that were deleted while they were
    done: frozenset[str] = frozenset()  # every task that it has had as done or optional

    def newly_done(self, seen: PlanCounts | None) -> int:
        return len({*self.open} & {*(seen.others if seen else ())} - self.done)


class Hold(Struct, frozen=True):
    seq: int
    run: str
    unit: str | None
    amount: Decimal
    made: datetime
    expires: datetime
    writer: str
    is_relayed: bool  # as in `Check`
    is_lease: bool = False  # it holds no money, and only stands for work that has yet to report
    lasts: timedelta = timedelta()
    calls: dict[str, str] = {}  # the ids that its spends so far gave, and those that they went under
    bounded: bool = False  # its work can cost no more than `amount`
    reserves: bool = False  # it stays held once it has expired
    shown: frozenset[str] = frozenset()  # the calls that transcripts have shown meanwhile, and that it could be for

    def has_expired(self, now: datetime) -> bool:
        return now >= self.expires

    @property
    def why_unknown(self) -> str:
        return "the invocation never reported its cost" if self.is_lease else "the hold expired unsettled"

    @property
    def reserved(self) -> Decimal:
        return self.amount if self.reserves else ZERO

    def flag(self, hold_id: str) -> "Flag":
        """Once it has expired."""
        flag = Flag(self.seq, self.run, self.unit, f"hold {hold_id}", self.why_unknown, hold=hold_id)
        return flag._replace(margin=self.amount if self.bounded else None, reserved=self.reserved)


class Holds(Struct, frozen=True):
    """The unsettled holds by id. Those that had expired by the latest event are apart, so a check need not see them."""

    live: dict[str, Hold] = {}
    expired: Layered[Hold] = Layered()
    reserved: Decimal = ZERO  # by the expired ones

    def at(self, now: datetime) -> "Holds":
        for hold in self.live.values():
            if hold.has_expired(now):
                return self._expiring(now)
        return self

    def _expiring(self, now: datetime) -> "Holds":
        due = {key: hold for key, hold in self.live.items() if hold.has_expired(now)}
        live = {key: hold for key, hold in self.live.items() if key not in due}
        return Holds(live, self.expired | due, sum((hold.reserved for hold in due.values()), self.reserved))

    def including(self, hold_id: str, hold: Hold) -> "Holds":
        return self._with_live(self.live | {hold_id: hold}, hold_id)

    def without(self, hold_id: str) -> "Holds":
        live = dict(self.live)
        live.pop(hold_id, None)
        return self._with_live(live, hold_id)

    def _with_live(self, live: dict[str, Hold], unexpired: str) -> "Holds":
        if (hold := self.expired.get(unexpired)) is None:
            return Holds(live, self.expired, self.reserved)
        return Holds(live, self.expired.without(unexpired), self.reserved - hold.reserved)

    def get(self, hold_id: str) -> Hold | None:
        return self.live.get(hold_id) or self.expired.get(hold_id)

    def __getitem__(self, hold_id: str) -> Hold:
        return self.live.get(hold_id) or self.expired[hold_id]

    def __contains__(self, hold_id: object) -> bool:
        return hold_id in self.live or hold_id in self.expired

    def __len__(self) -> int:
        return len(self.live) + len(self.expired)

    def __iter__(self) -> Iterator[str]:
        return iter(self._all())

    def __eq__(self, other: object) -> bool:
        return self._all() == (other._all() if isinstance(other, Holds) else other)

    def values(self) -> ValuesView[Hold]:
        return self._all().values()

    def items(self) -> ItemsView[str, Hold]:
        return self._all().items()

    def _all(self) -> dict[str, Hold]:
        return dict(sorted([*self.expired.items(), *self.live.items()], key=lambda item: item[1].seq))


class Flag(NamedTuple):
    """A reason why the cost is not known, raised by the event at `seq`."""

    seq: int
    run: str
    unit: str | None
    source: str
    reason: str
    unpriced: str | None = None  # the price that would clear it
    hold: str | None = None  # the hold whose settling would
    extent: Extent | None = None
    floor: Decimal = ZERO  # of an unknown spend
    gateway_of: str | None = None  # the writer whose gateway recorded it
    margin: Decimal | None = None  # how much more it may be, if anything bounds that
    reserved: Decimal = ZERO  # what stays held for it


def spend_source(seq: int) -> str:
    return f"spend at seq {seq}"


class Transcript(Struct, frozen=True):
    host: str
    path: str
    run: str
    unit: str | None = None
    user: str | None = None
    machine: str | None = None
    attached_at: int = 0
    read_at: int = 0
    flagged_at: int = 0
    finished: bool = False
    gaps: tuple[Gap, ...] = ()
    extents: dict[str, Extent] = {}  # by the text of a gap, or the name of a missing price
    resolved_gaps: tuple[tuple[str, str], ...] = ()  # their keys
    resolved_words: dict[str, bool] = {}  # of those that had no kind, and whether calls have followed
    unpriced: tuple[str, ...] = ()  # ids of calls
    missing_prices: tuple[str, ...] = ()
    pending: Decimal = ZERO  # the cost of calls that only incomplete readings have shown

    @property
    def is_whole(self) -> bool:
        return not (self.gaps or self.missing_prices)

    def flags(self) -> list[Flag]:
        flag = Flag(self.flagged_at, self.run, self.unit, self.path, "")
        unpriced = [
            flag._replace(reason=no_price(name), unpriced=name, extent=self.extents.get(name))
            for name in self.missing_prices
        ]
        gaps = [flag._replace(reason=g.text, extent=self.extents.get(g.text), margin=g.margin) for g in self.gaps]
        return [*gaps, *unpriced]


class Tree(Struct, frozen=True):
    name: str
    seq: int
    at: datetime
    settings: BudgetSettings
    policy: Policy
    limits: Limits
    pinned: tuple[Limit, ...]  # set by an option, so parts no longer move them
    running_since: datetime | None
    owner: Owner
    skew: timedelta = timedelta()  # how far the latest writer's clock was behind `at`
    writer: str = ""  # of the latest event
    phase: Phase = "open"
    runs: dict[str, Member] = {}
    parts: tuple[Part, ...] = ()
    plans: dict[int, FollowedPlan] = {}  # by part
    changes: tuple[Change, ...] = ()
    ruled: Ruled | None = None  # a person's latest decision
    grace: Grace | None = None
    grace_for: tuple[Limit, ...] = ()  # the limits that made it necessary
    required: tuple[str, ...] = ()
    passed: dict[str, bool] = {}
    expiring: tuple[str, ...] = ()  # the checks that were ever `pending`, whose pass ends when paid work begins
    approved: tuple[str, ...] = ()
    quota: int | None = None  # the percentage of a subscription's week at which it stops
    quota_readings: QuotaReadings = ()
    stopped_by: CheckDecided | None = None  # the latest check, if it was not allowed
    lacked_prices: dict[str, int] = {}  # the first few models that a call was refused for, each with the seq
    outcome: str | None = None
    outcome_reason: str | None = None  # given with the latest outcome
    audience: Audience = field(default_factory=Audience)
    notified: tuple[str, ...] = ()  # the rules with `notify` that have hit
    pace: Pace = Pace()

    elapsed: timedelta = timedelta()
    counted: Decimal = ZERO
    pending: Decimal = ZERO  # the floors of unknown spends, and what only incomplete readings have shown
    invocations: int = 0
    reruns: int = 0
    steps: int = 0
    tokens: int = 0
    last_spent: dict[Limit, int] = {}  # the seq of the latest spend or reading that used some of each limit
    corrected_at: int = 0  # the seq of the latest correction

    holds: Holds = field(default_factory=Holds)
    released: bytes = b""  # a bit for each seq, set where that check's hold was released and is still unsettled
    unknown_spends: tuple[Flag, ...] = ()
    transcripts: dict[str, Transcript] = {}
    incomplete: tuple[str, ...] = ()  # the sources of those that are not whole
    calls: CallIndex = CallIndex()
    subagents: dict[str, str] = {}  # the type of each, by its id

    def time_at(self, clock: datetime) -> datetime:
        """The tree's time never goes back. For a clock far behind it, it still goes on at that clock's pace."""
        if clock >= self.at:
            return clock
        return max(self.at, clock + self.skew if self.is_far_ahead_of(clock) else clock)

    def is_far_ahead_of(self, clock: datetime) -> bool:
        return self.at - clock > CLOCK_TOLERANCE

    @property
    def tasks_done(self) -> tuple[int, int]:
        """Done, and planned."""
        done = planned = 0
        for part in self.parts:
            if part.tasks is not None:
                done, planned = done + part.done, planned + part.tasks
        return done, planned

    def quota_seen(self, now: datetime) -> QuotaReadings:
        """`now` is the tree's time, and a reset is by the calendar."""
        return standing(self.quota_readings, now - self.skew) if self.quota_readings else ()

    def running_time(self, now: datetime) -> timedelta:
        return self.elapsed if self.running_since is None else self.elapsed + (now - self.running_since)

    @property
    def at_least(self) -> Decimal:
        return self.counted + self.pending

    def at_most(self, now: datetime) -> Decimal | None:
        return at_most_of(self.at_least, (flag.margin for flag in self.flags(now)))

    def reserved(self, now: datetime) -> Decimal:
        """What the gateway's calls of unknown cost may have cost. It is no spend, but nothing else may use it."""
        reserved = self.holds.at(self.time_at(now)).reserved
        for flag in self.unknown_spends:
            reserved += flag.reserved
        return reserved

    def held(self, now: datetime) -> Decimal:
        held = ZERO
        for hold in self.holds.at(self.time_at(now)).live.values():
            held += hold.amount
        return held

    def cost_is_known(self, now: datetime) -> bool:
        return not (self.unknown_spends or self.incomplete or self.holds.at(self.time_at(now)).expired)

    def flags(self, now: datetime) -> list[Flag]:
        now = self.time_at(now)
        expired = [hold.flag(hold_id) for hold_id, hold in self.holds.items() if hold.has_expired(now)]
        return sorted([*self.unknown_spends, *self.transcript_flags(), *expired], key=lambda flag: flag.seq)

    def transcript_flags(self) -> list[Flag]:
        return [flag for source in self.incomplete for flag in self.transcripts[source].flags()]

    def with_transcript(self, source: str, transcript: Transcript) -> "Tree":
        transcripts, incomplete = self.transcripts | {source: transcript}, self.incomplete
        if transcript.is_whole == (source in incomplete):
            incomplete = tuple(key for key, each in transcripts.items() if not each.is_whole)
        return replace(self, transcripts=transcripts, incomplete=incomplete)

    @property
    def unattested(self) -> list[str]:
        return [name for name in self.required if not self.passed.get(name)]
