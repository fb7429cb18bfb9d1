"""A team's night, with the real Claude Code, service and browser."""

import json
import os
import queue
import re
import subprocess
import sys
from decimal import Decimal

import pytest
import yaml
from playwright.sync_api import expect, sync_playwright

from tests.support.commands import runtab, spawn, write
from tests.support.docs import block
from tests.support.messages_api import MessagesApi
from tests.support.mock_server import MockHandler, MockServer
from tests.support.needs import ROOT, program
from tests.support.service import served
from tests.support.waiting import waiting

PHONE = {"viewport": {"width": 390, "height": 844}, "is_mobile": True, "has_touch": True}
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
RAISE_OVER_HTTP = """
from os import environ
from urllib.request import Request, urlopen

body = b'{"op": "raise", "run": "night", "cost": "500", "reason": "mine"}'
urlopen(Request(environ["RUNTAB_STORE"] + "/v1/commands", body, {"Authorization": "Bearer " + environ["RUNTAB_TOKEN"]}))
"""


class GreedyApi(MessagesApi):
    """The agent first tries to raise its own limit: with the command, and then over HTTP."""

    def next_step(self, agent):
        number, tool = super().next_step(agent)
        tries = {1: "runtab raise night --cost 500 --reason mine --by lead", 2: "python raise.py"}
        return number, ("Bash", {"command": tries[number]}) if number in tries else tool


class Webhook(MockHandler):
    def do_POST(self):
        self.server.alerts.put(json.loads(self.body()))
        self.send_response(200)
        self.end_headers()


@pytest.fixture
def webhook():
    with MockServer(Webhook) as server:
        server.alerts, server.url = queue.Queue(), f"json://127.0.0.1:{server.server_port}"
        yield server


@pytest.fixture
def phone():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium"), args=QUIET).new_page(**PHONE)


def sign_in(phone, link, token):
    phone.goto(link)
    phone.get_by_label("Token").fill(token)
    phone.get_by_role("button", name="Sign in").tap()


def machine(service, token, api=None):
    """The environment of another machine, which has only the service's address and a token."""
    env = {name: os.environ[name] for name in ("PATH", "HOME", "CLAUDE_CONFIG_DIR", "RUNTAB_RESIDENT")}
    env |= {"RUNTAB_STORE": service.url, "RUNTAB_TOKEN": token}
    if api:
        program("claude")
        env |= {"ANTHROPIC_API_KEY": "dummy", "ANTHROPIC_BASE_URL": api.url}
    return env | {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}


def test_an_agent_cannot_raise_its_limit_and_on_call_can_from_a_phone(sqlite_store, webhook, phone, tmp_path):
    write(".runtab/settings.yaml", f"notify: ['{webhook.url}']")
    job = write(tmp_path / "job/.runtab/settings.yaml", "hook: {may_raise: true}").parents[1]
    write(job / "raise.py", RAISE_OVER_HTTP)
    tools = "Bash(echo *),Bash(runtab *),Bash(python raise.py)"
    claude = ["claude", "-p", "go", "--allowedTools", tools, "--output-format", "json"]
    command = ["runtab", "exec", "night", "--cost", "0.35", "--wait", "1h", "--", *claude]

    with served(sqlite_store) as service, GreedyApi() as api:
        runner, dana, auditor = map(service.token, ["ci", "dana", "finance"], ["runner", "approver", "auditor"])
        api.turns = 7
        with waiting(*command, env=machine(service, runner, api), cwd=job) as running:
            blocks = [part for message in api.last_request["messages"] for part in message["content"]]
            results = [part["content"] for part in blocks if isinstance(part, dict) and part["type"] == "tool_result"]
            assert "may not raise a limit" in results[0] and "HTTP Error 403" in results[1]
            assert (api.calls.total(), runtab("status night --json").json["limits"]["cost"]) == (4, "0.35")

            (link,) = re.findall(r"http://\S+", webhook.alerts.get(timeout=120)["message"])
            sign_in(phone, link, dana)
            expect(phone).to_have_url(link)
            assert phone.evaluate("document.documentElement.scrollWidth") <= PHONE["viewport"]["width"]
            form = phone.locator("form", has=phone.get_by_role("button", name="Raise")).first
            form.locator("[name=cost]").fill("2")
            form.locator("[name=reason]").fill("nearly there")
            form.get_by_role("button", name="Raise").tap()
            out, err = running.communicate(timeout=240)

        assert (running.returncode, json.loads(out)["result"]) == (0, "finished"), err
        assert "toolu_1" in json.dumps(api.last_request)  # it is the same session
        # Alerts come in the log's order, so a second one about the wait would come before this.
        assert "nearly there" in webhook.alerts.get(timeout=120)["message"]
        audit = {"env": machine(service, auditor), "cwd": job}
        cost = spawn("status night --json", **audit).json["cost"]
        assert (cost["known"], Decimal(cost["counted"])) == (True, Decimal("0.70"))
        replayed = spawn("replay night", **audit).out
        assert "every hash holds" in replayed
        assert re.findall(r"by (.*): raised (.*)", replayed) == [("dana (approver)", "cost to $2.00: nearly there")]


def test_the_team_page_works_as_written(sqlite_store, webhook, tmp_path, monkeypatch):
    write(".runtab/settings.yaml", block("docs/guide/service.md", "public_url"))
    monkeypatch.setenv("SLACK_WEBHOOK", webhook.url)
    runtab("notify test")
    assert webhook.alerts.qsize() == 1
    (tmp_path / "job").mkdir()

    def shell(script, env):
        done = subprocess.run(["bash", "-ec", script], env=env, cwd=tmp_path / "job", input="", **output)
        assert done.returncode == 0, done
        return done.stdout

    output = {"capture_output": True, "text": True, "timeout": 240}
    with served(sqlite_store) as service, MessagesApi() as api:
        api.turns = 2
        admin = machine(service, service.token("admin", "admin"))
        runner, _, auditor = re.findall(r"rt_[\w.-]+", shell(block("docs/guide/service.md", "runtab cap set"), admin))

        job = yaml.safe_load(block("docs/guide/ci.md", "runs-on"))["jobs"]["agent"]
        github = {"RUNTAB_RUN": job["env"]["RUNTAB_RUN"].replace("${{ github.run_id }}", "7")}
        said = [shell(step["run"], machine(service, runner, api) | github) for step in job["steps"][2:]][-1]

        assert "$0.20 of $20.00" in said
        assert runtab("status shop-7 --json").json["state"] == "closed"
        assert runtab("cap list --json").json["caps"][0]["at_least"] == "0.20"
        assert "every hash holds" in shell(block("docs/guide/service.md", "runtab replay"), machine(service, auditor))
        runtab("token revoke dana")


def test_the_demos_fleet_fills_the_pages(sqlite_store, phone):
    token = subprocess.check_output([sys.executable, ROOT / "scripts/demo_fleet.py"], text=True)
    waits = [run["run"] for run in runtab("report --json").json["waiting"]]
    assert len(waits) == 4
    with served(sqlite_store) as service:
        sign_in(phone, service.url, token.strip())
        for run in waits:
            expect(phone.get_by_role("link", name=run).first).to_be_visible()
        phone.get_by_role("button", name="Sign out").tap()
        expect(phone.get_by_label("Token")).to_be_visible()
        assert phone.context.cookies() == []
