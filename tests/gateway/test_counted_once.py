"""What the gateway has settled is not counted again from a transcript or from an agent's own figures."""

from datetime import UTC, datetime
from decimal import Decimal

import pytest
from pydantic_ai import Agent
from pydantic_ai.messages import ModelResponse, TextPart
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.usage import RequestUsage

from ledger import Ledger
from ledger.rules.budget.commands import GATEWAY
from ledger.runners.pydantic_ai import Budget
from tests.runners.test_codex_and_gemini import PRO, codex_output, cost, stats
from tests.support.commands import runtab, spawn, write
from tests.support.other_agents import HEADER, UNIT, count, line, message, rollout
from tests.support.transcripts import HAIKU, answer, cost_state, grow, session
from tests.transcripts.test_claude_evidence import compaction

FLASH = "gemini-2.5-flash"
A_MESSAGE = Decimal("0.003")
SEARCH = line("response_item", type="web_search_call", id="ws")


@pytest.fixture(autouse=True)
def run(monkeypatch):
    for name in ("CODEX_HOME", "GEMINI_CLI_HOME"):
        monkeypatch.delenv(name, raising=False)
    return Ledger().start("job")


@pytest.fixture
def settle(run):
    def settle(call_id, model, tokens, session=None, hold=None, **more):
        hold = hold or run.check(runner=GATEWAY, hold=True, estimate_cost=1).hold
        run.spend(hold=hold, call_id=call_id, session=session, model=model, input_tokens=tokens, **more)

    return settle


def read(path):
    runtab("read job --transcript", path)
    runtab("replay")
    return cost()


def test_each_settled_call_stands_for_one_call_of_its_own_codex_thread(run, settle):
    settle("resp_1", "gpt-5.4", 100_000, "t")
    settle("resp_2", "gpt-5.4", 100_000, "another")
    path = rollout("t", count(1, 1))
    assert read(path) == read(path) == (True, 2 * UNIT)
    assert read(grow(count(1, 2), path=path)) == (True, 3 * UNIT)
    assert run.status().used.tokens == 300_000


def test_a_call_from_before_the_gateway_takes_no_later_call_for_its_pair(settle):
    read(path := rollout("t", count(1, 1)))
    settle("resp_1", "gpt-5.4", 100_000, "t")
    assert read(path) == read(grow(count(1, 2), path=path)) == (True, 2 * UNIT)


def test_two_gemini_chats_do_not_share_a_settled_call(settle):
    settle("g1", FLASH, 10_000)
    settle("msg", HAIKU, 10_000)
    assert read(session(HEADER, message("a"), path="a/session-1.jsonl")) == (True, A_MESSAGE + Decimal("0.01"))
    other = session(HEADER | {"sessionId": "h"}, message("b"), path="b/session-2.jsonl")
    assert read(other) == (True, 2 * A_MESSAGE + Decimal("0.01"))


@pytest.mark.parametrize("searches", [0, 1])
def test_a_search_that_is_logged_while_its_answer_streams_is_counted_once(run, settle, searches):
    hold = run.check(runner=GATEWAY, hold=True, estimate_cost=1).hold
    read(path := rollout("t", SEARCH))
    settle("resp_1", "gpt-5.4", 100_000, "t", hold, web_searches=searches)
    assert read(grow(count(1, 1), path=path)) == (True, UNIT + Decimal("0.01"))


def test_a_file_search_is_counted_once_with_the_answer_that_made_it(settle):
    search, fee = line("response_item", type="file_search_call"), Decimal("0.0025")
    settle("resp_1", "gpt-5.4", 100_000, "t", detail={"storage_searches": 1})
    path = rollout("t", search, count(1, 1))
    assert read(path) == read(path) == (True, UNIT + fee)
    assert read(grow(search, search, path=path)) == (False, UNIT + fee)
    assert read(grow(count(1, 2), path=path)) == (True, 2 * UNIT + 3 * fee)


@pytest.mark.parametrize(("settled", "known"), [("a", False), ("c", False), ("ac", True)])
def test_a_compaction_is_covered_by_a_further_call_of_a_session_that_went_through_the_gateway(settle, settled, known):
    for call_id in settled:
        settle(call_id, HAIKU, 1_000_000, "s")
        settle(f"resp_{call_id}", "gpt-5.4", {"a": 100_000, "c": 200_000}[call_id], "t")
    read(session(answer("a", dollars=1), *compaction(2)))
    read(rollout("t", count(1, 1), line("compacted")))
    assert len(runtab("status job --json").json["cost"]["unknown"]) == (0 if known else 2)


@pytest.mark.parametrize(("call_id", "known"), [("a", True), ("another", False)])
def test_a_placeholder_count_is_covered_by_its_own_call(settle, call_id, known):
    text = {"type": "text", "text": "many words " * 2000}
    path = session(answer("a", dollars=1, output_tokens=1, content=[text]))
    settle(call_id, HAIKU, 1_000_000, "s", output_tokens=10_000)
    assert (read(path) == (True, Decimal("1.05"))) if known else not read(path)[0]


def test_geminis_web_search_is_covered_by_a_further_call(settle):
    path = session(HEADER, message("a", toolCalls=[{"id": "s", "name": "google_web_search", "status": "success"}]))
    settle("g1", FLASH, 10_000)
    assert read(path) == (False, A_MESSAGE)
    settle("g2", FLASH, 20_000)
    assert read(path) == (True, 3 * A_MESSAGE)


@pytest.mark.parametrize("total", [3, 5])
def test_claudes_own_total_adds_only_its_excess(settle, total):
    settle("a", HAIKU, 1_000_000, "s")
    settle("side", HAIKU, 2_000_000, "s")
    assert read(session(answer("a", dollars=1), cost_state(total))) == (True, total)


@pytest.mark.parametrize("model", [HAIKU, "qwen3-coder"])
def test_a_free_call_is_raised_neither_by_its_transcript_nor_by_the_agents_total(run, settle, model):
    settle("a", model, 1_000_000, "s", provider="free")
    hold = run.check(runner=GATEWAY, hold=True, estimate_cost=0).hold
    assert read(path := session(*(answer(name, dollars=1, model=model) for name in "ab"))) == (True, 0)
    settle("b", model, 1_000_000, "s", hold, provider="free")
    assert read(grow(cost_state(6, guessed=model != HAIKU), path=path)) == (True, 0)


def test_a_call_that_goes_around_a_free_upstream_has_its_price(settle):
    settle("a", HAIKU, 1_000_000, "s", provider="free")
    assert read(session(answer("a", dollars=1), answer("b", dollars=2))) == (True, 2)


@pytest.mark.parametrize("model", [HAIKU, "qwen3-coder"])
def test_a_call_that_its_transcript_shows_first_is_on_the_gateways_bill(run, settle, model):
    hold = run.check(runner=GATEWAY, hold=True, estimate_cost=2).hold
    read(path := session(answer("a", dollars=1, model=model, at=datetime.now(UTC).isoformat())))
    settle("a", model, 1_000_000, "s", hold, provider="openrouter", cost="1.25")
    assert read(path) == (True, Decimal("1.25"))
    assert "openrouter,1.25," in runtab("report --by provider --format csv").out


@pytest.mark.parametrize(
    ("words", "output", "settled", "expected"),
    [
        ("gemini -o json", stats(PRO, 100_000, 1), f"--model {PRO}", (True, "0.2")),
        ("gemini -o json", stats(PRO, 150_000, 2), f"--model {PRO}", (True, "0.3")),
        ("codex exec --json", codex_output(1), "--model gpt-5.4 --session t", (True, "0.25")),
        ("codex exec --json -m gpt-5.4", codex_output(2), "--model gpt-5.4 --session t", (False, "0.5")),
    ],
    ids=["gemini", "gemini has more", "codex", "codex has more"],
)
def test_printed_stats_add_only_their_excess(run, words, output, settled, expected):
    hold = run.check(runner=GATEWAY, hold=True, estimate_cost=1).hold
    write("output", output)
    script = f"#!/bin/sh\nruntab spend --hold {hold} --call-id r --input-tokens 100000 {settled} >&2\ncat output"
    write(words.split()[0], script).chmod(0o755)
    spawn(f"exec job -- ./{words}")
    assert cost() == (expected[0], Decimal(expected[1]))


def test_pydantic_ais_budget_adds_nothing_to_a_settled_call_even_if_ids_repeat(run, settle):
    through = [True, True, False]

    def respond(messages, info):
        if through.pop(0):
            settle("msg", HAIKU, 1_000_000)
        return ModelResponse([TextPart("done")], usage=RequestUsage(input_tokens=1_000_000), provider_response_id="msg")

    agent = Agent(FunctionModel(respond, model_name=HAIKU), capabilities=[Budget(run)])
    for dollars in (1, 2, 3):
        agent.run_sync("go")
        assert cost() == (True, dollars)
