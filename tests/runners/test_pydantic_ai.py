import asyncio
import json
import threading
from decimal import Decimal
from types import SimpleNamespace

import httpx2
import pytest
from pydantic_ai import Agent, ModelRetry
from pydantic_ai.capabilities import AbstractCapability, ModelFallback
from pydantic_ai.exceptions import FallbackExceptionGroup
from pydantic_ai.messages import ModelResponse, NativeToolCallPart, TextPart, ToolCallPart
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.test import TestModel as OfflineModel
from pydantic_ai.providers.anthropic import AnthropicProvider
from pydantic_ai.usage import RequestUsage

from ledger import Blocked, Ledger
from ledger.runners.pydantic_ai import Budget
from tests.support.commands import write
from tests.support.transcripts import HAIKU


def looping_agent(run):
    def respond(messages, info):
        usage = RequestUsage(input_tokens=1_200_000, cache_read_tokens=1_000_000, output_tokens=20_000)  # $0.40
        return ModelResponse([ToolCallPart("again", {})], usage=usage)

    def again() -> str:
        return "go on"

    return Agent(FunctionModel(respond, model_name=HAIKU), tools=[again], capabilities=[Budget(run, unit="triage")])


def test_a_looping_agent_is_stopped_before_the_request_that_it_cannot_afford(ledger):
    run = ledger.start("r", cost=1)
    with pytest.raises(Blocked, match="budget exhausted: cost") as stopped:
        looping_agent(run).run_sync("go")
    used = run.status().used
    assert (used.cost, used.steps, used.invocations, used.tokens) == (Decimal("1.20"), 3, 1, 3_660_000)
    assert stopped.value.decision.rules == ["AG-BUD-001"]


def test_an_agent_is_warned_once_and_then_stopped_at_a_cap_that_another_run_shares(ledger):
    ledger.cap_set("team", cost=10, per="month", reason="test")
    ledger.start("other").spend(cost=8)
    run = ledger.start("r")
    with pytest.warns(UserWarning, match="cap team") as warned, pytest.raises(Blocked) as stopped:
        looping_agent(run).run_sync("go")
    resets = "and it resets at 2027-01-01 00:00+00:00"
    assert str(stopped.value) == f"cap team is used up: $10.00 of $10.00, {resets}"
    assert [str(each.message) for each in warned] == [f"runtab: cap team is 80% used: $8.00 of $10.00, {resets}"]
    assert run.status().used.steps == 5


def test_a_model_without_a_price_is_an_unknown_cost(ledger):
    run = ledger.start("r")
    Agent(OfflineModel(), capabilities=[Budget(run)]).run_sync("go")
    assert "no price for model test" in run.status().cost.unknown[0].reason


def test_a_streamed_answer_is_recorded(ledger):
    write(".runtab/settings.yaml", "prices: {test: {input: 1000, output: 1000}}")
    run = ledger.start("r")

    async def stream():
        async with Agent(OfflineModel(), capabilities=[Budget(run)]).run_stream("go") as result:
            await result.get_output()
        return result.usage

    tokens = asyncio.run(stream()).total_tokens
    assert tokens and run.status().used.cost == Decimal(tokens) / 1000


def test_the_ledger_is_never_used_on_the_event_loops_thread(ledger, clock):
    ledger.start("r", cost=1)
    threads = set()
    run = Ledger(clock=lambda: threads.add(threading.get_ident()) or clock()).run("r")
    with pytest.raises(Blocked):
        asyncio.run(looping_agent(run).run("go"))
    assert threads and threading.get_ident() not in threads


def answering(text="ok", model=HAIKU, details=None, **usage):
    """By default for ten cents a request."""

    def respond(messages, info):
        used = RequestUsage(**(usage or {"input_tokens": 50_000, "output_tokens": 10_000}))
        return ModelResponse([TextPart(text)], usage=used, provider_details=details)

    return FunctionModel(respond, model_name=model)


@pytest.mark.parametrize(
    ("model", "tools", "known"),
    [
        (HAIKU, ["code_execution"], False),
        (HAIKU, ["code_execution", "web_fetch"], True),
        (HAIKU, ["tool_search"], True),
        ("gpt-5", ["code_execution"], False),
        ("gemini-2.5-flash", ["code_execution"], True),  # Google bills only its tokens
    ],
)
def test_a_tool_whose_fee_no_usage_shows_makes_the_cost_unknown(ledger, model, tools, known):
    def respond(messages, info):
        parts = [*map(NativeToolCallPart, tools), TextPart("ok")]
        return ModelResponse(parts, usage=RequestUsage(input_tokens=50_000, output_tokens=10_000))

    run = ledger.start("r")
    Agent(FunctionModel(respond, model_name=model), capabilities=[Budget(run)]).run_sync("go")
    assert run.status().cost.known == known and run.status().cost.at_least > 0


def streaming(events):
    """The real Anthropic model, on a stream that opens with ten cents of input and goes on with `events`."""
    usage = {"input_tokens": 100_000, "output_tokens": 0}
    message = {"id": "msg_1", "type": "message", "role": "assistant", "model": HAIKU, "content": [], "usage": usage}
    events = [{"type": "message_start", "message": message}, *events]
    body = "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)
    answer = httpx2.MockTransport(
        lambda _: httpx2.Response(200, text=body, headers={"content-type": "text/event-stream"})
    )
    client = httpx2.AsyncClient(transport=answer)
    return AnthropicModel(HAIKU, provider=AnthropicProvider(api_key="dummy", http_client=client))


TEXT = [
    {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": "a"}},
    *[{"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "b"}}] * 5,
]
END = [
    {"type": "content_block_stop", "index": 0},
    {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 2000}},
    {"type": "message_stop"},
]
FAILURE = [{"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}]


def consume(agent, each=lambda text: None):
    async def stream():
        async with agent.run_stream("go") as result:
            async for text in result.stream_text(debounce_by=None):
                each(text)

    asyncio.run(stream())


def cost(run):
    found = run.status().cost
    return found.known, found.at_least


def is_bad(response: ModelResponse) -> bool:
    return response.text == "bad"


def test_a_whole_stream_is_a_known_cost(ledger):
    run = ledger.start("r")
    consume(Agent(streaming(TEXT + END), capabilities=[Budget(run)]))
    assert cost(run) == (True, Decimal("0.11"))


@pytest.mark.parametrize("events", [TEXT + FAILURE, FAILURE], ids=["midway", "at once"])
def test_a_stream_that_fails_costs_at_least_its_input(ledger, events):
    run = ledger.start("r")
    with pytest.raises(Exception, match="Overloaded"):
        consume(Agent(streaming(events), capabilities=[Budget(run)]))
    assert cost(run) == (False, Decimal("0.10"))


def test_a_stream_whose_consumer_raises_costs_at_least_its_input(ledger):
    run = ledger.start("r")
    with pytest.raises(ZeroDivisionError):
        consume(Agent(streaming(TEXT + END), capabilities=[Budget(run)]), lambda text: 1 / 0)
    assert cost(run) == (False, Decimal("0.10"))


@pytest.mark.parametrize("by_capability", [False, True])
def test_a_stream_that_fell_back_is_recorded_beside_the_one_that_answered(ledger, by_capability):
    run, first, second = ledger.start("r"), streaming(FAILURE), streaming(TEXT + END)
    if by_capability:
        consume(Agent(first, capabilities=[Budget(run), ModelFallback(second)]))
    else:
        consume(Agent(FallbackModel(first, second), capabilities=[Budget(run)]))
    assert cost(run) == (False, Decimal("0.21"))


def test_a_request_that_is_cancelled_is_an_unknown_cost(ledger):
    run = ledger.start("r")

    async def cancel():
        async def respond(messages, info):
            task.cancel()
            await asyncio.Event().wait()

        task = asyncio.create_task(Agent(FunctionModel(respond), capabilities=[Budget(run)]).run("go"))
        await task

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(cancel())
    assert cost(run) == (False, 0)


@pytest.mark.parametrize("by_capability", [False, True])
def test_a_fallbacks_rejected_attempts_are_recorded_once(ledger, by_capability):
    run, models = ledger.start("r"), [answering("bad"), answering("bad"), answering()]
    if by_capability:
        agent = Agent(models[0], capabilities=[Budget(run), ModelFallback(*models[1:], fallback_on=is_bad)])
    else:
        agent = Agent(FallbackModel(*models, fallback_on=is_bad), capabilities=[Budget(run)])
    agent.run_sync("go")
    assert cost(run) == (True, Decimal("0.30"))


def test_attempts_are_recorded_when_every_one_is_rejected(ledger):
    run = ledger.start("r")
    model = FallbackModel(answering("bad"), answering("bad"), fallback_on=is_bad)
    with pytest.raises(FallbackExceptionGroup):
        Agent(model, capabilities=[Budget(run)]).run_sync("go")
    assert cost(run) == (True, Decimal("0.20"))


@pytest.mark.parametrize("order", [1, -1])
def test_an_answer_that_another_capability_retries_is_recorded(ledger, order):
    class Fussy(AbstractCapability):
        async def after_model_request(self, ctx, *, request_context, response):
            if ctx.run_step == 1:
                raise ModelRetry("again")
            return response

    run = ledger.start("r")
    Agent(answering(), capabilities=[Budget(run), Fussy()][::order]).run_sync("go")
    assert cost(run) == (True, Decimal("0.20"))


@pytest.mark.parametrize(
    ("model", "usage", "right"),
    [
        (HAIKU, {"input_tokens": 100_000, "cache_write_tokens": 100_000, "cache_write_1h_tokens": 100_000}, "0.20"),
        ("claude-sonnet-4-6", {"input_tokens": 1000, "output_tokens": 100, "web_searches": 20}, "0.2045"),
        ("gpt-audio", {"input_tokens": 10_000, "input_audio_tokens": 10_000}, "0.32"),
        ("gemini-2.5-flash-image", {"output_tokens": 10_000, "output_image_tokens": 10_000}, "0.30"),
        (HAIKU, {"input_tokens": 1000, "cost": Decimal("0.5")}, "0.5"),
        ("a-private-model", {"input_tokens": 1000, "cost": Decimal("0.5")}, "0.5"),
    ],
)
def test_the_cost_is_never_less_than_the_librarys(ledger, model, usage, right):
    run = ledger.start("r")
    result = Agent(answering(model=model, **usage), capabilities=[Budget(run)]).run_sync("go")
    assert cost(run) == (True, Decimal(right)) == (True, result.usage.cost)


def test_a_tier_without_a_price_is_unknown(ledger):
    run = ledger.start("r")
    Agent(answering(details={"service_tier": "platinum"}), capabilities=[Budget(run)]).run_sync("go")
    assert cost(run) == (False, Decimal("0.10"))


def test_a_discount_comes_off_the_librarys_cost_too(ledger):
    write(".runtab/settings.yaml", "discounts: {anthropic: 20}")
    run = ledger.start("r")
    Agent(answering(), capabilities=[Budget(run)]).run_sync("go")
    assert cost(run) == (True, Decimal("0.08"))


@pytest.mark.parametrize("left", [{}, {"_usage_responses": []}, {"_usage_attempts": []}])
def test_a_release_that_hides_its_billed_attempts_makes_the_cost_unknown(ledger, left):
    run, answer = ledger.start("r"), ModelResponse([], usage=RequestUsage(input_tokens=1_000_000), model_name=HAIKU)
    request = SimpleNamespace(model=OfflineModel(), **left)

    async def handler(_):
        return answer

    assert asyncio.run(Budget(run).wrap_model_request(None, request_context=request, handler=handler)) is answer
    assert (run.status().cost.known, run.status().cost.at_least) == (False, 1)


@pytest.mark.parametrize(
    ("model", "name", "url", "right"),
    [
        ("gpt-oss-120b", "cerebras", "https://api.cerebras.ai/v1", (True, Decimal("0.035"))),
        ("gpt-oss-120b", "openai", "https://api.cerebras.ai/v1", (True, Decimal("0.035"))),
        ("gpt-oss-120b", "cerebras", None, (True, Decimal("0.035"))),
        ("gpt-oss-120b", "openai", "https://llm.example.com/v1", (False, Decimal("0.0039"))),
        ("gpt-5-nano", "azure", None, (False, Decimal("0.0055"))),  # it may be only a deployment's name
        (HAIKU, "anthropic", "https://llm.example.com", (True, Decimal("0.10"))),
        ("gemini-2.5-pro", "google-cloud", "https://aiplatform.googleapis.com/", (True, Decimal("0.125"))),
    ],
)
def test_the_price_is_that_of_the_host(ledger, model, name, url, right):
    def respond(messages, info):
        said = {"provider_name": name, "provider_url": url, "provider_response_id": "resp_1"}
        return ModelResponse([TextPart("ok")], usage=RequestUsage(input_tokens=100_000), **said)

    run = ledger.start("r")
    Agent(FunctionModel(respond, model_name=model), capabilities=[Budget(run)]).run_sync("go")
    assert cost(run) == right
