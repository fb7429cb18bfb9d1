"""Replays real calls through the gateway, to a mock that gives the recorded answers. Each call has a run of its own."""

import json
import lzma
import re
from contextlib import closing, suppress
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from functools import cached_property
from http.client import HTTPConnection, HTTPException

import genai_prices

from ledger.config.upstreams import Upstream
from ledger.providers.hosts import is_relay, provider_at
from ledger.providers.registry import APIS
from ledger.rules.budget.commands import Start, parse
from ledger.rules.budget.events import CheckDecided, SpendRecorded
from tests.support.bare_gateway import TOKEN, bare_gateway
from tests.support.mock_server import MockHandler, MockServer

LIMIT = 1000  # dollars, so that no call is short of money


@dataclass
class Exchange:
    """A recorded call, and what can be told of its cost without runtab."""

    source: str
    host: str
    api: str
    path: str
    request: str
    response: str
    status: int
    content_type: str

    @cached_property
    def route(self):
        """The gateway's API for it, and the path under that. Two clouds have OpenAI's API inside their own."""
        api = APIS[next((name for name in ("azure", "mantle") if name in self.host), self.api)]
        return api, ("/openai/v1" if api.name != self.api else api.url_version) + self.path

    @cached_property
    def provider(self):
        return self.route[0].billed_by or provider_at(f"https://{self.host}")

    @cached_property
    def model(self):
        in_path = re.search(r"/models?/(.+)[:/]\w+(\?|$)", self.path)
        return in_path[1] if in_path else json.loads(self.request)["model"]

    @cached_property
    def answer(self):
        """With a stream's events merged into one."""
        try:
            events = json.loads(self.response)
        except ValueError:
            events = [json.loads(line[5:]) for line in self.response.splitlines() if line.startswith("data: {")]
        whole = {}
        for event in events if isinstance(events, list) else [events]:
            body = _given(event.get("response") or event.get("message") or event)
            usage = whole.get("usage", {}) | _given(body.get("usage") or body.get("x_groq", {}).get("usage", {}))
            whole |= body | ({"usage": usage} if usage else {})
        return whole

    @cached_property
    def stated(self):
        """The cost that the host states, with what was billed to the caller's own key."""
        usage = self.answer.get("usage", {})
        if "cost_in_usd_ticks" in usage:
            return Decimal(usage["cost_in_usd_ticks"]) / 10**10
        if "cost" not in usage:
            return None
        own_key = usage["cost_details"]["upstream_inference_cost"] if usage.get("is_byok") else 0
        return Decimal(str(usage["cost"])) + Decimal(str(own_key))

    @property
    def is_paid(self):
        """It succeeded, and did more than count tokens."""
        return self.status == 200 and not re.search("count_tokens|countTokens|input_tokens", self.path)

    @cached_property
    def has_a_price(self):
        """It is paid, and the host states a cost or genai-prices lists the model: for the host, if it knows that."""
        with suppress(LookupError):
            provider = None if is_relay(self.provider) else self.provider
            genai_prices.calc_price(genai_prices.Usage(), self.model, provider_id=provider)
            return self.is_paid
        return self.is_paid and self.stated is not None

    def by_library(self, at):
        """The cost as genai-prices reads and prices the answer for this host, if it can.

        It is told of two things that it does not read: Mistral's word for the cache, and that flex is half price.
        """
        answer, usage = self.answer, self.answer.get("usage", {})
        if cached := usage.get("num_cached_tokens"):
            answer = answer | {"usage": usage | {"prompt_tokens_details": {"cached_tokens": cached}}}
        is_flex = "flex" in str([answer.get("service_tier"), answer.get("usageMetadata")]).lower()
        flavors = {"/chat": "chat", "/resp": "responses", "/embe": "embeddings"}
        for flavor in flavors.get(self.path[:5], "anthropic"), "default":
            with suppress(LookupError, ValueError):
                read = genai_prices.extract_usage(answer, provider_id=self.provider, api_flavor=flavor)
                return read.calc_price(genai_request_timestamp=at).total_price / (2 if is_flex else 1)
        return None


def _given(holder):
    return {name: value for name, value in holder.items() if value is not None}


@dataclass
class Replayed:
    exchange: Exchange
    status: int | None  # as the client got it; `None` if its connection broke
    body: bytes
    sent: bytes | None  # what the host got
    held: Decimal | None
    spends: list[SpendRecorded]
    at: datetime

    @property
    def was_sent(self):
        return self.sent is not None

    @property
    def is_unchanged(self):
        return (self.status, self.body) == (self.exchange.status, self.exchange.response.encode())

    @property
    def known(self):
        """Its cost, if the ledger knows it."""
        costs = [spend.cost for spend in self.spends]
        return sum(costs) if costs and None not in costs else None

    @property
    def why(self):
        """It was refused, or its cost is unknown."""
        if not self.was_sent:
            return json.loads(self.body)["error"]["message"]
        return next((spend.why_unknown for spend in self.spends if spend.cost is None), None)


def replay(path):
    with lzma.open(path) as lines:
        exchanges = [Exchange(**json.loads(line)) for line in lines]
    with MockServer(_Mock) as mock:
        mock.exchanges, mock.sent = exchanges, {}
        upstreams = {
            _name(each): Upstream(each.route[0], mock.url, "dummy", provider=each.provider) for each in exchanges
        }
        with bare_gateway(mock.url, upstreams=upstreams) as gateway:
            gateway.client.submit([parse(Start, {"run": f"r{n}", "cost": LIMIT}) for n in range(len(exchanges))])
            with closing(HTTPConnection("127.0.0.1", gateway.port, timeout=60)) as connection:
                answers = [_send(connection, n, each) for n, each in enumerate(exchanges)]
            gateway.run(gateway.app.drain())
            logs = [[line.record for line in gateway.client.log.lines(f"r{n}")] for n in range(len(exchanges))]
    spends = [[record.data for record in log if isinstance(record.data, SpendRecorded)] for log in logs]
    held = [next((each.data.held for each in log if isinstance(each.data, CheckDecided)), None) for log in logs]
    return [
        Replayed(each, *answers[n], mock.sent.get(n), held[n], spends[n], logs[n][-1].at)
        for n, each in enumerate(exchanges)
    ]


def _name(exchange):
    return f"{exchange.api}-{exchange.host}".replace(".", "-")


def _send(connection, number, exchange):
    headers = {"x-api-key": f"{TOKEN}r{number}", "x-exchange": number, "content-type": "application/json"}
    path = f"/{_name(exchange)}{exchange.route[1]}"
    try:
        connection.request("POST", path, exchange.request.encode(), headers)
        answer = connection.getresponse()
        return answer.status, answer.read()
    except (HTTPException, ConnectionError):
        connection.close()
        return None, b""


class _Mock(MockHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def do_POST(self):
        number = int(self.headers["x-exchange"])
        self.server.sent[number] = self.body()
        exchange = self.server.exchanges[number]
        self.send_response(exchange.status)
        self.send_header("content-type", exchange.content_type)
        self.send_header("content-length", len(body := exchange.response.encode()))
        self.end_headers()
        self.wfile.write(body)
