"""The task lists of the real Claude Code, Codex and Gemini CLI, against scripted APIs."""

import json
import os
import subprocess

import pytest

from tests.support.commands import runtab, write
from tests.support.messages_api import MessagesApi
from tests.support.needs import program
from tests.support.other_apis import OtherApis
from tests.support.stored import stored_tree

CLAUDE = "claude", "-p", "go", "--output-format", "json"
EXEC = "runtab", "exec", "job", "--plan", "agent"


@pytest.fixture
def claude():
    program("claude")
    with MessagesApi() as serving:
        serving.turns = 0
        yield serving


@pytest.fixture
def others():
    with OtherApis() as serving:
        yield serving


def run(*argv, status=0, **env):
    ours = "PATH", "HOME", "CLAUDE_CONFIG_DIR", "RUNTAB_RESIDENT", "RUNTAB_STORE", "RUNTAB_TOKEN"
    env |= {name: os.environ[name] for name in ours if name in os.environ}
    done = subprocess.run(argv, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=240)
    assert done.returncode == status, done
    assert "cannot be followed" not in done.stderr and "not turned on" not in done.stdout
    return done.stdout


def run_claude(api, *argv, **more):
    quiet = {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}
    return run(*argv, ANTHROPIC_API_KEY="dummy", ANTHROPIC_BASE_URL=api.url, **quiet, **more)


def standing(name="job"):
    tree = stored_tree(name)
    return tree.parts[0].done, tree.parts[0].tasks, tree.limits.cost


def create(number):
    return "TaskCreate", {"subject": f"Task {number}", "description": "Do it"}


def tick(number):
    return "TaskUpdate", {"taskId": str(number), "status": "completed"}


@pytest.mark.parametrize("way", ["exec", "gateway", "service", "hook", "exec with the settings"])
def test_twelve_tasks_in_claudes_list_lift_the_limit(claude, way, request, monkeypatch):
    if way == "service":
        service = request.getfixturevalue("service")
        monkeypatch.setenv("RUNTAB_TOKEN", service.token("ci", "runner"))
        monkeypatch.setenv("RUNTAB_STORE", service.url)
    before = {"hook": (), "gateway": (*EXEC, "--gateway", "--"), "exec with the settings": (*EXEC[:3], "--")}
    if way in ("hook", "exec with the settings"):
        write(".runtab/settings.yaml", "plan: agent")
    if way == "hook":
        runtab("hook install")
    claude.steps = [*map(create, range(1, 13)), tick(1)]
    result = json.loads(run_claude(claude, *before.get(way, (*EXEC, "--")), *CLAUDE))
    assert standing(result["session_id"] if way == "hook" else "job") == (1, 12, 28)
    if way != "service":
        runtab("replay")


@pytest.mark.parametrize("tool", ["TaskUpdate", "TodoWrite"])
def test_claudes_last_tick_counts_though_the_money_ran_out_as_it_was_asked_for(claude, tool):
    def todo(status):
        return "TodoWrite", {"todos": [{"content": "a", "status": status, "activeForm": "a"}]}

    claude.steps = [create(1), tick(1)] if tool == "TaskUpdate" else [todo("pending"), todo("completed")]
    claude.on_call = lambda number: number == 2 and runtab("spend job --cost 15")
    run_claude(claude, *EXEC, "--", *CLAUDE, status=3, CLAUDE_CODE_ENABLE_TASKS=str(int(tool == "TaskUpdate")))
    assert (standing(), claude.calls.total()) == ((1, 1, 15), 2)


def twelve(word, done):
    return [{word: f"Task {n}", "status": "completed" if n < done else "pending"} for n in range(12)]


@pytest.mark.parametrize("output", [["--json"], []], ids=["json", "text"])
def test_codexs_list_is_followed(others, output):
    provider = f'{{name="mock",base_url="{others.url}/v1",env_key="OPENAI_API_KEY",wire_api="responses"}}'
    write("../home/.codex/config.toml", f'model_provider="mock"\nmodel_providers.mock={provider}')
    for done in 0, 5:
        source = f"await tools.update_plan({json.dumps({'plan': twelve('step', done)})})"
        others.steps.append({"type": "custom_tool_call", "call_id": f"c{done}", "name": "exec", "input": source})
    said = run(*EXEC, "--", program("codex"), "exec", "--skip-git-repo-check", *output, "go", OPENAI_API_KEY="dummy")
    assert standing() == (5, 12, 28)
    assert "turn.completed" in said if output else said == "finished\n"


@pytest.mark.parametrize("output", ["json", "stream-json", "text"])
def test_geminis_list_is_followed_but_not_a_call_that_failed(others, output):
    settings = {"security": {"auth": {"selectedType": "gemini-api-key"}}, "privacy": {"usageStatisticsEnabled": False}}
    write("../home/.gemini/settings.json", json.dumps(settings))
    lists = twelve("description", 0), twelve("description", 5), [{"description": "a", "status": "nonesuch"}] * 20
    others.steps = [{"name": "write_todos", "args": {"todos": each}} for each in lists]
    env = {"GEMINI_API_KEY": "dummy", "GOOGLE_GEMINI_BASE_URL": others.url, "GEMINI_CLI_TRUST_WORKSPACE": "true"}
    words = "-m", "gemini-2.5-pro", "--allowed-tools", "write_todos", "-o", output, "-p", "go"
    run(*EXEC, "--", program("gemini"), *words, **env)
    assert standing() == (5, 12, 28)
