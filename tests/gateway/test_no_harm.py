"""A request changes only when the money requires it, and a hold covers all that the request sets in motion."""

import asyncio
import json
import socket
import sys
from contextlib import ExitStack, closing
from decimal import Decimal
from pathlib import Path

import aiohttp
import pytest
from yarl import URL

from ledger import Ledger
from ledger.config.upstreams import Upstream
from ledger.gateway.forwarding import new_session
from ledger.gateway.waiting import Timing
from ledger.pricing.prices import current_prices
from ledger.providers.registry import APIS
from ledger.providers.routes import route_for
from tests.support import case_client
from tests.support.bare_gateway import TOKEN, bare_gateway
from tests.support.commands import runtab, spawn, write
from tests.support.gateway import chat, messages, responses
from tests.support.gateway_cases import play
from tests.support.mock_server import MockHandler, MockServer
from tests.support.needs import shared
from tests.support.stored import stored_log

SEARCH = {"type": "web_search_20250305", "name": "web_search"}
ADVISOR = {"type": "advisor_20260301", "name": "advisor", "model": "claude-opus-4-6"}
SONNET = "claude-sonnet-4-6"  # $3 and $15 for a million tokens


def case(name):
    return json.loads(shared(f"cases/gateway/{name}.json").read_text())


@pytest.mark.parametrize("name", ["silent-8192-cap", "vllm-added-cap", "added-stream-options"])
def test_with_money_left_the_host_bills_the_request_as_it_was_written(name):
    given = case(name)
    if name == "silent-8192-cap":
        given["settings"] = {"gateway": {"openai": {"provider": "deepseek"}}}
    (call,), (answers, billed, cost) = given["calls"], play(given)
    assert (answers[0][0], billed, cost["known"]) == (200, [call["request"]], True)
    assert name != "silent-8192-cap" or json.loads(answers[0][1])["usage"]["output_tokens"] == 20_000


def test_searches_that_the_money_does_not_cover_are_limited():
    answers, (request,), cost = play(case("search-above-hold"))
    assert answers[0][0] == 200 and 1 <= request["tools"][0]["max_uses"] < 10
    assert cost["known"] and Decimal(cost["at_least"]) <= Decimal("0.6")


class _Host(MockHandler):
    def do_POST(self):
        request = json.loads(self.body())
        if self.path.endswith("_tokens"):
            return self.send_error(404)
        self.server.got.append(request)
        if self.server.rejects(request):
            return self.send_error(400)
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(self.server.answer).encode())


@pytest.fixture
def host():
    with MockServer(_Host) as mock:
        usage = {"prompt_tokens": 10, "completion_tokens": 5}
        mock.got, mock.rejects = [], lambda request: False
        mock.answer = {"choices": [{"message": {}, "finish_reason": "stop"}], "usage": usage}
        yield mock


@pytest.fixture
def start(host, sqlite_store):
    """Gives a function that makes a call, for its status and the cap that the gateway says it set."""
    write(".runtab/settings.yaml", json.dumps({"prices": {"own": {"input": 1, "output": 10}}}))
    with Ledger() as ledger, ExitStack() as stack:

        def started(cost, provider="", key="dummy", **payer):
            ledger.start("r", cost=cost)
            upstreams = {name: Upstream(APIS[name], host.url, key, provider=provider) for name in APIS}
            gateway = stack.enter_context(bare_gateway(host.url, upstreams=upstreams))
            gateway.payer = payer

            def send(call, headers=()):
                with closing(gateway.ask(call, headers=headers)) as connection:
                    (answer := connection.getresponse()).read()
                    return answer.status, answer.getheader("x-runtab-shortened")

            return send

        yield started


def test_an_added_cap_that_the_host_rejects_is_lowered_and_never_dropped(start, host):
    host.rejects = lambda request: request.get("max_tokens", 0) + 10 > 8192
    assert start(1)(chat(cap=None, model="own")) == (200, "4096")
    assert [request["max_tokens"] for request in host.got][1:] == [32_768, 8_192, 4_096]
    assert runtab("status r --json").json["cost"]["known"]


def test_an_added_cap_leaves_room_in_the_window_for_the_prompt(start, host):
    call = chat("word " * 20_000, cap=None, model="deepseek-chat")  # its window is 64,000
    assert start(hold(call, 60_000), "deepseek")(call)[0] == 200
    assert [1025 < request["max_tokens"] <= 64_000 - 20_000 for request in host.got] == [True]


def test_a_request_that_is_wrong_in_itself_is_sent_once_and_costs_nothing(start, host):
    host.rejects = lambda request: True
    assert start(1, "openai")(chat(stream=True)) == (400, None)
    cost = runtab("status r --json").json["cost"]
    assert (len(host.got), cost["known"], Decimal(cost["at_least"])) == (1, True, 0)


def test_a_host_that_rejected_the_request_for_usage_is_not_asked_again(start, host):
    host.rejects, send = lambda request: "stream_options" in request, start(1)
    assert [send(chat(stream=True)) for _ in range(2)] == [(200, None)] * 2
    assert ["stream_options" in request for request in host.got] == [True, False, False]


def test_a_host_that_gives_its_usage_unasked_is_not_asked(start, host):
    call = chat(stream=True, model="mistral-small-latest")
    assert start(1, "mistral")(call) == (200, None) and host.got == [call.body]


@pytest.mark.parametrize("key", [None, "dummy"])
def test_a_chatgpt_sign_in_gets_no_limits_but_its_header_frees_no_key_of_them(start, host, key):
    call = responses(cap=None, tools=[{"type": "web_search"}])
    headers = {"chatgpt-account-id": "a", "x-runtab-token": f"{TOKEN}r"}
    assert start(1, key=key)(call, headers)[0] == 200
    assert set(host.got[0]) - set(call.body) == ({"max_output_tokens", "max_tool_calls"} if key else set())


@pytest.mark.parametrize(("limit", "least", "most"), [(20, "1.28", "1.3"), (1, "1", "1")])
def test_a_chatgpt_sign_in_holds_all_that_its_model_can_write_or_all_that_is_left(start, host, limit, least, most):
    call = responses(cap=None, model="gpt-5", service_tier="default")  # 128,000 tokens at $10 a million
    headers = {"chatgpt-account-id": "a", "x-runtab-token": f"{TOKEN}r"}
    assert start(limit, key=None)(call, headers) == (200, None) and host.got == [call.body]
    (held,) = (line.record.data.held for line in stored_log().lines("r") if line.record.data.type == "check.decided")
    assert Decimal(least) <= held <= Decimal(most)


@pytest.mark.parametrize(
    ("cap", "said", "is_cut"),
    [
        (64_000, {"stop_reason": "max_tokens"}, True),
        (64_000, {"stop_reason": "end_turn"}, False),  # though its inner calls together wrote more than the cap
        (100, {"stop_reason": "max_tokens"}, False),  # at its own cap
        (100, {"content": [{"content": {"error_code": "max_uses_exceeded"}}]}, True),
    ],
)
def test_an_answer_is_cut_short_only_by_a_limit_that_the_gateway_set(start, host, cap, said, is_cut):
    host.answer, told = {"type": "message", "usage": {"input_tokens": 10, "output_tokens": 20_000}} | said, []
    status, shortened = start(1, on_shortened=lambda: told.append(1))(messages(cap=cap, model=SONNET, tools=[SEARCH]))
    assert (status, int(shortened), bool(told)) == (200, host.got[0]["max_tokens"], is_cut)


def test_exec_tells_of_an_answer_that_was_cut_short_before_the_last(host, monkeypatch):
    host.answer["choices"][0]["finish_reason"] = "length"
    monkeypatch.setenv("OPENAI_BASE_URL", host.url)
    monkeypatch.setenv("OPENAI_API_KEY", "dummy")
    calls = [{"api": "openai", "path": "/chat/completions", "request": chat(cap=cap).body} for cap in (None, 100)]
    client = sys.executable, "-P", case_client.__file__, write("calls.json", json.dumps(calls))
    assert "the gateway cut 1 earlier answer short" in spawn("exec r --cost 0.1 --gateway --", *client).err


def test_the_socket_to_the_upstream_is_kept_alive(host):
    async def option():
        async with new_session(Timing()) as session:
            request = aiohttp.ClientRequest("POST", URL(host.url), loop=asyncio.get_running_loop())
            with closing(await session.connector.connect(request, [], session.timeout)) as connection:
                return connection.transport.get_extra_info("socket").getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)

    assert asyncio.run(option())


def read(call):
    path = call.path.removeprefix(f"/{call.provider}")
    return route_for(APIS[call.provider], "POST", path)(path, "", {}, json.dumps(call.body).encode())


def hold(call, cap=10**9):
    return read(call).hold_for(current_prices(Path.cwd()), cap)


def test_each_inner_call_is_held_with_the_whole_cap_and_prompt():
    call = messages("1" * 50_000, 10_000, model=SONNET, tools=[SEARCH | {"max_uses": 4}])
    assert hold(call) > Decimal(5 * 10_000 * 15 + (5 * 50_000 + 10 * 10_000) * 3) / 10**6


def test_an_advisor_is_held_for_its_own_cap_at_each_use():
    def held(**limits):
        return hold(messages(cap=100, model=SONNET, tools=[ADVISOR | limits]))

    assert held(max_uses=3, max_tokens=60_000) > Decimal(3 * 60_000 * 25) / 10**6 > held(max_uses=3, max_tokens=1024)
    assert held(max_uses=1) > Decimal(128_000 * 25) / 10**6


def test_shortening_lowers_the_limits_of_tools_and_raises_none():
    tools = [{"name": "mine"}, SEARCH | {"max_uses": 1}, ADVISOR]
    made = read(messages(cap=2000, tools=tools))
    assert made.body_with(made.output_cap) is made.fields.text
    sent = json.loads(made.body_with(5000))
    assert (sent["max_tokens"], sent["tools"]) == (2000, [*tools[:2], ADVISOR | {"max_uses": 3, "max_tokens": 5000}])


def test_a_tool_that_the_conversation_declares_is_held_like_any_other():
    tool = SEARCH | {"max_uses": 5}
    added = {"type": "tool_addition", "tool": {"type": "tool_definition", "definition": tool}}
    for block in added, {"type": "compaction", "tool_changes": [added]}:
        assert hold(messages([block])) >= hold(messages(tools=[tool]))
    for kind in "additional_tools", "tool_search_output":
        call = responses([{"type": kind, "tools": [{"type": "web_search"}]}])
        assert hold(call) >= hold(responses(tools=[{"type": "web_search"}]))
        assert json.loads(read(call).body_with(16_000)) == call.body | {"max_tool_calls": 2}


def test_each_agent_that_may_work_at_once_is_held_for():
    assert hold(responses(multi_agent={"enabled": True})) >= 4 * hold(responses())
    assert hold(responses(multi_agent={"enabled": True, "max_concurrent_subagents": 30})) >= 31 * hold(responses())
    assert hold(responses(reasoning={"mode": "pro"})) >= 4 * hold(responses())
    assert hold(responses(multi_agent={"enabled": False})) < 2 * hold(responses())


@pytest.mark.parametrize("kind", ["input_audio", "input_video_reference"])
def test_stored_audio_or_video_is_held_as_a_file(kind):
    made = read(responses([{"role": "user", "content": [{"type": kind, "file_id": "f"}]}]))
    assert made.input_tokens > 100_000 and made.has_guess
