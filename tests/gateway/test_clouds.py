"""The service as a gateway to each cloud, with credentials that only it has."""

import json
import os
from contextlib import contextmanager
from decimal import Decimal
from http.client import IncompleteRead
from urllib.parse import quote

import pytest
from botocore.eventstream import EventStreamBuffer

from ledger import Ledger
from ledger.providers.registry import APIS
from ledger.providers.routes import route_for
from tests.support import provider_answers as answers
from tests.support.clouds import AWS, KEY, framed
from tests.support.commands import runtab, write
from tests.support.gateway import Gateway, chat, gemini, messages, responses

NAMES = "bedrock", "mantle", "vertex", "foundry", "azure"
PROFILE = "arn:aws:bedrock:us-east-1:111122223333:application-inference-profile/k3x9"
OPUS = "us.anthropic.claude-opus-5-6"


def claude(**more):
    return {"max_tokens": 4000, "messages": [{"role": "user", "content": "hello"}]} | more


def bedrock(model=OPUS, action="invoke-with-response-stream"):
    return f"/bedrock/model/{quote(model, safe=':')}/{action}", claude()


def vertex(model, location="us-east5", project="ours"):
    place = f"/projects/{project}/locations/{location}/publishers"
    if model.startswith("claude"):
        return f"/vertex{place}/anthropic/models/{model}:streamRawPredict", claude(stream=True)
    return f"/vertex/v1beta1{place}/google/models/{model}:generateContent", gemini().body


@contextmanager
def serving(clouds, store, variables, names=NAMES, **settings):
    """Gives a function that makes a call in the run `job`."""
    urls = {name: {"url": f"{clouds.url}/{name}"} for name in names}
    write(".runtab/settings.yaml", json.dumps({"gateway": urls | {"anthropic": {"url": clouds.url}}, **settings}))
    runtab("start job --cost 20")
    service = Gateway(store, env=os.environ | variables)
    token = service.key_for("job")
    try:
        yield lambda path, body, **headers: service.request(path, token, body, headers)
    finally:
        service.stop()


@pytest.fixture
def credentials(clouds):
    keys = dict.fromkeys(("ANTHROPIC_FOUNDRY_API_KEY", "AZURE_OPENAI_API_KEY"), KEY)
    return AWS | clouds.google() | keys | {"CLOUD_ML_REGION": "global"}


@pytest.fixture
def call(clouds, sqlite_store, credentials):
    with serving(clouds, sqlite_store, credentials) as call:
        yield call


def cost():
    found = runtab("status job --json").json["cost"]
    assert Decimal(found["held"]) == 0
    return Decimal(found["at_least"]), len(found["unknown"])


def test_each_route_is_signed_passed_unchanged_and_billed_at_its_clouds_price(clouds, call):
    calls = [
        bedrock(),
        bedrock("global.anthropic.claude-opus-5-6", "invoke"),
        bedrock("global.anthropic.claude-sonnet-4-6"),
        bedrock("arn:aws:bedrock:us-east-1:111122223333:inference-profile/eu.anthropic.claude-sonnet-4-6"),
        ("/mantle/v1/messages?beta=true", messages(model="anthropic.claude-opus-5-6", stream=True).body),
        ("/mantle/openai/v1/responses", responses(model="openai.gpt-6.3-astra").body),
        vertex("claude-opus-5-6"),
        vertex("claude-sonnet-4-5@20250929", "global"),
        vertex("gemini-2.5-flash"),
        ("/vertex/v1beta1/publishers/google/models/gemini-2.5-flash:streamGenerateContent?alt=sse", gemini().body),
        ("/foundry/v1/messages", messages().body),
        ("/azure/openai/v1/responses", responses(model="gpt-5-2025-08-07").body),
        ("/azure/openai/v1/chat/completions", chat().body),
        ("/azure/openai/deployments/gpt-5/chat/completions?api-version=2024-10-21", chat(model="gpt-5-nano").body),
        ("/azure/openai/deployments/text-embedding-3-small/embeddings", {"input": "hello " * 2000}),
    ]
    clouds.input_tokens, clouds.models = 1000, {"gpt-5-2025-08-07": "gpt-5"}
    for path, body in calls:
        answer = call(path, body)
        assert answer.status == 200, (path, answer.body)
        assert (clouds.requests[-1].json, clouds.requests[-1].answer) == (body, answer.body)
        assert cost() == (clouds.bill, 0), path
    assert len(clouds.calls) == len(calls)
    assert len(clouds.tokens) == 1
    runtab("replay")


def test_the_mocks_stream_is_one_that_botocore_reads(call):
    frames = EventStreamBuffer()
    frames.add_data(call(*bedrock()).body)
    assert {frame.headers[":event-type"] for frame in frames} == {"chunk"}


def test_a_bedrock_stream_that_fails_or_stops_early_has_an_unknown_cost(clouds, call):
    clouds.next_call(fail_after=2)
    assert call(*bedrock()).status == 200
    assert "throttlingException" in runtab("status job --json").out
    clouds.next_call(cut_after=2, cleanly=True)
    with pytest.raises(IncompleteRead):
        call(*bedrock())
    assert cost()[1] == 2


@pytest.mark.parametrize("damaged", [None, 2, 40, -1])
def test_frames_are_read_however_they_are_split_and_a_damaged_one_is_not_believed(damaged):
    _, events = answers.messages(answers.Answer(1, "claude-opus-5-6", 1000, 0, 200, False, "hi", None), {})
    stream = bytearray(b"".join(framed(data) for _, data in events))
    if damaged:
        stream[damaged] ^= 1
    path = f"/model/{OPUS}/invoke-with-response-stream"
    meter = route_for(APIS["bedrock"], "POST", path)(path, "", {}, json.dumps(claude()).encode()).meter()
    for byte in stream:
        meter.feed(bytes([byte]))
    (spend,) = meter.spends("aws")
    assert "unknown_cost" in spend if damaged else (spend["output_tokens"], "unknown_cost" in spend) == (200, False)


def test_the_credentials_reach_nothing_else(clouds, call):
    refused = [
        (*vertex("claude-opus-5-6", project="theirs"), 403),
        (*vertex("gemini-2.5-flash", "europe-west4"), 403),
        ("/vertex/v1/projects/ours/locations/us-east5/endpoints/1:rawPredict", {}, 404),
        ("/vertex/v1/projects/ours/locations/us-east5/publishers/meta/models/claude-opus-5-6:rawPredict", {}, 404),
        (vertex("claude-haiku-4-5")[0], claude(model="claude-opus-5-6"), 400),
        (*bedrock(action="converse"), 404),
        (*bedrock("us.amazon.nova-pro-v1:0"), 400),
        (*bedrock(PROFILE), 402),
        (*bedrock("us-gov.anthropic.claude-sonnet-4-6"), 402),
        ("/bedrock/async-invoke", {}, 403),
        ("/azure/openai/v1/chat/completions", chat(data_sources=[{}]).body, 400),
        ("/azure/openai/v1/fine_tuning/jobs", {}, 403),
        ("/azure/openai/v1/chat/completions", chat(model="prod").body, 402),
    ]
    assert [call(path, body).status for path, body, _ in refused] == [status for *_, status in refused]
    for header in "service-tier", "performanceconfig-latency", "guardrailidentifier":
        assert call(*bedrock(), **{f"x-amzn-bedrock-{header}": "priority"}).status == 402
    assert not clouds.requests

    own = {"x-goog-user-project": "theirs", "x-amz-target": "Other.Action", "x-amz-security-token": "mine"}
    assert [call(*each, **own).status for each in (vertex("claude-opus-5-6"), bedrock())] == [200, 200]
    assert (clouds.requests[0].headers["x-goog-user-project"], clouds.requests[1].headers["x-amz-target"]) == (
        None,
    ) * 2
    path, body = bedrock()
    assert (call(f"{path}?Action=Other", body).status, clouds.requests[-1].path) == (200, path)


def test_a_name_that_hides_its_model_is_never_priced_low(clouds, sqlite_store, credentials):
    prices = {PROFILE: {"like": "global.anthropic.claude-sonnet-4-6"}, "prod": {"like": "claude-opus-5-6"}}
    prices["gpt-5"] = {"like": "gpt-5"}
    clouds.models = {PROFILE: "global.anthropic.claude-sonnet-4-6", "prod": "claude-opus-5-6"}
    with serving(clouds, sqlite_store, credentials, prices=prices) as call:
        clouds.is_data_zone = False
        assert [call(*bedrock(PROFILE)).status, call("/foundry/v1/messages", claude(model="prod")).status] == [200] * 2
        assert call("/azure/openai/v1/responses", responses().body).status == 200
        assert cost() == (clouds.bill, 0)

        clouds.is_data_zone, clouds.models["claude-haiku-4-5"] = True, "claude-opus-5-6"
        assert call("/foundry/v1/messages", claude(model="claude-haiku-4-5")).status == 200
        assert cost() == (clouds.bill, 0)

        clouds.next_call(named="claude-colossus-9")
        assert call("/foundry/v1/messages", claude(model="claude-haiku-4-5")).status == 200
        assert cost()[1] == 1


def test_a_token_that_has_run_out_is_refreshed(clouds, call):
    clouds.token_seconds = 1
    assert [call(*vertex("claude-opus-5-6")).status for _ in range(2)] == [200, 200]
    assert [each.headers["authorization"] for each in clouds.requests] == [f"Bearer {each}" for each in clouds.tokens]


def test_a_cloud_without_credentials_costs_nothing_and_leaves_the_others_alone(clouds, sqlite_store, credentials):
    write("../home/google.json", "{}")
    variables = {name: value for name, value in credentials.items() if "AWS_" not in name} | {"AWS_REGION": "us-east-1"}
    with serving(clouds, sqlite_store, variables, ("bedrock", "vertex", "azure")) as call:
        got = [call(*bedrock()), call(*vertex("claude-opus-5-6")), call("/foundry/v1/messages", messages().body)]
        assert [answer.status for answer in got] == [502, 502, 403]
        for answer, words in zip(got, (b"no AWS credentials", b"no Google cred", b"gateway.foundry.url"), strict=True):
            assert words in answer.body
        assert (cost(), clouds.requests) == ((0, 0), [])
        assert call("/azure/openai/v1/responses", responses().body).status == 200


def test_an_error_does_not_give_away_the_session_token(clouds, sqlite_store):
    with serving(clouds, sqlite_store, AWS | {"AWS_SECRET_ACCESS_KEY": "wrong"}, ["bedrock"]) as call:
        answer = call(*bedrock())
        assert (answer.status, len(clouds.refused), cost()) == (403, 1, (0, 0))
        assert AWS["AWS_SESSION_TOKEN"].encode() not in answer.body


def test_a_key_needs_no_library(clouds, sqlite_store):
    write("../absent/botocore.py", "raise ImportError")
    variables = {"AWS_BEARER_TOKEN_BEDROCK": KEY, "GOOGLE_API_KEY": KEY, "PYTHONPATH": os.path.abspath("../absent")}
    with serving(clouds, sqlite_store, variables, ("bedrock", "vertex")) as call:
        express = "/vertex/v1/publishers/google/models/gemini-2.5-flash:generateContent", gemini().body
        assert [call(*bedrock()).status, call(*express).status] == [200, 200]
        assert cost() == (clouds.bill, 0)


def test_govcloud_has_no_list_price_for_any_makers_model(clouds, sqlite_store):
    gov = {"mantle": {"url": f"{clouds.url}/mantle/us-gov-west-1"}}
    prices = {"openai.gpt-5.5 govcloud": {"input": 1000, "output": 1000}}
    with serving(clouds, sqlite_store, {"AWS_BEARER_TOKEN_BEDROCK": KEY}, gateway=gov, prices=prices) as call:
        refused = call("/mantle/openai/v1/responses", responses(model="openai.gpt-5.4").body)
        assert (refused.status, b"openai.gpt-5.4 govcloud" in refused.body) == (402, True)
        assert call("/mantle/v1/chat/completions", chat(model="openai.gpt-5.4").body).status == 402
    assert not clouds.requests
    assert runtab("prices show us-gov.anthropic.claude-sonnet-4-6", status=1).err


def test_an_answer_that_only_repeats_a_deployments_name_has_an_unknown_cost(clouds, call):
    clouds.models["gpt-5-nano"] = "gpt-5"
    clouds.next_call(named="gpt-5-nano")
    assert call("/azure/openai/v1/responses", responses(model="gpt-5-nano").body).status == 200
    found = runtab("status job --json").json["cost"]
    assert (found["known"], found["at_most"]) == (False, None)
    assert 0 < Decimal(found["at_least"]) < clouds.bill
    assert "{gpt-5-nano: {like: MODEL}}" in found["unknown"][0]["reason"]


def test_a_recorded_answer_that_may_name_a_deployment_is_unknown_until_the_settings_say_what_that_is():
    run, usage = Ledger().start("job"), {"input_tokens": 100_000, "output_tokens": 0}
    run.record({"id": "resp_1", "object": "response", "model": "gpt-5-nano", "usage": usage}, provider="azure")
    runtab("reprice --model gpt-5-nano --reason early")
    found = runtab("status job --json").json["cost"]
    assert (found["known"], Decimal(found["at_least"]), found["at_most"]) == (False, Decimal("0.0055"), None)
    write(".runtab/settings.yaml", "prices: {gpt-5-nano: {like: gpt-5}}")
    runtab("reprice --model gpt-5-nano --reason priced")
    run.record({"id": "resp_2", "object": "response", "model": "gpt-5-nano", "usage": usage}, provider="azure")
    found = runtab("status job --json").json["cost"]
    assert (found["known"], Decimal(found["at_least"])) == (True, Decimal("0.25"))
    runtab("replay job")


def test_vertex_keeps_the_price_of_a_model_that_the_gemini_api_reroutes(clouds, call):
    clouds.input_tokens, clouds.output_tokens = 1000, 100
    assert call(*vertex("gemini-2.5-pro")).status == 200
    assert cost() == (Decimal("0.00225"), 0)
