"""A CI job trades its identity token, from an issuer on loopback with real signatures, for a runner's token."""

import json
import os
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import timedelta
from decimal import Decimal
from pathlib import Path
from urllib.parse import parse_qs, urlsplit
from uuid import uuid4

import pytest
import yaml

from ledger import Ledger
from ledger.client.client import Client
from tests.service.test_end_to_end import machine
from tests.support.commands import runtab, spawn, write
from tests.support.docs import block
from tests.support.issuer import mock_issuer
from tests.support.messages_api import MessagesApi
from tests.support.mock_server import MockHandler, MockServer
from tests.support.service import served

GUIDE = "docs/guide/ci.md"
ADDRESS, REQUEST_TOKEN = "https://runtab.example.com", "dummy-request-token-5c1e"
NIGHTLY = {"repository": "acme/shop", "ref": "refs/heads/main", "event_name": "schedule"}
PULL_REQUEST = {"event_name": "pull_request", "ref": "refs/pull/7/merge", "base_ref": "main"}
RULES = {
    "shop-ci": {"repository": "acme/shop", "branch": ["main", "release/*"], "labels": {"team": "payments"}},
    "reviews": {"repository": "acme/docs-*", "branch": "main", "event": "pull_request"},
    "deploys": {"repository": "acme/infra", "branch": "*", "claims": {"environment": "prod"}},
}


@pytest.fixture(scope="module")
def issuer():
    with mock_issuer() as running:
        yield running


def identity(issuer, **claims):
    return issuer.sign(**{"aud": ADDRESS, "jti": uuid4().hex, "sub": "repo:acme/shop", **NIGHTLY} | claims)


def set_rules(issuer, rules=RULES, **others):
    rules = {name: rule | {"issuer": issuer.url} for name, rule in rules.items()}
    write(".runtab/settings.yaml", json.dumps({"public_url": ADDRESS, "ci": rules, **others}))


def trade(service, token, held=""):
    return service.request("/v1/ci/token", token, held)


def test_who_gets_a_token(sqlite_store, issuer):
    set_rules(issuer)
    with served(sqlite_store) as service, mock_issuer() as stranger:
        refused = [
            (identity(issuer, exp=int(time.time()) - 120), 401, "expired"),
            (identity(issuer, aud="sts.amazonaws.com"), 401, "not addressed"),
            (identity(stranger), 401, "issuer"),
            (identity(stranger, iss=issuer.url), 401, "not signed"),
            ("rubbish", 401, "not an identity token"),
            (identity(issuer, repository="mallory/shop"), 403, "no CI rule"),
            (identity(issuer, repository="acme/shop2"), 403, "no CI rule"),
            (identity(issuer, repository=["acme/shop"]), 403, "no CI rule"),
            (identity(issuer, **PULL_REQUEST), 403, "event"),
            *((identity(issuer, event_name=name), 403, "event") for name in ("pull_request_target", "workflow_run")),
            *((identity(issuer, event_name=name), 403, "event") for name in ("issue_comment", "merge_group", None)),
            (identity(issuer, ref="refs/heads/feature"), 403, "branch"),
            (identity(issuer, ref="refs/tags/main"), 403, "branch"),
            (identity(issuer, repository="acme/docs-a", **PULL_REQUEST | {"base_ref": "old"}), 403, "branch"),
            (identity(issuer, repository="acme/infra"), 403, "environment"),
        ]
        for token, status, cause in refused:
            answer = trade(service, token)
            assert (answer.status, cause in answer.json["error"]) == (status, True), answer.json
        assert (stranger.requests, Ledger().token_list().tokens) == ([], [])

        gitlab = dict.fromkeys(NIGHTLY) | {"project_path": "acme/shop", "ref_path": "refs/heads/main"}
        for claims, user in [
            ({}, "shop-ci"),
            ({"repository": "Acme/Shop", "ref": "refs/heads/release/2", "event_name": "push"}, "shop-ci"),
            (gitlab | {"pipeline_source": "schedule"}, "shop-ci"),
            ({"repository": "acme/docs-a", **PULL_REQUEST}, "reviews:acme/docs-a"),
            ({"repository": "acme/infra", "environment": "prod"}, "deploys"),
        ]:
            made = trade(service, identity(issuer, **claims)).json
            assert (made["user"], made["role"], bool(made["expires"])) == (user, "runner", True)
    assert "for repo:acme/shop" in runtab("replay --json").json["token_changes"][0]["what"]


def test_an_identity_token_is_good_once_on_every_server_and_after_a_restore(store, issuer):
    set_rules(issuer)
    token = identity(issuer)
    with served(store) as one, served(store) as two, ThreadPoolExecutor(6) as pool:
        answers = list(pool.map(lambda service: trade(service, token), [one, two] * 3))
        assert sorted(answer.status for answer in answers) == [200] + [401] * 5
        secret = next(answer.json["token"] for answer in answers if answer.status == 200)
        assert "has been used" in trade(one, token, secret).json["error"]
        assert trade(two, again := identity(issuer), secret).status == 200
        assert trade(two, identity(issuer), one.token("shop-ci", "runner", expires="1h")).status == 403
        assert trade(two, identity(issuer, repository="acme/docs-a", **PULL_REQUEST), secret).status == 403
    runtab("export --all --output all.jsonl")
    runtab("import all.jsonl --restore --store restored.db")
    with served("restored.db") as restored:
        assert [trade(restored, each).status for each in (token, again)] == [401, 401]


@pytest.mark.parametrize(
    ("rule", "said"),
    [
        ("{repository: '*/shop', branch: main}", "name the owner"),
        ("{repository: acme/shop}", "branch"),
        ("{repository: acme/shop, branch: main, issuer: 'http://example.com'}", "https"),
        ("{repository: acme/shop, branch: main}", "public_url"),
    ],
)
def test_a_rule_that_is_unsafe_stops_the_server(rule, said):
    write(".runtab/settings.yaml", f"ci: {{shop: {rule}}}")
    assert said in spawn("serve --port 0", status=2).err


class Actions(MockHandler):
    """Where a job of GitHub's asks for an identity token."""

    def do_GET(self):
        assert self.headers["authorization"] == f"Bearer {REQUEST_TOKEN}"
        (audience,) = parse_qs(urlsplit(self.path).query)["audience"]
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"value": identity(self.server.issuer, aud=audience)}).encode())


@contextmanager
def job(store, issuer, api, **more):
    """The environment of a job that has no secret, under the guide's rule. Only the service has the provider's key."""
    rules = yaml.safe_load(block(GUIDE, "repository:"))["ci"]
    with served(store) as service, MockServer(Actions) as actions:
        service.stop()  # its address is the audience, and is known only now
        gateway = {"anthropic": {"url": f"http://127.0.0.1:{api.server_port}"}}
        set_rules(issuer, {name: rule | more for name, rule in rules.items()}, public_url=service.url, gateway=gateway)
        service.start(env=os.environ | {"ANTHROPIC_API_KEY": "dummy-key-of-the-service"})
        actions.issuer, env = issuer, machine(service, "", api)
        env = {name: value for name, value in env.items() if value and not name.startswith("ANTHROPIC_")}
        env["ACTIONS_ID_TOKEN_REQUEST_URL"] = f"http://127.0.0.1:{actions.server_port}/token?api-version=2.0"
        Path("checkout/.runtab").mkdir(parents=True)
        yield {
            "env": env | {"ACTIONS_ID_TOKEN_REQUEST_TOKEN": REQUEST_TOKEN, "RUNTAB_RUN": "shop-7"},
            "cwd": "checkout",
        }


def test_the_guides_job_holds_no_secret(sqlite_store, issuer):
    workflow = block(GUIDE, "runs-on")
    assert "secrets." not in workflow
    with MessagesApi() as api, job(sqlite_store, issuer, api) as options:
        api.turns, api.steps = 3, [None]
        for step in yaml.safe_load(workflow)["jobs"]["agent"]["steps"][2:]:
            subprocess.run(["bash", "-ec", step["run"]], check=True, timeout=120, stdin=subprocess.DEVNULL, **options)
    status = runtab("status shop-7 --json").json
    assert (status["state"], Decimal(status["cost"]["at_least"])) == ("closed", Decimal("0.10"))
    assert runtab("report --label team=payments --json").json["summary"]["run_trees"] == 1
    runtab("replay")


def test_a_job_that_the_services_gateway_stops_goes_on_after_a_raise(sqlite_store, issuer):
    with MessagesApi() as api, job(sqlite_store, issuer, api) as options:
        api.turns, agent = 8, "-- claude -p work --allowedTools Bash"
        assert "BLOCK" in spawn(f"exec first --cost 0.6 {agent}", status=3, **options).err
        assert Decimal(runtab("status first --json").json["cost"]["at_least"]) <= Decimal("0.6")
        api.calls.clear()
        argv = ["runtab", *f"exec --cost 0.6 --wait 2m --interval 0.5 {agent}".split()]
        with subprocess.Popen(argv, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, **options) as step:
            next(line for line in step.stderr if "wait" in line.lower())
            runtab("raise shop-7 --cost 20 --reason more")
            assert step.wait(120) == 0
        assert api.calls.total() == 8


def test_the_command_outlives_the_token_and_cannot_get_another(sqlite_store, issuer, monkeypatch):
    monkeypatch.setattr("ledger.client.ci.RENEW_AFTER", 0)
    monkeypatch.setattr("ledger.runners.exec.credentials.RENEW_EVERY", timedelta(0))
    ask = Client.ask

    def noting(client, query):
        if query.op == "token_renew":
            write("go", "")
        return ask(client, query)

    monkeypatch.setattr(Client, "ask", noting)
    with MessagesApi() as api, job(sqlite_store, issuer, api, expires="30m") as options:
        monkeypatch.chdir(options["cwd"])
        for name, value in (options["env"] | {"COPY": REQUEST_TOKEN}).items():
            monkeypatch.setenv(name, value)
        runtab("exec --cost 5 --interval 0.1 -- sh -c", "env > seen; until [ -e go ]; do sleep 0.1; done")
    seen = Path("seen").read_text()
    assert ("ACTIONS_ID" in seen, REQUEST_TOKEN in seen, "dummy-key" in seen) == (False, False, False)
    assert f"ANTHROPIC_BASE_URL={options['env']['RUNTAB_STORE']}/anthropic\n" in seen
    tokens = [line.record.data.tokens[0] for line in Client(sqlite_store).log.lines(" access")]
    runner, agent = ([token for token in tokens if token.role == role] for role in ("runner", "agent"))
    assert len({token.hash for token in runner}) == 1
    assert agent[-1].expires > agent[0].expires >= runner[0].expires
    runtab("replay --store", sqlite_store)


def test_a_loop_works_through_the_services_gateway(sqlite_store, issuer):
    with MessagesApi() as api, job(sqlite_store, issuer, api) as options:
        write("checkout/plan.md", "- [ ] one\n")
        api.commands, api.steps = ["echo '- [x] one' > plan.md"], [None]
        spawn(
            "loop plan.md --test",
            "! env | grep ACTIONS_ID",
            "--no-review",
            "--agent",
            "claude --allowedTools Bash",
            **options,
        )
    assert runtab("report --json").json["summary"]["cost"]["cost"] == "0.20"


def test_a_command_with_a_way_of_its_own_to_pay_keeps_it(sqlite_store, issuer):
    with MessagesApi() as api, job(sqlite_store, issuer, api) as options:
        options["env"]["ANTHROPIC_API_KEY"] = "dummy-own-key"
        seen = spawn("exec -- env", **options).out
    assert ("ANTHROPIC_API_KEY=dummy-own-key\n" in seen, "ANTHROPIC_BASE_URL" in seen) == (True, False)
