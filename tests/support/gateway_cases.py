"""Plays a file of `cases/gateway`: its requests go through `exec --gateway`, to a mock that gives its answers."""

import itertools
import json
import os
import re
import sys
import time
from typing import NamedTuple

from tests.support import case_client
from tests.support.case_client import BASE_URLS, KEYS
from tests.support.commands import runtab, spawn, write
from tests.support.mock_server import MockHandler, MockServer

CAPS = "max_completion_tokens", "max_tokens", "max_output_tokens", "maxOutputTokens"
_OUTPUT = re.compile(r'"(?:completion_tokens|output_tokens|candidatesTokenCount)": (\d+)')
_COST = re.compile(r'(?<="cost": )[\d.]+')
_TOTAL = re.compile(r'(?:(?<="total_tokens": )|(?<="totalTokenCount": ))\d+')


class Played(NamedTuple):
    answers: list  # the status and text of each, as the client got it; the status is None if the connection broke
    billed: list  # each request that the mock answered
    cost: dict  # from `status --json`


def play(case):
    write(".runtab/settings.yaml", json.dumps(case.get("settings", {})))
    with MockServer(_Mock) as mock:
        mock.calls, mock.billed, mock.numbers = case["calls"], [], itertools.count(1)
        env = os.environ | dict.fromkeys(BASE_URLS.values(), mock.url) | dict.fromkeys(KEYS.values(), "dummy")
        command = sys.executable, "-P", case_client.__file__, write("calls.json", json.dumps(case["calls"]))
        ran = spawn(f"exec case --cost {case.get('limit', 20)} --gateway --", *command, env=env, status=None)
    assert ran.status in (0, 3) or "there is no price" in ran.err, ran
    return Played(ran.answers, mock.billed, runtab("status case --json").json["cost"])


class _Mock(MockHandler):
    def do_POST(self):
        request = json.loads(self.body())
        if self.path.endswith("_tokens"):  # it has no counting route
            return self.send_error(404)
        call, caps = self.server.calls[int(self.headers["x-call"])], request | request.get("generationConfig", {})
        cap = next((caps[name] for name in CAPS if name in caps), None)
        if call.get("reject_field") in request or call.get("prompt", 0) + (cap or 0) > call.get("window", 10**9):
            return self.send_error(400)
        self.server.billed.append(request)
        text = json.dumps(call["answer"]).replace("@N@", str(next(self.server.numbers)))
        wants = call.get("wants") or max(map(int, _OUTPUT.findall(text)), default=0)
        if cap and wants > cap:
            text = _COST.sub(lambda cost: str(float(cost[0]) * cap / wants), text)
            text = _TOTAL.sub(lambda total: str(int(total[0]) - wants + cap), text)
            text = re.sub(rf": {wants}\b", f": {cap}", text).replace('"completed"', '"incomplete"')
        answer = json.loads(_with_fewer_searches(text, request))
        self.send_response(200)
        self.send_header("content-type", "text/event-stream" if isinstance(answer, list) else "application/json")
        self.end_headers()
        if not isinstance(answer, list):
            return self.wfile.write(text.encode())
        for event in answer:
            self.wfile.write(f"data: {event if isinstance(event, str) else json.dumps(event)}\n\n".encode())
            time.sleep(call.get("delay", 0))


def _with_fewer_searches(text, request):
    """The input falls with them, by the same share."""
    allowed = next((tool["max_uses"] for tool in request.get("tools", []) if "max_uses" in tool), None)
    if not allowed or not (made := re.search(r'"web_search_requests": (\d+)', text)) or int(made[1]) <= allowed:
        return text
    counts = r'(?:(?<="input_tokens": )|(?<="web_search_requests": ))\d+'
    return re.sub(counts, lambda count: str(int(count[0]) * allowed // int(made[1])), text)
