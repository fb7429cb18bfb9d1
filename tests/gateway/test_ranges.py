"""However a call ends, the mock's own bill stays under the limit and the cap, and within the run's range."""

import json
import subprocess
import sys
from contextlib import ExitStack, closing, suppress
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from http.client import HTTPException
from pathlib import Path

import pytest

from ledger import Ledger
from ledger.client.client import Client
from tests.support.bare_gateway import ask, bare_gateway
from tests.support.commands import runtab, write
from tests.support.gateway import chat, gemini, messages, responses
from tests.support.providers import RATES
from tests.support.stored import stored_tree

STREAM = messages(stream=True)
LIMIT = Decimal("0.15")
ENDINGS = {
    "cut": ({"cut_after": 1}, "broke the connection (status 200)"),
    "closed early": ({"cut_after": 1, "cleanly": True}, "stopped before its end (status 200)"),
    "never answered": ({"cut_after": 0}, "broke the connection (no status came)"),
    "502": ({"proxy_status": 502}, "(status 502)"),
    "504": ({"proxy_status": 504}, "(status 504)"),
    "timeout": ({"stall_after": 1}, "went silent (status 200)"),
    "error event": ({"fail_after": 1}, "ended the answer with an error"),
    "no usage": ({"has_usage": False}, "no usage that can be read (status 200)"),
    "undecodable": ({"headers": {"content-encoding": "br"}}, "could not be decompressed (status 200)"),
    "other name": ({"named": "the-relays-own-name"}, None),
    "client leaves": ({"stall_after": 1}, None),
}


@pytest.fixture
def start(providers, sqlite_store):
    providers.input_tokens, providers.output_tokens = 100, 10**6
    with Ledger() as ledger, ExitStack() as stack:

        def started(cost=1, **timing):
            ledger.start("r", cost=cost)
            return stack.enter_context(bare_gateway(providers.url, **timing))

        yield started


def status_of(gateway, call, run="r"):
    response = gateway.ask(call, run).getresponse()
    with suppress(HTTPException):
        response.read()
    gateway.run(gateway.app.drain())
    return response.status


def cost_of(run="r"):
    return runtab("status --json", run).json["cost"]


def range_of(run="r"):
    cost = cost_of(run)
    return Decimal(cost["at_least"]), cost["at_most"] and Decimal(cost["at_most"])


def hold_of(gateway):
    return gateway.commits[0][0].estimate_cost


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize("under", ["limit", "cap"])
def test_no_ending_takes_the_bill_past_a_limit_or_a_cap(start, providers, ending, under):
    (twist, why), runs = ENDINGS[ending], ["r"]
    gateway = start(LIMIT if under == "limit" else 10, silence=0.3 if ending == "timeout" else 60)
    providers.text = "word " * 60
    if under == "cap":
        runtab(f"cap set all --cost {LIMIT} --per month --reason test")
        runtab("start other --cost 10")
        runs.append("other")
    fast = {"model": "gpt-5", "stream": True, "cap": 2000}
    calls = [messages(stream=True, cap=2000), chat(**fast), responses(**fast), gemini(stream=True), messages(cap=2000)]
    for turn in range(100):
        call, run = calls[turn % (4 if ending == "error event" else 5)], runs[turn % len(runs)]
        scripted = providers.next_call(**twist)
        with closing(gateway.ask(call, run)) as connection, closing(connection.getresponse()) as response:
            if ending != "client leaves":
                with suppress(HTTPException):
                    response.read()
        scripted.resume.set()
        gateway.run(gateway.app.drain())
        if response.status == 402:
            break
    assert 4 <= turn < 99
    at_least, at_most = map(sum, zip(*map(range_of, runs), strict=True))
    assert at_least <= providers.bill <= at_most <= LIMIT
    flags = [json.dumps(flag) for run in runs for flag in cost_of(run)["unknown"]]
    assert [why in flag for flag in flags] == [True] * (turn if why else 0), flags
    runtab("replay")


@pytest.mark.parametrize(("api", "after"), [(messages, 3), (chat, 1), (responses, 2), (gemini, 1)])
def test_a_stream_that_ends_with_an_error_keeps_little_of_its_hold_and_a_cut_one_all_its_output(
    start, providers, api, after
):
    gateway, call = start(10), api(stream=True, cap=60_000)
    providers.text = "x" * (1 if api is gemini else 5000)  # a token for each byte, which is the most
    providers.next_call(fail_after=after)
    status_of(gateway, call)
    at_least, after_error = range_of()
    assert at_least <= providers.bill <= after_error < hold_of(gateway) / 2
    providers.next_call(cut_after=after)
    status_of(gateway, call)
    assert providers.calls[1].cost <= range_of()[1] - after_error <= hold_of(gateway)


def test_the_allowance_for_hidden_thinking_grows_with_time_up_to_the_cap(start, providers, monkeypatch):
    gateway, counted = start(10), Decimal("0.00055")  # 100 tokens, as written to the cache in the US
    for seconds, tokens in (10, 5000), (1000, 60_000):
        monkeypatch.setattr("ledger.gateway.settlement.monotonic", iter([0, seconds]).__next__)
        before = range_of()[1]
        providers.next_call(fail_after=1)
        status_of(gateway, messages(stream=True, cap=60_000))
        assert tokens <= (range_of()[1] - before - counted) / Decimal("0.000022") <= min(tokens + 300, 60_000)


@pytest.mark.parametrize("twist", [{"cut_after": 2}, {"fail_after": 2}, {"proxy_status": 502}], ids=str)
def test_nothing_bounds_a_call_whose_hold_had_a_guess_in_it(start, providers, twist):
    gateway = start(20)
    providers.next_call(**twist)
    status_of(gateway, messages(stream=True, tools=[{"type": "web_search_20250305", "name": "web_search"}]))
    at_least, at_most = range_of()
    assert at_most is None and at_least + Decimal(cost_of()["reserved"]) == hold_of(gateway)


@pytest.mark.parametrize(
    "call",
    [messages(fallbacks="default"), chat(models=["gpt-5-mini"]), chat(model="openrouter/auto")],
    ids=["any fallback", "a list", "a router"],
)
def test_a_model_that_the_provider_chose_does_not_take_the_requests_price(start, providers, monkeypatch, call):
    monkeypatch.setitem(RATES, "openrouter/auto", RATES["gpt-5"])
    write(".runtab/settings.yaml", json.dumps({"prices": {"openrouter/auto": {"like": "gpt-5"}}}))
    gateway = start()
    providers.next_call(named="the-providers-choice")
    status_of(gateway, call)
    assert range_of() == (0, None) and Decimal(cost_of()["reserved"]) == hold_of(gateway)


def test_a_killed_gateway_leaves_a_range_from_nothing_to_its_hold(start, providers, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))
    runtab(f"cap set all --cost {LIMIT} --per month --reason test")
    gateway, _ = start(LIMIT), providers.next_call(stall_after=2)
    runtab("start other --cost 10")
    argv = [sys.executable, "-m", "tests.support.bare_gateway", providers.url]
    with subprocess.Popen(argv, stdout=subprocess.PIPE) as process:
        try:
            ask(int(process.stdout.readline()), messages(stream=True, cap=128_000)).getresponse().readline()
            (hold,) = stored_tree("r").holds.values()
        finally:
            process.kill()
    tree, later = stored_tree("r"), datetime.now(UTC) + timedelta(minutes=3)
    assert (tree.at_least, tree.at_most(later), tree.held(later)) == (0, hold.amount, 0)
    gateway.submit = Client(clock=lambda: later).submit
    assert [status_of(gateway, STREAM, run) for run in ("r", "other")] == [402, 402]
    assert LIMIT / 2 < providers.bill <= hold.amount <= LIMIT
