"""`gateway.upstreams`: more hosts, each under its own name."""

import json
import os
import re
import sys
from decimal import Decimal

import pytest

from ledger.common.errors import InvalidInput
from ledger.config.settings import load_settings
from ledger.config.upstreams import STAND_IN_KEY, Upstreams
from ledger.runners.exec.credentials import without_secrets
from ledger.service import api, logins, metrics, openapi, pages
from ledger.service.pages import provider, signin
from tests.support.commands import runtab, spawn, write
from tests.support.gateway import Gateway, chat
from tests.support.team import Team, admin_of

KEY = "dummy-relay-key-4c1d"
LAB = {"api": "openai", "url": "http://gpu-box:8000/v1", "provider": "free"}
CLIENT = """
import json, os, sys, urllib.request as web
for base in sys.argv[2:]:
    request = web.Request(os.path.expandvars(base) + "/chat/completions", sys.argv[1].encode())
    web.build_opener(web.ProxyHandler({})).open(request).read()
print(json.dumps(dict(os.environ)))
"""


def set_up(**gateway):
    write(".runtab/settings.yaml", json.dumps({"gateway": gateway}))


def two_hosts(providers):
    relay = {"api": "openai", "url": f"{providers.url}/v1", "key_env": "HOUSE_PASS"}
    set_up(upstreams={"relay": relay, "lab": LAB | {"url": providers.url}})
    return os.environ | {"HOUSE_PASS": KEY, "OPENAI_API_KEY": "dummy-openai-key"}


def found(project, **environment):
    return Upstreams.found_in(environment, load_settings(project / ".runtab").gateway)


def test_exec_tells_its_command_where_each_is_and_keeps_the_key(providers):
    env = two_hosts(providers) | {"HOUSE_URL": f"{providers.url}/v1/"}
    bases = "$RUNTAB_GATEWAY_URL/relay/v1", "$HOUSE_URL", "$RUNTAB_GATEWAY_URL/lab/v1"
    ran = spawn("exec job --gateway --", sys.executable, "-c", CLIENT, json.dumps(chat().body), *bases, env=env)
    assert ran.json["HOUSE_PASS"] == STAND_IN_KEY and KEY not in str(ran)
    assert [sent.headers.get("authorization") for sent in providers.requests] == [f"Bearer {KEY}"] * 2 + [None]
    cost = runtab("status job --json").json["cost"]
    assert cost["known"] and Decimal(cost["at_least"]) * 3 == providers.bill * 2 > 0


def test_the_service_serves_one_with_no_key_and_passes_on_no_token(providers, project):
    service = Gateway(str(project / "served.db"), env=two_hosts(providers))
    try:
        team = Team(admin_of(service))
        token = team.agent.secret

        def status(name, **headers):
            return service.request(f"/{name}/v1/chat/completions", body=chat().body, headers=headers).status

        assert status("lab") == 401
        assert status("lab", authorization=f"Bearer {token}") == 200
        assert status("lab", **{"x-runtab-token": token, "authorization": "Bearer a-sign-in"}) == 200
        assert team.admin.do("status", run=team.run)["cost"]["at_least"] == "0.00"
        assert status("relay", authorization=f"Bearer {token}") == 200
        assert [sent.headers.get("authorization") for sent in providers.requests] == [None, None, f"Bearer {KEY}"]
    finally:
        service.stop()


def test_a_command_that_may_call_no_model_gets_neither_its_key_nor_the_address(project, monkeypatch):
    set_up(upstreams={"lab": LAB | {"key_env": "HOUSE_PASS"}})
    given = {"HOUSE_PASS": KEY, "RUNTAB_GATEWAY_URL": "http://127.0.0.1:1/secret", "OTHER": "kept"}
    for name, value in given.items():
        monkeypatch.setenv(name, value)
    assert without_secrets(given, project / ".runtab") == {"OTHER": "kept"}


def test_an_agent_that_is_pointed_at_its_url_gets_its_key_and_provider(project):
    set_up(upstreams={"lab": LAB | {"key_env": "HOUSE_PASS"}})
    upstream = found(project, OPENAI_BASE_URL=LAB["url"], HOUSE_PASS=KEY, OPENAI_API_KEY="other")["openai"]
    assert (upstream.key, upstream.provider) == (KEY, "free")


def test_free_stays_with_its_own_url(project):
    set_up(openai={"url": LAB["url"], "provider": "free"})
    assert found(project)["openai"].provider == "free"
    assert found(project, OPENAI_BASE_URL="https://api.openai.com/v1")["openai"].provider == "openai"
    assert found(project, OPENAI_BASE_URL="http://free/v1")["openai"].provider == "relay:free"
    set_up(openai={"provider": "free"})
    with pytest.raises(InvalidInput, match="is billed by openai"):
        found(project)


def test_local_settings_add_to_the_upstreams(project):
    set_up(upstreams={"lab": LAB})
    write(".runtab/settings.local.yaml", json.dumps({"gateway": {"upstreams": {"mine": LAB}}}))
    assert {"lab", "mine"} <= found(project).keys()


ROUTES = *api.ROUTES, *metrics.ROUTES, *openapi.ROUTES, *signin.ROUTES, *provider.ROUTES, *logins.ROUTES, *pages.ROUTES
TAKEN = {"openai", "a/b", "Lab", *(route.path.split("/")[1] for route in ROUTES)}


@pytest.mark.parametrize("name", sorted(TAKEN - {""}))
def test_a_name_shadows_nothing(project, name):
    set_up(upstreams={name: LAB})
    with pytest.raises(InvalidInput, match=r"another name|part of a URL"):
        found(project)


@pytest.mark.parametrize(
    ("upstream", "message"),
    [
        (LAB | {"provider": "cerebas"}, "did you mean cerebras?"),
        (LAB | {"provider": "vllm"}, "for your own machines, use free"),
        (LAB | {"provider": "bedrock"}, "did you mean aws?"),
        (LAB | {"provider": "our-box"}, "use one of free, anthropic"),
        (LAB | {"key_env": "${HOUSE_PASS}"}, "should be the name of a variable"),
        (LAB | {"key_env": KEY}, "should be the name of a variable"),
        (LAB | {"api": "ollama"}, "should be one of anthropic"),
        (LAB | {"url": "gpu-box:8000"}, "url should look like"),
        ({"api": "openai"}, "gateway.upstreams.lab.url is required"),
    ],
)
def test_a_mistake_is_named(project, upstream, message):
    set_up(upstreams={"lab": upstream})
    with pytest.raises(InvalidInput, match=re.escape(message)):
        found(project)


def test_one_whose_key_is_missing_says_so_and_is_sent_nothing(providers):
    env = {name: value for name, value in two_hosts(providers).items() if name != "HOUSE_PASS"}
    client = f"import urllib.error\ntry: exec({CLIENT!r})\nexcept urllib.error.HTTPError as error: print(error.read())"
    ran = spawn("exec job --gateway --", sys.executable, "-c", client, "{}", "$RUNTAB_GATEWAY_URL/relay/v1", env=env)
    assert ("set HOUSE_PASS" in ran.out, providers.requests) == (True, [])
