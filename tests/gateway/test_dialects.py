"""Other hosts' ways to count, and to end a stream."""

import json
from decimal import Decimal

import pytest

from ledger.common.errors import InvalidInput
from ledger.pricing.prices import current_prices
from tests.gateway.test_apis import call, hold
from tests.gateway.test_meters import (
    CHAT,
    CHAT_USAGE,
    LAST_WORD,
    MESSAGE,
    MESSAGES,
    NAMED,
    SPEND,
    WORD,
    fed,
    plain,
    sse,
)
from tests.support.gateway_cases import play

COUNTS = {"prompt_tokens": 100, "completion_tokens": 20, "total_tokens": 120}
EMBED = "gemini", "/v1beta/models/gemini-embedding-2:batchEmbedContents"


def counted(model="m", message=(), **usage):
    answer = {"id": "c", "model": model, "choices": [{"message": dict(message)}], "usage": COUNTS | usage}
    (spend,) = fed(CHAT, plain(answer)).spends()
    return {name.removesuffix("_tokens"): spend[name] for name in spend.keys() - {"call_id", "session", "model"}}


@pytest.mark.parametrize(
    "usage",
    [
        {"queue_time": 1, "prompt_time": 0.2, "total_time": 2},
        {"latency_checkpoint": {"engine_ttft_ms": 41}, "time_to_first_token": 1, "total_tokens_per_sec": 300},
        {"input_tokens": 100, "output_tokens": 0, "prompt_cache_miss_tokens": 100},
        {"completion_tokens_details": {"reasoning_tokens": 15}},
    ],
)
def test_what_is_not_billed_is_no_reason_for_an_unknown_cost(usage):
    assert counted(**usage) == {"input": 100, "output": 20}


@pytest.mark.parametrize(
    "usage",
    [
        {"prompt_cache_hit_tokens": 60, "prompt_cache_miss_tokens": 40},
        {"num_cached_tokens": 60, "prompt_tokens_details": {"cached_tokens": 0}},
        {"cached_tokens": 60},
        {"cache_read_input_tokens": 60, "prompt_tokens_details": {"cached_tokens": 60}},
        {"cache_read_input_tokens": 90, "prompt_tokens_details": {"cached_tokens": 60}},
        {"prompt_tokens": 40, "cache_read_input_tokens": 60},
    ],
)
def test_cached_tokens_are_counted_once_in_any_spelling(usage):
    assert counted(**usage) == {"input": 40, "cache_read": 60, "output": 20}


def test_a_cache_that_one_call_makes_and_reads_is_billed_both_ways():
    found = counted(prompt_tokens_details={"cached_tokens": 90, "cache_write_tokens": 90})
    assert found == {"input": 10, "cache_read": 90, "cache_write": 90, "output": 20}


def test_cache_writes_keep_their_lifetime():
    details = {"cache_creation_tokens": 50, "cache_creation_token_details": {"ephemeral_1h_input_tokens": 30}}
    found = counted(cache_creation_input_tokens=50, prompt_tokens_details=details)
    assert found == {"input": 50, "cache_write": 20, "cache_write_1h": 30, "output": 20}


@pytest.mark.parametrize(
    ("model", "usage"),
    [
        ("grok-4", {"total_tokens": 150, "completion_tokens_details": {"reasoning_tokens": 30}}),
        ("sonar-deep-research", {"reasoning_tokens": 30}),
        ("gemini-2.5-pro", {"total_tokens": 150}),
    ],
)
def test_reasoning_that_is_counted_apart_is_output(model, usage):
    assert counted(model, **usage) == {"input": 100, "output": 50}


@pytest.mark.parametrize(
    ("more", "detail"),
    [
        ({"total_tokens": 150}, {"unexplained_tokens": 30}),
        ({"num_sources_used": 3}, {"num_sources_used": 3}),
        ({"prompt_audio_seconds": 4}, {"prompt_audio_seconds": 4}),
        ({"execution_time": 4}, {"execution_time": 4}),
        ({"advisor": {"prompt_tokens": 900}}, {"prompt_tokens": 900}),
        ({"message": {"executed_tools": [{"type": "browser_search"}]}}, {"executed_tools": 1}),
    ],
)
def test_what_may_be_billed_is_kept(more, detail):
    assert counted(**more)["detail"] == detail


@pytest.mark.parametrize(("total", "more"), [(30, {}), (31, {"detail": {"total_tokens": 31}})])
def test_a_message_may_repeat_its_counts_in_openais_words(total, more):
    again = {"prompt_tokens": 10, "cached_tokens": 3, "completion_tokens": 20, "total_tokens": total}
    answer = MESSAGE | {"usage": MESSAGE["usage"] | {"output_tokens": 20} | again}
    assert fed(MESSAGES, plain(answer)).spends() == [SPEND | more]


@pytest.mark.parametrize(
    "answer",
    [
        sse(WORD, LAST_WORD | CHAT_USAGE),
        sse(WORD, LAST_WORD | CHAT_USAGE).removesuffix(b"\n"),
        sse(WORD, LAST_WORD, WORD | CHAT_USAGE),
        sse(WORD, LAST_WORD | {"x_groq": CHAT_USAGE}),
        sse(WORD, LAST_WORD | CHAT_USAGE, "[DONE]").rstrip(),
    ],
)
def test_a_stream_is_whole_once_its_text_has_ended_and_the_host_has_closed_it(answer):
    meter = fed(CHAT, answer)
    meter.close()
    assert (meter.is_finished, meter.spends()) == (True, [SPEND])


@pytest.mark.parametrize(
    ("answer", "answers"),
    [
        (sse(WORD | CHAT_USAGE), 1),
        (sse(WORD, LAST_WORD | CHAT_USAGE), 2),
        (sse(WORD, LAST_WORD | CHAT_USAGE, NAMED | CHAT_USAGE)[:-9], 1),
    ],
)
def test_a_stream_that_is_closed_sooner_is_not(answer, answers):
    meter = fed(CHAT, answer, n=answers)
    meter.close()
    assert not meter.is_finished and meter.spends()[0]["unknown_cost"]


def test_geminis_embeddings_are_counted_by_kind():
    shares = [{"modality": "TEXT", "tokenCount": 7}, {"modality": "AUDIO", "tokenCount": 93}]
    usage = {"promptTokenCount": 100, "promptTokenDetails": shares}
    meter = call(EMBED, {"requests": []}).meter()
    meter.feed(json.dumps({"embeddings": [{"values": [0.5] * 9000}], "usageMetadata": usage}).encode())
    (spend,) = meter.spends()
    assert (spend["model"], spend["input_tokens"]) == ("gemini-embedding-2", 100)
    assert spend["detail"] == {"input_audio_tokens": 93} and "unknown_cost" not in spend


@pytest.mark.parametrize("size", [1, 7, 10**9])
def test_on_vertex_each_vector_has_its_own_count(size):
    route = "vertex", "/v1/publishers/google/models/gemini-embedding-001:predict"
    vectors = [{"embeddings": {"statistics": {"token_count": n}, "values": [0.5] * 50}} for n in (120, 3)]
    (spend,) = fed(route, plain({"predictions": vectors}), size, model=None).spends()
    assert spend["input_tokens"] == 123 and "unknown_cost" not in spend


def test_geminis_embeddings_are_held_at_the_rate_for_what_they_embed(tmp_path):
    def held(piece):
        return hold(current_prices(tmp_path), EMBED, {"requests": [{"content": {"parts": [piece]}}]})

    assert Decimal("0.02") < held({"text": "a" * 100_000}) < Decimal("0.021")
    assert held({"inlineData": {"mimeType": "audio/wav", "data": "a" * 100_000}}) > Decimal("0.65")


def test_a_batch_of_embeddings_cannot_name_another_model():
    with pytest.raises(InvalidInput, match="another in its body"):
        call(EMBED, {"requests": [{"model": "models/gemini-embedding-9"}]})


def test_embeddings_with_no_counts_cost_a_small_range_and_the_next_call_goes_on():
    request = {"requests": [{"model": "models/gemini-embedding-001", "content": {"parts": [{"text": "hello"}]}}]}
    path, answer = "/v1beta/models/gemini-embedding-001:batchEmbedContents", {"embeddings": [{"values": [0.5]}]}
    played = play({"calls": [{"api": "gemini", "path": path, "request": request, "answer": answer, "times": 2}]})
    assert [status for status, _ in played.answers] == [200, 200]
    assert not played.cost["known"] and 0 < Decimal(played.cost["at_most"]) < Decimal("0.001")
