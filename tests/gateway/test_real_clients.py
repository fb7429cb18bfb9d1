"""Claude Code, Codex and Gemini CLI themselves, each looping under `exec --gateway` until it is stopped."""

import json
import os
from decimal import Decimal

import pytest

from tests.support.commands import runtab, spawn, write
from tests.support.needs import program
from tests.support.providers import RATES, fix_price

CLAUDE = "claude", "--allowedTools", "Bash(echo *)", "--output-format", "json", "-p"
CODEX = "codex", "exec", "--skip-git-repo-check", "--sandbox", "danger-full-access", "--json", "-m", "gpt-5"
GEMINI = "gemini", "--yolo", "-o", "json", "-p"
PRO = "gemini-3.1-pro-preview"
AGENTS = pytest.mark.parametrize("agent", [CLAUDE, CODEX, GEMINI], ids=lambda agent: agent[0])


@pytest.fixture
def under_exec(providers, monkeypatch):
    monkeypatch.setitem(RATES, "gemini-3.5-flash-lite", ("0.3", "0.03", "2.5"))  # which picks the model
    monkeypatch.setitem(RATES, PRO, ("2", "0.2", "12"))
    fix_price("gemini-3.8-flash")
    env = {name: os.environ[name] for name in ("PATH", "HOME", "CLAUDE_CONFIG_DIR", "RUNTAB_RESIDENT")}
    env |= dict.fromkeys(("ANTHROPIC_API_KEY", "OPENAI_API_KEY", "GEMINI_API_KEY"), "dummy")
    env |= dict.fromkeys(("ANTHROPIC_BASE_URL", "GOOGLE_GEMINI_BASE_URL"), providers.url)
    env |= {"OPENAI_BASE_URL": f"{providers.url}/v1", "GEMINI_CLI_TRUST_WORKSPACE": "true"}
    env |= {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}
    write("../home/.gemini/settings.json", json.dumps({"privacy": {"usageStatisticsEnabled": False}}))
    providers.turns, providers.output_tokens, providers.cached_tokens = 1000, 8000, 100

    def run(options, name, *words, status):
        return spawn(f"exec job --gateway --interval 1 {options} --", program(name), *words, env=env, status=status)

    return run


def assert_equals_the_bill(providers):
    """Also once every transcript has been read again."""
    runtab("check job", status=None)
    cost = runtab("status job --json").json["cost"]
    assert (cost["unknown"], Decimal(cost["at_least"]), Decimal(cost["held"])) == ([], providers.bill, 0)
    runtab("replay")


@AGENTS
def test_a_looping_agent_is_stopped_under_its_limit_and_is_resumed_after_a_raise(providers, under_exec, agent):
    providers.subagent = "background" if agent is CLAUDE else None
    under_exec("--cost 1", *agent, "go", status=3)
    assert Decimal("0.5") < providers.bill <= 1
    assert len(providers.by_agent) == (2 if agent is CLAUDE else 1)
    assert_equals_the_bill(providers)

    runtab("raise job --cost 5 --reason 'finish it'")
    providers.turns, calls = 0, len(providers.calls)
    resume = {CLAUDE: ("go", "--continue"), CODEX: ("resume", "--last", "go"), GEMINI: ("go", "--resume", "latest")}
    under_exec("", *agent, *resume[agent], status=0)
    assert len(providers.calls) > calls
    assert_equals_the_bill(providers)


@AGENTS
def test_a_review_goes_past_the_limit_but_not_past_the_graces_ceiling(providers, under_exec, agent):
    providers.output_tokens = 30_000
    agent = (*GEMINI[:-1], "-m", PRO, "-p") if agent is GEMINI else agent
    runtab("start job --cost 1")
    runtab("plan job --file", write("plan.md", "- [x] all of it\n"))
    runtab("progress job --done 1")
    under_exec("--stage verify", *agent, "go", status=3)
    assert 3 < providers.bill <= 4
    assert_equals_the_bill(providers)


def test_claude_finishes_its_work_through_ten_streams_that_end_overloaded(providers, under_exec):
    providers.turns, providers.text = 40, "word " * 400
    for _ in range(10):
        providers.next_call()
        providers.next_call(fail_after=3)
        providers.next_call()  # it asks again, with no stream
    assert not under_exec("--cost 15", *CLAUDE, "go", status=0).json["is_error"]
    cost = runtab("status job --json").json["cost"]
    assert [("overloaded_error" in json.dumps(flag)) for flag in cost["unknown"]] == [True] * 10
    assert 5 < Decimal(cost["at_least"]) <= providers.bill <= Decimal(cost["at_most"]) < providers.bill + 1


def test_claudes_compaction_and_fork_are_counted_once(providers, under_exec):
    providers.turns = 3
    session = under_exec("", *CLAUDE, "go", status=0).json["session_id"]
    for words in (["/compact"], ["go", "--fork-session"], ["/compact", "--fork-session"]):
        calls = len(providers.calls)
        under_exec("", *CLAUDE, *words, "--resume", session, status=0)
        assert len(providers.calls) > calls
        assert_equals_the_bill(providers)


@pytest.mark.parametrize(
    "option", [["--ephemeral"], ["-c", "model_auto_compact_token_limit=1000"]], ids=["no rollout", "compactions"]
)
def test_what_codex_does_not_log_is_known_all_the_same(providers, under_exec, option):
    providers.turns = 3
    under_exec("", *CODEX, *option, "go", status=0)
    assert len(providers.calls) >= 3
    assert_equals_the_bill(providers)


def test_claude_codes_own_total_does_not_raise_a_free_upstream(providers, under_exec):
    lab = {"api": "anthropic", "url": providers.url, "provider": "free"}
    write(".runtab/settings.yaml", json.dumps({"gateway": {"upstreams": {"lab": lab}}}))
    providers.turns = 2
    under_exec("--cost 1", *CLAUDE, "go", status=0)
    runtab("check job")
    cost = runtab("status job --json").json["cost"]
    assert providers.bill > 0 and (cost["known"], Decimal(cost["at_least"])) == (True, 0)
