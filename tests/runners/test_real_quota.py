"""Claude Code and Codex themselves, on a mock subscription."""

import json
import os
import time

import pytest

from ledger.agents.claude.command import GO_ON
from ledger.providers.registry import APIS
from tests.support.commands import runtab, spawn, write
from tests.support.needs import program
from tests.support.other_apis import OtherApis
from tests.support.service import served

CLAUDE = "-- claude -p go --allowedTools 'Bash(echo *)'"
UNSEEN = "the quota cannot be seen"


@pytest.fixture
def env(api):
    env = {name: os.environ[name] for name in ("PATH", "HOME", "CLAUDE_CONFIG_DIR", "RUNTAB_RESIDENT")}
    env |= {each.url_variables[0]: api.url for each in APIS.values() if not each.cloud}
    return env | {"CLAUDE_CODE_OAUTH_TOKEN": "dummy", "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}


def week(percent, resets_in=86_400):
    figures = {"status": "allowed", "7d-utilization": percent / 100, "7d-reset": int(time.time()) + resets_in}
    return {f"anthropic-ratelimit-unified-{name}": value for name, value in figures.items()}


def test_the_gateway_lets_no_call_follow_the_one_that_reached_the_quota(api, env):
    api.headers_for = lambda number: week(77 + number)
    stopped = spawn(f"exec night --quota 80 --gateway {CLAUDE}", env=env, status=3)
    assert api.calls.total() == 3
    assert "the weekly quota is 80% used" in stopped.err and UNSEEN not in stopped.err
    spawn(f"exec night --gateway {CLAUDE}", env=env, status=3)
    assert api.calls.total() == 3


@pytest.mark.parametrize("gateway", ["--gateway", ""])
def test_it_stops_at_its_quota_and_goes_on_after_the_reset(api, env, gateway):
    def headers_for(number):
        """Each reset is a little later, until it has been stopped. So a slow machine misses none."""
        if GO_ON in api.received[-1]:
            resumed_at.append(time.time())
            return week(1)
        headers = week(90, resets_in=2 + number)
        resets.append(headers["anthropic-ratelimit-unified-7d-reset"])
        return headers

    def on_call(number):
        api.turns = 0 if GO_ON in api.received[-1] else 40

    resets, resumed_at = [], []
    api.headers_for, api.on_call = headers_for, on_call
    done = spawn(f"exec night --quota 80 --wait 1h {gateway} {CLAUDE}", env=env)
    assert done.out == "finished\n" and UNSEEN not in done.err
    assert resumed_at[0] >= resets[0]
    assert "the weekly quota is 90% used" in runtab("history night").out
    assert runtab("status night --json").json["quota"]["week"]["used"] == 1
    runtab("replay")


def test_a_loop_under_the_service_waits_for_the_reset(api, env, sqlite_store):
    def headers_for(number):
        if api.turns and GO_ON not in api.received[-1]:
            return week(90, resets_in=2 + number)
        return week(1)

    def on_call(number):
        if GO_ON in api.received[-1]:
            api.turns = 0
            write("plan.md", "- [x] one\n")

    write("plan.md", "- [ ] one\n")
    upstreams = {name: {"url": api.url} for name, each in APIS.items() if not each.cloud}
    write(".runtab/settings.yaml", json.dumps({"gateway": upstreams}))
    api.headers_for, api.on_call, api.answer = headers_for, on_call, "PASS"
    with served(sqlite_store) as service:
        env |= {"RUNTAB_STORE": service.url, "RUNTAB_TOKEN": service.token("ci", "runner")}
        done = spawn("loop plan.md --run night --test true --quota 80 --wait 1h", env=env)
    assert "night: verified" in done.out
    assert "the weekly quota is 90% used" in runtab("history night").out


def test_codex_shows_the_quota_in_its_rollout():
    with OtherApis() as api:
        figures = {"used-percent": 85.0, "window-minutes": 10080, "reset-at": int(time.time()) + 86_400}
        api.more_headers = {f"x-codex-secondary-{name}": value for name, value in figures.items()}
        provider = f'{{name="mock",base_url="{api.url}/v1",env_key="OPENAI_API_KEY",wire_api="responses"}}'
        write("../home/.codex/config.toml", f'model_provider="mock"\nmodel_providers.mock={provider}')
        env = {name: os.environ[name] for name in ("PATH", "HOME")} | {"OPENAI_API_KEY": "dummy"}
        done = spawn("exec night --quota 90 --", program("codex"), "exec", "--skip-git-repo-check", "go", env=env)
    assert done.out == "finished\n" and UNSEEN not in done.err
    assert runtab("status night --json").json["quota"]["week"]["used"] == 85


def test_an_api_key_shows_no_quota_and_its_user_is_told(api, env):
    api.turns, env["ANTHROPIC_API_KEY"] = 1, env.pop("CLAUDE_CODE_OAUTH_TOKEN")
    done = spawn(f"exec night --quota 80 {CLAUDE} --output-format json", env=env)
    assert done.json["result"] == "finished" and done.err.count(UNSEEN) == 1
    assert runtab("status night --json").json["quota"] == {"limit": 80, "five_hour": None, "week": None}


def test_the_user_is_told_before_a_command_that_cannot_show_it_starts():
    said = spawn("exec night --quota 80 --free -- sh -c 'echo begun >&2'").err
    assert said.index(UNSEEN) < said.index("begun")
