"""A runner with no plan: random commands for one tree, steered by the model towards its limits and its grace."""

import json
from fractions import Fraction
from math import ceil, inf
from pathlib import Path
from random import Random
from typing import Any

from scripts.simulation.model import FLOORS, Model

Options = dict[str, Any]
WEIGHTS = {
    "check": 40,
    "spend": 24,
    "progress": 12,
    "raise": 6,
    "release": 4,
    "plan": 3,
    "attest": 2,
    "pause": 2,
    "start": 1,
    "read": 0.5,
    "ship": 0.2,
    "close": 0.2,
}


def first_command(chance: Random, name: str) -> Options:
    limits = {limit: chance.choice([0, 1, 7, 40, 300]) for limit in FLOORS if chance.random() < 0.15}
    return {"run": name, "require": chance.choice([[], ["review"], ["review", "tests"]]), **limits}


def next_command(chance: Random, tree: Model) -> Options:
    (op,) = chance.choices(list(WEIGHTS), list(WEIGHTS.values()))
    return {"op": op, "run": chance.choice(list(tree.part_of)), **_options(op, chance, tree)}


def _options(op: str, chance: Random, tree: Model) -> Options:
    pick, part = chance.choice, chance.choice(tree.parts)
    where = {"repo": part.repo, "spec": part.spec}
    if chance.random() < 0.1:
        where = {"repo": pick([None, "api", "web"]), "spec": pick([None, "1", "2"])}
    match op:
        case "check":
            estimate = pick([None, _money(chance, tree)])
            return {
                "stage": pick(["work", "verify", "verify", "land"]),
                "underway": chance.random() < 0.3,
                "runner": pick([None, "simulation"]),
                "count": pick([None, "step", "step", "invocation", "invocation", "rerun"]),
                "estimate_cost": estimate,
                "hold": bool(estimate) and chance.random() < 0.4,
            }
        case "spend":
            cost = {"unknown_cost": True} if chance.random() < 0.05 else {"cost": _money(chance, tree)}
            count = {pick(["tokens", "steps", "invocations", "reruns"]): pick([0, 0, 1, 2])}
            settles = pick([{}, {}, {"hold": _hold(chance, tree)}, {"resolves": pick([1, *sorted(tree.unknown)])}])
            return cost | count | settles
        case "raise":
            name = max(FLOORS, key=lambda name: tree.used[name] / tree.limits[name] * chance.uniform(0.8, 1))
            now = 5 if tree.limits[name] == inf else ceil(max(tree.limits[name], tree.used[name]))
            return {"reason": "more", name: 0 if chance.random() < 0.02 else now + pick([0, 1, 10, 100])}
        case "progress":
            return where | {"done": pick([part.tasks or 0] * 5 + [0, 3])}
        case "plan":
            return where | {"tasks": chance.randrange(12), "criteria": chance.randrange(20)}
        case "start":
            return where | {"parent": pick(list(tree.part_of)), "run": f"{tree.root}/{chance.randrange(6)}"}
        case "ship":
            return {"repo": pick([["api"], ["api", "web"]])}
        case "release":
            return {"hold": _hold(chance, tree)}
        case "attest":
            return {"name": pick(["review", "tests"]), "result": pick(["pass", "pass", "fail"])}
        case "read":
            while not tree.written:
                write_transcript(chance, tree)
            return {"transcript": f"{tree.root}.jsonl"}
    return {}


def write_transcript(chance: Random, tree: Model) -> None:
    """Finishes the line that was cut, or adds a call, or begins a line and leaves it cut."""
    with Path(f"{tree.root}.jsonl").open("a") as file:
        if tree.is_cut:
            file.write('"user"}\n')
        else:
            tokens = chance.randrange(1, 3_000_000)
            usage = {"input_tokens": tokens, "output_tokens": 0}
            message = {"id": f"call{tree.written}", "model": "claude-haiku-4-5", "usage": usage}
            line = {"type": "assistant", "sessionId": "s", "timestamp": "2026-12-01T00:00:00Z", "message": message}
            file.write(json.dumps(line) + "\n")
            tree.written += tokens
        tree.is_cut = not tree.is_cut and chance.random() < 0.4
        file.write('{"type": ' * tree.is_cut)


def _money(chance: Random, tree: Model) -> str:
    """At times exactly what remains, or a billionth of a dollar either side of it."""
    nanos = chance.randrange(150) * 10**7
    remains = chance.choice([tree.limits, tree.ceilings or tree.limits])["cost"] - tree.spent["cost"]
    if chance.random() < 0.08 and remains != inf:
        nanos = max(0, int(Fraction(remains - chance.choice([0, tree.held])) * 10**9) + chance.choice([-1, 0, 1]))
    return f"{nanos // 10**9}.{nanos % 10**9:09}"


def _hold(chance: Random, tree: Model) -> str:
    return chance.choice([*tree.holds, *tree.holds, *sorted(tree.released)[:1], "h1"])
