"""`status`: a pure view of a tree at a time."""

from datetime import datetime

from pydantic import Field, StrictInt

from ledger.common.models import Dollars
from ledger.common.money import at_most_of
from ledger.rules.budget.events import Part
from ledger.rules.budget.freeze import Freeze, Freezes
from ledger.rules.budget.limits import Limit, Limits
from ledger.rules.budget.state import Phase, Tree
from ledger.rules.caps.accounts import Accounts, covering
from ledger.rules.caps.freezes import freeze_over
from ledger.views.advice import Situation, commands_for, explained, member_owning, needs_approver, situation
from ledger.views.answers import View
from ledger.views.caps import CapView, cap_views
from ledger.views.plan_notes import deleted_note, most_with_grace, unread_notes


class LimitsView(View):
    cost: Dollars | None
    minutes: int | None
    invocations: int | None
    reruns: int | None
    steps: int | None
    tokens: int | None


class UsedView(View):
    cost: Dollars | None
    minutes: float
    invocations: int
    reruns: int
    steps: int
    tokens: int


class FlagView(View):
    seq: int
    run: str
    source: str
    reason: str
    hold: str | None
    margin: Dollars | None
    unpriced: str | None = None  # the name of the price that it lacks


class CostView(View):
    known: bool
    counted: Dollars
    at_least: Dollars
    at_most: Dollars | None
    held: Dollars
    reserved: Dollars
    unknown: list[FlagView]


class PartView(View):
    repo: str | None
    spec: str | None
    tasks: int | None
    criteria: int | None
    done: int
    limits: LimitsView
    plan: str | None  # the file that it follows
    notes: list[str]


class ChangeView(View):
    seq: int
    limit: Limit | str
    from_: StrictInt | Dollars = Field(serialization_alias="from", validation_alias="from")
    to: StrictInt | Dollars | None
    reason: str


class GraceView(View):
    seq: int
    ceilings: LimitsView


class HoldView(View):
    hold: str
    run: str
    amount: Dollars
    expires: datetime


class WindowView(View):
    used: int
    resets: datetime


class QuotaView(View):
    """A subscription's, in percent. A window is `None` if it has not been seen since its reset."""

    limit: int | None = None
    five_hour: WindowView | None = None
    week: WindowView | None = None


class SituationView(View):
    """Where the tree stands, in sentences, and the commands that would let it go on. Empty for an earlier point."""

    words: str
    steps: list[str]
    needs_approver: bool = False  # the token that asked may not run them


class Status(View):
    ok: bool = True
    run: str
    tree: str
    state: Phase | str  # a newer service may have more
    seq: int
    at: datetime
    outcome: str | None
    limits: LimitsView
    most_cost: Dollars | None  # with the grace, and all that followed plans can add
    used: UsedView
    cost: CostView
    parts: list[PartView]
    changes: list[ChangeView]
    grace: GraceView | None
    holds: list[HoldView]
    required: dict[str, bool]
    pending: list[str]  # the mandatory checks that have no result yet
    approved: list[str]
    policy: str
    caps: list[CapView]
    situation: SituationView
    quota: QuotaView = Field(default_factory=QuotaView)
    member: str | None = None  # whose it is, if it is a member's
    freeze: Freeze | None = None


def status(
    tree: Tree,
    run: str,
    now: datetime,
    accounts: Accounts | None = None,
    freezes: Freezes = (),
    role: str | None = None,
) -> Status:
    caps = cap_views(accounts, covering(accounts, tree.owner).items(), now) if accounts else []
    freeze = freeze_over(freezes, tree)
    found = Situation() if accounts is None else situation(tree, now, tuple(cap.balance for cap in caps), freeze)
    now = tree.time_at(now)
    flags = [
        FlagView(
            seq=flag.seq,
            run=flag.run,
            source=flag.source,
            reason=explained(flag),
            hold=flag.hold,
            margin=flag.margin,
            unpriced=flag.unpriced,
        )
        for flag in tree.flags(now)
    ]
    windows = {str(each.window): WindowView(used=each.used, resets=each.resets) for each in tree.quota_seen(now)}
    return Status(
        run=run,
        tree=tree.name,
        state=tree.phase,
        seq=tree.seq,
        at=now,
        outcome=tree.outcome,
        limits=_limits(tree.limits),
        most_cost=most_with_grace(tree),
        used=UsedView(
            cost=None if flags else tree.counted,
            minutes=round(tree.running_time(now).total_seconds() / 60, 4),
            invocations=tree.invocations,
            reruns=tree.reruns,
            steps=tree.steps,
            tokens=tree.tokens,
        ),
        cost=CostView(
            known=not flags,
            counted=tree.counted,
            at_least=tree.at_least,
            at_most=at_most_of(tree.at_least, (flag.margin for flag in flags)),
            held=tree.held(now),
            reserved=tree.reserved(now),
            unknown=flags,
        ),
        parts=[_part(tree, part) for part in tree.parts],
        changes=[ChangeView(seq=c.seq, limit=c.limit, from_=c.old, to=c.new, reason=c.reason) for c in tree.changes],
        grace=GraceView(seq=tree.grace.seq, ceilings=_limits(tree.grace.ceilings)) if tree.grace else None,
        holds=[HoldView(hold=id_, run=h.run, amount=h.amount, expires=h.expires) for id_, h in tree.holds.items()],
        required={name: tree.passed.get(name, False) for name in tree.required},
        pending=[name for name in tree.required if name not in tree.passed],
        approved=list(tree.approved),
        policy=tree.policy.hash,
        caps=caps,
        freeze=freeze,
        quota=QuotaView(limit=tree.quota, **windows),
        situation=SituationView(
            words=found.words, steps=commands_for(tree, found), needs_approver=needs_approver(tree, found, role)
        ),
        member=member_owning(tree),
    )


def _part(tree: Tree, part: Part) -> PartView:
    seen = known.seen if (known := tree.plans.get(part.number)) else None
    notes = [*unread_notes(tree, part.number), deleted_note(tree, part.number)]
    followed = {"plan": seen and seen.source and seen.source.path, "notes": list(filter(None, notes))}
    return PartView.model_validate(part._asdict() | followed | {"limits": _limits(part.limits)})


def _limits(limits: Limits) -> LimitsView:
    return LimitsView(**limits._asdict())
