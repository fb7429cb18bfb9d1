"""Plays a file of `cases/gateway`: its requests go through `exec --gateway`, to a mock that gives its answers."""

import itertools
import json
import os
import re
import sys
import threading
import time
import urllib.error
import urllib.request
from http.client import HTTPException
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple

BASE_URLS = {"anthropic": "ANTHROPIC_BASE_URL", "openai": "OPENAI_BASE_URL", "gemini": "GOOGLE_GEMINI_BASE_URL"}
KEYS = {api: f"{api.upper()}_API_KEY" for api in BASE_URLS}
CAPS = "max_completion_tokens", "max_tokens", "max_output_tokens", "maxOutputTokens"
_OUTPUT = re.compile(r'"(?:completion_tokens|output_tokens|candidatesTokenCount)": (\d+)')
_TOTAL = re.compile(r'(?:(?<="total_tokens": )|(?<="totalTokenCount": ))\d+')


class Played(NamedTuple):
    answers: list  # the status and text of each, as the client got it; the status is None if the connection broke
    billed: list  # each request that the mock answered
    cost: dict  # from `status --json`


def play(case):
    from tests.support.commands import runtab, spawn, write  # the client below runs this file by itself

    write(".runtab/settings.yaml", json.dumps(case.get("settings", {})))
    with ThreadingHTTPServer(("127.0.0.1", 0), _Mock) as mock:
        mock.calls, mock.billed, mock.numbers = case["calls"], [], itertools.count(1)
        url = f"http://127.0.0.1:{mock.server_port}"
        env = os.environ | dict.fromkeys(BASE_URLS.values(), url) | dict.fromkeys(KEYS.values(), "dummy")
        threading.Thread(target=mock.serve_forever, args=(0.02,)).start()
        try:
            command = sys.executable, "-P", __file__, write("calls.json", json.dumps(case["calls"]))
            ran = spawn(f"exec case --cost {case.get('limit', 20)} --gateway --", *command, env=env, status=None)
        finally:
            mock.shutdown()
    assert ran.status in (0, 3), ran
    return Played(ran.answers, mock.billed, runtab("status case --json").json["cost"])


class _Mock(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        call, caps = self.server.calls[int(self.headers["x-call"])], request | request.get("generationConfig", {})
        cap = next((caps[name] for name in CAPS if name in caps), None)
        if call.get("reject_field") in request or call.get("prompt", 0) + (cap or 0) > call.get("window", 10**9):
            return self.send_error(400)
        self.server.billed.append(request)
        text = json.dumps(call["answer"]).replace("@N@", str(next(self.server.numbers)))
        wants = call.get("wants") or max(map(int, _OUTPUT.findall(text)), default=0)
        if cap and wants > cap:
            text = _TOTAL.sub(lambda total: str(int(total[0]) - wants + cap), text)
            text = re.sub(rf": {wants}\b", f": {cap}", text).replace('"completed"', '"incomplete"')
        answer = json.loads(text)
        self.send_response(200)
        self.send_header("content-type", "text/event-stream" if isinstance(answer, list) else "application/json")
        self.end_headers()
        if not isinstance(answer, list):
            return self.wfile.write(text.encode())
        for event in answer:
            self.wfile.write(f"data: {event if isinstance(event, str) else json.dumps(event)}\n\n".encode())
            time.sleep(call.get("delay", 0))

    def log_message(self, *_):
        pass


def _ask(place, call):
    body = json.dumps(call["request"]).replace("@PAD@", "word " * call.get("pad", 0)).encode()
    headers = {"x-api-key": os.environ[KEYS[call["api"]]], "x-call": str(place), "content-type": "application/json"}
    request = urllib.request.Request(os.environ[BASE_URLS[call["api"]]] + call["path"], body, headers)
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as answer:
            return answer.status, answer.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()
    except HTTPException:
        return None, ""


if __name__ == "__main__":
    for place, call in enumerate(json.loads(Path(sys.argv[1]).read_text())):
        for _ in range(call.get("times", 1)):
            print(json.dumps(_ask(place, call)), flush=True)
