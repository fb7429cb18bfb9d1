"""The three clients themselves, against a scripted model that works until it gets its last note, and then obeys it."""

import json
import os
import re
import subprocess
from collections import Counter, defaultdict
from contextlib import ExitStack
from decimal import Decimal
from itertools import pairwise
from pathlib import Path

import pytest

from tests.support.commands import runtab, spawn, write
from tests.support.needs import program
from tests.support.providers import SHELLS, Providers
from tests.support.service import served

CLAUDE = "claude", "-p", "go", "--allowedTools", "Bash(echo *),Bash(touch *)", "--output-format", "json"
CODEX = "codex", "exec", "--skip-git-repo-check", "--sandbox", "danger-full-access", "--json", "-m", "gpt-5", "go"
GEMINI = "gemini", "--yolo", "-o", "json", "-m", "gemini-2.5-pro", "-p", "go"
LAST = "This is the last note"
HANDOFF = "echo looking", "echo committing", "touch handoff.md"


class Obedient(Providers):
    def __init__(self):
        super().__init__()
        self.turns, self.output_tokens, self.since_the_last_note = 100, 4000, Counter()
        self.conversations = defaultdict(list)

    def _tool(self, api, exchange):
        agent, request = exchange.headers.get("x-claude-code-agent-id", "main"), exchange.json
        self.conversations[agent].append(request.get("messages") or request.get("input") or request["contents"])
        if LAST not in exchange.body.decode():
            return super()._tool(api, exchange)
        self.since_the_last_note[agent] += 1
        steps = (HANDOFF if agent == "main" else HANDOFF[:1])[self.since_the_last_note[agent] - 1 :]
        return SHELLS[api](steps[0]) if steps else None

    def heard(self, agent="main"):
        return re.findall(r'runtab: ([^"\\]*)', json.dumps(self.conversations[agent][-1]))


@pytest.fixture
def model():
    write("plan.md", "- [x] one\n- [ ] two\n")
    write("../home/.gemini/settings.json", json.dumps({"privacy": {"usageStatisticsEnabled": False}}))
    with Obedient() as serving:
        yield serving


def run(model, agent, *before, status=0, **variables):
    env = {name: os.environ[name] for name in ("PATH", "HOME", "CLAUDE_CONFIG_DIR", "RUNTAB_RESIDENT")}
    env |= dict.fromkeys(("ANTHROPIC_API_KEY", "OPENAI_API_KEY", "GEMINI_API_KEY"), "dummy")
    env |= dict.fromkeys(("ANTHROPIC_BASE_URL", "GOOGLE_GEMINI_BASE_URL"), model.url)
    env |= {"OPENAI_BASE_URL": f"{model.url}/v1", "GEMINI_CLI_TRUST_WORKSPACE": "true"}
    env |= {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"} | variables
    argv = [*before, program(agent[0]), *agent[1:]]
    done = subprocess.run(argv, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=240)
    assert done.returncode == status, done


def under_exec(*options):
    return "runtab", "exec", "job", *options, "--"


def begin(left, **variables):
    """A run that is more than half spent, since each call of a real client is slow."""
    for command in f"start job --cost {4 * left} --plan plan.md", f"spend job --cost {3 * left}":
        spawn(command, env=os.environ | variables)


def without_cache_marks(message):
    """Claude Code moves its marks along, and writes a lone text that has none as a string."""
    if isinstance(content := message.get("content"), str):
        content = [{"type": "text", "text": content}]
    return message | {"content": [{**block, "cache_control": None} for block in content or ()]}


def assert_landed(model, left):
    assert Path("handoff.md").exists() and left * Decimal("0.4") < model.bill <= left
    assert sum(LAST in note for note in model.heard()) == 1 and "write down what is left" in model.heard()[-1]
    for requests in model.conversations.values():
        for earlier, later in pairwise([list(map(without_cache_marks, messages)) for messages in requests]):
            assert later[: len(earlier)] == earlier
    runtab("replay")


@pytest.mark.parametrize("way", ["exec", "gateway", "service", "service gateway", "hook"])
def test_claude_is_told_in_time_and_writes_its_handoff(model, sqlite_store, way):
    with ExitStack() as stack:
        variables = {"RUNTAB_STORE": sqlite_store}
        if "service" in way:
            service = stack.enter_context(served(sqlite_store))
            variables = {"RUNTAB_STORE": service.url, "RUNTAB_TOKEN": service.token("ci", "runner")}
        begin(left := Decimal("1.6"), **variables)
        if way == "hook":
            variables["RUNTAB_RUN"] = "job"
            runtab("hook install")
        run(model, CLAUDE, *() if way == "hook" else under_exec(*["--gateway"] * ("gateway" in way)), **variables)
    assert_landed(model, left)
    assert len(model.heard()) >= 2 and "Go on" in model.heard()[0]
    assert "Tasks done: 1 of 2" in model.heard()[-1] and model.heard()[-1] in runtab("history job").out


@pytest.mark.parametrize(("subagent", "options"), [("foreground", ()), ("background", ("--gateway",))])
def test_a_subagent_reports_and_leaves_its_parent_enough_to_land(model, subagent, options):
    model.subagent = subagent
    begin(left := Decimal("2.2"))
    run(model, CLAUDE, *under_exec(*options))
    assert_landed(model, left)
    (child,) = model.conversations.keys() - {"main"}
    assert "Wrap up now, and report" in model.heard(child)[-1]


@pytest.mark.parametrize("agent", [CODEX, GEMINI], ids=lambda agent: agent[0])
def test_the_gateway_tells_the_other_clients(model, agent):
    write(".runtab/settings.yaml", "prices: {gemini-2.5-pro: {input: 1.25, output: 10, cache_read: 0.125}}")
    model.output_tokens = 10_000
    begin(left := Decimal("1.4"))
    run(model, agent, *under_exec("--gateway"))
    assert_landed(model, left)
    assert len(model.heard()) >= 2 and model.heard()[-1] in runtab("history job").out


@pytest.mark.parametrize("agent", [CLAUDE, CODEX], ids=lambda agent: agent[0])
@pytest.mark.parametrize("notes", [True, False])
def test_a_late_agent_is_told_at_its_first_prompt_unless_notes_are_off(model, agent, notes):
    write(".runtab/settings.yaml", f"hook: {{notes: {notes}}}")
    runtab("start job --cost 20")
    runtab("spend job --cost 17")
    model.turns = 0
    run(model, agent, *under_exec("--gateway"))
    assert len(model.calls) == 1 and [note[:3] for note in model.heard()] == ["85%"] * notes
    assert ("85%" in runtab("history job").out) == notes
