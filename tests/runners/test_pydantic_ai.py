import asyncio
import threading
from decimal import Decimal

import pytest
from pydantic_ai import Agent
from pydantic_ai.messages import ModelResponse, ToolCallPart
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.test import TestModel as OfflineModel
from pydantic_ai.usage import RequestUsage

from ledger import Blocked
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


def test_the_ledger_is_never_used_on_the_event_loops_thread(ledger, monkeypatch):
    run, threads = ledger.start("r", cost=1), set()
    execute = ledger._client.execute
    monkeypatch.setattr(
        ledger._client, "execute", lambda command: threads.add(threading.get_ident()) or execute(command)
    )
    with pytest.raises(Blocked):
        asyncio.run(looping_agent(run).run("go"))
    assert threads and threading.get_ident() not in threads
