"""One streamed Messages call, as a coding agent makes it: the request, and a mock provider that answers it."""

import json
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from pathlib import Path

MODEL = "claude-sonnet-4-6"
BODY_BYTES, DELTAS = 300_000, 200
PAUSES = {"paced": 0.005, "burst": 0.0}  # seconds between events
USAGE = {"input_tokens": 1000, "cache_read_input_tokens": 80_000, "output_tokens": 800}
COST = "0.039"  # of that usage, at $3, $0.30 and $15 a million
WORDS = "four more words here "


def request(pace: str) -> bytes:
    """A conversation of tool calls that read source code. Its first message tells the mock the pace."""
    source = Path(__file__).read_text()
    schema = {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]}
    tools = [{"name": f"tool{n}", "description": source[:1500], "input_schema": schema} for n in range(20)]
    messages: list[object] = [{"role": "user", "content": pace}]
    body = {"model": MODEL, "max_tokens": 32_000, "stream": True, "tools": tools, "messages": messages}
    while len(encoded := json.dumps(body).encode()) < BODY_BYTES:
        name = f"toolu_{len(messages)}"
        use = {"type": "tool_use", "id": name, "name": "tool0", "input": {"path": "main.py"}}
        result = {"type": "tool_result", "tool_use_id": name, "content": source[:2000]}
        messages += [{"role": "assistant", "content": [use]}, {"role": "user", "content": [result]}]
    return encoded


def _events(number: int) -> list[bytes]:
    message = {"id": f"msg_{number}", "type": "message", "role": "assistant", "model": MODEL, "content": []}
    return [
        _event("message_start", message=message | {"usage": USAGE | {"output_tokens": 1}}),
        _event("content_block_start", index=0, content_block={"type": "text", "text": ""}),
        *[_event("content_block_delta", index=0, delta={"type": "text_delta", "text": WORDS})] * DELTAS,
        _event("content_block_stop", index=0),
        _event("message_delta", delta={"stop_reason": "end_turn"}, usage=USAGE),
        _event("message_stop"),
    ]


def _event(kind: str, **data: object) -> bytes:
    return f"event: {kind}\ndata: {json.dumps({'type': kind, **data})}\n\n".encode()


class _Provider(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True
    numbers = count()

    def do_POST(self) -> None:
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        pause, events = PAUSES[body["messages"][0]["content"]], _events(next(self.numbers))
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.send_header("transfer-encoding", "chunked")
        self.end_headers()
        for chunk in events if pause else [b"".join(events)]:
            self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
            time.sleep(pause)
        self.wfile.write(b"0\r\n\r\n")

    def log_message(self, *_: object) -> None:
        pass


def serve(port: int) -> None:
    ThreadingHTTPServer(("127.0.0.1", port), _Provider).serve_forever()
