"""OpenAI's Responses API and the Gemini API, scripted on loopback. Every call uses the same tokens."""

import json

from tests.support.mock_server import MockHandler, MockServer

_OPENAI = {
    "input_tokens": 100_000,
    "input_tokens_details": {"cached_tokens": 40_000},
    "output_tokens": 1000,
    "output_tokens_details": {"reasoning_tokens": 400},
    "total_tokens": 101_000,
}
_GOOGLE = {
    "promptTokenCount": 100_000,
    "cachedContentTokenCount": 40_000,
    "candidatesTokenCount": 600,
    "thoughtsTokenCount": 400,
    "totalTokenCount": 101_000,
}


class OtherApis(MockServer):
    """The first `empty_answers` of Gemini's streams have no text, which makes its client ask again."""

    def __init__(self):
        super().__init__(_Handler)
        self.calls, self.empty_answers = 0, 0
        self.commands = []  # shell commands to run, one a turn, before it answers
        self.steps = []  # after those: a Responses item, or a function call of Gemini's
        self.more_headers = {}


class _Handler(MockHandler):
    def do_POST(self):
        self.body()
        self.server.calls += 1
        if self.path.endswith("/responses"):
            item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "finished"}]}
            if self.server.commands:
                arguments = json.dumps({"cmd": self.server.commands.pop(0), "login": False})
                item = {"type": "function_call", "call_id": "call_1", "name": "exec_command", "arguments": arguments}
            elif self.server.steps:
                item = self.server.steps.pop(0)
            response = {"id": f"resp_{self.server.calls}", "usage": _OPENAI}
            self._stream(
                {"type": "response.output_item.done", "item": item},
                {"type": "response.completed", "response": response},
            )
        elif ":streamGenerateContent" in self.path and self.server.commands:
            call = {"name": "run_shell_command", "args": {"command": self.server.commands.pop(0)}}
            self._stream(_gemini_answer(None, {"functionCall": call}))
        elif ":streamGenerateContent" in self.path and self.server.steps:
            self._stream(_gemini_answer(None, {"functionCall": self.server.steps.pop(0)}))
        elif ":streamGenerateContent" in self.path:
            self.server.empty_answers -= 1
            self._stream(_gemini_answer("" if self.server.empty_answers >= 0 else "finished"))
        else:
            route = {"complexity_reasoning": "easy", "complexity_score": 1}
            self._send("application/json", json.dumps(_gemini_answer(json.dumps(route))))

    def _stream(self, *events):
        self._send("text/event-stream", "".join(f"data: {json.dumps(event)}\n\n" for event in events))

    def _send(self, kind, body):
        self.send_response(200)
        self.send_header("content-type", kind)
        for name, value in self.server.more_headers.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body.encode())


def _gemini_answer(text, part=None):
    candidate = {"content": {"role": "model", "parts": [part or {"text": text}]}, "finishReason": "STOP"}
    return {"candidates": [candidate], "usageMetadata": _GOOGLE}
