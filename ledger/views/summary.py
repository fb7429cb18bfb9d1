"""Where a tree stands, for a door to word or to act on. Its size does not grow with the history.

It is made of plain values under names, so a client can read one that a newer service has added to.
"""

from datetime import datetime
from decimal import Decimal
from zlib import crc32

from msgspec import Struct

from ledger.common.money import at_most_of
from ledger.rules.budget.balances import Balances
from ledger.rules.budget.events import CheckDecided, Part, PlanCounts, PlanSource
from ledger.rules.budget.freeze import Freeze
from ledger.rules.budget.limits import MINUTE
from ledger.rules.budget.parts import only_verification_is_left
from ledger.rules.budget.state import Tree
from ledger.views.advice import commands_for, member_owning, needs_approver, results, situation, tasks_done
from ledger.views.descriptions import spent_text
from ledger.views.plan_notes import deleted_note, limit_notes, most_cost_note, unread_notes


class Followed(Struct, frozen=True):
    """A plan's file that `run` follows. `digest` is of the counts that were last recorded."""

    run: str
    host: str
    path: str
    machine: str | None
    is_agents_own: bool
    digest: int = 0

    @property
    def source(self) -> PlanSource:
        return PlanSource(self.host, self.path, self.machine, self.is_agents_own)


class Summary(Struct, frozen=True, kw_only=True):
    lineage: list[str]  # the run, then its ancestors
    seq: int
    state: str
    outcome: str | None
    outcome_reason: str | None

    cost_limit: Decimal | None
    at_least: Decimal
    at_most: Decimal | None
    cost_is_known: bool
    unbounded: str | None  # the first reason why nothing bounds the cost
    unpriced: dict[str, str]  # the name of each missing price, by the reason that it gives
    limits: dict[str, int | None]  # all but that on cost
    used: dict[str, int]
    raises: int  # how often a limit has changed
    leases: list[str]
    grace_for: list[str] | None  # the limits that had run out, if the grace was given

    refused_by: list[str] | None  # the rules that blocked the latest check, if it was not allowed
    situation: str
    steps: list[str]  # ready to paste
    waits: bool
    limit_notes: list[str]
    most_cost_note: str

    plans: list[Followed]
    unread_plans: list[str]  # why the files of some cannot be counted
    tasks_done: tuple[int, int] | None  # done, and planned
    open_tasks: int  # of the plans that it follows
    own_open_tasks: int  # of the run's own part
    deleted_tasks: list[str]  # a note for each plan that has lost some
    only_verification_is_left: bool
    results: dict[str, bool | None]  # `None` for a mandatory check that has no result yet
    unattested: list[str]
    expiring: list[str]

    quota: int | None = None
    quota_was_seen: bool = False  # its weekly window, though that may have reset since
    member: str | None = None  # whose it is, if it is a member's
    role: str | None = None  # of the token that asked
    needs_approver: bool = False  # that token may not take the steps
    would_allow: bool = False  # these two are about the check that was asked about, if any
    money_left: Decimal | None = None

    @property
    def tree(self) -> str:
        return self.lineage[-1]

    @property
    def spent(self) -> str:
        return spent_text(self.at_least, self.at_most, self.cost_limit)


def summary(
    tree: Tree,
    run: str,
    now: datetime,
    balances: Balances | None,
    freeze: Freeze | None = None,
    role: str | None = None,
) -> Summary:
    found, at = situation(tree, now, balances, freeze), tree.time_at(now)
    flags, part = tree.flags(at), tree.parts[tree.runs[run].part]
    counts = {"invocations": tree.invocations, "reruns": tree.reruns, "steps": tree.steps, "tokens": tree.tokens}
    used = {"minutes": tree.running_time(at) // MINUTE, **counts}
    files = [number for number, plan in tree.plans.items() if plan.seen.source and not plan.seen.source.is_agents_own]
    return Summary(
        lineage=lineage(tree, run),
        seq=tree.seq,
        state=tree.phase,
        outcome=tree.outcome,
        outcome_reason=tree.outcome_reason,
        cost_limit=tree.limits.cost,
        at_least=tree.at_least,
        at_most=at_most_of(tree.at_least, (flag.margin for flag in flags)),
        cost_is_known=not flags,
        unbounded=next((flag.reason for flag in flags if flag.margin is None), None),
        unpriced={flag.reason: flag.unpriced for flag in flags if flag.unpriced},
        limits={name: getattr(tree.limits, name) for name in used},
        used=used,
        raises=len(tree.changes),
        leases=[key for key, hold in tree.holds.at(at).live.items() if hold.is_lease],
        grace_for=list(tree.grace_for) if tree.grace else None,
        refused_by=_blocking_rules(tree.stopped_by) if tree.stopped_by else None,
        situation=found.words,
        steps=commands_for(tree, found),
        role=role,
        needs_approver=needs_approver(tree, found, role),
        waits=found.waits,
        limit_notes=limit_notes(tree),
        most_cost_note=most_cost_note(tree),
        plans=followed(tree),
        unread_plans=[note for number in files for note in unread_notes(tree, number)],
        tasks_done=tasks_done(tree),
        open_tasks=sum(_open_tasks(tree.parts[number]) for number in tree.plans),
        own_open_tasks=_open_tasks(part),
        deleted_tasks=[note for number in tree.plans if (note := deleted_note(tree, number))],
        only_verification_is_left=only_verification_is_left(tree),
        results=results(tree),
        unattested=tree.unattested,
        expiring=list(tree.expiring),
        member=member_owning(tree),
        quota=tree.quota,
        quota_was_seen=any(each.window == "week" for each in tree.quota_readings),
    )


def _blocking_rules(check: CheckDecided) -> list[str]:
    return [hit.rule_id for hit in check.hits if hit.mode == "enforce" and hit.verdict == "BLOCK"]


def _open_tasks(part: Part) -> int:
    return max(0, (part.tasks or 0) - part.done)


def lineage(tree: Tree, run: str) -> list[str]:
    names = [run]
    while parent := tree.runs[names[-1]].parent:
        names.append(parent)
    return names


def followed(tree: Tree) -> list[Followed]:
    plans = tree.plans.values()
    return [Followed(each.run, *each.seen.source, digest_of(each.seen)) for each in plans if each.seen.source]


def digest_of(plan: PlanCounts) -> int:
    return crc32(ascii((plan.tasks, plan.criteria, plan.done, plan.notes, plan.open, plan.others)).encode())
