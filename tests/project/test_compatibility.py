"""What a release wrote, and what it offered, still works. The files here are added to, and never regenerated."""

import inspect
import json
import shutil
from pathlib import Path

import click
import pytest

import ledger
from ledger.cli.root import runtab as root
from ledger.rules.budget.events import EVENTS
from ledger.runners.pydantic_ai import Budget
from ledger.views import answers, status
from tests.support.commands import json_lines, runtab

HERE = Path(__file__).parent


@pytest.fixture(params=sorted(folder.name for folder in HERE.glob("format-*")))
def released(request, project):
    """A ledger, its bundle, a checkpoint with its verifier key, and the statuses that the release gave."""
    shutil.copytree(HERE / request.param, project, dirs_exist_ok=True)
    return ["--checkpoint", "checkpoint.note", "--verifier", Path("verifier.txt").read_text().strip()]


def still_has(now, then):
    """A later release may add keys."""
    if isinstance(then, dict):
        return all(still_has(now[key], value) for key, value in then.items())
    return len(now) == len(then) and all(map(still_has, now, then)) if isinstance(then, list) else now == then


def gives_the_same_status():
    given = map(json.loads, Path("statuses.jsonl").read_text().splitlines())
    return all(still_has(runtab(f"status {then['run']} --at {then['seq']} --json").json, then) for then in given)


def test_the_samples_have_every_event_type():
    lines = [line for bundle in HERE.glob("format-*/bundle.jsonl") for line in bundle.read_text().splitlines()]
    assert {json.loads(line)["type"] for line in lines} == EVENTS.keys()


def test_a_released_ledger_opens_replays_and_takes_more(released, sqlite_store):
    assert gives_the_same_status()
    runtab("export --all --output again.jsonl")
    assert Path("again.jsonl").read_bytes() == Path("bundle.jsonl").read_bytes()
    events = [json.loads(line) for line in Path("bundle.jsonl").read_text().splitlines()]
    bill = next(command for event in events if (command := event["data"].get("command", {})).get("key") == "bill")
    answers = runtab(
        "append", stdin=json_lines(*({"op": "spend", **bill, "key": key} for key in ("bill", "new")))
    ).answers
    assert [answer["repeat"] for answer in answers] == [True, False]
    assert runtab("replay --json", *released).json["shown"] == "matches-checkpoint"
    assert runtab("report --json", bill["run"]).json["ok"]


def test_a_released_bundle_replays_and_imports(released, store):
    Path("ledger.db").unlink()
    assert runtab("replay --bundle bundle.jsonl --json", *released).json["shown"] == "matches-checkpoint"
    runtab("import bundle.jsonl")
    assert gives_the_same_status()


def surface():
    """Commands' options, public functions' arguments (`name@N` where the place counts), and answers' keys."""
    found = {"ledger": ledger.__all__, "Budget": _arguments(Budget)}
    contexts = [click.Context(root, info_name="runtab")]
    for context in contexts:
        command = context.command
        found[context.command_path] = [name for option in command.params for name in option.opts]
        names = command.list_commands(context) if isinstance(command, click.Group) else []
        contexts += [click.Context(command.get_command(context, name), context, name) for name in names]
    for kind in (ledger.Ledger, ledger.Run, ledger.Hold):
        methods = {name: method for name, method in vars(kind).items() if name[0] != "_"}
        found |= {f"{kind.__name__}.{name}": _arguments(method) for name, method in methods.items()}
    for name, kind in (vars(answers) | vars(status)).items():
        if isinstance(kind, type) and issubclass(kind, answers.View) and kind.model_fields:
            found[name] = list(kind.model_fields)
    return found | {"Ledger": _arguments(ledger.Ledger)}


def _arguments(function):
    arguments = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    return [f"{a.name}@{place}" if a.kind == a.POSITIONAL_OR_KEYWORD else a.name for place, a in enumerate(arguments)]


def test_nothing_that_was_offered_is_gone():
    now = surface()
    for line in (HERE / "surface.txt").read_text().splitlines():
        owner, _, names = line.partition(":")
        assert set(names.split()) - set(now[owner]) == set(), owner
