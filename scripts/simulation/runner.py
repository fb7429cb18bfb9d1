"""A runner with no plan: random commands for one tree, steered by the model towards its limits and its grace."""

import json
import shutil
from datetime import UTC, datetime
from fractions import Fraction
from math import ceil, inf
from pathlib import Path
from random import Random

from scripts.simulation.admin import Options, dollars, labels
from scripts.simulation.caps_model import DAY
from scripts.simulation.model import FLOORS, Call, Model

OUR_MODEL = "our-model"
WEIGHTS = {
    "check": 40,
    "spend": 24,
    "progress": 12,
    "raise": 6,
    "release": 4,
    "correct": 3,
    "plan": 3,
    "attest": 2,
    "pause": 2,
    "start": 1,
    "read": 0.5,
    "ship": 0.2,
    "close": 0.2,
}


def first_command(chance: Random, number: int) -> Options:
    limits = {limit: chance.choice([0, 1, 7, 40, 300]) for limit in FLOORS if chance.random() < 0.15}
    owner = {"repo": chance.choice([None, "api", "api", "web"]), "label": labels(chance, number)}
    return owner | {"run": f"tree{number}", "require": chance.choice([[], ["review"], ["review", "tests"]]), **limits}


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
            hold = bool(estimate) and chance.random() < 0.4
            return {
                "stage": pick(["work", "verify", "verify", "land"]),
                "underway": chance.random() < 0.3,
                "runner": pick([None, "simulation", "gateway"]),
                "count": pick([None, "step", "step", "invocation", "invocation", "rerun"]),
                "estimate_cost": estimate,
                "hold": hold,
                "bounded": hold and chance.random() < 0.8,
            }
        case "spend":
            cost: Options = {"cost": _money(chance, tree)}
            count = {pick(["tokens", "steps", "invocations", "reruns"]): pick([0, 0, 1, 2])}
            settles = pick([{}, {}, {"hold": _hold(chance, tree)}, {"resolves": pick([1, *sorted(tree.unknown)])}])
            if chance.random() < (0.3 if "hold" in settles else 0.05):
                least, most = sorted([cost["cost"], _money(chance, tree)], key=Fraction)
                cost = {"unknown_cost": True, **pick([{}, {"at_least": least}]), **pick([{}, {"at_most": most}])}
            elif chance.random() < 0.15:
                cost, count = {"model": OUR_MODEL, "input_tokens": chance.randrange(1, 500_000)}, {}
            late = {"at": _iso(_moment(chance, tree))} if "resolves" not in settles and chance.random() < 0.2 else {}
            return cost | count | settles | late
        case "correct":
            seq = pick([1, *tree.unknown, *tree.spends][-pick([5, 1000]) :] + sorted(tree.unknown))
            same = [dollars(tree.spends[seq].amount)] if seq in tree.spends else []
            return {"seq": seq, "cost": pick(["0", _money(chance, tree), *same]), "reason": "it was wrong"}
        case "raise":
            name = max(FLOORS, key=lambda name: tree.used[name] / tree.limits[name] * chance.uniform(0.8, 1))
            now = 5 if tree.limits[name] == inf else ceil(max(tree.limits[name], tree.used[name]))
            return {"reason": "more", name: 0 if chance.random() < 0.02 else now + pick([0, 1, 10, 100])}
        case "progress":
            return where | {"done": pick([part.tasks or 0] * 5 + [0, 3])}
        case "plan":
            return where | {"tasks": chance.randrange(12), "criteria": chance.randrange(20)}
        case "start":
            child = {"run": f"{tree.root}/{chance.randrange(6)}", "label": pick([{}, {"team": "a"}, {"team": "b"}])}
            return where | child | {"parent": pick(list(tree.part_of))}
        case "ship":
            return {"repo": pick([["api"], ["api", "web"]])}
        case "release":
            return {"hold": _hold(chance, tree)}
        case "attest":
            return {"name": pick(["review", "tests"]), "result": pick(["pass", "pass", "fail"])}
        case "read":
            while not tree.calls:
                write_transcript(chance, tree)
            return {"transcript": f"{tree.root}.jsonl"}
    return {}


def write_transcript(chance: Random, tree: Model) -> None:
    """Finishes the line that was cut, or adds a call, or begins a line and leaves it cut."""
    with Path(f"{tree.root}.jsonl").open("a") as file:
        if tree.is_cut:
            file.write('"user"}\n')
        else:
            call = Call(f"{tree.root}-{len(tree.calls)}", _moment(chance, tree), chance.randrange(1, 3_000_000))
            usage = {"input_tokens": call.tokens, "output_tokens": 0}
            message = {"id": call.id, "model": "claude-haiku-4-5", "usage": usage}
            line = {"type": "assistant", "sessionId": "s", "timestamp": _iso(call.at), "message": message}
            file.write(json.dumps(line) + "\n")
            tree.calls.append(call)
        # A gap is dated by the last call, and nothing says how if that call is in the future.
        tree.is_cut = not tree.is_cut and chance.random() < 0.4 and all(call.at <= tree.now for call in tree.calls)
        file.write('{"type": ' * tree.is_cut)


def resume_session(source: Model, tree: Model) -> None:
    """The tree's transcript begins as a copy. Either tree may be the first to read the last calls in it."""
    if 0 < len(source.calls) < 30:
        shutil.copy(f"{source.root}.jsonl", f"{tree.root}.jsonl")
        tree.calls, tree.is_cut = source.calls.copy(), source.is_cut


def _moment(chance: Random, tree: Model) -> int:
    """Just now, long ago, yet to come, or at the very edge of a cap's period."""
    edges = [cap.period(tree.now).start + side for cap in tree.caps.covering(tree) for side in (-1, 0)]
    ago = [0, 0, 120, -600, -DAY, chance.randrange(DAY), chance.randrange(40 * DAY)]
    return chance.choice(edges + [tree.now - seconds for seconds in ago])


def _iso(at: int) -> str:
    return datetime.fromtimestamp(at, UTC).isoformat()


def _money(chance: Random, tree: Model) -> str:
    """At times exactly what remains of a limit or a cap, or a billionth of a dollar either side of it."""
    nanos = chance.randrange(150) * 10**7
    remains = chance.choice([tree.limits, tree.ceilings or tree.limits])["cost"] - tree.spent["cost"]
    if chance.random() < 0.08 and remains != inf:
        nanos = max(
            0,
            int(Fraction(remains - chance.choice([0, tree.held + tree.reserved])) * 10**9) + chance.choice([-1, 0, 1]),
        )
    if chance.random() < 0.1 and (allowances := tree.caps.allowances(tree)):
        room = min(cap.amount - cap.at_least - (cap.held + cap.reserved) * chance.choice([0, 1]) for cap in allowances)
        nanos = max(0, int(room * 10**9) + chance.choice([-1, 0, 1])) if room < 15 else nanos
    return dollars(Fraction(nanos, 10**9))


def _hold(chance: Random, tree: Model) -> str:
    return chance.choice([*tree.holds, *tree.holds, *sorted(tree.released)[:1], "h1"])
