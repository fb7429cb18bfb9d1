"""`evolve`: a tree and its next event give the next tree. It applies facts, and refuses none."""

from collections.abc import Callable
from datetime import datetime, timedelta
from decimal import Decimal
from itertools import compress
from typing import Any

from msgspec.structs import replace

from ledger.common.calendar import comparable
from ledger.common.errors import Damaged
from ledger.common.money import ZERO
from ledger.rules.budget import events as e
from ledger.rules.budget.balances import is_from_a_cap
from ledger.rules.budget.call_ids import CallId
from ledger.rules.budget.calls import Extent, SessionCost
from ledger.rules.budget.check import short_limits
from ledger.rules.budget.counting import count
from ledger.rules.budget.following import after_reading, restated
from ledger.rules.budget.holds import released_after
from ledger.rules.budget.limits import Limit
from ledger.rules.budget.parts import with_part
from ledger.rules.budget.quota import including
from ledger.rules.budget.readings import (
    are_the_same,
    attached,
    extents_after,
    flagged_by,
    is_finished,
    unpriced_calls,
    unresolved,
    with_gaps_resolved,
    with_prices_found,
    with_resolutions_renewed,
)
from ledger.rules.budget.seen import RULINGS, what_was_ruled
from ledger.rules.budget.state import Change, Flag, Grace, Hold, Member, Phase, Ruled, Tree, spend_source
from ledger.rules.budget.under_way import shown_to
from ledger.rules.policy.rules import EXHAUSTED

_NO_SKEW = timedelta()
_SPENT: tuple[Limit, ...] = "cost", "tokens", "steps", "invocations", "reruns"

MOST_LACKED_PRICES = 5  # each gets an alert, and a client can make up any number of models


def evolve(tree: Tree | None, event: e.Event, now: datetime, clock: datetime | None = None, writer: str = "") -> Tree:
    """Inside each handler, `tree.seq` and `tree.at` are already the event's. The rest is as in `Record`."""
    skew = now - clock if clock else _NO_SKEW
    tree = (
        _new_tree(event, now, writer)
        if tree is None
        else replace(tree, seq=tree.seq + 1, at=now, skew=skew, writer=writer, holds=tree.holds.at(now))
    )
    if type(event) in RULINGS:
        tree = replace(tree, ruled=Ruled(tree.seq, writer, what_was_ruled(event)))
    return _HANDLERS[event.type](tree, event)


def _new_tree(event: e.Event, now: datetime, writer: str) -> Tree:
    if not (isinstance(event, e.RunStarted) and event.inputs and event.limits):
        raise Damaged(f"the history begins with {event.type}, not with the start of a tree")
    start, inputs = event.command, event.inputs
    owner, pinned = (
        e.Owner(writer.rpartition("@")[0], start.repo, inputs.labels | start.label),
        tuple(start.limit_values()),
    )
    tree = Tree(start.run, 1, now, inputs.settings, inputs.policy, event.limits, pinned, now, inputs.owner or owner)
    return replace(tree, quota=inputs.quota)


def _run_started(tree: Tree, event: e.RunStarted) -> Tree:
    start, part = event.command, event.part
    parent = (
        tree.runs[start.parent] if start.parent else Member(None, 0, False, event.inputs.labels if event.inputs else {})
    )
    member = Member(start.parent, part.number if part else parent.part, bool(part), parent.labels | start.label)
    return replace(
        tree,
        runs=tree.runs | {start.run: member},
        parts=with_part(tree.parts, part) if part else tree.parts,
        required=tuple(dict.fromkeys(tree.required + start.require)),
    )


def _ship_started(tree: Tree, event: e.ShipStarted) -> Tree:
    run = event.command.run
    return replace(tree, runs=tree.runs | {run: tree.runs[run]._replace(shipped=True)})


def _part_changed(tree: Tree, event: e.PartAdded | e.PlanChecked | e.ProgressRecorded) -> Tree:
    return replace(tree, parts=with_part(tree.parts, event.part))


def _progress_recorded(tree: Tree, event: e.ProgressRecorded) -> Tree:
    return _part_changed(_with_progress(tree, event), event)


def _with_progress(tree: Tree, event: e.PlanChecked | e.ProgressRecorded) -> Tree:
    """In a followed plan, a task that is ticked a second time, or added with its tick, is no progress."""
    part = event.part
    if (known := tree.plans.get(part.number)) and event.inputs and event.inputs.source:
        gained = known.newly_done(event.inputs)
    else:
        gained = part.done - (tree.parts[part.number].done if part.number < len(tree.parts) else 0)
    return replace(tree, pace=tree.pace.progressed(tree.seq)) if gained > 0 else tree


def _plan_checked(tree: Tree, event: e.PlanChecked) -> Tree:
    number, tree = event.part.number, _with_progress(tree, event)
    if event.command.follow and event.inputs:
        tree = replace(
            tree, plans=tree.plans | {number: after_reading(tree, event.command.run, event.part, event.inputs)}
        )
    elif number in tree.plans:
        tree = replace(tree, plans=tree.plans | {number: restated(tree.plans[number])})
    return _part_changed(tree, event)


def _raise_requested(tree: Tree, event: e.RaiseRequested) -> Tree:
    return tree if event.command.quota is None else replace(tree, quota=event.command.quota or None)


def _quota_seen(tree: Tree, event: e.QuotaSeen) -> Tree:
    return replace(tree, quota_readings=including(tree.quota_readings, event.command.reading, tree.at - tree.skew))


def _limit_raised(tree: Tree, event: e.LimitRaised) -> Tree:
    change = Change(tree.seq, event.limit, event.from_, event.to, event.reason)
    return replace(tree, limits=tree.limits.replacing({event.limit: event.to}), changes=(*tree.changes, change))


def _spend_recorded(tree: Tree, event: e.SpendRecorded) -> Tree:
    spend = event.command
    hold = tree.holds.get(spend.hold) if spend.hold else None
    tree = replace(tree, pace=tree.pace.after_spend(event, tree.calls, tree.at - tree.skew))
    if spend.so_far:
        tree = _going_on(tree, event)
    elif spend.hold and hold:
        tree = _without_hold(tree, spend.hold)
    elif spend.hold:
        tree = replace(tree, released=released_after(tree, spend.hold, released=False))
    if spend.resolves is not None:
        tree = _resolved(tree, spend.resolves)
    if event.sessions:
        calls = [spend.as_call(CallId(event.call[0]), event.inputs, event.call[1])] if event.call else []
        index = tree.calls.including(calls, event.sessions, event.final)
        if calls and spend.provider and event.in_full:
            index = index.billed_by(spend.provider, calls[0])
        tree = replace(tree, calls=index)
    elif spend.total_of and event.cost:  # as version 1 of the rules recorded it
        was = tree.calls.sessions.get(spend.total_of, SessionCost())
        tree = replace(tree, calls=tree.calls.including((), {spend.total_of: was._replace(cost=was.cost + event.cost)}))
    if event.cost is None:
        flag = _flag_for(tree, event, hold)
        tree = replace(tree, unknown_spends=(*tree.unknown_spends, flag), pending=tree.pending + event.floor)
    return _spent(tree, event.cost or ZERO, event.tokens, spend.steps or 0, spend.invocations or 0, spend.reruns or 0)


def _flag_for(tree: Tree, event: e.SpendRecorded, hold: Hold | None) -> Flag:
    spend = event.command
    dated = event.charges[0].at if event.charges else None  # by its hold, or by the unknown cost that it resolves
    at = min(comparable(spend.at or dated or tree.at), tree.at - tree.skew)
    return Flag(
        seq=tree.seq,
        run=spend.run,
        unit=spend.unit,
        source=spend_source(tree.seq),
        reason=event.why_unknown,
        unpriced=event.unpriced,
        extent=Extent((spend.model,) if spend.model else (), at, at),
        floor=event.floor,
        gateway_of=hold.writer if hold and hold.is_relayed else None,
        margin=event.margin,
        reserved=event.reserved,
    )


def _going_on(tree: Tree, event: e.SpendRecorded) -> Tree:
    """An expired hold stays so: its money may have gone to others meanwhile."""
    spend, hold_id = event.command, event.command.hold or ""
    if (hold := tree.holds.get(hold_id)) is None:
        return tree
    expires = hold.expires if hold.has_expired(tree.at) else tree.at + hold.lasts
    calls = hold.calls | ({spend.call_id: event.call[0]} if spend.call_id and event.call else {})
    amount, bounded = max(ZERO, hold.amount - event.at_least), hold.bounded and event.at_least <= hold.amount
    hold = replace(hold, amount=amount, expires=expires, calls=calls, bounded=bounded)
    return replace(tree, holds=tree.holds.including(hold_id, hold))


def _resolved(tree: Tree, seq: int) -> Tree:
    if source := flagged_by(tree, seq):
        floor, tree = tree.transcripts[source].pending, with_gaps_resolved(tree, source)
    else:
        floor = sum((flag.floor for flag in tree.unknown_spends if flag.seq == seq), ZERO)
        tree = replace(tree, unknown_spends=tuple(flag for flag in tree.unknown_spends if flag.seq != seq))
    return _spent(replace(tree, pending=tree.pending - floor), floor, 0)


def _spent(tree: Tree, cost: Decimal, tokens: int, steps: int = 0, invocations: int = 0, reruns: int = 0) -> Tree:
    last_spent = tree.last_spent.copy()
    for name in compress(_SPENT, (cost, tokens, steps, invocations, reruns)):
        last_spent[name] = tree.seq
    return replace(
        tree,
        counted=tree.counted + cost,
        tokens=tree.tokens + tokens,
        steps=tree.steps + steps,
        invocations=tree.invocations + invocations,
        reruns=tree.reruns + reruns,
        last_spent=last_spent,
    )


def _transcript_read(tree: Tree, event: e.TranscriptRead) -> Tree:
    read, reading = event.command, event.inputs
    known, index = attached(tree, reading), tree.calls
    tree = replace(tree, pace=tree.pace.after_reading(event, index, tree.at - tree.skew))
    unpriced = unpriced_calls(index, known, reading)
    gaps = tuple(gap for gap in unresolved(known, reading) if gap.text in event.gaps)
    prices = tuple(sorted(set(unpriced.values())))
    pending, is_bounded = known.pending + event.cost, event.at_most is not None
    transcript = replace(
        with_resolutions_renewed(known, reading),
        run=read.run,
        unit=read.unit,
        user=known.user or reading.user,
        machine=reading.machine or known.machine,
        attached_at=known.attached_at or tree.seq,
        read_at=tree.seq,
        flagged_at=known.flagged_at if are_the_same(gaps, known.gaps) and prices == known.missing_prices else tree.seq,
        finished=is_finished(known, read, reading),
        gaps=gaps,
        extents=extents_after(known, reading) if event.gaps else {},
        unpriced=tuple(unpriced),
        missing_prices=prices,
        pending=ZERO if is_bounded else pending,
    )
    for hold_id, hold in tree.holds.live.items() if reading.calls else ():
        if hold.reserves:
            shown = replace(hold, shown=shown_to(tree, hold, reading.calls))
            tree = replace(tree, holds=tree.holds.including(hold_id, shown))
    if reading.calls or reading.totals:
        # Version 1 of the rules did not record the sessions' costs.
        index = index.including(reading.calls, event.sessions or count(index, reading.calls, reading.totals).sessions)
    for name, total in reading.own_totals.items():
        index = index.including((), {name: index.sessions.get(name, SessionCost())._replace(own_total=total.amount)})
    if reading.subagents:
        tree = replace(tree, subagents=tree.subagents | reading.subagents)
    tree = tree.with_transcript(reading.source, transcript)
    tree = replace(tree, calls=index, pending=tree.pending - known.pending + transcript.pending)
    return _spent(tree, pending if is_bounded else ZERO, event.tokens)


def _cost_corrected(tree: Tree, event: e.CostCorrected) -> Tree:
    costs = {each.key: each.cost for each in event.corrections if each.key in tree.calls.entries}
    calls = tree.calls.corrected(costs, event.inputs or {})
    tree = replace(tree, calls=replace(calls, sessions=calls.sessions | event.sessions), corrected_at=tree.seq)
    tree = replace(tree, pace=tree.pace.after_correction(event, tree.at - tree.skew))
    for each in event.corrections:
        tree = _with_correction(tree, each)
    for source in tree.incomplete:
        transcript = with_prices_found(tree.transcripts[source], tree.calls)
        settled = tree.transcripts[source].pending - transcript.pending
        tree = _spent(replace(tree.with_transcript(source, transcript), pending=tree.pending - settled), settled, 0)
    return tree


def _with_correction(tree: Tree, correction: e.Correction) -> Tree:
    """The difference goes where the cost is: in a flag's floor, in an incomplete transcript, or in what is counted."""
    change, pending = sum((charge.cost for charge in correction.charges), ZERO), ZERO
    transcript = tree.transcripts.get(correction.source or "")
    if flag := next((flag for flag in tree.unknown_spends if flag.seq == correction.seq), None):
        floor = ZERO if correction.is_known else max(ZERO, flag.floor + change)
        reserved = correction.margin if flag.reserved and correction.margin is not None else flag.reserved
        now = flag._replace(floor=floor, unpriced=None, margin=correction.margin, reserved=reserved)
        now = now._replace(reason="only part of its usage is known") if flag.unpriced else now
        flags = (now if each is flag else each for each in tree.unknown_spends)
        tree = replace(tree, unknown_spends=tuple(each for each in flags if each is not now or not correction.is_known))
        pending = floor - flag.floor
    elif transcript and transcript.pending:
        pending = max(change, -transcript.pending)
        tree = tree.with_transcript(correction.source or "", replace(transcript, pending=transcript.pending + pending))
    counted = max(change - pending, -tree.counted)
    return _spent(replace(tree, pending=tree.pending + change - counted), counted, 0)


def _check_decided(tree: Tree, event: e.CheckDecided) -> Tree:
    check = event.command
    if event.notify:
        tree = replace(tree, notified=tree.notified + event.notify)
    if model := check.unpriced:  # the run goes on, and its clock too, since its other calls may have prices
        is_new = model not in tree.lacked_prices and len(tree.lacked_prices) < MOST_LACKED_PRICES
        return replace(tree, lacked_prices=tree.lacked_prices | {model: tree.seq}) if is_new else tree
    expires = tree.at + timedelta(seconds=check.lease_seconds or check.hold_seconds)
    if check.renew and (lease := tree.holds.get(check.renew)) and lease.is_lease:
        tree = replace(tree, holds=tree.holds.including(check.renew, replace(lease, expires=expires)))
    if tree.phase == "closed":
        return tree
    if event.grace and not tree.grace:
        tree = replace(tree, grace_for=short_limits(tree, check, tree.at))
    if event.decision != "ALLOW":
        exhausted = any(hit.rule_id == EXHAUSTED for hit in event.hits)
        outcome = tree.outcome if check.stage == "land" else None  # any other check is for new work
        tree = replace(_stopped(tree, "escalated" if exhausted else "paused"), stopped_by=event, outcome=outcome)
        return replace(tree, phase="paused") if any(map(is_from_a_cap, event.hits)) else tree
    if event.hold:
        tree = replace(tree, holds=tree.holds.including(event.hold, _new_hold(tree, event, expires)))
        if check.stage == "work" and tree.expiring:  # so that an old pass cannot land new work
            tree = replace(tree, passed={n: ok for n, ok in tree.passed.items() if not (ok and n in tree.expiring)})
    return replace(
        tree,
        phase="open",
        stopped_by=None,
        audience=tree.audience.after(event, tree.running_time(tree.at)),
        outcome=None,
        running_since=tree.running_since or tree.at,
        steps=tree.steps + (check.count == "step"),
        invocations=tree.invocations + (check.count == "invocation"),
        reruns=tree.reruns + (check.count == "rerun"),
    )


def _new_hold(tree: Tree, event: e.CheckDecided, expires: datetime) -> Hold:
    check = event.command
    return Hold(
        seq=tree.seq,
        run=check.run,
        unit=check.unit,
        amount=event.amount_held or ZERO,
        made=tree.at,
        expires=expires,
        writer=tree.writer,
        is_relayed=check.is_relayed,
        is_lease=not check.hold,
        lasts=expires - tree.at,
        bounded=check.bounded,
        reserves=event.reserves,
    )


def _stopped(tree: Tree, phase: Phase) -> Tree:
    # Only an allowed check or a close ends an escalation.
    phase = tree.phase if (tree.phase, phase) == ("escalated", "paused") else phase
    return replace(tree, phase=phase, elapsed=tree.running_time(tree.at), running_since=None)


def _hold_released(tree: Tree, event: e.HoldReleased) -> Tree:
    hold = event.command.hold
    return replace(_without_hold(tree, hold), released=released_after(tree, hold, released=True))


def _without_hold(tree: Tree, hold_id: str) -> Tree:
    return replace(tree, holds=tree.holds.without(hold_id))


def _grace_granted(tree: Tree, event: e.GraceGranted) -> Tree:
    return replace(tree, grace=Grace(tree.seq, event.ceilings))


def _rule_approved(tree: Tree, event: e.RuleApproved) -> Tree:
    return replace(tree, approved=tuple(sorted({*tree.approved, event.command.rule})))


def _check_attested(tree: Tree, event: e.CheckAttested) -> Tree:
    name, result = event.command.name, event.command.result
    if result != "pending":
        return replace(tree, passed=tree.passed | {name: result == "pass"})
    others = {other: passed for other, passed in tree.passed.items() if other != name}
    required, expiring = (tuple(dict.fromkeys((*names, name))) for names in (tree.required, tree.expiring))
    # With a result withdrawn, the work is no longer as it ended.
    return replace(tree, required=required, expiring=expiring, passed=others, outcome=None)


def _run_paused(tree: Tree, event: e.RunPaused) -> Tree:
    pause, tree = event.command, _stopped(tree, "paused")
    return replace(tree, outcome=pause.outcome, outcome_reason=pause.reason) if pause.outcome else tree


def _run_closed(tree: Tree, event: e.RunClosed) -> Tree:
    holds = tree.holds
    for hold_id in event.expired:
        holds = holds.including(hold_id, replace(holds[hold_id], expires=tree.at))
    return replace(_stopped(tree, "closed"), outcome=event.command.outcome, stopped_by=None, holds=holds)


_HANDLERS: dict[str, Callable[[Tree, Any], Tree]] = {
    e.RunStarted.type: _run_started,
    e.ShipStarted.type: _ship_started,
    e.PartAdded.type: _part_changed,
    e.PlanChecked.type: _plan_checked,
    e.ProgressRecorded.type: _progress_recorded,
    e.RaiseRequested.type: _raise_requested,
    e.QuotaSeen.type: _quota_seen,
    e.LimitRaised.type: _limit_raised,
    e.SpendRecorded.type: _spend_recorded,
    e.TranscriptRead.type: _transcript_read,
    e.CostCorrected.type: _cost_corrected,
    e.CheckDecided.type: _check_decided,
    e.GraceGranted.type: _grace_granted,
    e.HoldReleased.type: _hold_released,
    e.RuleApproved.type: _rule_approved,
    e.CheckAttested.type: _check_attested,
    e.PolicyApplied.type: lambda tree, event: replace(tree, policy=event.inputs),
    e.RunPaused.type: _run_paused,
    e.RunClosed.type: _run_closed,
}
