"""What to do next, ready to paste: commands that let a stopped tree go on, and settings that price a model."""

import json
import shlex
from datetime import datetime
from decimal import Decimal
from math import ceil

from ledger.budget.balances import Balance, Balances, stops
from ledger.budget.check import judge, usage_of, used_up
from ledger.budget.limits import MINUTE, Amount, Limit
from ledger.budget.state import Flag, Tree
from ledger.policy.rules import EXHAUSTED, NO_ROOM, UNATTESTED

HEADROOM = Decimal("1.25")


def remedies(tree: Tree, now: datetime, balances: Balances | None = None) -> list[str]:
    """Empty if nothing stopped the tree, if the cause is gone, or if only a change of policy would help.

    Without `balances`, those that the stopping check saw are taken to stand until they reset.
    """
    if tree.stopped_by is None:
        return []
    if balances is None:
        balances = tuple(balance for balance in tree.stopped_by.inputs or () if now < balance.resets)
    now, check = tree.time_at(now), tree.stopped_by.command
    usage = usage_of(tree, now)
    hits = [hit for hit in judge(tree, check, now, tree.policy).hits if hit.mode == "enforce"]
    short: list[Limit] = []
    steps = [extension(balance, check.known_estimate) for balance in balances if stops(balance, check.known_estimate)]
    for hit in hits:
        if hit.rule_id == EXHAUSTED:
            short += used_up(tree.limits, usage._replace(counted=usage.at_least), check.underway)
        elif hit.rule_id == UNATTESTED:
            steps += [_command("attest", tree.name, "--name", name, "--result", "pass") for name in tree.unattested]
        elif hit.verdict == "REQUIRE_APPROVAL":
            steps.append(_command("approve", tree.name, "--rule", hit.rule_id))
        elif tree.limits.cost and (hit.rule_id == NO_ROOM or any(map(_is_about_the_cost_limit, hit.values or ()))):
            short.append("cost")
    if short:
        cost = usage.at_least + usage.held + (check.estimate_cost or 0)
        used: dict[Limit, Amount] = {"cost": cost, "minutes": ceil(usage.time / MINUTE)}
        options = []
        for name in dict.fromkeys(short):
            needed = max(used[name] if name in used else getattr(usage, name), getattr(tree.limits, name))
            options += [f"--{name}", str(ceil(needed * HEADROOM))]
        steps.insert(0, _command("raise", tree.name, *options, "--reason", "say why"))
    return steps


def extension(balance: Balance, estimate: Decimal | None = None) -> str:
    """The command that gives a cap room for the estimate, and a tenth of its amount besides."""
    lacking = max(Decimal(), balance.at_least + balance.held + (estimate or 0) - balance.amount)
    value = ["--value", balance.value] if balance.value else []
    options = ["--cost", str(ceil(lacking + balance.amount / 10)), *value, "--reason", "say why"]
    return _command("cap extend", balance.name, *options)


def explained(flag: Flag) -> str:
    return f"{flag.reason}; {how_to_price(flag.unpriced)}" if flag.unpriced else flag.reason


def how_to_price(name: str) -> str:
    return (
        "add to .runtab/settings.yaml, in dollars per million tokens: "
        f"prices: {{{json.dumps(name, ensure_ascii=False)}: {{input: N, output: N, cache_read: N, cache_write: N}}}}"
    )


def _is_about_the_cost_limit(path: str) -> bool:
    return path.startswith("derived.budget.money_") and not path.endswith("known")


def _command(op: str, name: str, *options: str) -> str:
    words = [*options, "--", name] if name.startswith("-") else [name, *options]
    return f"runtab {op} {shlex.join(words)}"
