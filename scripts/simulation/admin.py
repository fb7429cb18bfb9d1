"""An administrator with no plan: random caps and freezes, steered by the model towards the edges of the balances."""

from fractions import Fraction
from random import Random
from typing import Any

from scripts.simulation.caps_model import Caps
from scripts.simulation.model import Model

Options = dict[str, Any]
NAMES = ["daily", "payments", "platform", "year end"]
DAYS = {"day": 1, "week": 7, "month": 30}
# Besides whole hours: offsets of 30 and 45 minutes, a change of half an hour, and days that skip or repeat midnight.
ZONES = [
    *("UTC", "Europe/Paris", "America/New_York", "Pacific/Kiritimati", "Asia/Kathmandu"),
    *("Australia/Lord_Howe", "America/Santiago", "America/Havana"),
]
SPRINT = 2000  # commands


def labels(chance: Random, number: int) -> dict[str, str]:
    """Setting a cap reads every tree that it covers, so most caps go by a label that soon falls out of use."""
    return {"sprint": str(number // SPRINT)} | chance.choice([{}, {"team": "a"}, {"team": "a"}, {"team": "b"}])


def first_cap(zone: str) -> Options:
    """So that meeting a day on which the clocks change is not left to chance."""
    terms = {"cost": "1000", "per": "day", "timezone": zone, "label": {}, "repo": "api", "each": None}
    return {"op": "cap_set", "name": "first", "reason": "why not", **terms}


def is_due(chance: Random, tree: Model) -> bool:
    """Help comes sooner to a tree that a cap has stopped."""
    return chance.random() < (0.06 if tree.is_capped else 0.012)


def next_command(chance: Random, caps: Caps, tree: Model, number: int) -> Options:
    op = chance.choices(["cap_set", "cap_extend", "cap_remove"], [1, 8, 0.3] if tree.is_capped else [4, 3, 1])[0]
    command: Options = {"op": op, "name": chance.choice(NAMES), "reason": "why not"}
    if op == "cap_set":
        return command | _terms(chance, number)
    if op == "cap_remove":
        return command
    command |= {"cost": dollars(chance.choice([1, 20, 100])), "value": chance.choice([None, "a", "api"])}
    if (allowances := caps.allowances(tree)) and chance.random() < 0.8:
        least = min(allowances, key=lambda allowance: allowance.amount - allowance.at_least)
        cost = max(0, least.at_least - least.amount) + chance.choice([0, Fraction(1, 10**9), 3, 30, 30])
        command |= {"name": least.name, "value": least.value, "cost": dollars(cost or 1)}
    return command


def freeze_is_due(chance: Random, caps: Caps) -> bool:
    """A freeze is rare, and soon lifted."""
    return chance.random() < (0.04 if caps.freezes else 0.004)


def next_freeze(chance: Random, caps: Caps, tree: Model) -> Options:
    if caps.freezes and chance.random() < 0.6:
        run, label, user = chance.choice(caps.freezes)
        return {"op": "unfreeze", "run": run, "label": label, "user": user, "reason": "all is well"}
    return {
        "op": chance.choices(["freeze", "unfreeze"], [6, 1])[0],
        "run": chance.choice([None, None, chance.choice([*tree.part_of, "no such run"])]),
        "label": chance.choice([{}, {}, {"team": "a"}, {"team": "b"}]),
        "user": chance.choice([None, None, tree.user]),
        "reason": "something is wrong",
    }


def dollars(amount: Fraction | int) -> str:
    nanos = int(amount * 10**9)
    return f"{nanos // 10**9}.{nanos % 10**9:09}"


def _terms(chance: Random, number: int) -> Options:
    per, label = chance.choice(["day", "day", "week", "month"]), labels(chance, number)
    if chance.random() < SPRINT / (4 * number + SPRINT):
        del label["sprint"]
    return {
        "cost": dollars(chance.randrange(10, 200) * chance.choice([1, DAYS[per]])),
        "per": per,
        "timezone": chance.choice(ZONES),
        "label": label,
        "repo": chance.choice([None, None, None, "api"]),
        "each": chance.choice([None, None, "user", "repo", "label:team"]),
    }
