"""Anthropic, OpenAI and Gemini on one loopback port. It honours output caps, and keeps its bill without runtab."""

import gzip
import itertools
import json
import re
import threading
import zlib
from collections import Counter
from dataclasses import dataclass, field
from decimal import Decimal
from email.message import Message

from ledger.common import zstd
from tests.support import provider_answers as answers
from tests.support.commands import write
from tests.support.mock_server import MockHandler, MockServer

RATES = {  # dollars for a million tokens of input, cached input and output
    "claude-opus-5-6": ("4", "0.2", "20"),
    "claude-sonnet-4-5": ("3", "0.3", "15"),
    "claude-sonnet-4-6": ("3", "0.3", "15"),
    "claude-haiku-4-5": ("1", "0.1", "5"),
    "gpt-5": ("1.25", "0.125", "10"),
    "gpt-6.3-astra": ("8", "0.4", "40"),
    "text-embedding-3-small": ("0.02", "0.02", "0"),
    "gemini-2.5-pro": ("1.25", "0.125", "10"),  # its list price changes with the date: see fix_price
    "gemini-2.5-flash": ("0.3", "0.03", "2.5"),
    "gemini-2.5-flash-lite": ("0.1", "0.01", "0.4"),
    "gemini-3.8-flash": ("0.75", "0.075", "3.75"),  # so does this one's
    "house-model": ("7", "7", "11"),  # runtab has no price for it
}
LONG_RATES = {"claude-sonnet-4-5": ("6", "0.6", "22.5"), "gemini-2.5-pro": ("2.5", "0.25", "15")}  # past 200,000
ROUTES = {
    "/v1/messages": answers.messages,
    "/chat/completions": answers.chat,
    "/responses": answers.responses,
    "/embeddings": answers.embeddings,
    ":generateContent": answers.gemini,
    ":streamGenerateContent": answers.gemini,
}
SHELLS = {
    answers.messages: lambda command: ("Bash", {"command": command}),
    answers.responses: lambda command: ("exec_command", {"cmd": command, "login": False}),
    answers.gemini: lambda command: ("run_shell_command", {"command": command}),
}
COMPRESS = {"gzip": gzip.compress, "deflate": zlib.compress, "zstd": zstd.compress}


def fix_price(model):
    """Puts the mock's rates in the settings, so that runtab agrees with its bill on any date."""
    rates = dict(zip(("input", "cache_read", "output"), RATES[model], strict=True))
    write(".runtab/settings.yaml", json.dumps({"prices": {model: rates}}))


@dataclass
class Twist:
    """How one call goes. `after` counts a stream's events; a plain answer has two halves."""

    status: int = 200  # any other is an error, and is not billed
    proxy_status: int | None = None  # an error in place of an answer that is billed in full
    headers: dict = field(default_factory=dict)
    encoding: str | None = None
    stall_after: int | None = None  # until `resume` is set; 0 is before the headers
    cut_after: int | None = None  # billed in full; 0 is before the headers
    cleanly: bool = False  # the cut looks like the end of the body
    fail_after: int | None = None  # a stream then ends with the API's error, and bills only the output that it sent
    named: str | None = None  # what the answer calls its model
    has_usage: bool = True
    padding: int = 0  # comments of 64 KiB each, after a stream's first event
    number: int | None = None  # for an id that was used before
    stalled: threading.Event = field(default_factory=threading.Event)
    resume: threading.Event = field(default_factory=threading.Event)


@dataclass
class Exchange:
    method: str
    path: str
    headers: Message
    body: bytes
    answer: bytes = b""  # as sent
    cap: int | None = None
    cost: Decimal = Decimal(0)

    @property
    def json(self):
        encoding = self.headers["content-encoding"]
        return json.loads({"gzip": gzip.decompress, "zstd": zstd.decompress}.get(encoding, bytes)(self.body))


class Providers(MockServer):
    """`url` is the upstream of all three. `requests` has all that came, and `calls` those that were billed."""

    def __init__(self):
        super().__init__(_Handler)
        self.requests, self.calls = [], []
        self.input_tokens = None  # or else one for every four bytes of the request
        self.cached_tokens, self.output_tokens, self.text = 0, 2000, "finished"
        self.commands = []  # shell commands for an agent to run, one a turn
        self.turns = 0  # an agent goes on calling its shell until it has made this many calls
        self.subagent = None  # "foreground" or "background": Claude Code starts one on its second turn
        self.on_call = lambda exchange: None  # before the answer, on the call's own thread
        self.by_agent, self._twists, self._used = Counter(), [], []
        self._numbers, self._lock = itertools.count(1), threading.Lock()

    @property
    def bill(self):
        return sum((call.cost for call in self.calls), Decimal(0))

    def next_call(self, **how):
        """Script the next call that has no script yet."""
        self._twists.append(twist := Twist(**how))
        self._used.append(twist)
        return twist

    def resume_all(self):
        for twist in self._used:
            twist.resume.set()

    def __exit__(self, *_):
        self.resume_all()
        super().__exit__()

    def answer(self, api, exchange):
        request = exchange.json
        model = request.get("model") or re.search(r"models/([^:]+):", exchange.path)[1]
        caps = request | request.get("generationConfig", {})
        names = "max_completion_tokens", "max_tokens", "max_output_tokens", "maxOutputTokens"
        cap = exchange.cap = next((caps[name] for name in names if caps.get(name)), None)
        budget = (request.get("thinking") or {}).get("budget_tokens")
        with self._lock:
            twist = self._twists.pop(0) if self._twists else Twist()
            if budget is not None and not 1024 <= budget < cap:
                twist.status = 400
            if twist.status != 200:
                return twist, {"type": "error", "error": {"type": "api_error", "message": "scripted"}}, []
            most = 65_536 if "generatecontent" in exchange.path.lower() else 128_000  # that the model can write
            output = 0 if api is answers.embeddings else min(self.output_tokens, cap or most)
            if twist.fail_after is not None:
                output = min(output, len(self.text))
            fresh, cached = self.prompt(exchange)
            cached = cached if output else 0
            rates = (RATES | LONG_RATES if fresh + cached > 200_000 else RATES)[re.sub(r"-\d{8}$", "", model)]
            exchange.cost = sum(n * Decimal(r) for n, r in zip((fresh, cached, output), rates, strict=True)) / 10**6
            self.calls.append(exchange)
            is_capped = 0 < output < self.output_tokens
            tool = self._tool(api, exchange) if request.get("tools") and api in SHELLS and not is_capped else None
            number = twist.number or next(self._numbers)
        answer = answers.Answer(number, twist.named or model, fresh, cached, output, is_capped, self.text, tool)
        if twist.proxy_status:
            twist.status = twist.proxy_status
            return twist, {"error": "the proxy gave up"}, []
        whole, events = api(answer, request)
        if twist.fail_after is not None:
            events = [*events[: twist.fail_after], answers.ERRORS[api]]
        return twist, whole, events if request.get("stream") or ":stream" in exchange.path else []

    def prompt(self, exchange):
        """Its tokens that are not read from the cache, and those that are."""
        return self.input_tokens or len(exchange.body) // 4, self.cached_tokens

    def count(self, exchange):
        """The status and the body, for a route that counts or lists."""
        return 200, {"input_tokens": sum(self.prompt(exchange)), "data": []}

    def _tool(self, api, exchange):
        agent = exchange.headers.get("x-claude-code-agent-id", "main")
        self.by_agent[agent] += 1
        turn = self.by_agent[agent]
        if self.subagent and (agent, turn) == ("main", 2):
            task = {"description": "child", "prompt": "loop", "subagent_type": "general-purpose"}
            return "Agent", task | {"run_in_background": self.subagent == "background"}
        if self.commands:
            return SHELLS[api](self.commands.pop(0))
        return SHELLS[api](f"echo turn {turn}") if turn < self.turns else None  # Gemini CLI stops at repeats


class _Handler(MockHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def do_POST(self):
        body = self.body()
        self.server.requests.append(exchange := Exchange(self.command, self.path, self.headers, body))
        api = next((api for end, api in ROUTES.items() if self.path.partition("?")[0].endswith(end)), None)
        if api and self.command == "POST":
            twist, whole, events = self.server.answer(api, exchange)
            self.server.on_call(exchange)
        else:
            status, whole = self.server.count(exchange)
            twist, events = Twist(status), []
        parts = [_event(*event) for event in events] or _halves(json.dumps(whole, indent=1).encode())
        if not twist.has_usage:
            parts = [part.replace(b'"usage', b'"other') for part in parts]
        headers = {"content-type": "text/event-stream" if events else "application/json", **twist.headers}
        if twist.encoding:
            parts, headers["content-encoding"] = _halves(COMPRESS[twist.encoding](b"".join(parts))), twist.encoding
        exchange.answer = b"".join(parts)
        parts[1:1] = [b": %b\n\n" % (b"x" * 2**16)] * twist.padding
        self._send(twist, headers, parts)

    do_GET = do_POST

    def _send(self, twist, headers, parts):
        for sent, part in enumerate([*parts, b""]):
            if sent == twist.stall_after:
                twist.stalled.set()
                twist.resume.wait()
            if sent == twist.cut_after:
                self.wfile.write(b"0\r\n\r\n" if twist.cleanly else b"")
                self.close_connection = True
                return
            if not sent:
                self.send_response(twist.status)
                for name, value in (headers | {"transfer-encoding": "chunked"}).items():
                    self.send_header(name, value)
                self.end_headers()
            self.wfile.write(b"%x\r\n%b\r\n" % (len(part), part))


def _event(name, data):
    text = data if isinstance(data, str) else json.dumps(data)
    return (f"event: {name}\n" * bool(name) + f"data: {text}\n\n").encode()


def _halves(body):
    return [body[: len(body) // 2], body[len(body) // 2 :]]
