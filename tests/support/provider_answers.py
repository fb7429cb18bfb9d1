"""What each model API answers: the whole body, and the same as a stream of (event name, data)."""

import json
from typing import NamedTuple


class Answer(NamedTuple):
    number: int
    model: str
    input: int  # not read from the cache
    cached: int
    output: int
    is_capped: bool
    text: str
    tool: tuple[str, dict] | None


def messages(a, request):
    usage = {"input_tokens": a.input, "cache_read_input_tokens": a.cached, "output_tokens": a.output}
    block = {"type": "text", "text": a.text}
    empty, delta = block | {"text": ""}, {"type": "text_delta", "text": a.text}
    if a.tool:
        block = {"type": "tool_use", "id": f"toolu_{a.number}", "name": a.tool[0], "input": a.tool[1]}
        empty, delta = block | {"input": {}}, {"type": "input_json_delta", "partial_json": json.dumps(a.tool[1])}
    stop = {"stop_reason": "max_tokens" if a.is_capped else "tool_use" if a.tool else "end_turn"}
    message = {"id": f"msg_{a.number}", "type": "message", "role": "assistant", "model": a.model}
    events = {
        "message_start": {"message": message | {"content": [], "usage": usage | {"output_tokens": 1}}},
        "content_block_start": {"index": 0, "content_block": empty},
        "content_block_delta": {"index": 0, "delta": delta},
        "content_block_stop": {"index": 0},
        "message_delta": {"delta": stop, "usage": {"output_tokens": a.output}},
        "message_stop": {},
    }
    return message | stop | {"content": [block], "usage": usage}, _named(events)


def chat(a, request):
    usage = {"prompt_tokens": a.input + a.cached, "completion_tokens": a.output}
    usage |= {"total_tokens": sum(usage.values()), "prompt_tokens_details": {"cached_tokens": a.cached}}
    head = {"id": f"chatcmpl-{a.number}", "object": "chat.completion", "created": 1, "model": a.model}
    chunk, message = head | {"object": "chat.completion.chunk"}, {"role": "assistant", "content": a.text}
    end = {"index": 0, "finish_reason": "length" if a.is_capped else "stop"}
    chunks = [chunk | {"choices": [{"index": 0, "delta": message}]}, chunk | {"choices": [end | {"delta": {}}]}]
    if (request.get("stream_options") or {}).get("include_usage"):
        chunks.append(chunk | {"choices": [], "usage": usage})
    whole = head | {"choices": [end | {"message": message}], "usage": usage}
    return whole, [(None, data) for data in (*chunks, "[DONE]")]


def responses(a, request):
    usage = {"input_tokens": a.input + a.cached, "output_tokens": a.output}
    usage |= {"total_tokens": sum(usage.values()), "input_tokens_details": {"cached_tokens": a.cached}}
    usage["output_tokens_details"] = {"reasoning_tokens": a.output // 4}
    item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": a.text}]}
    if a.tool:
        item = {"type": "function_call", "call_id": f"call_{a.number}", "name": a.tool[0]}
        item["arguments"] = json.dumps(a.tool[1])
    head = {"id": f"resp_{a.number}", "object": "response", "created_at": 1, "model": a.model}
    whole = head | {"status": "completed", "output": [item], "usage": usage}
    if a.is_capped:
        whole |= {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
    events = {
        "response.created": {"response": head | {"status": "in_progress", "output": [], "usage": None}},
        "response.output_item.done": {"output_index": 0, "item": item},
        f"response.{whole['status']}": {"response": whole},
    }
    return whole, _named(events)


def embeddings(a, request):
    data = [{"object": "embedding", "index": 0, "embedding": [0.25, 0.5]}]
    usage = {"prompt_tokens": a.input, "total_tokens": a.input}
    return {"object": "list", "model": a.model, "data": data, "usage": usage}, []


def gemini(a, request):
    part, prompt, thoughts = {"text": a.text}, a.input + a.cached, a.output // 4
    if "complexity_score" in json.dumps(request.get("generationConfig")):  # Gemini CLI asks which model to use
        part = {"text": json.dumps({"complexity_reasoning": "easy", "complexity_score": 1})}
    elif a.tool:
        part = {"functionCall": {"name": a.tool[0], "args": a.tool[1]}}
    usage = {"promptTokenCount": prompt, "cachedContentTokenCount": a.cached, "totalTokenCount": prompt + a.output}
    usage |= {"candidatesTokenCount": a.output - thoughts, "thoughtsTokenCount": thoughts}
    head = {"responseId": f"gemini-{a.number}", "modelVersion": a.model}
    first = {"candidates": [{"content": {"role": "model", "parts": [{"text": "Thinking", "thought": True}]}}]}
    first["usageMetadata"] = {"promptTokenCount": prompt, "cachedContentTokenCount": a.cached}
    end = {"content": {"role": "model", "parts": [part]}, "finishReason": "MAX_TOKENS" if a.is_capped else "STOP"}
    whole = head | {"candidates": [end], "usageMetadata": usage}
    return whole, [(None, head | first), (None, whole)]


ERRORS = {
    messages: ("error", {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}),
    chat: (None, {"error": {"type": "server_error", "code": None, "message": "Sorry"}}),
    responses: ("error", {"type": "error", "code": "server_error", "message": "Sorry"}),
    gemini: (None, {"error": {"code": 503, "status": "UNAVAILABLE", "message": "Sorry"}}),
}


def _named(events):
    return [(kind, {"type": kind, **data}) for kind, data in events.items()]
