"""Events and states become rows, each with its table's name. No rule of the budget is repeated here."""

import json
from collections.abc import Iterator, Sequence
from datetime import datetime
from decimal import Decimal
from itertools import pairwise
from typing import overload

from ledger.common.errors import Damaged, TooNew
from ledger.common.money import dollars
from ledger.providers.models import family_of, provider_of
from ledger.rules.access.events import ACCESS, AccessEvent
from ledger.rules.budget import events as e
from ledger.rules.budget.calls import Charge
from ledger.rules.budget.limits import LIMITS
from ledger.rules.budget.parts import find_part
from ledger.rules.budget.state import Flag, Tree, spend_source
from ledger.rules.caps import events as caps
from ledger.rules.policy.rules import decision_of, message_of
from ledger.store.log import StoredEvent, damaged, line_of
from ledger.views.advice import is_stopped, tasks_done
from ledger.views.descriptions import describe, gateway_outcome, notice_text, verdict_text
from ledger.views.interventions import intervention
from ledger.views.status import Status, status
from ledger.views.token_changes import token_changes
from ledger.views.who import Who, who_gave, who_text
from projections.breakdown import Reach
from projections.tasks import finished_by
from projections.times import EARLIEST, is_sound, time_text

Row = tuple[str, dict[str, object]]
Rows = Iterator[Row]
UNREADABLE = "unreadable"
_LARGEST_INTEGER = 2**63 - 1
_LANDMARKS = e.GraceGranted, e.CostCorrected, e.RaiseRequested, e.RuleApproved, e.PolicyApplied, e.CheckAttested
# Nearly all of the stream. They repeat what the trees' own events say, so they are not even parsed.
CHANGE_NO_CAP = {
    kind.type for kind in (caps.CapPosted, caps.CapsCarried, caps.CapsRecounted, caps.CapAsked, caps.CapDeclined)
} | {caps.FreezeSet.type, caps.FreezeLifted.type}


def history_rows(record: e.Record[e.Event], op: str, who: Who, before: Tree | None, tree: Tree) -> Rows:
    """`op` and `who` are those of the command that the event belongs to."""
    if not (is_sound(record.at) and is_sound(record.when)):
        raise ValueError(f"it is dated {record.when}")
    event = record.data
    row: dict[str, object] = dict(tree=tree.name, seq=record.seq, at=time_text(record.when), run=record.run)
    known, was_known = tree.cost_is_known(record.at), before is None or before.cost_is_known(record.at)
    if before:
        expired = expiry_rows(before, record.at)
        yield from (("expiries", row | expiry) for expiry in expired)
        if expired or known != was_known or not (known or _has_same_flags(before, tree)):
            yield from _certainty(row, before, expired, tree)
    landmark = known != was_known or isinstance(event, _LANDMARKS)
    if type(event) is e.SpendRecorded:
        spend, source = event.command, spend_source(record.seq) if event.cost is None else None
        yield from _spends(dict(row, unit=spend.unit, source=source), e.charges_of(record), spend.provider)
        if event.in_full and spend.provider not in (None, provider_of(spend.model or "")):
            billed: dict[str, object] = dict(tree=tree.name, provider=spend.provider)
            yield from (("_billed", dict(billed, call=charge.call)) for charge in event.charges if charge.call)
        routine = source is None and spend.resolves is None
        landmark |= not routine
    elif type(event) is e.CheckDecided:
        check, rules = event.command, " ".join(hit.rule_id for hit in event.hits)
        asked = dict(row, stage=check.stage, unit=check.unit, tool=check.tool, runner=check.runner)
        would = decision_of(event.hits, shadow=True)
        why = None if event.decision == "ALLOW" else verdict_text(event.hits)
        answer = dict(decision=event.decision, would_decision=would, rules=rules, grace=event.grace, why=why)
        yield "decisions", asked | answer
        for hit in event.notices:
            yield "notices", dict(row, rule=hit.rule_id, mode=hit.mode, what=notice_text(hit))
        if outcome := gateway_outcome(event):
            amounts = dict(most_nanos=nanos(check.estimate_cost), held_nanos=nanos(event.amount_held))
            yield "limited_calls", dict(row, stage=check.stage, outcome=outcome, why=why, **amounts)
        routine = event.decision == "ALLOW" and not (before and before.stopped_by) and check.stage != "land"
        landmark |= bool(event.notify)
    elif type(event) is e.TranscriptRead:
        yield from _spends(dict(row, unit=event.command.unit, source=event.inputs.path), e.charges_of(record))
        was = before.transcripts.get(event.inputs.source) if before else None
        routine = was is not None and tuple(gap.text for gap in was.gaps) == event.gaps
        landmark |= bool(event.gaps) and not routine
    elif type(event) is e.CostCorrected:
        yield from _corrections(row, event, tree)
        routine = False
    elif type(event) is e.PlanChecked and event.command.follow:
        routine = before is not None and event.part.number in before.plans and tasks_done(before) == tasks_done(tree)
    elif type(event) is e.RunPaused:
        routine = bool(tree.plans) and not event.command.outcome  # a loop stops the clock after every command
    elif type(event) is e.LimitRaised:
        rise = dict(name=event.limit, old=event.from_, new=event.to, reason=event.reason, command=op)
        yield "changes", row | rise | who.named()
        # A followed plan may lift three limits with each task that it gains. The table of raises has them all.
        routine = op == "plan" and bool(tree.plans)
        landmark = known != was_known or not routine
    else:
        routine = type(event) is e.HoldReleased
    if before and isinstance(event, e.PlanChecked | e.ProgressRecorded) and (tasks := finished_by(event, before)):
        yield "finished", dict(row, part=event.part.number, tasks=tasks)
    if made := intervention(record):
        yield "interventions", dict(row, type=made.type, what=made.what) | who.named()
    if landmark or not routine:
        again = f"; the cost is known again, at {dollars(tree.at_least)} in all" if known and not was_known else ""
        text = describe(event) + again
        yield "timeline", dict(row, type=event.type, who=who_text(*who), text=text, landmark=landmark)


def _has_same_flags(before: Tree, tree: Tree) -> bool:
    """Most events touch none, and a tree may have thousands."""
    same = before.unknown_spends is tree.unknown_spends and before.transcripts is tree.transcripts
    return same and before.holds.expired is tree.holds.expired


def _certainty(row: dict[str, object], before: Tree, expired: list[dict[str, object]], tree: Tree) -> Rows:
    def of(tree: Tree) -> tuple[bool, bool]:
        return tree.cost_is_known(tree.at), tree.at_most(tree.at) is not None

    steps = [(row["at"], of(before))]
    for expiry in expired:
        steps.append((expiry["at"], (False, steps[-1][1][1] and expiry["margin_nanos"] is not None)))
    steps.append((row["at"], of(tree)))
    for step, ((_, was), (at, now)) in enumerate(pairwise(steps)):
        if now != was:
            yield "certainty", dict(row, at=at, step=step, known=now[0], bounded=now[1])


def expiry_rows(tree: Tree, now: datetime) -> list[dict[str, object]]:
    """The holds that have expired since the tree's last event, the earliest first. No event records an expiry."""
    expired = [(h.expires, id_, h) for id_, h in tree.holds.items() if h.has_expired(now) and h.expires > tree.at]
    return [
        dict(seq=tree.seq + 1, at=time_text(at - tree.skew), run=hold.run, hold=id_, why=hold.why_unknown)
        | dict(margin_nanos=nanos(hold.flag(id_).margin))
        for at, id_, hold in sorted(expired)
    ]


def _corrections(row: dict[str, object], event: e.CostCorrected, tree: Tree) -> Rows:
    """Each goes where the cost that it corrects went."""
    line = 0
    for each in event.corrections:
        source = tree.transcripts[each.source].path if each.source else spend_source(each.seq)
        yield from _spends(dict(row, run=each.run, unit=each.unit, source=source), each.charges, each.provider, line)
        line += len(each.charges)


def _spends(row: dict[str, object], charges: Sequence[Charge], provider: str | None = None, first: int = 0) -> Rows:
    for line, charge in enumerate(charges, first):
        times = dict(at=time_text(max(charge.at, EARLIEST)) if charge.at else row["at"], recorded_at=row["at"])
        whole = dict(at_least_nanos=nanos(charge.cost), tokens=charge.tokens)
        net = dict(net_nanos=nanos(charge.net), net_tokens=charge.net_tokens)
        model = charge.model or ""
        names = dict(model=charge.model, family=family_of(model), provider=provider or provider_of(model))
        call = dict(call=charge.call if charge.net else None, in_full=charge.in_full, corrects=charge.corrects)
        had = dict(earlier_nanos=nanos(charge.earlier), cited_nanos=nanos(charge.counted))
        yield "spends", dict(row, line=line, **names, **times, **whole, **net, **call, **had)


def storable(rows: Rows) -> list[Row]:
    """SQLite would refuse a whole batch for one number that it cannot hold."""
    listed = list(rows)
    for _, row in listed:
        for name, value in row.items():
            if type(value) is int and abs(value) > _LARGEST_INTEGER:
                raise OverflowError(f"{name} is too large")
            if type(value) is Decimal:
                row[name] = float(value)
    return listed


def current_rows(name: str, tree: Tree | None, unreadable: str | None) -> Rows:
    """Of a tree that cannot be read to its end, the rows are those of its last readable event."""
    row: dict[str, object] = dict(tree=name, seq=0, at_least_nanos=0)
    if tree:
        view = status(tree, name, tree.at)
        row.update(state=tree.phase, outcome=tree.outcome, seq=tree.seq, last_at=time_text(tree.at - tree.skew))
        row.update(cost_nanos=nanos(view.used.cost), at_least_nanos=nanos(view.cost.at_least))
        row.update(at_most_nanos=nanos(view.cost.at_most), reserved_nanos=nanos(view.cost.reserved))
        row.update(held_nanos=nanos(view.cost.held), grace_seq=view.grace and view.grace.seq)
        waits = is_stopped(tree) and not tree.owner.first_use
        row.update(stopped_by=message_of(tree.stopped_by.hits) if tree.stopped_by and waits else None)
        yield from ((table, dict(detail, tree=name)) for table, detail in _details(tree, view))
    if tree and not (unreadable or tree.holds or tree.flags(tree.at)):
        # Time alone cannot make its cost unknown, so its spends can be added up without loading it.
        owner = json.dumps(tree.owner)
        for run, member in tree.runs.items():
            yield "_settled", dict(tree=name, run=run, owner=owner, labels=json.dumps(member.labels))
    if unreadable:
        row.update(state=UNREADABLE, cost_nanos=None, at_most_nanos=None, stopped_by=None, unreadable=unreadable)
    yield "trees", row


def _details(tree: Tree, view: Status) -> Rows:
    for limit in LIMITS:
        ceiling = view.grace.ceilings[limit] if view.grace else None
        yield "limits", dict(name=limit, value=view.limits[limit], used=view.used[limit], ceiling=ceiling)
    for part in tree.parts:
        plan = dict(tasks=part.tasks, criteria=part.criteria, done=part.done, cost_limit_nanos=nanos(part.limits.cost))
        yield "parts", dict(part=part.number, repo=part.repo, spec=part.spec, **plan)
    for run, member in tree.runs.items():
        part = find_part(tree, run, None, None)
        yield "runs", dict(run=run, parent=member.parent, part=part.number, repo=part.repo, spec=part.spec)
        for name, value in member.labels.items():
            yield "labels", dict(run=run, name=name, value=value)
    for number, flag in enumerate(tree.flags(tree.at)):
        yield "flags", dict(_flag_row(flag), number=number)


def reach_of(flag: Flag) -> Reach:
    if flag.extent is None or flag.source == spend_source(flag.seq):  # a spend is the whole of its source
        return Reach()
    if flag.unpriced:  # its calls are all there, each with its own time
        return Reach(tuple(sorted(flag.extent.models)))
    return Reach.of_missing_calls(*flag.extent)


def _flag_row(flag: Flag) -> dict[str, object]:
    reach = reach_of(flag)
    first, last = map(time_text, reach.span) if reach.span else (None, None)
    where = dict(models=json.dumps(reach.models), families=json.dumps(reach.families), first_at=first, last_at=last)
    amounts = dict(margin_nanos=nanos(flag.margin), reserved_nanos=nanos(flag.reserved))
    return dict(seq=flag.seq, run=flag.run, unit=flag.unit, source=flag.source, reason=flag.reason, **where, **amounts)


@overload
def from_nanos(count: int) -> Decimal: ...
@overload
def from_nanos(count: None) -> None: ...
def from_nanos(count: int | None) -> Decimal | None:
    return None if count is None else Decimal(count).scaleb(-9)


def nanos(amount: Decimal | None) -> int | None:
    return None if amount is None else min(int(amount.scaleb(9)), _LARGEST_INTEGER)


def token_rows(stored: StoredEvent) -> list[dict[str, object]]:
    seq = stored.originator_version
    try:
        record = line_of(stored).record
        if not (isinstance(event := record.data, AccessEvent) and (record.tree, record.seq) == (ACCESS, seq)):
            raise damaged(ACCESS, seq, "it belongs to another tree or seq")
    except (Damaged, TooNew) as error:
        return [{"seq": seq, "token": "", "change": UNREADABLE, "what": str(error), "routine": False}]
    return [each._asdict() | {"at": time_text(each.at)} | each.who.named() for each in token_changes(record, event)]


def cap_row(stored: StoredEvent) -> dict[str, object]:
    seq = stored.originator_version
    try:
        record = line_of(stored).record
        if not (isinstance(event := record.data, caps.CapEvent) and (record.tree, record.seq) == (caps.CAPS, seq)):
            raise damaged(caps.CAPS, seq, "it belongs to another tree or seq")
    except (Damaged, TooNew) as error:
        return {"seq": seq, "change": UNREADABLE, "reason": str(error)}
    row: dict[str, object] = {"seq": seq, "at": time_text(record.when), "change": event.type.removeprefix("cap.")}
    row.update(who_gave(record, event.command).named(), name=event.command.name, reason=event.command.reason)
    if isinstance(event, caps.CapSet):
        cap = event.command.cap
        row.update(cost_nanos=nanos(cap.cost), per=cap.per, timezone=cap.timezone)
        row.update(labels=json.dumps(cap.labels), repo=cap.repo, each=cap.each)
    elif isinstance(event, caps.CapExtended):
        row.update(cost_nanos=nanos(event.command.cost), value=event.command.value or None)
    return row
