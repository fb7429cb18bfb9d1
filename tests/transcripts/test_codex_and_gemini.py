from decimal import Decimal

import pytest

from tests.support.other_agents import HEADER, count, line, message, usage
from tests.support.transcripts import WHEN, priced, session

UNIT = Decimal("0.25")  # 100,000 input tokens of gpt-5.4


def rollout(thread, *lines, day="01", **meta):
    path = f"codex/sessions/2026/12/{day}/rollout-{thread}.jsonl"
    return session(line("session_meta", id=thread, **meta), line("turn_context", model="gpt-5.4"), *lines, path=path)


def test_codex_repeats_an_event_without_making_a_call():
    empty = line("event_msg", type="token_count", info=None)
    assert priced(rollout("t", empty, count(1, 1), count(1, 1), count(2, 1), count(1, 2))) == (2 * UNIT, [])


def test_a_codex_usage_record_and_its_count_are_one_call():
    record = line("token_usage_record", response_id="r1", thread_id="t", usage=usage(1))
    assert priced(rollout("t", record, count(1, 1))) == (UNIT, [])


def test_codex_priority_service_costs_more():
    fast = line("event_msg", type="thread_settings_applied", thread_settings={"service_tier": "priority"})
    assert priced(rollout("t", fast, count(1, 1))) == (2 * UNIT, [])


def test_a_codex_fork_does_not_pay_for_its_copied_history():
    fork = rollout("fork", count(1, 1, at=WHEN), count(2, 3), forked_from_id="t", day="02")
    floor, (reason,) = priced(fork)
    assert floor == 2 * UNIT and "parent's file is missing" in reason
    rollout("t", count(1, 1))
    assert (priced(fork), priced("codex")) == ((2 * UNIT, []), (3 * UNIT, []))


def test_codex_subagents_count_even_with_equal_counts_and_a_missing_one_is_unknown():
    parent = rollout("t", count(2, 2), line("event_msg", type="collab_agent_spawn_end", new_thread_id="a"))
    assert "subagent a is missing" in priced(parent)[1][0]
    for child in "ab":
        rollout(child, count(1, 1), day="02", source={"subagent": {"thread_spawn": {"parent_thread_id": "t"}}})
    assert priced(parent) == (4 * UNIT, [])


@pytest.mark.parametrize(("more", "why"), [(line("compacted"), "compaction"), (count(1, 5), "no line for")])
def test_spending_that_codex_did_not_write_down_is_unknown(more, why):
    assert why in priced(rollout("t", count(1, 1), more))[1][0]


A_MESSAGE = Decimal("0.003")


def chat(*lines, name="session-1.jsonl"):
    return session(*lines, path=f"chats/{name}")


def test_a_gemini_rewind_refunds_nothing():
    lines = message("a", tokens=None), message("a"), message("a"), {"$rewindTo": "a"}, {"$set": {"messages": []}}
    assert priced(chat(HEADER, *lines, message("b"))) == (2 * A_MESSAGE, [])


def test_gemini_bills_thoughts_as_output_and_cached_input_apart():
    tokens = {"input": 20_000, "cached": 10_000, "output": 400, "thoughts": 600}
    assert priced(chat(HEADER, message("a", tokens=tokens))) == (Decimal("0.0058"), [])


def test_an_older_gemini_session_is_one_document():
    assert priced(chat(HEADER | {"messages": [message("a"), message("b")]}, name="session-1.json")) == (
        2 * A_MESSAGE,
        [],
    )


def test_a_gemini_answer_without_counts_or_a_missing_subagent_is_unknown():
    assert "no token counts" in priced(chat(HEADER, message("a", tokens=None)))[1][0]
    parent = chat(HEADER, message("a", toolCalls=[{"agentId": "child"}]))
    assert "subagent child is missing" in priced(parent)[1][0]
    chat(HEADER | {"sessionId": "child", "kind": "subagent"}, message("b"), name="g/child.jsonl")
    assert priced(parent) == (2 * A_MESSAGE, [])
