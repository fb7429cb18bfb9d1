"""What the gateway changes, where it sends a call, and what it keeps of one."""

import gzip
import json
from http.client import IncompleteRead

import pytest

from ledger import Ledger
from ledger.common import zstd
from ledger.providers.openai.chat import WithoutUsageChunk
from tests.support.commands import runtab
from tests.support.gateway import KEY_HEADERS, KEYS, Call, chat, embeddings, gemini, messages, responses
from tests.support.providers import COMPRESS, Providers

APIS = messages, chat, responses, gemini


@pytest.fixture
def run(sqlite_store):
    with Ledger() as ledger:
        yield ledger.start("night", cost=50)


@pytest.fixture
def key(run, gateway):
    return gateway.key_for("night")


def complete_calls(prompt="hello"):
    """One of each kind, with nothing for the gateway to add."""
    streams = [api(prompt, stream=True) for api in (messages, responses, gemini)]
    streams.append(chat(prompt, stream=True, stream_options={"include_usage": True}))
    return [*(api(prompt) for api in APIS), embeddings(prompt), *streams]


def oddly_written(call):
    """As no serialiser would write it again."""
    text = json.dumps(call.body, indent="\t", ensure_ascii=False).replace("\n", "\r\n")
    return call._replace(body=(text[:-1] + ', "top_p" : 0.50, "new": [1E2, "\\u00e9\\/"]} \n').encode())


def assert_billed(run, providers):
    cost = run.status().cost
    assert (cost.known, cost.counted, cost.held) == (True, providers.bill, 0)


@pytest.mark.parametrize("encoding", [None, *COMPRESS])
def test_requests_and_answers_pass_byte_for_byte(run, key, gateway, providers, encoding):
    for call in map(oddly_written, complete_calls("naïve ☃")):
        providers.next_call(encoding=encoding)
        answer = gateway.call(key, call, {"accept-encoding": encoding or "identity"})
        seen = providers.requests[-1]
        assert (f"/{call.provider}{seen.path}", seen.body) == call
        assert (answer.status, answer.headers["content-encoding"], answer.body) == (200, encoding, seen.answer)
    assert_billed(run, providers)


@pytest.mark.parametrize(("encoding", "compress"), [("gzip", gzip.compress), ("zstd", zstd.compress)])
def test_a_compressed_request_passes_as_it_is_unless_it_is_shortened(run, key, gateway, providers, encoding, compress):
    for cap in (4000, 10**9):
        call = responses(cap=cap)
        body = compress(json.dumps(call.body).encode())
        assert gateway.call(key, call._replace(body=body), {"content-encoding": encoding}).status == 200
        seen = providers.calls[-1]
        assert seen.body == body if cap == 4000 else seen.json == call.body | {"max_output_tokens": seen.cap}
    assert_billed(run, providers)


def test_a_request_may_come_in_several_frames_but_not_in_countless_ones(run, key, gateway, providers):
    call = responses(cap=4000)
    text = json.dumps(call.body).encode()
    for empty, status in (3, 200), (100_000, 400):
        body = zstd.compress(text[:9]) + zstd.compress(b"") * empty + zstd.compress(text[9:])
        assert gateway.call(key, call._replace(body=body), {"content-encoding": "zstd"}).status == status
    assert_billed(run, providers)


def test_headers_and_queries_pass_but_the_key_is_replaced(key, gateway, providers):
    own = {"anthropic-beta": "one,two", "user-agent": "mine/1", "x-new": "yes"}
    for call in (messages()._replace(path="/anthropic/v1/messages?beta=true&a=%2F+b"), chat(), gemini()):
        providers.next_call(headers={"request-id": "req_1", "x-ratelimit-remaining": "7"})
        answer, seen = gateway.call(key, call, own), providers.requests[-1]
        assert (answer.headers["request-id"], answer.headers["x-ratelimit-remaining"]) == ("req_1", "7")
        assert (f"/{call.provider}{seen.path}", {name: seen.headers[name] for name in own}) == (call.path, own)
        assert seen.headers[KEY_HEADERS[call.provider]].removeprefix("Bearer ") == KEYS[call.provider]
        assert key not in str(seen.headers)


def test_a_token_goes_no_further_wherever_the_client_puts_it(key, gateway, providers):
    everywhere = {"authorization": f"Bearer {key}", "x-api-key": key, "x-goog-api-key": key}
    for api in APIS:
        assert gateway.call(key, api(), everywhere).status == 200
    assert gateway.request(f"{gemini().path}?key={key}", body=gemini().body).status == 200
    assert not [seen.path for seen in providers.requests if key in f"{seen.path} {seen.headers}"]


def test_a_providers_error_passes_unchanged(run, key, gateway, providers):
    for call in complete_calls():
        providers.next_call(status=429, headers={"retry-after": "7"})
        answer = gateway.call(key, call)
        assert (answer.status, answer.headers["retry-after"], answer.body) == (429, "7", providers.requests[-1].answer)
    assert_billed(run, providers)


def test_only_a_request_for_usage_is_added(run, key, gateway, providers):
    for api, added in (chat, {"stream_options": {"include_usage": True}}), (responses, {}), (gemini, {}):
        call = api("naïve ☃", cap=None, stream=True, new={"big": 2**70, "small": 0.1, "none": None})
        assert gateway.call(key, call).status == 200
        assert providers.calls[-1].json == call.body | added
    assert_billed(run, providers)


def test_a_chat_stream_has_no_usage_chunk_that_the_client_did_not_ask_for(run, key, gateway, providers):
    answer = gateway.call(key, chat(stream=True), {"accept-encoding": "gzip"})
    *text, usage, done = providers.calls[0].answer.split(b"\n\n")[:-1]
    assert b'"usage"' in usage and answer.body == b"\n\n".join([*text, done, b""])
    assert providers.calls[0].headers["accept-encoding"] == "identity"
    assert_billed(run, providers)


@pytest.mark.parametrize("end", [b"\n\n", b"\r\n\r\n"])
def test_the_usage_chunk_is_found_wherever_the_stream_is_split(end):
    kept = b'data: {"choices":[{"delta":{}}],"usage":{}}' + end + b'data: {"choices":[],"usage":null}' + end
    stream = kept + b'data: {"choices":[],"usage":{"prompt_tokens":1}}' + end + b"data: [DONE]"
    for at in range(1, len(stream)):
        shown = WithoutUsageChunk()
        assert shown(stream[:at]) + shown(stream[at:]) + shown(b"") == kept + b"data: [DONE]"


def test_no_path_or_header_chooses_the_upstream(key, gateway, providers):
    with Providers() as decoy:
        host, body = decoy.url.removeprefix("http://"), messages().body
        for start in (f"//{host}", f"/@{host}", f"/{decoy.url}", f"/%2F{host}", f"/..//{host}", f"/\\{host}"):
            gateway.call(key, Call(f"/anthropic{start}/v1/messages", body))
            gateway.call(key, Call(f"/anthropic{start}/v1/models", None))
        gateway.request(f"/anthropic@{host}/v1/messages", key, body)
        gateway.request(f"{decoy.url}/anthropic/v1/messages", key, body)
        for header in ({"host": host}, {"x-forwarded-host": host}, {"forwarded": f"host={host}"}):
            assert gateway.call(key, messages(), header).status == 200
        providers.next_call(status=307, headers={"location": f"{decoy.url}/v1/messages"})
        gateway.call(key, messages())
        assert decoy.requests == []
    assert {f"http://{seen.headers['host']}" for seen in providers.requests} == {providers.url}


def test_a_free_route_is_no_way_to_a_paid_one(key, gateway, providers):
    for step in ("..", "%2e%2e", "x/../..", "..%2F."):
        for start in ("models", "messages/count_tokens/.."):
            gateway.call(key, Call(f"/anthropic/v1/{start}/{step}/messages", messages().body))
            gateway.call(key, Call(f"/anthropic/v1/{start}/{step}/files", None))
    assert [seen.path for seen in providers.requests] == []


def test_no_key_prompt_or_answer_is_kept_or_shown(run, key, gateway, providers, tmp_path):
    prompt, providers.text = "the-private-prompt", "the-private-answer"
    for call in complete_calls(prompt):
        assert gateway.call(key, call).status == 200
    assert gateway.request(f"{gemini().path}?key={key}", body=gemini(prompt).body).status == 200
    wrong = [
        messages(prompt, model="house-model"),
        messages(prompt, cap=prompt),
        messages(prompt, model=[prompt]),
        responses(prompt, background=True),
        Call("/anthropic/v1/messages", f'{{"system": "{prompt}", oops'.encode()),
        Call(f"/gemini/v1beta/nothing?key={key}", {"prompt": prompt}),
    ]
    errors = [gateway.call(key, call) for call in wrong] + [gateway.call(key + "x", messages(prompt))]
    providers.next_call(cut_after=0)
    errors.append(gateway.call(key, messages(prompt)))
    providers.next_call(cut_after=3, cleanly=True)
    with pytest.raises(IncompleteRead):
        gateway.call(key, messages(prompt, stream=True))
    run.close()
    errors.append(gateway.call(key, messages(prompt)))
    assert all(error.status >= 400 for error in errors)
    shown = [runtab(f"{command} night").out.encode() for command in ("history", "report", "export --output bundle")]
    gateway.stop()

    kept = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    assert gateway.output in kept and b"Traceback" not in kept[gateway.output]
    for where, content in (kept | dict(enumerate(shown + [error.body for error in errors]))).items():
        for secret in (prompt, providers.text, key, *KEYS.values()):
            assert secret.encode() not in content, where


@pytest.mark.parametrize(
    ("path", "free", "billed"),
    [
        ("moderations", {"input": "hi"}, {"input": "hi", "model": "mistral-moderation-latest"}),
        ("conversations", {"items": [], "metadata": {}}, {"inputs": "hi", "model": "mistral-large-latest"}),
        ("conversations/conv_1", {"metadata": {}}, {"inputs": "hi"}),
    ],
)
def test_a_free_route_passes_unless_the_request_is_one_that_a_host_bills(
    run, key, gateway, providers, path, free, billed
):
    gateway.call(key, Call(f"/openai/v1/{path}", free))
    refusal = gateway.call(key, Call(f"/openai/v1/{path}", billed))
    assert [(seen.path, json.loads(seen.body)) for seen in providers.requests] == [(f"/v1/{path}", free)]
    assert refusal.status == 400 and "cannot tell the cost" in refusal.json["error"]["message"]
    assert run.status().cost.counted == 0
