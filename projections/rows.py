"""Events and states become rows, in the order of their table's columns. No rule of the budget is repeated here."""

from collections.abc import Iterator
from datetime import UTC, datetime
from decimal import Decimal

from ledger.budget import events as e
from ledger.budget.calls import Charge
from ledger.budget.limits import LIMITS, Amount
from ledger.budget.parts import find_part
from ledger.budget.state import Tree, spend_source
from ledger.common.money import ZERO
from ledger.policy.rules import decision_of, message_of
from ledger.views.descriptions import describe
from ledger.views.status import status

Rows = Iterator[tuple[str, tuple[object, ...]]]
_LARGEST_INTEGER = 2**63 - 1


def time_text(moment: datetime) -> str:
    """Sorts as time does."""
    return moment.astimezone(UTC).isoformat(timespec="microseconds")[:-6] + "Z"


def history_rows(record: e.Record[e.Event], who: str, before: Tree | None, tree: Tree) -> Rows:
    event, run, at = record.data, record.run, time_text(record.at)
    key = tree.name, record.seq
    known = tree.cost_is_known(record.at)
    if before and before.cost_is_known(before.at) != known:
        yield "certainty", (*key, at, known)
    if type(event) is e.SpendRecorded:
        spend, source = event.command, spend_source(record.seq) if event.cost is None else None
        amounts = _nanos(event.cost or ZERO), event.tokens
        yield "spends", (*key, 0, at, run, spend.unit, spend.model, *amounts, source)
        routine = source is None and spend.resolves is None
    elif type(event) is e.CheckDecided:
        check, rules = event.command, " ".join(hit.rule_id for hit in event.hits)
        answer = event.decision, decision_of(event.hits, shadow=True), rules, event.grace
        yield "decisions", (*key, at, run, check.stage, check.unit, check.tool, check.runner, *answer)
        routine = event.decision == "ALLOW" and not (before and before.stopped_by) and check.stage != "land"
    elif type(event) is e.TranscriptRead:
        unit, path = event.command.unit, event.inputs.path
        for line, (model, cost, tokens) in enumerate(event.charges or [Charge(None, ZERO, 0)] * bool(event.gaps)):
            yield "spends", (*key, line, at, run, unit, model, _nanos(cost), tokens, path)
        was = before.transcripts.get(event.inputs.source) if before else None
        routine = was is not None and was.gaps == event.gaps
    else:
        if type(event) is e.LimitRaised:
            yield "changes", (*key, at, run, event.limit, _real(event.from_), _real(event.to), who, event.reason)
        routine = type(event) is e.HoldReleased
    if not routine:
        yield "timeline", (*key, at, run, event.type, who, describe(event))


def current_rows(tree: Tree) -> Rows:
    name, view = tree.name, status(tree, tree.name, tree.at)
    costs = _nanos(view.used.cost), _nanos(view.cost.at_least), _nanos(view.cost.held)
    stop = message_of(tree.stopped_by.hits) if tree.stopped_by else None
    yield (
        "trees",
        (name, tree.phase, tree.outcome, tree.seq, time_text(tree.at), *costs, view.grace and view.grace.seq, stop),
    )
    for limit in LIMITS:
        ceiling = view.grace.ceilings[limit] if view.grace else None
        yield "limits", (name, limit, _real(view.limits[limit]), _real(view.used[limit]), _real(ceiling))
    for part in tree.parts:
        plan = part.tasks, part.criteria, part.done
        yield "parts", (name, part.number, part.repo, part.spec, *plan, _nanos(part.limits.cost))
    for run, member in tree.runs.items():
        part = find_part(tree, run, None, None)
        yield "runs", (name, run, member.parent, part.number, part.repo, part.spec)
        yield from (("labels", (name, run, *label)) for label in member.labels.items())
    for number, flag in enumerate(tree.flags(tree.at)):
        yield "flags", (name, number, flag.seq, flag.run, flag.unit, flag.source, flag.reason)


def _nanos(amount: Decimal | None) -> int | None:
    return None if amount is None else min(int(amount.scaleb(9)), _LARGEST_INTEGER)


def _real(amount: Amount | float | None) -> float | None:
    return None if amount is None else float(amount)
