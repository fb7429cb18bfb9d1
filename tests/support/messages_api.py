"""A scripted Messages API on loopback: agents that call a tool again and again, for ten cents a call."""

import json
import threading
from collections import Counter

from tests.support.mock_server import MockHandler, MockServer

USAGE = {"input_tokens": 20_000, "output_tokens": 1000}  # $0.10 on the client's default model
BASH = "Bash", {"command": "echo working"}


class MessagesApi(MockServer):
    """`calls` counts each agent's requests. An agent stops by itself only after `turns` of them."""

    def __init__(self):
        super().__init__(_Handler)
        self.calls, self.turns, self.subagent = Counter(), 40, None
        self.commands = []  # shell commands to run, one a turn, before it goes on as usual
        self.steps = []  # after those: a tool and its input, or None to end the turn
        self.answer = "finished"  # with which a turn ends
        self.on_call, self.last_request, self.received = lambda number: None, None, []
        self.headers_for = lambda number: {}
        self._lock = threading.Lock()

    def next_step(self, agent):
        with self._lock:
            self.calls[agent] += 1
            number, turn = self.calls.total(), self.calls[agent]
        self.on_call(number)
        if self.subagent and (agent, turn) == ("main", 2):
            task = {"description": "child", "prompt": "loop", "subagent_type": "general-purpose"}
            return number, ("Agent", task | {"run_in_background": self.subagent == "background"})
        if self.commands:
            return number, ("Bash", {"command": self.commands.pop(0)})
        if self.steps:
            return number, self.steps.pop(0)
        return number, BASH if turn < self.turns else None


class _Handler(MockHandler):
    def do_POST(self):
        body = self.body()
        if "count_tokens" in self.path:  # it is free, and no turn
            self.send_response(200)
            self.send_header("content-type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps({"input_tokens": USAGE["input_tokens"]}).encode())
            return
        request = self.server.last_request = json.loads(body)
        self.server.received.append(json.dumps(request))
        model = request["model"]
        number, tool = self.server.next_step(self.headers.get("x-claude-code-agent-id", "main"))
        block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": self.server.answer}
        if tool:
            block = {"type": "tool_use", "id": f"toolu_{number}", "name": tool[0], "input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(tool[1])}
        message = {"id": f"msg_{number}", "type": "message", "role": "assistant", "model": model, "content": []}
        stream = {
            "message_start": {"message": message | {"usage": USAGE | {"output_tokens": 1}}},
            "content_block_start": {"index": 0, "content_block": block},
            "content_block_delta": {"index": 0, "delta": delta},
            "content_block_stop": {"index": 0},
            "message_delta": {"delta": {"stop_reason": "tool_use" if tool else "end_turn"}, "usage": USAGE},
            "message_stop": {},
        }
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        for name, value in self.server.headers_for(number).items():
            self.send_header(name, str(value))
        self.end_headers()
        events = (f"event: {kind}\ndata: {json.dumps({'type': kind, **data})}\n\n" for kind, data in stream.items())
        self.wfile.write("".join(events).encode())
