"""A limit holds before the money is spent. Each test compares the ledger with the mock's own bill."""

import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from decimal import Decimal

import anthropic
import openai
import pytest

from ledger import Ledger
from ledger.rules.budget.events import CheckDecided
from tests.support.commands import runtab
from tests.support.gateway import chat, gateway_before, gemini, messages, responses
from tests.support.providers import Providers
from tests.support.stored import stored_log

HELLO = [{"role": "user", "content": "hello"}]


@pytest.fixture
def ledger(sqlite_store):
    """On the real clock, as the server is."""
    with Ledger() as opened:
        yield opened


def checks(ledger, run):
    events = (line.record.data for line in stored_log().lines(run))
    return [event for event in events if isinstance(event, CheckDecided)]


def assert_settled(providers, *runs):
    costs = [run.status().cost for run in runs]
    assert all(cost.known and cost.held == 0 for cost in costs), costs
    assert sum(cost.counted for cost in costs) == providers.bill
    runtab("replay")


@pytest.mark.parametrize("trees", [1, 10])
def test_fifty_callers_use_nearly_all_of_a_limit_or_a_cap_and_no_more(ledger, gateway, providers, trees):
    if trees > 1:
        ledger.cap_set("all", cost=5, per="month", reason="a test")
    runs = [ledger.start(f"tree-{n}", cost=5) for n in range(trees)]
    keys = [gateway.key_for(f"tree-{n}") for n in range(trees)]
    call = messages("word " * 400, cap=128_000, stream=True)

    def loop(number):
        return gateway.call_until_refused(keys[number % trees], call).status, providers.bill

    with ThreadPoolExecutor(50) as pool:
        ends = set(pool.map(loop, range(50)))

    assert ends == {(402, providers.bill)}  # nobody was refused while another could still spend
    smallest_form = (len(providers.calls[0].body) * 8 + 1025 * 20) / Decimal(10**6)  # a token a byte, all cached
    assert Decimal("4.50") < 5 - smallest_form < providers.bill <= 5
    decisions = [check.decision for n in range(trees) for check in checks(ledger, f"tree-{n}")]
    assert (decisions.count("ALLOW"), decisions.count("BLOCK")) == (len(providers.calls), 50)
    assert_settled(providers, *runs)


def _messages(client, stream):
    if not stream:
        return client.messages.create(model="claude-opus-5-6", max_tokens=8000, messages=HELLO).content[0].text
    with client.messages.stream(model="claude-opus-5-6", max_tokens=128_000, messages=HELLO) as events:
        return events.get_final_text()


def _chat(client, stream):
    answer = client.chat.completions.create(model="gpt-5", messages=HELLO, stream=stream)
    if not stream:
        return answer.choices[0].message.content
    return "".join(chunk.choices[0].delta.content or "" for chunk in answer)  # as most programs read it


def _responses(client, stream):
    answer = client.responses.create(model="gpt-5", input="hello", stream=stream)
    return (list(answer)[-1].response if stream else answer).output_text


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(("sdk", "ask"), [(anthropic, _messages), (openai, _chat), (openai, _responses)])
def test_an_sdk_loops_until_it_is_stopped(ledger, gateway, providers, sdk, ask, stream):
    run, key, texts = ledger.start("night", cost="0.25"), gateway.key_for("night"), []
    providers.cached_tokens = 3
    if sdk is anthropic:
        client = anthropic.Anthropic(base_url=f"{gateway.url}/anthropic", api_key=key)
    else:
        client = openai.OpenAI(base_url=f"{gateway.url}/openai/v1", api_key=key)
    with client, pytest.raises(sdk.APIStatusError, match="runtab") as refused:
        for _ in range(100):
            texts.append(ask(client, stream))
    assert (refused.value.status_code, texts) == (402, ["finished"] * len(providers.calls))
    assert Decimal("0.22") < providers.bill <= Decimal("0.25")
    assert [check.decision for check in checks(ledger, "night")].count("BLOCK") == 1  # the SDK did not try again
    assert_settled(providers, run)


def test_embeddings_loop_until_they_are_stopped(ledger, gateway, providers):
    run = ledger.start("night", cost="0.01")
    client = openai.OpenAI(base_url=f"{gateway.url}/openai/v1", api_key=gateway.key_for("night"))
    with client, pytest.raises(openai.APIStatusError) as refused:
        for _ in range(100):
            client.embeddings.create(model="text-embedding-3-small", input=["word " * 1000] * 20)
    assert refused.value.status_code == 402
    assert Decimal("0.007") < providers.bill <= Decimal("0.01")
    assert_settled(providers, run)


@pytest.mark.parametrize("stream", [False, True])
def test_gemini_loops_until_it_is_stopped(ledger, gateway, providers, stream):
    run, providers.output_tokens = ledger.start("night", cost="0.25"), 10_000
    refused = gateway.call_until_refused(gateway.key_for("night"), gemini(cap=None, stream=stream))
    assert (refused.status, refused.json["error"]["code"]) == (402, 402)
    assert Decimal("0.22") < providers.bill <= Decimal("0.25")
    assert_settled(providers, run)


@pytest.mark.parametrize("api", [messages, chat, responses, gemini])
def test_a_model_that_writes_all_it_may_stays_under_the_limit(ledger, gateway, providers, api):
    run, providers.output_tokens = ledger.start("night", cost="0.50"), 10**6
    call = api(cap=128_000 if api is messages else None)
    assert gateway.call_until_refused(gateway.key_for("night"), call).status == 402
    assert Decimal("0.47") < providers.bill <= Decimal("0.50")
    assert_settled(providers, run)


def test_a_thinking_budget_is_lowered_with_the_cap(ledger, gateway, providers):
    run = ledger.start("night", cost="0.10")
    call = messages(cap=32_000, model="claude-sonnet-4-5", thinking={"type": "enabled", "budget_tokens": 31_999})
    assert gateway.call_until_refused(gateway.key_for("night"), call).status == 402  # the mock's refusal is a 400
    assert providers.calls and all(1025 <= call.cap < 32_000 for call in providers.calls)
    assert_settled(providers, run)


def test_a_review_goes_on_to_the_ceiling_of_the_grace(ledger, gateway, providers):
    run, providers.output_tokens = ledger.start("night", cost=1), 20_000
    work, review = gateway.key_for("night"), gateway.key_for("night", stage="verify")
    call = messages(cap=128_000)
    run.plan(tasks=1, criteria=1)
    assert gateway.call_until_refused(work, call).status == gateway.call(review, call).status == 402
    assert Decimal("0.97") < providers.bill <= 1

    run.progress(1)
    assert gateway.call(review, call).status == 200
    assert gateway.call(work, call).status == 402
    assert gateway.call_until_refused(review, call).status == 402
    assert Decimal("3.97") < providers.bill <= run.status().grace.ceilings.cost == 4
    assert_settled(providers, run)


def test_without_shortening_a_call_passes_whole_or_not_at_all(ledger, providers, sqlite_store):
    run, call = ledger.start("night", cost=3), messages(cap=128_000)
    with gateway_before(providers, sqlite_store, shorten=False) as gateway, ThreadPoolExecutor(5) as pool:
        key = gateway.key_for("night")
        ends = set(pool.map(lambda _: gateway.call_until_refused(key, call).status, range(5)))
    assert (ends, {call.cap for call in providers.calls}) == ({402}, {128_000})
    (hold,) = {check.held for check in checks(ledger, "night") if check.hold}
    assert Decimal("2.56") < hold < Decimal("2.85")  # all its output, and 10% more in case it is served in the US
    assert providers.bill - providers.calls[-1].cost + hold <= 3 < providers.bill + hold
    assert_settled(providers, run)


def test_holds_that_fill_the_budget_make_others_wait_and_refuse_nobody(ledger, gateway, providers):
    run, key, call = ledger.start("night", cost=5), gateway.key_for("night"), messages(cap=128_000, stream=True)
    slow = [providers.next_call(stall_after=1) for _ in range(2)]
    with ThreadPoolExecutor(8) as pool:
        answers = [pool.submit(gateway.call, key, call) for _ in range(8)]
        assert all(twist.stalled.wait(60) for twist in slow)
        assert run.status().cost.at_least + run.status().cost.held > Decimal("4.99")
        providers.resume_all()
    assert [answer.result().status for answer in answers] == [200] * 8
    assert [check.decision for check in checks(ledger, "night")] == ["ALLOW"] * 8
    assert min(call.cap for call in providers.calls) >= 16_000
    assert_settled(providers, run)


def test_calls_that_fail_leave_the_whole_budget(ledger, gateway, providers):
    run, key, call = ledger.start("night", cost=3), gateway.key_for("night"), messages(cap=128_000)
    for status in (400, 401, 404, 413, 429, 500, 529):
        providers.next_call(status=status)
        assert gateway.call(key, call).status == status
    assert (gateway.call(key, call).status, providers.calls[0].cap) == (200, 128_000)
    assert_settled(providers, run)


@pytest.mark.parametrize(
    "call", [*(api(model="house-model") for api in (messages, chat, responses, gemini)), messages(speed="ludicrous")]
)
def test_a_call_with_no_price_is_not_made(ledger, gateway, providers, call):
    run = ledger.start("night", cost=5)
    refused = gateway.call(gateway.key_for("night"), call)
    assert (refused.status, providers.requests) == (402, [])
    assert "price" in refused.json["error"]["message"]
    (recorded,) = checks(ledger, "night")
    assert (recorded.decision, [hit.rule_id for hit in recorded.hits]) == ("BLOCK", ["RUN-004"])
    assert_settled(providers, run)


def test_us_only_inference_costs_a_tenth_more_though_the_answer_does_not_say_so(ledger, gateway, providers):
    run = ledger.start("night", cost=5)
    answer = gateway.call(gateway.key_for("night"), messages(inference_geo="us"))
    assert answer.json["usage"].get("inference_geo") in (None, "not_available")
    assert run.status().used.cost == providers.bill * Decimal("1.1")


def test_a_long_prompt_is_held_at_the_long_context_rates(ledger, gateway, providers):
    run = ledger.start("night", cost=5)
    providers.input_tokens, providers.output_tokens = 210_000, 10**6
    call = messages("x" * 210_000, cap=64_000, model="claude-sonnet-4-5")
    assert gateway.call_until_refused(gateway.key_for("night"), call).status == 402
    holds = [check.held for check in checks(ledger, "night") if check.hold]
    assert holds and all(held >= call.cost for held, call in zip(holds, providers.calls, strict=True))
    assert providers.bill <= 5
    assert_settled(providers, run)


def test_no_call_is_made_while_its_hold_cannot_be_written(ledger, providers, sqlite_store, monkeypatch):
    run = ledger.start("night", cost=5)
    monkeypatch.setenv("RUNTAB_TIMEOUT", "1")
    with gateway_before(providers, sqlite_store) as gateway:
        key = gateway.key_for("night")
        with closing(sqlite3.connect(sqlite_store, isolation_level=None)) as other_writer:
            other_writer.execute("BEGIN IMMEDIATE")
            assert (gateway.call(key, messages()).status, providers.requests) == (503, [])
        assert gateway.call(key, messages()).status == 200
    assert_settled(providers, run)


@pytest.mark.parametrize("stream", [False, True])
def test_a_compatible_upstream_needs_only_its_url_and_prices(ledger, providers, sqlite_store, stream):
    run, prices = ledger.start("night", cost="0.25"), {"house-model": {"input": 7, "output": 11}}
    with (
        Providers() as house,
        gateway_before(providers, sqlite_store, urls={"openai": f"{house.url}/api/v4"}, prices=prices) as gateway,
    ):
        call = chat(model="house-model", cap=None, stream=stream)
        assert gateway.call_until_refused(gateway.key_for("night"), call).status == 402
    assert ({call.path for call in house.calls}, providers.requests) == ({"/api/v4/chat/completions"}, [])
    assert Decimal("0.22") < house.bill <= Decimal("0.25")
    assert_settled(house, run)
