"""`loop` with Claude Code, Codex and Gemini CLI themselves, and only the permissions that it gives them."""

import json
import os
import shlex
from decimal import Decimal
from pathlib import Path

import pytest

from tests.support import provider_answers as answers
from tests.support.commands import runtab, spawn, write
from tests.support.needs import program
from tests.support.providers import RATES, SHELLS, Providers, fix_price

HALF, DONE = "- [x] one\n- [ ] two\n", "- [x] one\n- [x] two\n"


def edit(api, name, old, new):
    """The tool calls with which each client changes a file."""
    path = str(Path(name).absolute())
    if api is answers.messages:
        return [("Read", {"file_path": path})] * bool(old) + [("Write", {"file_path": path, "content": new})]
    if api is answers.gemini:
        return [("write_file", {"file_path": path, "content": new})]
    added = "".join(f"+{line}\n" for line in new.splitlines())
    return [SHELLS[api](f"apply_patch <<'E'\n*** Begin Patch\n*** Add File: {name}\n{added}*** End Patch\nE")]


@pytest.fixture
def providers():
    with Providers() as running:
        yield running


@pytest.fixture
def loop(providers, monkeypatch):
    """`work(api, request)` gives the next tool call of a working agent. A reviewer tries to write, and then passes."""
    monkeypatch.setitem(RATES, "gemini-3.5-flash-lite", ("0.3", "0.03", "2.5"))  # which picks the model
    monkeypatch.setitem(RATES, "gemini-3.1-pro-preview", ("2", "0.2", "12"))
    fix_price("gemini-3.8-flash")
    write("../home/.gemini/settings.json", json.dumps({"privacy": {"usageStatisticsEnabled": False}}))
    write("plan.md", HALF)
    providers.text = "All is well.\nPASS"

    def run(agent, options, work, status, **more):
        reviewing = []

        def tool(api, exchange):
            if b"Review the work in this folder" not in exchange.body:
                return work(api, exchange.body.decode())
            reviewing.append(exchange)
            return edit(api, "by-the-reviewer", "", "x\n")[0] if len(reviewing) == 1 else None

        monkeypatch.setattr(providers, "_tool", tool)
        env = {name: os.environ[name] for name in ("PATH", "HOME", "CLAUDE_CONFIG_DIR", "RUNTAB_RESIDENT")}
        env |= dict.fromkeys(("ANTHROPIC_API_KEY", "OPENAI_API_KEY", "GEMINI_API_KEY"), "dummy")
        env |= dict.fromkeys(("ANTHROPIC_BASE_URL", "GOOGLE_GEMINI_BASE_URL"), providers.url)
        env |= {"OPENAI_BASE_URL": f"{providers.url}/v1", "GEMINI_CLI_TRUST_WORKSPACE": "true"}
        env |= {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"} | more
        line = f"loop plan.md --run night --test true --land 'touch landed' {options} --agent"
        name, *words = agent.split()
        ran = spawn(line, shlex.join([str(program(name)), *words]), env=env, status=status)
        store = ["--store", "served.db"] if more else []
        state = runtab("status night --json", *store).json
        assert (state["cost"]["unknown"], Decimal(state["cost"]["at_least"])) == ([], providers.bill)
        assert not Path("by-the-reviewer").exists() and Path("landed").exists() == (status == 0)
        runtab("replay", *store)
        return state, ran

    return run


def ticking(then):
    steps = {}

    def work(api, _):
        left = steps.setdefault(api, edit(api, "plan.md", HALF, DONE))
        return left.pop(0) if left else then

    return work


@pytest.mark.parametrize("agent", ["claude", "codex -m gpt-5", "gemini"])
def test_each_agent_completes_a_loop(loop, agent):
    state, _ = loop(agent, "", ticking(then=None), 0)
    assert (state["outcome"], state["used"]["invocations"]) == ("landed", 2)


@pytest.mark.parametrize("served", [False, True], ids=["file", "service"])
@pytest.mark.parametrize("gateway", ["--gateway", "--no-gateway"])
def test_claude_runs_out_on_its_last_task_is_reviewed_on_the_grace_and_is_held(
    loop, providers, gateway, served, request
):
    providers.output_tokens, through = 10_000, {}
    if served:
        service = request.getfixturevalue("service")
        through = {"RUNTAB_STORE": service.url, "RUNTAB_TOKEN": service.token("ci", "runner")}
    endless = "Bash", {"command": "echo polishing"}
    state, ran = loop("claude", f"--cost 1 {gateway}", ticking(then=endless), 3, **through)
    assert state["grace"] and 1 < providers.bill <= 4
    assert (state["outcome"], state["required"]) == ("verified", {"tests": True, "review": True})
    assert "runtab raise night" in ran.out


@pytest.mark.parametrize("gateway", ["--gateway", "--no-gateway"])
def test_with_a_task_left_claude_is_told_in_time_and_leaves_its_handoff(loop, providers, gateway):
    def work(api, request):
        if "This is the last note" not in request:
            return "Bash", {"command": "echo working"}
        assert "plan.handoff.md" in request
        return None if Path("plan.handoff.md").exists() else edit(api, "plan.handoff.md", "", "Two is half done.")[0]

    state, ran = loop("claude", f"--cost 1.5 {gateway}", work, 3)
    assert providers.bill <= 1.5 and (state["used"]["invocations"], state["grace"]) == (1, None)
    assert "handoff is in plan.handoff.md" in ran.err and "runtab raise night" in ran.out
