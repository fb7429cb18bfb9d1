import json
from decimal import Decimal

import pytest

from tests.support.commands import write
from tests.support.transcripts import HAIKU, answer, cost_state, priced, prompt, session, subagent, tool_result

LATER = "2026-12-01T23:00:00.000Z"
MILLION = 1_000_000


def test_the_lines_of_one_call_count_once_at_their_highest():
    lines = [answer("a", dollars=1, output_tokens=tokens) for tokens in (1, 200_000, 3)]
    assert priced(session(prompt(), *lines, answer("error", model="<synthetic>"))) == (2, [])


@pytest.mark.parametrize(
    ("model", "usage", "dollars"),
    [
        (HAIKU, {"cache_read_input_tokens": MILLION}, "0.1"),
        (HAIKU, {"cache_creation_input_tokens": MILLION}, "1.25"),
        (
            HAIKU,
            {"cache_creation_input_tokens": 2 * MILLION, "cache_creation": {"ephemeral_1h_input_tokens": MILLION}},
            "3.25",
        ),
        (HAIKU, {"server_tool_use": {"web_search_requests": 3}, "speed": None, "cache_creation": None}, "0.03"),
        ("claude-opus-5-6", {"input_tokens": MILLION, "output_tokens": MILLION}, "24"),
        ("claude-sonnet-5-6", {"input_tokens": 500_000, "output_tokens": 10_000}, "1.1"),
        ("claude-sonnet-5-6", {"cache_read_input_tokens": MILLION, "cache_creation_input_tokens": MILLION}, "2.6"),
        ("claude-opus-4-8", {"output_tokens": MILLION, "speed": "standard"}, "25"),
        ("claude-opus-4-8", {"output_tokens": MILLION, "speed": "fast"}, "50"),
        ("claude-opus-4-8[1m]", {"output_tokens": MILLION, "inference_geo": "us"}, "27.5"),
        ("claude-sonnet-4-5", {"input_tokens": 200_000}, "0.6"),
        ("claude-sonnet-4-5", {"input_tokens": 200_000, "cache_read_input_tokens": 10}, "1.200006"),
        (HAIKU, {"iterations": [{"type": "message", "input_tokens": 9, "output_tokens": 9}]}, "0"),
        (
            HAIKU,
            {
                "iterations": [
                    {"type": "advisor_message", "model": "claude-opus-4-8", "input_tokens": MILLION, "output_tokens": 0}
                ]
            },
            "5",
        ),
    ],
)
def test_what_a_call_costs(model, usage, dollars):
    assert priced(session(answer("a", model=model, **usage))) == (Decimal(dollars), [])


def test_a_fast_call_with_no_fast_price_is_not_counted_as_a_standard_one():
    _, (reason,) = priced(session(answer("a", model="claude-opus-5-6", input_tokens=9, speed="fast")))
    assert reason.startswith("no price for model claude-opus-5-6 fast")


def test_nested_unnamed_and_workflow_agents_all_count():
    subagent("child", answer("b", dollars=2), tool_result(status="completed", agentId="grandchild"))
    subagent("grandchild", answer("c", dollars=4))
    subagent("acompact-1", answer("d", dollars=8), answer("a", dollars=1))
    subagent("worker", answer("e", dollars=16), folder="workflows/wf1")
    write("transcripts/s/subagents/workflows/wf1/journal.jsonl", "not a transcript")
    launches = tool_result(status="async_launched", agentId="child"), tool_result(status="async_launched", runId="wf1")
    entry = session(answer("a", dollars=1), *launches)
    assert priced(entry) == priced(entry.parent) == (31, [])


def test_in_the_old_layout_only_the_sessions_own_agents_count():
    session(answer("b", dollars=2), path="transcripts/agent-1.jsonl")
    session(answer("c", dollars=4, session_id="other"), path="transcripts/agent-2.jsonl")
    assert priced(session(answer("a", dollars=1))) == (3, [])


def named_only_in_the_text():
    spawn = answer("b", content=[{"type": "tool_use", "id": "t", "name": "Agent", "input": {}}])
    subagent("child", spawn, prompt([{"type": "tool_result", "tool_use_id": "t", "content": "ok\nagentId: lost"}]))


@pytest.mark.parametrize(
    "evidence",
    [
        lambda: tool_result(status="async_launched", agentId="lost"),
        lambda: tool_result(status="async_launched", runId="lost"),
        lambda: {"type": "progress", "data": {"type": "agent_progress", "agentId": "lost"}},
        lambda: write("transcripts/s/subagents/agent-lost.meta.json", "{}") and None,
        named_only_in_the_text,
    ],
)
def test_a_missing_subagent_is_an_unknown_cost(evidence):
    floor, (reason,) = priced(session(answer("a", dollars=1), evidence() or prompt()))
    assert floor == 1 and "lost" in reason and "missing" in reason


def test_a_parents_tool_result_repairs_the_last_call_and_does_not_double_it():
    subagent("child", answer("b", dollars=1, output_tokens=1))
    result = tool_result(status="completed", agentId="child", usage={"input_tokens": MILLION, "output_tokens": 200_000})
    assert priced(session(result)) == (2, [])


@pytest.mark.parametrize(
    ("total", "dollars"),
    [
        (cost_state(1.5), "1.5"),
        (cost_state(0.5), 1),
        (cost_state(9, guessed=True), 1),
        (cost_state(1.0000000000000002), 1),
    ],
)
def test_the_agents_own_total_counts_if_it_is_higher_and_neither_a_guess_nor_noise(total, dollars):
    assert priced(session(answer("a", dollars=1), total, total)) == (Decimal(dollars), [])


def test_a_resumed_session_adds_its_new_calls_to_the_earlier_total():
    before = answer("a", dollars=1), cost_state(1.5), answer("b", dollars=2, at=LATER)
    subagent("new", answer("c", dollars=4, at=LATER.replace("00.000", "05.000")))
    assert priced(session(*before)) == (Decimal("7.5"), [])
    assert priced(session(*before, cost_state(7.75))) == (Decimal("7.75"), [])


@pytest.mark.parametrize("order", [1, -1])
def test_a_fork_and_its_parent_share_their_calls_and_their_totals(order):
    parent = session(answer("a", dollars=1), cost_state(1.5))
    copied = answer("a", dollars=1, session_id="fork") | {"requestSessionId": "s"}
    fork = session(copied, answer("b", dollars=2, session_id="fork"), cost_state(3.5), path="transcripts/fork.jsonl")
    assert priced(*[parent, fork][::order]) == (Decimal("3.5"), [])


def test_printed_output_is_complete_only_with_a_result_that_can_be_trusted():
    streamed = {"type": "assistant", "session_id": "s", "message": answer("a", dollars=1)["message"]}
    result = {"type": "result", "session_id": "s", "total_cost_usd": 1.25}
    assert priced(session(streamed, result)) == priced(write("out.json", json.dumps(result, indent=2))) == (1.25, [])
    for ending in ([], [result | {"is_error": True, "total_cost_usd": 0}]):
        assert "without a result" in priced(session(streamed, *ending))[1][0]
