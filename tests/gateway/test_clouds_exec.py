"""Clients that are set up for a cloud, under `exec --gateway`."""

import json
import os
import subprocess
from decimal import Decimal

import pytest

from ledger.config.settings import UpstreamSettings
from ledger.config.upstreams import found_upstream
from ledger.providers.registry import APIS
from tests.support.clouds import AWS, KEY
from tests.support.commands import runtab, spawn, write
from tests.support.docs import block
from tests.support.needs import program
from tests.support.service import served

CLAUDE = "--allowedTools", "Bash(echo *)", "--output-format", "json", "-p", "go"
URLS = {"BEDROCK": "BEDROCK", "MANTLE": "BEDROCK_MANTLE", "VERTEX": "VERTEX", "FOUNDRY": "FOUNDRY"}


def usual():
    names = "PATH", "HOME", "CLAUDE_CONFIG_DIR", "RUNTAB_RESIDENT", "AWS_EC2_METADATA_DISABLED", "NO_GCE_CHECK"
    names += ("BOTO_CONFIG",)
    quiet = {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1", "METADATA_SERVER_DETECTION": "none"}
    return {name: os.environ[name] for name in names} | quiet


def claude_on(cloud, clouds):
    vertex = {"ANTHROPIC_VERTEX_PROJECT_ID": "ours", "CLOUD_ML_REGION": "us-east5"}
    foundry = {"ANTHROPIC_FOUNDRY_API_KEY": KEY, "ANTHROPIC_MODEL": "claude-opus-5-6"}
    own = {"VERTEX": clouds.google() | vertex, "FOUNDRY": foundry}.get(cloud, AWS)
    return own | {f"CLAUDE_CODE_USE_{cloud}": "1", f"ANTHROPIC_{URLS[cloud]}_BASE_URL": f"{clouds.url}/{cloud.lower()}"}


def assert_equals_the_bill(clouds):
    """Also once every transcript has been read again."""
    runtab("check job", status=None)
    cost = runtab("status job --json").json["cost"]
    assert (cost["unknown"], Decimal(cost["at_least"]), Decimal(cost["held"])) == ([], clouds.bill, 0)
    assert not clouds.refused
    runtab("replay")


def fake_claude():
    """It prints its environment."""
    write("claude", "#!/bin/sh\nenv\n").chmod(0o755)
    return "./claude"


@pytest.mark.parametrize("cloud", URLS)
def test_claude_code_is_stopped_under_its_limit(clouds, cloud):
    clouds.turns, clouds.output_tokens, clouds.cached_tokens = 1000, 15_000, 100
    env = usual() | claude_on(cloud, clouds)
    spawn("exec job --gateway --interval 1 --cost 1 --", program("claude"), *CLAUDE, env=env, status=3)
    assert Decimal("0.5") < clouds.bill <= 1
    assert_equals_the_bill(clouds)


def test_claude_code_may_have_its_cloud_in_its_settings(clouds):
    write("../home/.aws/credentials", "[work]\n" + "".join(f"{name.lower()}={value}\n" for name, value in AWS.items()))
    own = {"CLAUDE_CODE_USE_BEDROCK": "1", "AWS_REGION": "us-east-1", "AWS_PROFILE": "work"}
    write("../home/.claude/settings.json", json.dumps({"env": own}))
    write(".runtab/settings.yaml", json.dumps({"gateway": {"bedrock": {"url": f"{clouds.url}/bedrock"}}}))
    spawn("exec job --gateway --", program("claude"), *CLAUDE, env=usual())
    assert clouds.calls
    assert_equals_the_bill(clouds)


def test_the_guides_agent_needs_only_a_token(clouds, sqlite_store):
    program("claude"), program("jq")
    write(".runtab/settings.yaml", json.dumps({"gateway": {"bedrock": {"url": f"{clouds.url}/bedrock"}}}))
    with served(sqlite_store, env=os.environ | AWS) as service:
        env = usual() | {"RUNTAB_STORE": service.url, "RUNTAB_TOKEN": service.token("ci", "runner")}
        env["PATH"] = os.pathsep.join((os.path.dirname(program("claude")), env["PATH"]))
        recipe = block("docs/guide/clouds.md", "token create")
        subprocess.run(["sh", "-ec", recipe], env=env, input=b"", check=True, timeout=120)
    assert Decimal(runtab("status triage --json").json["cost"]["at_least"]) == clouds.bill > 0


def test_a_client_that_leaves_the_signing_to_a_relay_still_does(clouds):
    env = usual() | {"CLAUDE_CODE_USE_BEDROCK": "1", "CLAUDE_CODE_SKIP_BEDROCK_AUTH": "1", "ANTHROPIC_AUTH_TOKEN": KEY}
    script = """import anthropic, os
client = anthropic.AnthropicBedrock(api_key="any", aws_region="us-east-1")
client.messages.create(model="us.anthropic.claude-opus-5-6", max_tokens=9, messages=[])"""
    spawn("exec job --gateway -- python -c", script, env=env | {"ANTHROPIC_BEDROCK_BASE_URL": f"{clouds.url}/bedrock"})
    assert [each.headers["authorization"] for each in clouds.requests] == [f"Bearer {KEY}"]
    assert_equals_the_bill(clouds)


def test_gemini_cli_is_stopped_under_its_limit_on_vertex(clouds):
    clouds.turns, clouds.output_tokens = 1000, 60_000
    settings = {"privacy": {"usageStatisticsEnabled": False}, "security": {"auth": {"selectedType": "vertex-ai"}}}
    write("../home/.gemini/settings.json", json.dumps(settings))
    env = usual() | clouds.google() | {"GOOGLE_VERTEX_BASE_URL": f"{clouds.url}/vertex"}
    words = program("gemini"), "--yolo", "-o", "json", "-m", "gemini-2.5-flash-lite", "-p", "go"
    spawn("exec job --gateway --cost 0.1 --", *words, env=env | {"GEMINI_CLI_TRUST_WORKSPACE": "true"}, status=3)
    assert Decimal("0.05") < clouds.bill <= Decimal("0.1")
    assert_equals_the_bill(clouds)


def test_openais_library_is_pointed_at_azure(clouds):
    write(".runtab/settings.yaml", "prices: {gpt-5: {like: gpt-5}}\ndiscounts: {azure: -10}")
    script = """import openai, os
client = openai.AzureOpenAI(api_version="2024-10-21")
client.chat.completions.create(model="gpt-5", messages=[{"role": "user", "content": "hello"}])
client.responses.create(model="gpt-5", input="hello")
print(os.environ)"""
    env = usual() | {"AZURE_OPENAI_ENDPOINT": f"{clouds.url}/azure", "AZURE_OPENAI_API_KEY": KEY}
    assert KEY not in spawn("exec job --gateway -- python -c", script, env=env).out
    assert len(clouds.calls) == 2
    assert_equals_the_bill(clouds)


@pytest.mark.parametrize("cloud", ["BEDROCK", "VERTEX", "FOUNDRY"])
def test_the_agent_gets_no_credentials_and_is_not_taken_to_have_no_other_way(clouds, cloud):
    seen = spawn("exec job --gateway --", fake_claude(), env=usual() | claude_on(cloud, clouds)).out
    assert "RUNTAB_GATEWAY_SECRET" in seen
    assert not any(secret in seen for secret in ("dummy-", "AKID", "google.json", clouds.url))
    assert runtab("status job --json").json["cost"]["unknown"]


@pytest.mark.parametrize(
    ("variables", "own", "message"),
    [
        (AWS | {"CLAUDE_CODE_USE_BEDROCK": "1"}, {}, "Install the aws extra"),
        (AWS | {"CLAUDE_CODE_USE_MANTLE": "1"}, {"AWS_REGION": "example.com/"}, "AWS_REGION should have only"),
        ({"CLAUDE_CODE_USE_VERTEX": "1", "GOOGLE_CLOUD_PROJECT": "ours"}, {}, "needs Vertex's location"),
        ({"CLAUDE_CODE_USE_FOUNDRY": "1"}, {"ANTHROPIC_FOUNDRY_RESOURCE": "mine"}, "their own ANTHROPIC_FOUNDRY_RES"),
        (AWS | {"CLAUDE_CODE_USE_BEDROCK": "1"}, {"ANTHROPIC_BEDROCK_BASE_URL": "x"}, "their own ANTHROPIC_BEDROCK"),
        ({}, {"CLAUDE_CODE_USE_ANTHROPIC_AWS": "1"}, "is set in the agent's settings"),
    ],
)
def test_a_cloud_that_is_half_set_up_stops_only_the_agent_that_would_use_it(variables, own, message):
    write("../absent/botocore.py", "raise ImportError")
    write(".claude/settings.json", json.dumps({"env": own}))
    env = usual() | variables | {"PYTHONPATH": os.path.abspath("../absent")}
    assert message in spawn("exec job --gateway --", fake_claude(), env=env, status=2).err
    write("codex", "#!/bin/sh\n").chmod(0o755)
    spawn("exec job --gateway -- ./codex", env=env)


def test_without_a_cloud_no_library_is_loaded(clouds):
    env = usual() | AWS | clouds.google() | {"PYTHONPROFILEIMPORTTIME": "1"}
    ran = spawn("exec job --gateway --", fake_claude(), env=env)
    assert "aiohttp" in ran.err
    assert not any(library in ran.err for library in ("botocore", "google.auth"))
    assert AWS["AWS_SECRET_ACCESS_KEY"] in ran.out


PLACE = "/projects/ours/locations/{}/publishers/anthropic/models/m:rawPredict".format


@pytest.mark.parametrize(
    ("api", "path", "base"),
    [
        ("bedrock", "/model/m/invoke", "https://bedrock-runtime.eu-west-1.amazonaws.com"),
        ("mantle", "/v1/messages", "https://bedrock-mantle.eu-west-1.api.aws/anthropic"),
        ("mantle", "/openai/v1/responses", "https://bedrock-mantle.eu-west-1.api.aws"),
        ("vertex", PLACE("global"), "https://aiplatform.googleapis.com/v1"),
        ("vertex", PLACE("eu"), "https://aiplatform.eu.rep.googleapis.com/v1"),
        ("vertex", "/v1" + PLACE("us-east5"), "https://us-east5-aiplatform.googleapis.com"),
        ("foundry", "/v1/messages", "https://ours.services.ai.azure.com/anthropic"),
        ("azure", "/openai/v1/responses", "https://ours.openai.azure.com"),
    ],
)
def test_each_clouds_own_address(api, path, base):
    """Nothing is sent."""
    variables = {"AWS_REGION": "eu-west-1", "GOOGLE_CLOUD_PROJECT": "ours", "CLOUD_ML_REGION": "global"}
    variables |= {
        "ANTHROPIC_FOUNDRY_RESOURCE": "ours",
        "AZURE_OPENAI_ENDPOINT": "https://ours.openai.azure.com/openai/",
    }
    assert found_upstream(APIS[api], UpstreamSettings(), variables).account.address(path) == base + path
