"""What the gateway makes of a request: its route, its hold, and its shortened form."""

import base64
import json
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ledger.common.errors import InvalidInput
from ledger.config.upstreams import address
from ledger.pricing.prices import current_prices
from ledger.providers.fields import Fields
from ledger.providers.registry import APIS
from ledger.providers.routes import RefusedRoute, route_for
from ledger.rules.budget.calls import ObservedCall, Tokens

MESSAGES = "anthropic", "/v1/messages"
CHAT = "openai", "/v1/chat/completions"
RESPONSES = "openai", "/v1/responses"
GEMINI = "gemini", "/v1beta/models/gemini-2.5-pro:streamGenerateContent"
CLAUDE = {"model": "claude-opus-4-6", "max_tokens": 32_000, "messages": []}
GPT = {"model": "gpt-5"}


@pytest.fixture
def prices(tmp_path):
    return current_prices(tmp_path)


def call(route, body, query="", headers=None):
    provider, path = route
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    return route_for(APIS[provider], "POST", path)(path, query, headers or {}, body)


def route_of(request_line):
    provider, method, path = request_line.split()
    return route_for(APIS[provider], method, path)


def hold(prices, route, body):
    made = call(route, body)
    return made.hold_for(prices, made.output_cap)


def sent(route, body, cap=10**9):
    return json.loads(call(route, body).body_with(cap))


def said(*blocks):
    return [{"role": "user", "content": list(blocks)}]


@pytest.mark.parametrize(
    "request_line",
    [
        "anthropic POST /v1/messages/count_tokens",
        "anthropic GET /v1/models",
        "openai GET /v1/models/gpt-5.1",
        "openai POST /v1/responses/input_tokens",
        "openai GET /v1/responses/resp_1/input_items",
        "openai DELETE /v1/conversations/conv_1/items/msg_1",
        "gemini POST /v1beta/models/gemini-2.5-pro:countTokens",
        "gemini GET /v1beta/models",
    ],
)
def test_counting_and_listing_pass(request_line):
    assert route_of(request_line) is None


@pytest.mark.parametrize(
    ("request_line", "reason"),
    [
        ("anthropic POST /v1/messages/batches", "batches"),
        ("openai POST /v1/fine_tuning/jobs", "fine-tuning"),
        ("openai POST /v1/images/generations", "image"),
        ("gemini POST /v1beta/models/m:batchGenerateContent", "batches"),
        ("gemini POST /v1beta/cachedContents", "caches"),
        ("gemini POST /v1beta/models/m:asyncBatchEmbedContent", "batches"),
        ("gemini GET /v1beta/models/m:generateContent", "does not know"),
        ("openai GET /v1/chat/completions", "does not know"),
        ("openai GET /v1/conversations", "does not know"),
        ("openai POST /v1/conversations/conv_1/restart", "does not know"),
        ("openai DELETE /v1/models/m", "does not know"),
        ("openai GET /v1/models/..", "does not know"),
        ("anthropic POST /v1/messages/count_tokens/..", "does not know"),
        ("anthropic POST /v1/chat/completions", "does not know"),
    ],
)
def test_other_routes_are_refused(request_line, reason):
    refusal = route_of(request_line)
    assert isinstance(refusal, RefusedRoute)
    assert reason in refusal.message


@pytest.mark.parametrize(
    ("route", "body", "reason"),
    [
        (RESPONSES, GPT | {"background": True}, "background"),
        (MESSAGES, b'{"model": "a", "max_tokens": 9, "model": "b"}', "twice"),
        (MESSAGES, b'{"model": "a", "max_tokens": 1, "max_tok\\u0065ns": 10}', "twice"),
        (MESSAGES, b'{"model": "a", "thinking": {"budget_tokens": 1, "budget_tokens": 1}}', "twice"),
        (CHAT, GPT | {"Model": "o1-pro"}, "two spellings"),
        (CHAT, GPT | {"N": 100}, "misspelt"),
        (CHAT, GPT | {"max_to\u212aens": 100}, "misspelt"),
        (CHAT, GPT | {"max_tokens": -1}, "from 1"),
        (CHAT, GPT | {"max_tokens": True}, "type"),
        (CHAT, GPT | {"n": 10**30}, "to 1,000"),
        (CHAT, GPT | {"stream": "true"}, "type"),
        (CHAT, {"messages": []}, "name its model"),
        (CHAT, b"", "JSON object"),
        (CHAT, b"[]", "JSON object"),
        (CHAT, b'\xef\xbb\xbf{"model": "a"}', "byte order mark"),
        pytest.param(CHAT, b'{"a":' + b"[" * 10**5 + b"]" * 10**5 + b"}", "nested", id="deep"),
        (GEMINI, {"generationConfig": {}, "generation_config": {}}, "two spellings"),
        (GEMINI, {"generationConfig": {"maxOutputTokens": 1, "max_output_tokens": 9}}, "two spellings"),
        (GEMINI, {"model": "models/gemini-3-pro"}, "another in its body"),
    ],
)
def test_a_request_that_could_be_read_two_ways_or_not_at_all_is_refused(route, body, reason):
    with pytest.raises(InvalidInput, match=reason):
        call(route, body)


def test_geminis_query_cannot_take_the_usage_out():
    assert call(GEMINI, {}, "alt=sse").streams
    with pytest.raises(InvalidInput, match="query"):
        call(GEMINI, {}, "alt=sse&fields=candidates")


JSON = st.recursive(
    st.none() | st.booleans() | st.integers(-9, 10**6) | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text('ab"\\{:,', max_size=3), inner, max_size=3),
    max_leaves=5,
)


@given(st.lists(st.tuples(st.text('ab"\\é}', max_size=2), JSON), max_size=4), st.sampled_from(["", " ", "\r\n\t"]))
def test_fields_agree_with_the_standard_parser(pairs, gap):
    members = f"{gap},".join(f"{gap}{json.dumps(name)}{gap}:{gap}{json.dumps(value)}" for name, value in pairs)
    text = f"{gap}{{{members}{gap}}}{gap}".encode()
    if len(dict(pairs)) < len(pairs):
        with pytest.raises(InvalidInput, match="twice"):
            Fields(text)
    else:
        assert json.loads(bytes(Fields(text).changed({"a": 1, "b": [2]}))) == dict(pairs) | {"a": 1, "b": [2]}


NAMES = """max_tokens thinking tools fallbacks messages input n models modalities stream stream_options speed contents
    generationConfig serviceTier service_tier mcp_servers context_management type source content data image_url file
    input_audio parts inlineData mimeType model""".split()  # noqa: SIM905
ODD = st.recursive(
    JSON | st.sampled_from([*NAMES, "application/pdf", "image", "input_file", "data:application/pdf,é"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(NAMES), inner, max_size=3),
    max_leaves=8,
)


@given(st.sampled_from([MESSAGES, CHAT, RESPONSES, GEMINI]), st.dictionaries(st.sampled_from(NAMES), ODD, max_size=3))
def test_an_odd_request_is_either_refused_or_capped(route, fields):
    try:
        made = call(route, {"model": "gemini-2.5-pro"} | fields)
    except InvalidInput:
        return
    assert call(route, made.body_with(1025)).output_cap == min(1025, made.output_cap)


@pytest.mark.parametrize(
    ("route", "body"),
    [
        (MESSAGES, CLAUDE | {"thinking": {"type": "enabled", "budget_tokens": 50_000}}),
        (CHAT, GPT | {"max_tokens": 5, "stream": True, "stream_options": {"include_usage": True}}),
        (RESPONSES, GPT | {"max_output_tokens": 50}),
        (("openai", "/v1/responses/compact"), GPT),
        (("openai", "/v1/embeddings"), {"model": "text-embedding-3-small", "input": "a"}),
        (GEMINI, {"generationConfig": {"maxOutputTokens": "50"}}),
    ],
)
def test_a_request_that_fits_is_sent_as_it_came(route, body):
    text = json.dumps(body).encode()
    made = call(route, text)
    assert made.body_with(made.output_cap) is text


def test_shortening_changes_only_the_cap_and_the_thinking_budget():
    text = b'{ "model":"a", "top_p": 1.00,\n"max_tokens" : 32000, "thinking": {"budget_tokens": 31999}, "b": "\\u00e9"}'
    assert call(MESSAGES, text).body_with(1025) == text.replace(b"32000", b"1025").replace(b"31999", b"1024")


def test_half_a_character_in_a_prompt_passes():
    body = GPT | {"input": [{"id": "a", "content": "\ud83d cut"}]}
    assert sent(RESPONSES, body, 2000) == body | {"max_output_tokens": 2000}


def test_every_cap_in_a_request_is_lowered():
    fallbacks = [{"model": "a", "max_tokens": 64_000}, {"model": "b", "thinking": {"budget_tokens": 9000}}]
    assert sent(MESSAGES, CLAUDE | {"fallbacks": fallbacks}) == CLAUDE | {"fallbacks": fallbacks}
    assert sent(MESSAGES, CLAUDE | {"fallbacks": fallbacks}, 2000)["fallbacks"] == [
        {"model": "a", "max_tokens": 2000},
        {"model": "b", "max_tokens": 2000, "thinking": {"budget_tokens": 1024}},
    ]
    both = GPT | {"max_tokens": 9000, "max_completion_tokens": 1500}
    assert sent(CHAT, both, 2000) == both | {"max_tokens": 2000}
    snake = {"generation_config": {"max_output_tokens": 9000, "thinkingConfig": {"thinking_budget": 8192}}}
    assert sent(GEMINI, snake, 2000) == {
        "generation_config": {"max_output_tokens": 2000, "thinkingConfig": {"thinking_budget": 1999}}
    }


@pytest.mark.parametrize(
    ("route", "body", "most", "added"),
    [
        (CHAT, {"model": "gpt-4o"}, 16_384, {"max_completion_tokens": 2000}),
        (CHAT, {"model": "gpt-4-turbo", "max_completion_tokens": None}, 4096, {"max_completion_tokens": 2000}),
        (CHAT, {"model": "anthropic/claude-opus-4.1"}, 32_000, {"max_tokens": 2000}),
        (RESPONSES, {"model": "gpt-6.3-astra"}, 128_000, {"max_output_tokens": 2000}),
        (RESPONSES, {"model": "gpt-5-pro"}, 272_000, {"max_output_tokens": 2000}),
        (MESSAGES, {"model": "claude-haiku-4-5-20251001"}, 64_000, {"max_tokens": 2000}),
        (MESSAGES, {"model": "claude-sonnet-4-6"}, 128_000, {"max_tokens": 2000}),
        (GEMINI, {}, 65_536, {"generationConfig": {"maxOutputTokens": 2000}}),
    ],
)
def test_a_request_with_no_cap_gets_one_only_below_the_models_limit(route, body, most, added):
    assert sent(route, body, most) == body != sent(route, body, most - 1)
    assert sent(route, body, 2000) == body | added


@pytest.mark.parametrize("options", [None, {"include_usage": False, "include_obfuscation": False}])
def test_a_chat_stream_asks_for_its_usage(options):
    body = GPT | {"stream": True, "stream_options": options}
    assert sent(CHAT, body)["stream_options"] == (options or {}) | {"include_usage": True}


def worst(prices, model, output, mode="", us_only=False, details=None, **prompt):
    tokens = Tokens(output=output, **prompt)
    return prices.of(ObservedCall(model, "", tokens, mode, us_only, details)).of(tokens)


def test_the_hold_covers_a_token_for_each_byte_at_the_dearest_rates(prices):
    long, hour = said({"type": "text", "text": "1" * 250_000}), {"cache_control": {"ttl": "1h"}}
    sonnet = CLAUDE | {"model": "claude-sonnet-4-5", "messages": long}
    fast = CLAUDE | {"model": "claude-opus-4-8", "speed": "fast"}
    for body, bill in [
        (sonnet, worst(prices, "claude-sonnet-4-5", 32_000, us_only=True, cache_write=250_000)),
        (sonnet | hour, worst(prices, "claude-sonnet-4-5", 32_000, us_only=True, cache_write_1h=250_000)),
        (fast, worst(prices, "claude-opus-4-8", 32_000, "fast", True, input=100)),
    ]:
        assert bill <= hold(prices, MESSAGES, body) < bill * Decimal("1.02")
    escaped = json.dumps(sonnet | hour).replace('"1h"', '"1\\u0068"').encode()
    assert hold(prices, MESSAGES, escaped) >= hold(prices, MESSAGES, sonnet | hour)


def test_the_hold_covers_every_answer_and_every_fallback(prices):
    chat = GPT | {"max_tokens": 1000, "service_tier": "default"}
    assert hold(prices, CHAT, chat | {"n": 8}) >= worst(prices, "gpt-5", 8000, input=100)
    config = {"generationConfig": {"candidateCount": 4, "maxOutputTokens": 1000}}
    assert hold(prices, GEMINI, config) >= worst(prices, "gemini-2.5-pro", 4000, input=100)
    both = worst(prices, "claude-opus-4-6", 32_000) + worst(prices, "claude-opus-4-1", 32_000, input=32_000)
    assert hold(prices, MESSAGES, CLAUDE | {"fallbacks": [{"model": "claude-opus-4-1"}]}) >= both


def test_the_hold_covers_the_tier_that_the_provider_may_choose(prices):
    def held(tier):
        return hold(prices, RESPONSES, GPT | {"max_output_tokens": 9000, "service_tier": tier})

    assert held(None) >= worst(prices, "gpt-5", 9000, "priority") > held("default")
    assert held("flex") >= worst(prices, "gpt-5", 9000)


def test_the_hold_covers_generated_audio_and_pictures(prices):
    spoken = {"model": "gpt-audio", "modalities": ["text", "audio"], "max_tokens": 9000}
    assert hold(prices, CHAT, spoken) >= worst(prices, "gpt-audio", 9000, details={"output_audio_tokens": 9000})
    model = "gemini-2.5-flash-image"
    drawn = worst(prices, model, 32_768, details={"output_image_tokens": 32_768})
    assert hold(prices, ("gemini", f"/v1/models/{model}:generateContent"), {}) >= drawn


@pytest.mark.parametrize(
    ("fields", "name"),
    [
        ({"model": "mystery"}, "mystery"),
        ({"speed": "warp"}, "claude-opus-4-6 warp"),
        ({"fallbacks": [{"model": "mystery"}]}, "mystery"),
        ({"tools": [{"type": "advisor_20260301", "model": "mystery"}]}, "mystery"),
    ],
)
def test_what_has_no_price_has_no_hold(prices, fields, name):
    made = call(MESSAGES, CLAUDE | fields)
    assert (made.hold_for(prices, 1025), made.unpriced(prices)) == (None, name)
    assert made.output_that_fits(prices, Decimal(1000)) == 0


def test_the_smallest_form_of_a_small_request_holds_a_few_cents(prices):
    body = {"model": "claude-opus-5-6", "max_tokens": 128_000, "messages": said({"type": "text", "text": "a" * 2048})}
    assert call(MESSAGES, body).hold_for(prices, 1025) < Decimal("0.05")


@pytest.mark.parametrize("amount", ["0.03", "0.1", "0.777777"])
def test_the_output_that_fits_is_the_most_that_does(prices, amount):
    made, amount = call(MESSAGES, CLAUDE), Decimal(amount)
    cap = made.output_that_fits(prices, amount)
    assert made.hold_for(prices, cap) <= amount < made.hold_for(prices, cap + 1)
    assert [made.output_that_fits(prices, Decimal(each)) for each in (0, 99)] == [0, 32_000]


def attached(media_type, data):
    url, kind = f"data:{media_type};base64,{data}", "image" if "image" in media_type else "document"
    block = {"type": kind, "source": {"type": "base64", "media_type": media_type, "data": data}}
    chat = {"type": "image_url", "image_url": {"url": url}}
    item = {"type": "input_image", "image_url": url}
    if kind == "document":
        chat, item = {"type": "file", "file": {"file_data": url}}, {"type": "input_file", "file_data": url}
    return [
        call(MESSAGES, CLAUDE | {"messages": said({"type": "tool_result", "content": [block]})}),
        call(CHAT, GPT | {"messages": said(chat)}),
        call(RESPONSES, GPT | {"input": said(item)}),
        call(GEMINI, {"contents": [{"parts": [{"inlineData": {"mimeType": media_type, "data": data}}]}]}),
    ]


@pytest.mark.parametrize("size", [100, 10**6])
def test_a_picture_counts_as_a_picture_whatever_its_size(size):
    assert all(5000 < made.input_tokens < 14_000 for made in attached("image/png", "A" * size))


def test_a_pdf_counts_by_its_pages():
    pdf = base64.b64encode(b"%PDF /Type /Pages " + b"<< /Type /Page >>" * 30).decode()
    assert {made.input_tokens // 8000 for made in attached("application/pdf", pdf)} == {30}


def test_a_tools_arguments_are_text_even_if_they_look_like_a_picture():
    use = {"type": "tool_use", "input": {"type": "image", "source": {"data": "A" * 10**5}}}
    assert call(MESSAGES, CLAUDE | {"messages": said(use)}).input_tokens > 10**5


@pytest.mark.parametrize(
    ("route", "body"),
    [
        (MESSAGES, CLAUDE | {"tools": [{"type": "web_search_20250305"}]}),
        (MESSAGES, CLAUDE | {"mcp_servers": [{"name": "a"}]}),
        (MESSAGES, CLAUDE | {"messages": said({"type": "document", "source": {"type": "file", "file_id": "f"}})}),
        (CHAT, GPT | {"web_search_options": {}}),
        (RESPONSES, GPT | {"previous_response_id": "r"}),
        (RESPONSES, GPT | {"input": [{"id": "r"}]}),
        (RESPONSES, GPT | {"tools": [{"type": "a_new_tool"}]}),
        (GEMINI, {"cached_content": "c"}),
        (GEMINI, {"tools": [{"googleSearch": {}}]}),
        (GEMINI, {"contents": [{"parts": [{"fileData": {"fileUri": "f"}}]}]}),
    ],
)
def test_input_that_the_request_does_not_show_is_guessed(prices, route, body):
    made = call(route, body)
    assert not made.is_bounded(prices)
    assert made.hold_for(prices, 16_000) > worst(prices, made.model, 16_000, input=30_000)


def test_errors_have_each_providers_shape():
    anthropic, openai, gemini = (APIS[name].error(402, "no") for name in ("anthropic", "openai", "gemini"))
    assert anthropic == {"type": "error", "error": {"type": "billing_error", "message": "no"}}
    assert (openai["error"]["message"], gemini["error"]["message"], gemini["error"]["code"]) == ("no", "no", 402)


@pytest.mark.parametrize(
    ("provider", "base", "sent_to"),
    [
        ("openai", "/", "/v1"),
        ("openai", "/v1", "/v1"),
        ("openai", "/v1beta/openai/", "/v1beta/openai"),
        ("anthropic", "/team", "/team/v1"),
        ("anthropic", "/team/v1/", "/team/v1"),
    ],
)
def test_an_upstreams_version_is_in_its_address_once(provider, base, sent_to):
    assert address(APIS[provider], f"http://127.0.0.1{base}", "/v1/models") == f"http://127.0.0.1{sent_to}/models"


def with_source(kind, **source):
    return CLAUDE | {"messages": [{"content": [{"type": kind, "source": source}]}]}


@pytest.mark.parametrize(
    ("route", "body", "bounded"),
    [
        (MESSAGES, CLAUDE | {"tools": [{"name": "mine"}, {"type": "bash_20250124"}]}, True),
        (MESSAGES, CLAUDE | {"fallbacks": [{"model": "claude-haiku-4-5"}]}, True),
        (MESSAGES, with_source("image", type="url", url="u"), True),
        (MESSAGES, with_source("document", type="text", data="words"), True),
        (MESSAGES, with_source("document", type="base64", media_type="application/pdf", data="AAAA"), False),
        (MESSAGES, with_source("document", type="file", file_id="f"), False),
        (MESSAGES, CLAUDE | {"tools": [{"type": "web_search_20250305", "max_uses": 1}]}, False),
        (MESSAGES, CLAUDE | {"mcp_servers": [{}]}, False),
        (MESSAGES, CLAUDE | {"container": "c"}, False),
        (MESSAGES, CLAUDE | {"context_management": {"edits": [{"type": "compact_20260112"}]}}, False),
        (MESSAGES, CLAUDE | {"fallbacks": "default"}, False),
        (MESSAGES, CLAUDE | {"inference_geo": "eu"}, False),
        (CHAT, GPT | {"n": 3}, True),
        (CHAT, GPT | {"web_search_options": {}}, False),
        (CHAT, GPT | {"plugins": [{"id": "web"}]}, False),
        (CHAT, {"model": "model-router"}, False),
        (RESPONSES, GPT, True),
        (RESPONSES, GPT | {"previous_response_id": "r"}, False),
        (("openai", "/v1/responses/compact"), GPT, False),
        (GEMINI, {}, True),
        (GEMINI, {"tools": [{"urlContext": {}}]}, False),
        (GEMINI, {"contents": [{"parts": [{"inlineData": {"mimeType": "video/mp4", "data": "AAAA"}}]}]}, False),
    ],
)
def test_a_hold_is_a_bound_only_if_it_has_no_guess_in_it(prices, route, body, bounded):
    assert call(route, body).is_bounded(prices) is bounded


@pytest.mark.parametrize("value", [b"[]", b'""', b'{"a":"\\\\"}'])
def test_a_request_with_too_many_values_is_refused(value):
    body = b'{"model":"gpt-5","input":["id",%b]}' % b",".join([value] * 600_000)
    with pytest.raises(InvalidInput, match="500,000 JSON values"):
        call(RESPONSES, body)


def test_json_inside_a_prompt_is_only_text():
    assert call(RESPONSES, GPT | {"input": '["\\",{},' * 600_000}).model == "gpt-5"
