"""Four APIs as their providers document them: a request, and its answer whole or as a stream."""

import json
from collections.abc import Callable
from typing import Any, NamedTuple

Json = dict[str, Any]


class Asked(NamedTuple):
    model: str
    texts: list[str]
    cap: int | None
    streams: bool
    option: bool  # the one that makes a call dearer: a cache for an hour, two answers, or the priority tier


class Usage(NamedTuple):
    fresh: int
    read: int
    written: int
    output: int

    @property
    def prompt(self) -> int:
        return self.fresh + self.read + self.written


class Answer(NamedTuple):
    id: str
    asked: Asked
    usage: Usage
    text: str
    has_usage: bool


class Api(NamedTuple):
    upstream: str
    models: list[str]
    write: Callable[[Asked], tuple[str, Json]]  # the path and the body
    read: Callable[[str, Json], Asked]
    answer: Callable[[Answer, Json], tuple[Json, list[Json | str]]]  # whole, and as events
    error: Json  # the event that ends a stream which fails


def event(data: Json | str) -> bytes:
    if isinstance(data, str):
        return f"data: {data}\n\n".encode()
    name = f"event: {data['type']}\n" if "type" in data else ""
    return f"{name}data: {json.dumps(data)}\n\n".encode()


def _given(**fields: Any) -> Json:
    return {name: value for name, value in fields.items() if value}


def _turns(texts: list[str]) -> list[Json]:
    return [{"role": ("user", "assistant")[number % 2], "content": text} for number, text in enumerate(texts)]


def _texts(turns: list[Json]) -> list[str]:
    return [turn["content"] for turn in turns]


def _write_messages(asked: Asked) -> tuple[str, Json]:
    cache = {"type": "ephemeral", "ttl": "1h" if asked.option else "5m"}
    system = [{"type": "text", "text": "Hi", "cache_control": cache}]
    body = {"model": asked.model, "max_tokens": asked.cap or 32_000, "stream": asked.streams, "system": system}
    return "/v1/messages", body | {"messages": _turns(asked.texts)}


def _read_messages(path: str, body: Json) -> Asked:
    hour = body["system"][0]["cache_control"]["ttl"] == "1h"
    return Asked(body["model"], _texts(body["messages"]), body.get("max_tokens"), body.get("stream", False), hour)


def _answer_messages(a: Answer, request: Json) -> tuple[Json, list[Json | str]]:
    fresh, read, written, output = a.usage
    hour = written * a.asked.option
    split = {"ephemeral_5m_input_tokens": written - hour, "ephemeral_1h_input_tokens": hour}
    counts = {"input_tokens": fresh, "cache_read_input_tokens": read, "cache_creation_input_tokens": written}

    def usage(**fields: Any) -> Json:
        return {"usage": fields} if a.has_usage else {}

    head = {"id": f"msg_{a.id}", "type": "message", "role": "assistant", "model": a.asked.model}
    stop = {"stop_reason": "max_tokens" if output == a.asked.cap else "end_turn"}
    first = usage(**counts, cache_creation=split, output_tokens=1)
    return head | stop | usage(**counts, cache_creation=split, output_tokens=output), [
        {"type": "message_start", "message": head | {"content": [], "stop_reason": None} | first},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": a.text}},
        {"type": "message_delta", "delta": stop, **usage(output_tokens=output)},
        {"type": "message_stop"},
    ]


def _write_chat(asked: Asked) -> tuple[str, Json]:
    options = _given(max_completion_tokens=asked.cap, stream=asked.streams, n=2 * asked.option)
    return "/v1/chat/completions", {"model": asked.model, "messages": _turns(asked.texts), **options}


def _read_chat(path: str, body: Json) -> Asked:
    cap = body.get("max_completion_tokens") or body.get("max_tokens")
    return Asked(body["model"], _texts(body["messages"]), cap, body.get("stream", False), body.get("n") == 2)


def _answer_chat(a: Answer, request: Json) -> tuple[Json, list[Json | str]]:
    prompt, output, answers = a.usage.prompt, a.usage.output, range(1 + a.asked.option)
    counts = {"prompt_tokens": prompt, "completion_tokens": output, "total_tokens": prompt + output}
    usage = {"usage": counts | {"prompt_tokens_details": {"cached_tokens": a.usage.read}}} if a.has_usage else {}
    head = {"id": f"chatcmpl-{a.id}", "object": "chat.completion", "model": a.asked.model}
    chunk, ends = head | {"object": "chat.completion.chunk"}, [{"index": n, "finish_reason": "stop"} for n in answers]
    return head | {"choices": [end | {"message": {"content": a.text}} for end in ends]} | usage, [
        chunk | {"choices": [{"index": 0, "delta": {"role": "assistant"}}]},
        chunk | {"choices": [{"index": 0, "delta": {"content": a.text}}]},
        *(chunk | {"choices": [end | {"delta": {}}]} for end in ends),
        *([chunk | {"choices": []} | usage] if usage and "stream_options" in request else []),
        "[DONE]",
    ]


def _write_responses(asked: Asked) -> tuple[str, Json]:
    options = _given(max_output_tokens=asked.cap, stream=asked.streams, service_tier="priority" * asked.option)
    return "/v1/responses", {"model": asked.model, "input": _turns(asked.texts), **options}


def _read_responses(path: str, body: Json) -> Asked:
    priority = body.get("service_tier") == "priority"
    return Asked(body["model"], _texts(body["input"]), body.get("max_output_tokens"), "stream" in body, priority)


def _answer_responses(a: Answer, request: Json) -> tuple[Json, list[Json | str]]:
    prompt, output = a.usage.prompt, a.usage.output
    usage = {"input_tokens": prompt, "output_tokens": output, "total_tokens": prompt + output}
    usage |= {"input_tokens_details": {"cached_tokens": a.usage.read}}
    usage |= {"output_tokens_details": {"reasoning_tokens": output // 2}}
    head = {"id": f"resp_{a.id}", "object": "response", "model": a.asked.model, "output": [], "usage": None}
    head["service_tier"] = "priority" if a.asked.option else "default"
    status = "incomplete" if output == a.asked.cap else "completed"
    whole = head | {"status": status, "usage": usage if a.has_usage else None}
    return whole, [
        {"type": "response.created", "response": head | {"status": "in_progress"}},
        {"type": "response.output_text.delta", "output_index": 0, "delta": a.text},
        {"type": f"response.{status}", "response": whole},
    ]


def _write_gemini(asked: Asked) -> tuple[str, Json]:
    method = "streamGenerateContent?alt=sse" if asked.streams else "generateContent"
    contents = [{"role": ("user", "model")[n % 2], "parts": [{"text": text}]} for n, text in enumerate(asked.texts)]
    config = _given(maxOutputTokens=asked.cap)
    return f"/v1beta/models/{asked.model}:{method}", {"contents": contents, **_given(generationConfig=config)}


def _read_gemini(path: str, body: Json) -> Asked:
    model, _, method = path.rpartition("/")[2].partition(":")
    texts = [content["parts"][0]["text"] for content in body.get("generateContentRequest", body)["contents"]]
    return Asked(model, texts, body.get("generationConfig", {}).get("maxOutputTokens"), "stream" in method, False)


def _answer_gemini(a: Answer, request: Json) -> tuple[Json, list[Json | str]]:
    """As in real streams, only the last chunk has the prompt's true count. The others may have more or less."""
    prompt, output = a.usage.prompt, a.usage.output
    guess = {"promptTokenCount": 2 * prompt if prompt % 2 else prompt // 2}

    def chunk(text: str, ending: Json, **counts: int) -> Json:
        candidate = {"content": {"role": "model", "parts": [{"text": text}]}, **ending}
        usage = {"usageMetadata": _given(**counts)} if a.has_usage else {}
        return {"responseId": a.id, "modelVersion": a.asked.model, "candidates": [candidate], **usage}

    counts = {"thoughtsTokenCount": output // 2, "candidatesTokenCount": output - output // 2}
    counts |= {"cachedContentTokenCount": a.usage.read, "totalTokenCount": prompt + output}
    ending = {"finishReason": "MAX_TOKENS" if output == a.asked.cap else "STOP"}
    whole = chunk(".", ending, promptTokenCount=prompt, **counts)
    return whole, [chunk("", {}, **guess), chunk(a.text, {}, **guess), whole]


MESSAGES = Api(
    "anthropic",
    ["claude-haiku-4-5", "claude-sonnet-4-5"],
    _write_messages,
    _read_messages,
    _answer_messages,
    {"type": "error", "error": {"type": "overloaded_error", "message": "Sorry"}},
)
CHAT = Api(
    "openai",
    ["gpt-4.1", "gpt-5", "house-model"],
    _write_chat,
    _read_chat,
    _answer_chat,
    {"error": {"type": "server_error", "message": "Sorry"}},
)
RESPONSES = Api(
    "openai",
    ["gpt-4.1", "gpt-5"],
    _write_responses,
    _read_responses,
    _answer_responses,
    {"type": "error", "code": "server_error", "message": "Sorry"},
)
GEMINI = Api(
    "gemini",
    ["gemini-2.5-flash", "gemini-2.5-pro"],
    _write_gemini,
    _read_gemini,
    _answer_gemini,
    {"error": {"code": 503, "status": "UNAVAILABLE", "message": "Sorry"}},
)
BY_PATH = {"/v1/messages": MESSAGES, "/v1/chat": CHAT, "/v1/responses": RESPONSES, "/v1beta": GEMINI}
