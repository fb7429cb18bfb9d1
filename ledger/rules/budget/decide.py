"""`decide`: a command, against a tree at a time, gives events or a refusal."""

from collections.abc import Callable
from datetime import datetime
from typing import Any

from msgspec import Struct

from ledger.common.errors import Busy, InvalidInput, Refused, did_you_mean
from ledger.rules.budget import commands as c
from ledger.rules.budget import events as e
from ledger.rules.budget.balances import Balances
from ledger.rules.budget.call_ids import call_charged
from ledger.rules.budget.calls import Price, no_price
from ledger.rules.budget.check import judge, lacks_only_money, must_wait
from ledger.rules.budget.corrections import corrected, repriced
from ledger.rules.budget.counting import by_model, count
from ledger.rules.budget.expenses import Expenses
from ledger.rules.budget.following import followed_part, follower
from ledger.rules.budget.freeze import Freeze
from ledger.rules.budget.holds import hold_id, require_unsettled
from ledger.rules.budget.limits import is_higher
from ledger.rules.budget.notes import note_for
from ledger.rules.budget.parts import find_part, part_name, rises, with_part
from ledger.rules.budget.readings import attached, flagged_by, standing_gaps, unpriced_calls
from ledger.rules.budget.seen import require_as_seen
from ledger.rules.budget.spending import in_place_of, spent
from ledger.rules.budget.state import Tree
from ledger.rules.budget.under_way import under_way
from ledger.rules.budget.versions import CURRENT, Rules
from ledger.rules.policy.rules import Policy, decision_of

Events = tuple[e.CommandEvent, *tuple[e.Event, ...]]
Correcting = c.Correct | c.RepriceTree
MOST_LABELS, MOST_LABEL_TEXT = 64, 8192


class Context(Struct, frozen=True):
    now: datetime
    rules: Rules
    era: str
    expenses: Expenses | None
    freeze: Freeze | None


def decide(
    tree: Tree | None,
    command: c.Command,
    now: datetime,
    inputs: e.RecordedInputs = None,
    rules: Rules = CURRENT,
    era: str = "",
    expenses: Expenses | None = None,
    freeze: Freeze | None = None,
) -> Events:
    """The command's own event, then those that follow from it. `inputs` are what it needed from outside.

    Only a correction needs the tree's `expenses`, and only a check the `freeze` that covers it.
    """
    if tree is None:
        if isinstance(command, c.Start) and command.parent is None and isinstance(inputs, e.StartInputs):
            return _start_tree(command, inputs, rules)
        raise Refused(f"there is no run {command.run!r}")
    if isinstance(command, c.Ruling):
        require_as_seen(tree, command)
    if tree.phase == "closed" and not isinstance(command, c.Spend | c.Read | c.Release | c.Check | Correcting):
        takes = "spend, read, release, check and correct"
        raise Refused(f"{tree.name!r} is closed, and takes only {takes}; start a new run")
    if command.run not in tree.runs and not isinstance(command, c.Start):
        raise Refused(f"there is no run {command.run!r} in the tree of {tree.name!r}")
    return _DECIDERS[command.op](tree, command, inputs, Context(now, rules, era, expenses, freeze))


def _start_tree(start: c.Start, inputs: e.StartInputs, rules: Rules) -> Events:
    _require_few(inputs.labels | start.label, rules)
    part = e.Part(0, inputs.settings.floors, start.repo, start.spec)
    limits = inputs.settings.total([part.limits]).replacing(start.limit_values())
    return (e.RunStarted(command=start, inputs=inputs, part=part, limits=limits),)


def _start_child(tree: Tree, start: c.Start, inputs: None, context: Context) -> Events:
    if start.run in tree.runs:
        raise Refused(f"run {start.run!r} already exists; choose another name")
    if start.parent is None or start.parent not in tree.runs:
        raise Refused(f"the parent of {start.run!r} is not in the tree of {tree.name!r}")
    if start.limit_values() or start.policy or start.max_cost is not None or start.quota is not None:
        raise Refused(f"a child takes no limits or policy; use `raise` or `policy apply` on {tree.name!r}")
    if start.label:
        _require_few(tree.runs[start.parent].labels | start.label, context.rules)
    if start.repo is None and start.spec is None:
        return (e.RunStarted(command=start),)
    part = find_part(tree, start.parent, start.repo, start.spec)
    raised = rises(tree, with_part(tree.parts, part), f"new part for {part_name(part.repo, part.spec)}")
    return (e.RunStarted(command=start, part=part), *raised)


def _require_few(labels: dict[str, str], rules: Rules) -> None:
    """Every child has a copy of them."""
    size = sum(len(name) + len(value) for name, value in labels.items())
    if rules.bounds_labels and (len(labels) > MOST_LABELS or size > MOST_LABEL_TEXT):
        most = f"{MOST_LABELS} labels, of {MOST_LABEL_TEXT:,} characters in all"
        raise InvalidInput(f"a run has at most {most}, with those that it inherits")


def _ship(tree: Tree, ship: c.Ship, inputs: None, context: Context) -> Events:
    known = {part.repo for part in tree.parts}
    repos = [repo for repo in dict.fromkeys(ship.repo) if repo not in known]
    parts = [e.Part(number, tree.settings.floors, repo) for number, repo in enumerate(repos, len(tree.parts))]
    added: list[e.Event] = [e.PartAdded(part=part) for part in parts]
    added += rises(tree, [*tree.parts, *parts], f"ship of {', '.join(repos)}")
    return (e.ShipStarted(command=ship), *added)


def _plan(tree: Tree, plan: c.Plan, counted: e.PlanCounts | None, context: Context) -> Events:
    _require_file(plan, counted)
    tasks, criteria = (counted.tasks, counted.criteria) if counted else (plan.tasks or 0, 0)
    criteria = criteria if plan.criteria is None else plan.criteria
    part = find_part(tree, plan.run, plan.repo, plan.spec)
    if plan.follow:
        if not (counted and counted.source and counted.done <= counted.tasks):
            raise Refused("a followed plan comes with its source, and has no more tasks done than it has")
        part = followed_part(tree, follower(tree, plan, counted) or part, counted)
    else:
        limits = tree.settings.planned(part.limits, tasks, criteria)
        part = part._replace(limits=limits, tasks=tasks, criteria=criteria, done=min(part.done, tasks))
    reason = f"plan for {part_name(part.repo, part.spec)}: tasks {part.tasks}, criteria {part.criteria}"
    return (
        e.PlanChecked(command=plan, inputs=counted, part=part),
        *rises(tree, with_part(tree.parts, part), reason),
    )


def _progress(tree: Tree, progress: c.Progress, counted: e.PlanCounts | None, context: Context) -> Events:
    _require_file(progress, counted)
    part = find_part(tree, progress.run, progress.repo, progress.spec)
    done = counted.done if counted else progress.done or 0
    if part.tasks is None:
        raise Refused(f"{part_name(part.repo, part.spec)} has no plan; record one with `plan` first")
    # Ticks in a file that has outgrown its plan would pass for "all done".
    if (tasks := counted.tasks if counted else done) > part.tasks:
        raise Refused(f"the plan has {part.tasks} tasks, not {tasks}; if it has grown, record that with `plan` first")
    part = part._replace(done=done)
    return (e.ProgressRecorded(command=progress, inputs=counted, part=part),)


def _require_file(command: c.Plan | c.Progress, counted: e.PlanCounts | None) -> None:
    if (command.file is None) != (counted is None):
        raise Refused("a file and what it counted to must come together")


def _spend(tree: Tree, spend: c.Spend, price: Price | e.Unpriced | None, context: Context) -> Events:
    if spend.hold:
        require_unsettled(tree, spend.hold)
    if spend.resolves is not None:
        _require_flag(tree, spend.resolves, context.now)
    event = spent(tree, spend, price, context.now, context.rules)
    if spend.resolves is not None and context.rules.itemises:
        event = in_place_of(tree, spend.resolves, event)
    return (event,)


def _require_flag(tree: Tree, seq: int, now: datetime) -> None:
    if any(flag.seq == seq for flag in tree.unknown_spends) or flagged_by(tree, seq):
        return
    if held := next((key for key, hold in tree.holds.items() if hold.seq == seq), None):
        raise Refused(f"seq {seq} is a hold; settle it with `spend --hold {held}`, or `release` it")
    standing = ", ".join(dict.fromkeys(str(flag.seq) for flag in tree.flags(now)[:20])) or "none"
    raise Refused(f"no unknown cost stands at seq {seq}; those that do: {standing}")


def _read(tree: Tree, read: c.Read, reading: e.Reading, context: Context) -> Events:
    if any(min(call.tokens) < 0 for call in reading.calls):
        raise Refused("a call's tokens are never negative")
    if len({call.id for call in reading.calls}) < len(reading.calls):
        raise Refused("a reading has each call once")
    relayed = under_way(tree, reading.calls, context.now)
    charges, sessions = count(tree.calls, reading.calls, reading.totals, in_full=relayed)
    if relayed:
        charges = tuple(
            c._replace(at=at, in_full=True) if (at := relayed.get(call_charged(c.call, c.model))) else c
            for c in charges
        )
    missing_prices = set(unpriced_calls(tree.calls, attached(tree, reading), reading).values())
    gaps = (*(gap.text for gap in standing_gaps(tree, reading)), *map(no_price, sorted(missing_prices)))
    if not context.rules.itemises:
        charges, sessions = by_model(charges), {}
    return (e.TranscriptRead(command=read, inputs=reading, charges=charges, sessions=sessions, gaps=gaps),)


def _quota(tree: Tree, quota: c.Quota, inputs: None, context: Context) -> Events:
    return (e.QuotaSeen(command=quota),)


def _check(tree: Tree, check: c.Check, balances: Balances | None, context: Context) -> Events:
    freeze = context.freeze
    if not freeze and check.whole_only and lacks_only_money(tree, check, context.now, balances or ()):
        raise Busy("the estimate does not fit whole; ask again with a smaller one, or without whole_only")
    if not freeze and must_wait(tree, check, context.now, balances or ()):
        raise Busy("other calls hold the money for now; ask again once they have settled")
    judged = judge(tree, check, context.now, tree.policy, balances or (), freeze, context.rules)
    hits, new_ceilings = judged.hits, judged.new_ceilings
    decision = decision_of(hits)
    hold = hold_id(tree.seq + 1, context.era) if check.wants_hold and decision == "ALLOW" else None
    decided = e.CheckDecided(
        command=check,
        inputs=balances,
        freeze=freeze,
        policy=tree.policy.hash,
        decision=decision,
        hits=hits,
        grace=judged.under_grace,
        held=judged.held,
        hold=hold,
        quota=tree.quota_seen(context.now),
        reserves=bool(hold) and check.is_relayed and context.rules.ranges,
        notify=tree.policy.to_notify(hits, tree.notified),
        note=note_for(tree, check, context.now, balances or ()) if decision == "ALLOW" else None,
    )
    return (decided, e.GraceGranted(ceilings=new_ceilings)) if new_ceilings else (decided,)


def _release(tree: Tree, release: c.Release, inputs: None, context: Context) -> Events:
    require_unsettled(tree, release.hold)
    return (e.HoldReleased(command=release),)


def _raise(tree: Tree, ask: c.Raise, inputs: None, context: Context) -> Events:
    if ask.quota is not None and not is_higher(ask.quota or None, tree.quota):
        raise Refused(f"quota is already {tree.quota or 'uncapped'}, and a limit only rises (0 is uncapped)")
    raised = []
    for name, value in ask.limit_values().items():
        old, new = tree.limits.named()[name], value or None
        if old is None or not is_higher(new, old):
            hint = "; give the new limit, not the amount to add (0 is uncapped)" if old else ""
            raise Refused(f"{name} is already {old or 'uncapped'}, and a limit only rises{hint}")
        raised.append(e.LimitRaised(limit=name, from_=old, to=new, reason=ask.reason))
    return (e.RaiseRequested(command=ask), *raised)


def _correct(tree: Tree, correct: c.Correct, inputs: None, context: Context) -> Events:
    assert context.expenses
    return (corrected(tree, context.expenses, correct),)


def _reprice(tree: Tree, reprice: c.RepriceTree, prices: dict[str, Price], context: Context) -> Events:
    assert context.expenses
    return (repriced(tree, context.expenses, reprice, prices),)


def _approve(tree: Tree, approve: c.Approve, inputs: None, context: Context) -> Events:
    asking = [rule.rule_id for rule in tree.policy.rules if rule.verdict == "REQUIRE_APPROVAL"]
    if approve.rule not in asking:
        hint = f"; those that do: {', '.join(asking)}" if asking else ""
        blocks = any(rule.rule_id == approve.rule for rule in tree.policy.rules)
        hint = hint if blocks else did_you_mean(approve.rule, asking) or hint
        raise Refused(f"{approve.rule!r} is not a rule that asks for approval{hint}")
    return (e.RuleApproved(command=approve),)


def _attest(tree: Tree, attest: c.Attest, inputs: None, context: Context) -> Events:
    return (e.CheckAttested(command=attest),)


def _apply_policy(tree: Tree, apply: c.ApplyPolicy, policy: Policy, context: Context) -> Events:
    _require_root(tree, apply, "set the policy of")
    return (e.PolicyApplied(command=apply, inputs=policy),)


def _pause(tree: Tree, pause: c.Pause, inputs: None, context: Context) -> Events:
    _require_root(tree, pause, "pause")
    return (e.RunPaused(command=pause),)


def _close(tree: Tree, close: c.Close, inputs: None, context: Context) -> Events:
    _require_root(tree, close, "close")
    # A lease keeps no money from others, and the gateway's calls that are in flight will be paid for.
    held = (key for key, hold in tree.holds.at(context.now).live.items() if not (hold.is_lease or hold.reserves))
    return (e.RunClosed(command=close, expired=tuple(held) if context.rules.close_ends_holds else ()),)


def _require_root(tree: Tree, command: c.Command, action: str) -> None:
    if command.run != tree.name:
        raise Refused(f"{command.run!r} is a child, and cannot {action} its tree; name the root, {tree.name!r}")


_DECIDERS: dict[str, Callable[[Tree, Any, Any, Context], Events]] = {
    c.Start.op: _start_child,
    c.Ship.op: _ship,
    c.Plan.op: _plan,
    c.Progress.op: _progress,
    c.Spend.op: _spend,
    c.Read.op: _read,
    c.Quota.op: _quota,
    c.Check.op: _check,
    c.Release.op: _release,
    c.Raise.op: _raise,
    c.Correct.op: _correct,
    c.RepriceTree.op: _reprice,
    c.Approve.op: _approve,
    c.Attest.op: _attest,
    c.ApplyPolicy.op: _apply_policy,
    c.Pause.op: _pause,
    c.Close.op: _close,
}
