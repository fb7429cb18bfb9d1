"""What the hook tells the person at the keyboard. The model reads none of it."""

import os
from decimal import Decimal
from pathlib import Path

from ledger.common.money import dollars
from ledger.common.text import plain
from ledger.rules.budget.limits import Amount, Limit
from ledger.views.advice import Step, steps_heading
from ledger.views.answers import Decision, Explanation
from ledger.views.descriptions import amount_text
from ledger.views.summary import Summary

_FIELDS: dict[str, Limit] = {
    "money": "cost",
    "seconds": "minutes",
    "invocations": "invocations",
    "reruns": "reruns",
    "steps": "steps",
    "tokens": "tokens",
}


def halt_text(tree: Summary, decision: Decision, project: Path, address: str) -> str:
    lines = [f"runtab: {tree.situation if tree.waits else decision.words}"]
    steps = [step for step in tree.steps if not tree.member or step.startswith("runtab cap ask ")]
    if steps and tree.member:
        lines.append(f"To ask for more, open {address}, or run this in another terminal. Once it is granted, go on.")
    elif steps and tree.needs_approver:
        lines.append(f"{steps_heading(needs_approver=True)} this. Then send your prompt again.")
    elif steps:
        store = ", with the same RUNTAB_STORE" if os.environ.get("RUNTAB_STORE") else ""
        lines.append(f"To go on, run this in another terminal, in {project}{store}. Then send your prompt again.")
    return "\n".join(map(plain, [*lines, *(f"  {step}" for step in steps)]))


def question_text(tree: Summary, hits: list[Explanation], *, lasting: bool, with_commands: bool) -> str:
    lines = [f"runtab: {hit.message}.{_amounts(tree, hit)}" for hit in hits]
    lines.append("Yes approves this for the rest of the run." if lasting else "Yes allows only this call.")
    if with_commands:
        lines.append("To approve it for the run from another terminal:")
        reason = "asked in Claude Code"
        lines += [f"  {Step('approve', tree.tree, {'rule': hit.rule_id, 'reason': reason}).command}" for hit in hits]
    return "\n".join(map(plain, lines))


def _amounts(tree: Summary, hit: Explanation) -> str:
    """For the most used of the limits that the rule reads."""
    used: dict[str, Amount] = {"cost": tree.at_least, **tree.used}
    limits: dict[str, Amount | None] = {"cost": tree.cost_limit, **tree.limits}
    shares = {
        name: Decimal(used[name]) / limit
        for field, name in _FIELDS.items()
        if (limit := limits[name]) and any(path.startswith(f"derived.budget.{field}_") for path in hit.values)
    }
    if not shares:
        return ""
    name = max(shares, key=shares.__getitem__)
    amount = dollars(tree.at_least, tree.at_most) if name == "cost" else amount_text(used[name])
    return f" {name.capitalize()}: {amount} of {amount_text(limits[name])}."
