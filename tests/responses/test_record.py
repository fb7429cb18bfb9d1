import json
import subprocess
import sys
from datetime import UTC, datetime
from decimal import Decimal

import pytest
from anthropic.types.beta import BetaMessage
from google.genai.types import GenerateContentResponse
from openai.types import CreateEmbeddingResponse
from openai.types.chat import ChatCompletion
from openai.types.responses import Response

from ledger import InvalidInput
from ledger.providers.reader import spends_of
from tests.support.commands import write
from tests.support.transcripts import HAIKU

APRIL = datetime(2026, 4, 20, tzinfo=UTC)
NO_CACHE = {"cache_read_input_tokens": 0, "cache_creation_input_tokens": 0}
COMPACTION = {"type": "compaction", "input_tokens": 150_000, "output_tokens": 3000, **NO_CACHE}
TURN = {"type": "message", "input_tokens": 50_000, "output_tokens": 10_000, **NO_CACHE}
SEARCH = {"type": "web_search_call", "id": "ws", "status": "completed", "action": {"type": "search"}}


def message(usage=None, **fields):
    """$0.10 as it stands."""
    usage = {"input_tokens": 50_000, "output_tokens": 10_000, **(usage or {})}
    plain = {"id": "msg_1", "type": "message", "role": "assistant", "content": [], "stop_reason": "end_turn"}
    return BetaMessage.model_validate({**plain, "model": HAIKU, "usage": usage, **fields})


def chat(usage=None, **fields):
    """$0.225 as it stands."""
    usage = {"prompt_tokens": 100_000, "completion_tokens": 10_000, "total_tokens": 110_000, **(usage or {})}
    plain = {"id": "chatcmpl-1", "object": "chat.completion", "created": int(APRIL.timestamp()), "choices": []}
    return ChatCompletion.model_validate({**plain, "model": "gpt-5", "usage": usage, **fields})


def response(sent=None, **fields):
    """$0.225 as it stands."""
    usage = {"input_tokens": 100_000, "output_tokens": 10_000, "total_tokens": 110_000}
    usage["input_tokens_details"] = {"cached_tokens": 0, "cache_write_tokens": 0, **(sent or {})}
    usage["output_tokens_details"] = {"reasoning_tokens": 4000}
    plain = {"id": "resp_1", "object": "response", "created_at": APRIL.timestamp(), "output": [], "tools": []}
    plain |= {"parallel_tool_calls": True, "tool_choice": "auto", "status": "completed", "service_tier": "default"}
    return Response.model_validate({**plain, "model": "gpt-5", "usage": usage, **fields})


def gemini(usage=None, candidate=None, **fields):
    """$0.055 as it stands."""
    usage = {"promptTokenCount": 100_000, "candidatesTokenCount": 4000, "thoughtsTokenCount": 6000, **(usage or {})}
    plain = {"responseId": "g1", "modelVersion": "gemini-2.5-flash", "createTime": APRIL.isoformat()}
    candidates = [{"finishReason": "STOP", **(candidate or {})}]
    return GenerateContentResponse.model_validate({**plain, "candidates": candidates, "usageMetadata": usage, **fields})


def embeddings():
    usage = {"prompt_tokens": 1_000_000, "total_tokens": 1_000_000}
    return CreateEmbeddingResponse(object="list", data=[], model="text-embedding-3-small", usage=usage)


def split(hour, minutes):
    lifetimes = {"ephemeral_1h_input_tokens": hour, "ephemeral_5m_input_tokens": minutes}
    return {"cache_creation_input_tokens": hour + minutes, "cache_creation": lifetimes}


KNOWN = {
    "message": (message(), "0.10"),
    "cache": (message({"cache_read_input_tokens": 10_000, **split(10_000, 20_000)}), "0.146"),
    "searches": (message({"server_tool_use": {"web_search_requests": 20, "web_fetch_requests": 3}}), "0.30"),
    "batch": (message({"service_tier": "batch"}), "0.05"),
    "US only": (message({"inference_geo": "us"}), "0.11"),
    "compaction": (message({"iterations": [COMPACTION, TURN]}), "0.265"),
    "advisor": (message({"iterations": [TURN, TURN | {"type": "advisor_message", "model": "claude-opus-4-6"}]}), "0.6"),
    "chat": (chat(), "0.225"),
    "chat, cached": (chat({"prompt_tokens_details": {"cached_tokens": 80_000, "audio_tokens": 0}}), "0.135"),
    "chat, priority": (chat(service_tier="priority", created=1_795_000_000), "0.45"),
    "chat, audio": (chat({"completion_tokens_details": {"audio_tokens": 10_000}}, model="gpt-audio"), "0.89"),
    "embeddings": (embeddings(), "0.02"),
    "response": (response(), "0.225"),
    "response, cached": (response({"cached_tokens": 80_000}), "0.135"),
    "response, searches": (response(output=[SEARCH, SEARCH, SEARCH | {"action": {"type": "open_page"}}]), "0.245"),
    "file search": (
        response(output=[{"type": "file_search_call", "id": "f", "queries": [], "status": "completed"}]),
        "0.2275",
    ),
    "gemini": (gemini({"trafficType": "ON_DEMAND", "totalTokenCount": 110_000}), "0.055"),
    "gemini, cached": (gemini({"cachedContentTokenCount": 50_000, "toolUsePromptTokenCount": 10_000}), "0.0445"),
    "gemini, audio": (gemini({"promptTokensDetails": [{"modality": "AUDIO", "tokenCount": 100_000}]}), "0.125"),
    "gemini, grounded": (gemini(None, {"groundingMetadata": {"webSearchQueries": ["a", "b"]}}), "0.09"),
}
RAN_CODE = {"type": "server_tool_use", "id": "s", "name": "bash_code_execution", "input": {}}
DREW = {"type": "image_generation_call", "id": "i", "status": "completed"}
ANSWERED = {"role": "user", "parts": [{"functionResponse": {"name": "f", "response": {}}}]}
UNKNOWN = {
    "a cut stream": (message(stop_reason=None), "0.10"),
    "a new count": (message({"hologram_tokens": 5}), "0.10"),
    "a new region": (message({"inference_geo": "eu"}), "0.10"),
    "a container": (message(content=[RAN_CODE]), "0.10"),
    "zeros": (message({"input_tokens": 0, "output_tokens": 0}), "0"),
    "no price": (message(model="a-private-model"), "0"),
    "a tier with no price": (chat(service_tier="scale"), "0"),
    "no usage": (chat().model_copy(update={"usage": None}), "0"),
    "a higher total": (chat({"total_tokens": 120_000}), "0.225"),
    "more cached than sent": (chat({"prompt_tokens_details": {"cached_tokens": 200_000}}), "0"),
    "an image tool": (response(output=[DREW]), "0.225"),
    "a long cache": (response({"cache_write_tokens_details": {"ttl_12h_tokens": 9, "ttl_30m_tokens": 0}}), "0.225"),
    "in the background": (response(status="queued", usage=None), "0"),
    "an early chunk": (gemini(None, {"finishReason": None}), "0.055"),
    "maps": (gemini(None, {"groundingMetadata": {"groundingChunks": [{"maps": {"title": "a"}}]}}), "0.055"),
    "automatic function calls": (gemini(automaticFunctionCallingHistory=[ANSWERED]), "0.055"),
}


@pytest.mark.parametrize(("answer", "right"), KNOWN.values(), ids=KNOWN)
def test_a_response_is_priced(ledger, answer, right):
    run = ledger.start("r")
    assert run.record(answer).cost == Decimal(right) == run.status().used.cost


@pytest.mark.parametrize(("answer", "floor"), UNKNOWN.values(), ids=UNKNOWN)
def test_what_cannot_be_priced_is_unknown_with_a_floor(ledger, answer, floor):
    run = ledger.start("r")
    spent, cost = run.record(answer), run.status().cost
    assert (spent.cost, spent.at_least) == (None, Decimal(floor))
    assert (cost.known, cost.at_least) == (False, Decimal(floor))


@pytest.mark.parametrize("answer", [answer for answer, _ in (KNOWN | UNKNOWN).values()], ids=[*KNOWN, *UNKNOWN])
def test_json_gives_what_the_sdks_object_gives(answer):
    wire = answer.model_dump_json(by_alias=True, exclude_unset=True)
    for form in (wire, wire.encode(), wire.encode("utf-8-sig"), json.loads(wire), answer.model_dump()):
        assert spends_of(form) == spends_of(answer)


@pytest.mark.parametrize("bad", [None, -1, 1.5, "9", True, 10**13, [], {}])
def test_a_count_that_is_not_one_is_unknown(ledger, bad):
    body = message().model_dump() | {"usage": {"input_tokens": 5, "output_tokens": bad}}
    assert ledger.start("r").record(body).cost is None


@pytest.mark.parametrize(
    "body", [{}, {"usage": {"seconds": 4}}, {"type": "message", "usage": 7}, {"usageMetadata": {}}]
)
def test_an_unrecognised_response_is_unknown(ledger, body):
    assert ledger.start("r").record(body).cost is None


@pytest.mark.parametrize("wrong", [None, "hello", b"\xff", "[1]", "[" * 100_000, iter([])], ids=range(6))
def test_what_is_not_a_response_is_refused(wrong):
    with pytest.raises(InvalidInput, match="give a response"):
        spends_of(wrong)


def test_an_iteration_of_a_new_kind_is_unknown(ledger):
    body = message().model_dump()
    body["usage"]["iterations"] = [TURN, TURN | {"type": "daydream"}]
    spent = ledger.start("r").record(body)
    assert (spent.cost, spent.at_least) == (None, Decimal("0.20"))


def test_a_streams_last_event_is_its_response():
    assert spends_of({"type": "response.completed", "response": response().model_dump()}) == spends_of(response())


def test_a_call_keeps_its_own_time():
    assert [spends_of(answer)[0]["at"] for answer in (chat(), response(), gemini())] == [APRIL] * 3


def test_a_response_counts_once_though_it_is_repeated_here_and_in_a_transcript(ledger):
    run, answer = ledger.start("r"), KNOWN["advisor"][0]
    line = {"type": "assistant", "sessionId": "s", "timestamp": APRIL.isoformat(), "message": answer.to_dict()}
    write("s.jsonl", json.dumps(line) + "\n")
    assert [run.record(answer).cost, run.record(answer.to_json()).cost, run.read("s.jsonl").cost] == [
        Decimal("0.6"),
        0,
        0,
    ]
    assert (run.status().used.cost, run.status().used.tokens) == (Decimal("0.6"), 120_000)


def test_a_response_without_an_id_counts_each_time_unless_it_has_a_key(ledger):
    run = ledger.start("r")
    for key in (None, None, "k", "k"):
        run.record(embeddings(), key=key)
    assert run.status().used.cost == Decimal("0.06")


def test_a_response_settles_a_hold(ledger):
    run = ledger.start("r")
    with run.holding("1") as hold:
        hold.record(KNOWN["compaction"][0], key="k")
        hold.record(chat())
    cost = run.status().cost
    assert (cost.known, cost.counted, cost.held) == (True, Decimal("0.49"), 0)


def test_no_sdk_is_imported():
    code = "import sys, ledger.providers.reader; print({'anthropic', 'openai', 'google.genai'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
