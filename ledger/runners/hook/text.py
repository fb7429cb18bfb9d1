"""What the hook tells the person at the keyboard. The model reads none of it."""

import os
from datetime import datetime
from decimal import Decimal
from pathlib import Path

from ledger.common.money import dollars
from ledger.common.text import plain
from ledger.rules.budget.check import usage_of
from ledger.rules.budget.limits import MINUTE, Limit
from ledger.rules.budget.state import Tree
from ledger.views.advice import Step, situation
from ledger.views.answers import Decision, Explanation
from ledger.views.descriptions import amount_text

_FIELDS: dict[str, Limit] = {
    "money": "cost",
    "seconds": "minutes",
    "invocations": "invocations",
    "reruns": "reruns",
    "steps": "steps",
    "tokens": "tokens",
}


def halt_text(tree: Tree, decision: Decision, now: datetime, project: Path) -> str:
    found = situation(tree, now, tuple(cap.balance for cap in decision.caps))
    lines = [f"runtab: {found.words if found.waits else decision.message}"]
    if found.steps:
        store = ", with the same RUNTAB_STORE" if os.environ.get("RUNTAB_STORE") else ""
        lines.append(f"To go on, run this in another terminal, in {project}{store}. Then send your prompt again.")
        lines += [f"  {step.command}" for step in found.steps]
    return "\n".join(map(plain, lines))


def question_text(tree: Tree, hits: list[Explanation], now: datetime, *, lasting: bool, with_commands: bool) -> str:
    lines = [f"runtab: {hit.message} (rule {hit.rule_id}).{_amounts(tree, hit, now)}" for hit in hits]
    lines.append("Yes approves this for the rest of the run." if lasting else "Yes allows only this call.")
    if with_commands:
        lines.append("To approve it for the run from another terminal:")
        reason = "asked in Claude Code"
        lines += [f"  {Step('approve', tree.name, {'rule': hit.rule_id, 'reason': reason}).command}" for hit in hits]
    return "\n".join(map(plain, lines))


def _amounts(tree: Tree, hit: Explanation, now: datetime) -> str:
    """For the most used of the limits that the rule reads."""
    usage, limits = usage_of(tree, now), tree.limits
    used = {"cost": usage.at_least, "minutes": usage.time // MINUTE, **usage._asdict()}
    shares = {
        name: Decimal(used[name]) / getattr(limits, name)
        for field, name in _FIELDS.items()
        if getattr(limits, name) and any(path.startswith(f"derived.budget.{field}_") for path in hit.values)
    }
    if not shares:
        return ""
    name = max(shares, key=shares.__getitem__)
    amount = dollars(usage.at_least, tree.at_most(now)) if name == "cost" else amount_text(used[name])
    return f" {name.capitalize()}: {amount} of {amount_text(getattr(limits, name))}."
