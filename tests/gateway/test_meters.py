"""What the gateway makes of an answer, however it is cut into chunks and wherever it stops."""

import json
import tracemalloc

import pytest

from ledger.providers import meter as meters
from ledger.providers.reader import spends_of
from ledger.providers.registry import APIS
from ledger.providers.routes import route_for
from ledger.rules.budget.commands import Spend, parse

MESSAGES = "anthropic", "/v1/messages"
CHAT = "openai", "/v1/chat/completions"
RESPONSES = "openai", "/v1/responses"
EMBEDDINGS = "openai", "/v1/embeddings"
GEMINI = "gemini", "/v1beta/models/asked:streamGenerateContent"
TEXT = 'é "usage": {"error" }] [DONE]\n\ndata: "message_stop" \\'


def fed(route, answer, size=10**9, **fields):
    provider, path = route
    body = json.dumps({"model": "asked"} | fields).encode()
    meter = route_for(APIS[provider], "POST", path)(path, "", {"session-id": "s"}, body).meter()
    for start in range(0, len(answer), size):
        meter.feed(answer[start : start + size])
    return meter


def sse(*events, end="\n"):
    lines = (f"data: {event if isinstance(event, str) else json.dumps(event)}{end}{end}" for event in events)
    return (f": ping{end}{end}" + "".join(lines)).encode()


def plain(answer):
    return json.dumps(answer, indent=1).encode()


NAMED = {"id": "c", "model": "m"}
MESSAGE = NAMED | {"type": "message", "usage": {"input_tokens": 7, "output_tokens": 1, "cache_read_input_tokens": 3}}
START = {"type": "message_start", "message": MESSAGE | {"stop_reason": None}}
DELTA = {"type": "message_delta", "delta": {"stop_reason": "end"}, "usage": {"output_tokens": 20, "input_tokens": None}}
STOP = {"type": "message_stop"}
CHAT_USAGE = {"usage": {"prompt_tokens": 10, "completion_tokens": 20, "prompt_tokens_details": {"cached_tokens": 3}}}
WORD = NAMED | {"choices": [{"delta": {"content": TEXT}, "finish_reason": None}], "usage": None}
LAST_WORD = NAMED | {"choices": [{"delta": {}, "finish_reason": "stop"}]}
RESPONSE = NAMED | {"usage": {"input_tokens": 10, "output_tokens": 20, "input_tokens_details": {"cached_tokens": 3}}}
CREATED = {"type": "response.created", "response": NAMED | {"status": "in_progress", "usage": None}}
COMPLETED = {"type": "response.completed", "response": RESPONSE}
COUNTS = {"promptTokenCount": 10, "cachedContentTokenCount": 3}
PIECE = {"candidates": [{"content": {"parts": [{"text": TEXT}]}}], "usageMetadata": COUNTS}
PIECE |= {"responseId": "c", "modelVersion": "m"}
LAST_PIECE = PIECE | {
    "candidates": [{"finishReason": "MAX_TOKENS"}],
    "usageMetadata": COUNTS | {"candidatesTokenCount": 5, "thoughtsTokenCount": 15},
}
ANSWERS = {
    "messages": (MESSAGES, plain(MESSAGE | {"usage": MESSAGE["usage"] | {"output_tokens": 20}, "text": TEXT})),
    "messages stream": (MESSAGES, sse(START, {"type": "content_block_delta", "text": TEXT}, DELTA, STOP)),
    "chat": (CHAT, plain(NAMED | CHAT_USAGE | {"choices": [{"message": {"content": TEXT}}], "created": 1700000000})),
    "chat stream": (CHAT, sse(WORD, WORD, LAST_WORD, NAMED | CHAT_USAGE | {"choices": []})),
    "chat with usage beside a choice": (CHAT, sse(WORD, LAST_WORD, WORD | CHAT_USAGE, "[DONE]")),
    "responses": (RESPONSES, plain(RESPONSE)),
    "responses stream": (RESPONSES, sse(CREATED, {"type": "response.output_text.delta", "delta": TEXT}, COMPLETED)),
    "gemini": (GEMINI, plain(LAST_PIECE)),
    "gemini stream": (GEMINI, sse(PIECE, PIECE, LAST_PIECE, end="\r\n")),
    "gemini array": (GEMINI, plain([PIECE, PIECE, LAST_PIECE]).removesuffix(b"\n]")),
}
SPEND = {"call_id": "c", "session": "s", "model": "m", "input_tokens": 7, "output_tokens": 20, "cache_read_tokens": 3}


@pytest.mark.parametrize("name", ANSWERS)
def test_an_answer_settles_the_same_in_chunks_of_any_size(name):
    for size in 1, 2, 3, 7, 64, 10**9:
        meter = fed(*ANSWERS[name], size)
        assert (meter.is_finished, meter.spends()) == (True, [SPEND])


@pytest.mark.parametrize("name", ANSWERS)
def test_an_answer_that_is_cut_at_any_byte_is_an_unknown_cost(name):
    route, answer = ANSWERS[name]
    for end in range(len(answer)):
        meter = fed(route, answer[:end])
        (spend,) = meter.spends()
        assert not meter.is_finished
        assert parse(Spend, spend | {"run": "r"}).unknown_cost


def test_what_was_seen_is_the_floor_of_a_cut():
    meter, seen = fed(MESSAGES, sse(START)), SPEND | {"output_tokens": 1}
    assert meter.spends() == [seen | {"unknown_cost": True, "at_least": 0}]


def test_geminis_count_of_the_prompt_bounds_nothing_until_its_last_chunk():
    early = PIECE | {"usageMetadata": COUNTS | {"candidatesTokenCount": 5, "totalTokenCount": 15}}
    named = {"call_id": "c", "session": "s", "model": "m", "unknown_cost": True, "at_least": 0}
    assert fed(GEMINI, sse(early)).spends() == [named | {"input_tokens": 0, "output_tokens": 5}]


@pytest.mark.parametrize("text", [TEXT, ',"type":"x"}\n\nevent: a\n', "}]", " "])
def test_the_bytes_of_output_are_never_undercounted_and_leave_out_most_of_the_wrapping(text):
    pieces = {
        MESSAGES: {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": text}},
        CHAT: NAMED | {"created": 1, "choices": [{"index": 0, "delta": {"content": text}, "finish_reason": None}]},
        RESPONSES: {"type": "response.output_text.delta", "item_id": "m", "output_index": 0, "delta": text},
    }
    for route, piece in pieces.items():
        answer = sse(*[piece] * 100)
        assert all(fed(route, answer, size).output_bytes >= 100 * len(text.encode()) for size in (1, 7, 64, 10**9))
        assert fed(route, answer).output_bytes < 100 * (len(json.dumps(text)) + 3)


@pytest.mark.parametrize(
    ("route", "answer"),
    [
        (MESSAGES, sse(START, {"type": "error", "error": {}})),
        (MESSAGES, sse(START, STOP)),
        (MESSAGES, sse(START, DELTA | {"usage": {}}, STOP)),
        (MESSAGES, sse(START, '{"type": "message_delta", broken', DELTA, STOP)),
        (MESSAGES, sse(START, DELTA | {"usage": {"output_tokens": "20"}}, STOP)),
        (CHAT, sse(WORD, LAST_WORD, "[DONE]")),
        (CHAT, sse(WORD | CHAT_USAGE, WORD, LAST_WORD, "[DONE]")),
        (CHAT, sse(WORD | CHAT_USAGE, {"error": {"message": "no"}}, "[DONE]")),
        (RESPONSES, sse(CREATED, {"type": "response.failed", "response": NAMED | {"usage": None}})),
        (RESPONSES, plain(RESPONSE | {"status": "queued"})),
        (GEMINI, sse(PIECE, {"candidates": [{"finishReason": "STOP"}]})),
        (GEMINI, sse(PIECE, {"error": {"code": 500}})),
        (EMBEDDINGS, plain({"data": []})),
    ],
)
def test_an_answer_that_ends_without_its_final_counts_is_an_unknown_cost(route, answer):
    meter = fed(route, answer)
    assert meter.is_finished
    assert meter.spends()[0]["unknown_cost"]


def test_an_answer_with_no_id_or_model_settles_under_one_id_of_its_own():
    nameless = {"responseId": None, "modelVersion": None}
    meter = fed(GEMINI, sse(PIECE | nameless))
    meter.feed(sse(LAST_PIECE | nameless))
    (spend,) = meter.spends()
    assert spend == SPEND | {"call_id": (call_id := spend["call_id"]), "model": "asked"}
    (chat,) = fed(CHAT, plain(CHAT_USAGE | {"choices": [{"message": {}}]})).spends()
    assert chat["call_id"] != call_id
    assert chat == SPEND | {"call_id": chat["call_id"], "model": "asked"}


def test_a_tier_that_the_answer_leaves_out_is_the_one_asked_for_unless_that_is_cheaper():
    def tier(asked, answer):
        return fed(RESPONSES, plain(RESPONSE | answer), service_tier=asked).spends()[0].get("tier")

    assert tier("priority", {}) == "priority"
    assert tier("priority", {"service_tier": "default"}) is None
    assert tier("flex", {}) is None
    assert fed(MESSAGES, sse(START, DELTA, STOP), speed="fast").spends() == [SPEND | {"tier": "fast"}]


def message_with(**usage):
    """As one answer, and as a stream."""
    first = MESSAGE | {"usage": MESSAGE["usage"] | usage}
    whole = first | {"usage": first["usage"] | {"output_tokens": 20}}
    return plain(whole), sse(START | {"message": first}, DELTA, STOP)


@pytest.mark.parametrize(
    ("asked", "answered", "priced"),
    [
        ("us", None, {"us_only": True}),
        ("us", "not_available", {"us_only": True}),
        ("us", "global", {}),
        ("eu", None, {"detail": {"requests_in_eu": 1}}),  # which has no price
        ("global", None, {}),
        (None, None, {}),
        (None, "us", {"us_only": True}),
    ],
)
def test_a_region_is_the_one_asked_for_unless_the_answer_names_another(asked, answered, priced):
    for answer in message_with(inference_geo=answered):
        assert fed(MESSAGES, answer, inference_geo=asked).spends() == [SPEND | priced]


@pytest.mark.parametrize("said", [None, "", "auto", "unspecified"])
def test_a_label_that_names_no_tier_leaves_the_one_asked_for(said):
    usage = LAST_PIECE["usageMetadata"] | {"serviceTier": said, "trafficType": said and "TRAFFIC_TYPE_UNSPECIFIED"}
    for route, answer, option in [
        (MESSAGES, message_with(speed=said)[0], "speed"),
        (CHAT, plain(NAMED | CHAT_USAGE | {"choices": [{"message": {}}], "service_tier": said}), "service_tier"),
        (RESPONSES, plain(RESPONSE | {"service_tier": said}), "service_tier"),
        (GEMINI, plain(LAST_PIECE | {"usageMetadata": usage}), "serviceTier"),
    ]:
        assert fed(route, answer, **{option: "priority"}).spends() == [SPEND | {"tier": "priority"}]
        assert fed(route, answer, **{option: "batch"}).spends() == [SPEND]


@pytest.mark.parametrize(("first", "second"), [("fast", "standard"), ("standard", "fast"), ("fast", None)])
def test_each_model_of_a_fallback_has_the_speed_that_was_asked_of_it(first, second):
    steps = [("message", "m-2026"), ("advisor_message", "wise"), ("fallback_message", "other")]
    steps = [{"type": kind, "model": model, "input_tokens": 7, "output_tokens": 20} for kind, model in steps]
    start = START | {"message": MESSAGE | {"usage": MESSAGE["usage"] | {"speed": first}}}
    answer = sse(start, DELTA | {"usage": {"output_tokens": 20, "iterations": steps}}, STOP)
    others = {"fallbacks": [{"model": "other", "speed": second}], "tools": [{"type": "advisor_1", "model": "wise"}]}
    meter = fed(MESSAGES, answer, model="m", speed=first, **others)
    speeds = {spend["model"]: spend.get("tier", "standard") for spend in meter.spends()}
    assert speeds == {"m-2026": first, "wise": "standard", "other": second or first}


@pytest.mark.parametrize(("minutes", "hour", "known"), [(0, 0, False), (0, 9, True), (4, 5, True)])
def test_a_write_to_the_one_hour_cache_is_unknown_unless_the_answer_splits_it(minutes, hour, known):
    split = {"ephemeral_5m_input_tokens": minutes, "ephemeral_1h_input_tokens": hour}
    for answer in message_with(cache_creation_input_tokens=9, cache_creation=split):
        (spend,) = fed(MESSAGES, answer, cache_control={"ttl": "1h"}).spends()
        assert ("unknown_cost" not in spend, spend.get("cache_write_1h_tokens", 0)) == (known, hour)


def test_a_compaction_that_does_not_split_its_cache_writes_is_unknown_too():
    step = {"type": "compaction", "input_tokens": 7, "output_tokens": 20, "cache_creation_input_tokens": 9}
    assert fed(MESSAGES, message_with(iterations=[step])[0], cache_control={"ttl": "1h"}).spends()[0]["unknown_cost"]


def test_a_fallback_and_a_compaction_are_spends_of_their_own():
    steps = [("compaction", None), ("message", "m"), ("fallback_message", "other")]
    steps = [{"type": kind, "model": model, "input_tokens": 7, "output_tokens": 20} for kind, model in steps]
    spends = fed(MESSAGES, sse(START, DELTA | {"usage": {"output_tokens": 20, "iterations": steps}}, STOP)).spends()
    assert [(spend["call_id"], spend["model"]) for spend in spends] == [("c", "other"), ("c/0", "other"), ("c/1", "m")]


def test_server_tools_in_a_stream_are_counted():
    search = {"type": "response.output_item.done", "item": {"type": "web_search_call"}}
    assert fed(RESPONSES, sse(CREATED, search, search, COMPLETED)).spends() == [SPEND | {"web_searches": 2}]
    failed = search | {"item": search["item"] | {"status": "failed"}}
    assert fed(RESPONSES, sse(CREATED, search, failed, COMPLETED)).spends() == [SPEND | {"web_searches": 1}]
    code = {"type": "content_block_start", "content_block": {"type": "server_tool_use", "name": "code_execution"}}
    assert fed(MESSAGES, sse(START, code, DELTA, STOP)).spends() == [SPEND | {"detail": {"container_sessions": 1}}]
    grounded = PIECE | {"candidates": [{"groundingMetadata": {"webSearchQueries": ["a", "b"]}}]}
    assert fed(GEMINI, sse(PIECE, grounded, PIECE, LAST_PIECE)).spends() == [SPEND | {"web_searches": 2}]


@pytest.mark.parametrize(("tool", "searched"), [("urlContext", {}), ("googleSearch", {"web_searches": 1})])
def test_a_source_on_the_web_is_a_search_only_if_a_tool_could_search(tool, searched):
    grounded = PIECE | {"candidates": [{"groundingMetadata": {"groundingChunks": [{"web": {"uri": "u"}}]}}]}
    assert fed(GEMINI, sse(grounded, LAST_PIECE), tools=[{tool: {}}]).spends() == [SPEND | searched]


def test_an_sdks_response_shows_by_its_url_context_that_a_source_was_no_search():
    candidate = {"finishReason": "STOP", "groundingMetadata": {"groundingChunks": [{"web": {"uri": "u"}}]}}
    for more, searches in ({}, 1), ({"urlContextMetadata": {"urlMetadata": [{}]}}, None):
        assert spends_of(LAST_PIECE | {"candidates": [candidate | more]})[0].get("web_searches") == searches


def test_a_gemini_stream_ends_with_its_last_candidate_or_a_blocked_prompt():
    meter = fed(GEMINI, sse(LAST_PIECE), generationConfig={"candidateCount": 2})
    assert not meter.is_finished
    meter.feed(sse(LAST_PIECE | {"candidates": [{"index": 1, "finishReason": "STOP"}]}))
    assert meter.spends() == [SPEND]
    blocked = PIECE | {"candidates": None, "promptFeedback": {"blockReason": "SAFETY"}}
    assert fed(GEMINI, sse(blocked)).spends() == [SPEND | {"output_tokens": 0}]


def test_half_a_character_in_the_text_does_not_lose_the_usage():
    assert fed(RESPONSES, plain(RESPONSE | {"text": "\ud83d"})).spends() == [SPEND]


def peak_while_feeding(meter, chunk):
    tracemalloc.start()
    try:
        for _ in range(200):
            meter.feed(chunk)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("opening", [sse(START) + b"data: ", b'{"text": "'])
def test_an_endless_event_is_not_kept(monkeypatch, opening):
    monkeypatch.setattr(meters, "LARGEST_EVENT", 100_000)
    meter = fed(MESSAGES, opening)
    assert peak_while_feeding(meter, b"a" * 20_000) < 500_000
    meter.feed(sse(DELTA, STOP))
    assert meter.spends()[0]["unknown_cost"]


def test_embeddings_are_metered_without_keeping_the_vectors():
    meter = fed(EMBEDDINGS, b'{"object": "list", "model": "m", "data": [')
    assert peak_while_feeding(meter, b'{"embedding": [' + b"0.1," * 5000 + b"0]},") < 100_000
    assert not meter.is_finished
    meter.feed(b'{}], "usage": {"prompt_tokens": 9, "total_tokens": 9}}\n')
    (spend,) = meter.spends()
    assert spend == {"call_id": spend["call_id"], "session": "s", "model": "m", "input_tokens": 9, "output_tokens": 0}
