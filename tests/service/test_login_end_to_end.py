"""Two people go from `runtab login` to their daily caps, with a real provider, browser and Claude Code."""

import json
import os
import stat
import subprocess
from contextlib import contextmanager
from decimal import Decimal
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.support.commands import runtab, spawn, write
from tests.support.messages_api import MessagesApi
from tests.support.needs import npm_package, program
from tests.support.service import served

PROVIDERS_KEY = "sk-ant-only-the-service-has-this"
PEOPLE = {
    "ana": {"email": "Ana@example.com", "email_verified": True, "groups": ["payments"]},
    "ben": {"email": "ben@example.com", "email_verified": True, "groups": ["search"]},
    "olga": {"email": "olga@example.com", "email_verified": True, "groups": ["search", "on-call"]},
}
GROUPS = {
    "payments": {"labels": {"team": "payments"}},
    "search": {"labels": {"team": "search"}},
    "on-call": {"role": "approver"},
}


@contextmanager
def running(argv, **options):
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, **options) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.fixture
def api():
    with MessagesApi() as api:
        yield api


@pytest.fixture
def service(project, api):
    program("claude")
    script, package = Path(__file__).parents[1] / "support" / "provider.mjs", npm_package("oidc-provider")
    with running([program("node"), script, package / "lib" / "index.js"]) as provider:
        issuer = next(line for line in provider.stdout if line.startswith("http")).strip()
        oidc = {"issuer": issuer, "client_id": "runtab", "client_secret_env": "CLIENT_SECRET", "scopes": ["groups"]}
        settings = {
            "oidc": oidc | {"groups": GROUPS},
            "gateway": {"anthropic": {"url": api.url, "provider": "anthropic"}},
        }
        write(".runtab/settings.yaml", json.dumps(settings))
        secrets = {"ANTHROPIC_API_KEY": PROVIDERS_KEY, "CLIENT_SECRET": "s3cret: +/%"}
        with served(str(project / "served.db"), env=os.environ | secrets) as service:
            client = {"client_id": "runtab", "client_secret": secrets["CLIENT_SECRET"]}
            client["redirect_uris"] = [f"{service.url}/signin/callback"]
            print(json.dumps({"client": client, "people": PEOPLE}), file=provider.stdin, flush=True)
            assert "ready\n" in provider.stdout
            yield service


def at_the_provider(page, name):
    page.locator("[name=login]").fill(name)
    page.locator("[name=password]").fill("any")
    page.get_by_role("button", name="Sign-in").click()
    page.get_by_role("button", name="Continue").click()


class Laptop:
    def __init__(self, home):
        home.mkdir()
        self.home = home
        env = {"PATH": os.environ["PATH"], "HOME": str(home), "RUNTAB_RESIDENT": "0"}
        env |= {"CLAUDE_CONFIG_DIR": str(home / ".claude"), "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}
        self.there = {"cwd": home, "env": env | {"ANTHROPIC_API_KEY": "a-key-of-their-own"}}

    def login(self, url, browser):
        with running(["runtab", "login", url], stderr=subprocess.PIPE, **self.there) as login:
            page = browser.new_page()
            page.goto(next(line for line in login.stderr if "/signin/" in line).strip())
            page.get_by_role("button", name="Continue").click()
            at_the_provider(page, self.home.name)
            expect(page.locator("body")).to_contain_text(f"signed in to runtab as {self.home.name}@example.com")
            assert login.wait(60) == 0

    def claude(self, *prompts, options=()):
        """The result of each prompt, in one process."""
        argv = ["claude", "-p", "--verbose", "--input-format", "stream-json", "--output-format", "stream-json"]
        with running([*argv, "--allowedTools", "Bash(echo *)", *options], **self.there) as claude:
            results = []
            for prompt in prompts:
                said = {"type": "user", "message": {"role": "user", "content": prompt}}
                print(json.dumps(said), file=claude.stdin, flush=True)
                results.append(next(event for event in map(json.loads, claude.stdout) if event["type"] == "result"))
            return results


def test_two_people_stop_at_their_own_caps_and_one_goes_on(service, api, browser, tmp_path):
    runtab(f"cap set daily --cost 1 --per day --each user --reason runaways --store {service.store}")
    ana, ben = Laptop(tmp_path / "ana"), Laptop(tmp_path / "ben")
    for laptop in ana, ben:
        laptop.login(service.url, browser)
        spawn("connect claude", **laptop.there)

    stopped, _, again = ana.claude("go", "/clear", "go")
    assert stopped["api_error_status"] == again["api_error_status"] == 402
    assert stopped["session_id"] != again["session_id"] and "daily" in again["result"]
    assert ana.claude("go", options=["--bare"])[0]["api_error_status"] == 402
    assert 5 <= (by_ana := api.calls.total()) <= 10  # at ten cents each

    spawn("exec night --gateway --cost 0.4 -- claude -p go --allowedTools 'Bash(echo *)'", status=3, **ben.there)
    spent = Decimal(spawn("status night --json", **ben.there).json["cost"]["at_least"])
    assert 0 < spent == (api.calls.total() - by_ana) * Decimal("0.1") <= Decimal("0.4")
    assert ben.claude("go", options=["--bare"])[0]["api_error_status"] == 402
    assert 5 <= api.calls.total() - by_ana <= 10

    spawn("cap ask --cost 1 --reason 'a long migration'", **ana.there)
    page = browser.new_page()
    page.goto(service.url)
    page.get_by_role("link", name="Sign in").click()
    at_the_provider(page, "olga")
    page.get_by_role("button", name="Grant $1.00").click()
    expect(page.get_by_role("button", name="Grant $1.00")).to_have_count(0)
    api.turns = 0
    assert ana.claude("go")[0]["result"] == "finished"
    assert ben.claude("go")[0]["api_error_status"] == 402

    key = spawn("key", **ana.there).out.strip()
    files = [path for laptop in (ana, ben) for path in laptop.home.rglob("*") if path.is_file()]
    assert not [path for path in files if PROVIDERS_KEY.encode() in path.read_bytes()]
    assert {stat.S_IMODE(path.stat().st_mode) for path in files if key.encode() in path.read_bytes()} == {0o600}
    spawn("logout", **ana.there)
    assert service.request("/v2/whoami", key).status == 401
    runtab(f"replay --store {service.store}")
