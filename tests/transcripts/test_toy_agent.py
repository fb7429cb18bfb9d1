"""A new agent is its own code and one line in the registry. This file has all of one."""

import os
import re
import sys
from decimal import Decimal
from pathlib import Path
from uuid import uuid4

import msgspec
import pytest

from ledger.agents import registry
from ledger.agents.agent import Agent
from ledger.agents.command import AgentCommand
from ledger.providers.usage import Count, Id
from ledger.rules.budget.call_ids import CallId
from ledger.rules.budget.calls import ObservedCall, Tokens
from ledger.transcripts.parser import Calls, Parser, Session, add_call
from ledger.transcripts.reader import Format
from tests.support.commands import json_lines, runtab, write

MODEL = "claude-haiku-4-5"  # $1 for a million input tokens, and $5 for a million of output


class ToyLine(msgspec.Struct):
    toy_call: Id
    model: Id
    read: Count
    wrote: Count


class ToyParser(Parser):
    calls: Calls = {}

    @staticmethod
    def recognises(line):
        return "toy_call" in line

    def take(self, line):
        entry = msgspec.json.decode(line, type=ToyLine)
        add_call(self.calls, CallId(entry.toy_call), ObservedCall(entry.model, "", Tokens(entry.read, entry.wrote)))


def toy_session(reader, path, parsed):
    return Session(path.stem, parsed.calls, agent="toy", path=str(path))


class ToyCommand(AgentCommand):
    program = "toy"

    def __init__(self, argv, money_left=None, named=()):
        super().__init__(argv, money_left, named)
        self._log = toy_folder() / f"{uuid4()}.jsonl"
        self.argv = [*argv, "--log", str(self._log)]

    def transcripts(self):
        return [str(self._log)] if self._log.exists() else []


def toy_folder():
    return Path(os.environ.get("TOY_HOME") or Path.home() / ".toy")


TOY = Agent(
    name="toy",
    title="Toy",
    home_variable="TOY_HOME",
    folders=lambda: [toy_folder()],
    format=lambda: Format(ToyParser, toy_session),
    command=lambda: ToyCommand,
    is_parent=lambda environment: "TOY_SHELL" in environment,
)


@pytest.fixture
def toy_is_listed(monkeypatch):
    monkeypatch.setattr(registry, "AGENTS", [*registry.AGENTS, TOY])


def call(name, read, wrote):
    # Claude Code's parser would take a line with this type for its own.
    return {"type": "assistant", "toy_call": name, "model": MODEL, "read": read, "wrote": wrote}


def toy_program(*calls):
    toy_folder().mkdir(exist_ok=True)
    program = write("bin/toy", f"#!{sys.executable}\nimport sys\nopen(sys.argv[-1], 'w').write({json_lines(*calls)!r})")
    program.chmod(0o755)
    return program.absolute()


def cost_of(run):
    cost = runtab(f"status {run} --json").json["cost"]
    return cost["known"], Decimal(cost["at_least"])


def test_cost_finds_and_prices_its_transcripts(toy_is_listed):
    assert re.search("Gemini CLI or Toy in:.*[.]toy.*TOY_HOME", runtab("cost").out, re.DOTALL)
    log = write(toy_folder() / "one.jsonl", json_lines(call("a", 100_000, 20_000)))
    (row,) = runtab("cost --by agent --json").json["rows"]
    assert (row["agent"], row["calls"], Decimal(row["at_least"]), row["known"]) == ("toy", 1, Decimal("0.20"), True)

    with log.open("a") as file:  # the next reading goes on from a saved bookmark
        file.write(json_lines(call("b", 100_000, 0), {"toy_call": "cut"}))
    (row,) = runtab("cost --by agent --json").json["rows"]
    assert (row["calls"], Decimal(row["at_least"]), row["known"]) == (2, Decimal("0.30"), False)


def test_exec_meters_it_and_stops_it_at_the_limit(toy_is_listed):
    toy = toy_program(call("a", 100_000, 20_000), call("b", 100_000, 0))
    runtab("exec job --cost 0.25 --", toy)
    assert cost_of("job") == (True, Decimal("0.30"))
    runtab("exec job --", toy, status=3)
    assert len(list(toy_folder().iterdir())) == 1
    runtab("replay")


def test_until_it_is_listed_its_cost_is_unknown():
    runtab("exec job --", toy_program(call("a", 100_000, 0)), "--log", toy_folder() / "one.jsonl")
    assert cost_of("job") == (False, 0)


def test_a_raise_from_its_shell_is_marked(toy_is_listed, monkeypatch):
    runtab("start job --cost 1")
    runtab("raise job --cost 2 --reason more")
    monkeypatch.setenv("TOY_SHELL", "1")
    runtab("raise job --cost 3 --reason more")
    assert runtab("replay").out.count("inside an agent") == 1
