"""An event in a line of plain words."""

from collections.abc import Collection, Iterable, Sequence
from decimal import Decimal

from ledger.common.money import ZERO, dollars
from ledger.rules.budget import events as e
from ledger.rules.budget.commands import Correct
from ledger.rules.budget.limits import LIMITS, Amount, Limit, Limits
from ledger.rules.budget.parts import part_name
from ledger.rules.policy.rules import NO_ROOM, OVERRUN, UNKNOWN_OVER_LIMIT, Hit, deciding, message_of
from ledger.views.quota_text import quota_text

# Every run uses these. People hear of the other limits once they are set, used or raised.
ALWAYS_SHOWN: tuple[Limit, ...] = ("cost", "minutes")


def amount_text(amount: Amount | None) -> str:
    """A limit, which is money or a count."""
    if amount is None:
        return "uncapped"
    return dollars(amount) if isinstance(amount, Decimal) else f"{amount:,}"


def spent_text(at_least: Decimal, at_most: Decimal | None, limit: Decimal | None) -> str:
    return dollars(at_least, at_most) + (f" of {dollars(limit)}" if limit else "")


def limits_text(limits: Limits) -> str:
    capped = [f"{name} {amount_text(value)}" for name, value in limits.named().items() if value is not None]
    return ", ".join(capped) or "no limits"


def _start_limits(limits: Limits, asked: Collection[Limit]) -> str:
    shown = limits.replacing({name: 0 for name in LIMITS if name not in (*ALWAYS_SHOWN, *asked)})
    text = limits_text(shown if any(shown) else limits)
    return f"no limit on cost, {text}" if limits.cost is None and any(limits) else text


def notice_text(hit: Hit) -> str:
    """With the values that the rule read."""
    read = [f"{path.rpartition('.')[2]} is {value}" for path, value in (hit.values or {}).items() if value is not None]
    return f"{hit.message} ({', '.join(read)})" if read else hit.message


def every(per: str) -> str:
    return "an hour" if per == "hour" else f"a {per}"


def counted(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or f'{noun}s'}"


def is_out_of_money(hit: Hit) -> bool:
    return hit.verdict == "BLOCK" and hit.rule_id in (NO_ROOM, OVERRUN, *UNKNOWN_OVER_LIMIT)


def verdict_text(hits: tuple[Hit, ...]) -> str:
    """A check's message, for people. Running out of money reads the same, whichever rule noticed it."""
    messages = ("budget exhausted: cost" if is_out_of_money(hit) else hit.message for hit in deciding(hits))
    return "; ".join(dict.fromkeys(messages)) or message_of(hits)


def describe(event: e.Event, *, in_full: bool = False, explain: bool = False) -> str:
    """`in_full` adds rule ids, seqs and every limit. `explain` adds every digit of a cost, and the shadow rules."""
    match event:
        case e.RunStarted(command=start, inputs=inputs, part=part, limits=limits):
            named = part and (part.repo or part.spec) and f"({part_name(part.repo, part.spec)})"
            asked = LIMITS if in_full else start.limit_values()
            how = f"with {_start_limits(limits, asked)}" if limits else f"under {start.parent}"
            how += f", up to {quota_text(inputs.quota)} of the weekly quota" if inputs and inputs.quota else ""
            return _words("started", named, how, start.require and f"and requires {', '.join(start.require)}")
        case e.ShipStarted(command=ship):
            return f"ships {', '.join(ship.repo)}"
        case e.PartAdded(part=part):
            return f"added a placeholder for {part_name(part.repo, part.spec)}"
        case e.PlanChecked(command=plan, inputs=seen, part=part) if plan.follow:
            done = f"{part.done} of {counted(part.tasks or 0, 'task')} done"
            return f"read the plan of {part_name(part.repo, part.spec)}: {done if seen and seen.tasks else 'no tasks'}"
        case e.PlanChecked(part=part):
            size = f"{counted(part.tasks or 0, 'task')} and {counted(part.criteria or 0, 'criterion', 'criteria')}"
            return f"planned {size} for {part_name(part.repo, part.spec)}"
        case e.ProgressRecorded(part=part):
            return f"finished {part.done} of {counted(part.tasks or 0, 'task')} for {part_name(part.repo, part.spec)}"
        case e.RaiseRequested(command=ask):
            names = [*ask.limit_values(), *([] if ask.quota is None else [f"quota, to {quota_text(ask.quota)}"])]
            return f"raised the {'limit' if len(names) == 1 else 'limits'} on {', '.join(names)}"
        case e.LimitRaised():
            return f"raised {event.limit} from {amount_text(event.from_)} to {amount_text(event.to)}: {event.reason}"
        case e.SpendRecorded():
            return _spend(event, in_full, explain)
        case e.TranscriptRead(inputs=reading, gaps=gaps):
            name, cost = reading.path.rpartition("/")[2], dollars(event.cost, event.at_most, exact=explain)
            return _clauses([f"read {name}: {counted(len(reading.calls), 'new call')}, {cost}", *gaps], "; ")
        case e.CostCorrected():
            return _correction(event)
        case e.QuotaSeen(command=quota):
            return f"saw that {quota.reading.text}"
        case e.CheckDecided():
            return _check(event, in_full, explain)
        case e.GraceGranted():
            return f"granted the grace, for verification only: up to {limits_text(event.ceilings)}"
        case e.HoldReleased(command=release):
            return f"released hold {release.hold}"
        case e.RuleApproved(command=approve):
            return _clauses([f"approved {approve.rule}", approve.reason], ": ")
        case e.CheckAttested(command=attest) if attest.result == "pending":
            return f"requires {attest.name}"
        case e.CheckAttested(command=attest):
            return f"attested {attest.name}: {attest.result}"
        case e.PolicyApplied(inputs=policy):
            return f"applied policy {policy.hash[:12]}, of {counted(len(policy.rules), 'rule')}"
        case e.RunPaused(command=pause):
            return _clauses([f"ended as {pause.outcome}" if pause.outcome else "paused", pause.reason], ": ")
        case e.RunClosed(command=close):
            return _clauses(["closed", close.outcome], ": ")
    raise TypeError(f"no words for {event.type}")


def receipt_words(events: Sequence[e.Event]) -> list[str]:
    """What a command did. A plan lifts several limits, of which most people know only two."""
    by_hand = any(isinstance(event, e.RaiseRequested) for event in events)
    told = (event for event in events if by_hand or not isinstance(event, e.LimitRaised) or event.limit in ALWAYS_SHOWN)
    return list(map(describe, told))


def gateway_outcome(event: e.CheckDecided) -> str | None:
    """What the gateway did with a call that it did not pass as it was."""
    if not event.command.is_relayed:
        return None
    if event.decision != "ALLOW":
        return "refused"
    return "shortened" if event.held is not None and event.held < (event.command.estimate_cost or 0) else None


def _spend(event: e.SpendRecorded, in_full: bool, explain: bool) -> str:
    spend = event.command
    floor = f" of at least {dollars(event.floor, exact=explain)}" if event.floor else ""
    cost = (
        f"an unknown amount{floor}" if event.at_most is None else dollars(event.at_least, event.at_most, exact=explain)
    )
    cost += f" ({event.why_unknown})" if event.cost is None else ""
    counts = {"token": event.tokens, "step": spend.steps, "invocation": spend.invocations, "rerun": spend.reruns}
    return _clauses(
        [
            _words("spent", cost, spend.model and f"on {spend.model}", spend.unit and f"for {spend.unit}"),
            *(counted(number, noun) for noun, number in counts.items() if number),
            spend.at and f"at {spend.at:%Y-%m-%d %H:%M} UTC",
            spend.hold and (f"so far under hold {spend.hold}" if spend.so_far else f"settling hold {spend.hold}"),
            spend.resolves and (f"resolving seq {spend.resolves}" if in_full else "resolving an unknown cost"),
        ]
    )


def _correction(event: e.CostCorrected) -> str:
    command, made = event.command, event.corrections
    was, cost = sum((each.was for each in made), ZERO), sum((each.cost for each in made), ZERO)
    what = (
        f"corrected the spend at seq {command.seq}"
        if isinstance(command, Correct)
        else f"repriced {counted(len(made), 'call')} to {command.model}"
    )
    before = dollars(was, was if all(each.was_known for each in made) else None, exact=True)
    after = dollars(cost, cost if all(each.is_known for each in made) else None, exact=True)
    return f"{what} from {before} to {after}: {command.reason}"


def _check(event: e.CheckDecided, in_full: bool, explain: bool) -> str:
    check, stopped = event.command, [hit.rule_id for hit in deciding(event.hits)]
    shadow = [hit.rule_id for hit in event.hits if hit.mode == "shadow"]
    outcome, estimate = gateway_outcome(event), dollars(check.estimate_cost or ZERO, exact=explain)
    return _words(
        f"checked {check.stage}" + (f" before {check.tool}:" if check.tool else ":"),
        event.decision + ("," if stopped and not in_full else ""),
        event.grace and not stopped and "under the grace",
        stopped and (f"by {', '.join(stopped)}, {message_of(event.hits)}" if in_full else verdict_text(event.hits)),
        event.hold and check.hold and f"holding {dollars(event.amount_held or ZERO, exact=explain)} as {event.hold}",
        outcome == "shortened" and f"(the gateway shortened a call that could cost {estimate})",
        outcome == "refused" and "(the gateway refused the call)",
        event.note and f'and told the {"subagent" if check.subagent else "agent"} "{event.note.text}"',
        explain and shadow and f"(shadow: {', '.join(shadow)})",
    )


def _words(*words: object) -> str:
    return _clauses(words, " ")


def _clauses(clauses: Iterable[object], separator: str = ", ") -> str:
    return separator.join(str(clause) for clause in clauses if clause)
