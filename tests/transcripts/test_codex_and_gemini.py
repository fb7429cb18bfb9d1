from datetime import datetime
from decimal import Decimal
from pathlib import Path

import pytest

from ledger.metering.scan import scan
from tests.support.commands import write
from tests.support.needs import shared
from tests.support.other_agents import HEADER, UNIT, count, line, message, rollout, usage
from tests.support.transcripts import WHEN, priced, session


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


def tier(name):
    return line("event_msg", type="thread_settings_applied", thread_settings={"service_tier": name})


@pytest.mark.parametrize("standard", [None, "default", "auto"])
def test_a_codex_tier_with_no_price_is_unknown_until_the_standard_one_returns(standard):
    floor, (reason,) = priced(rollout("t", tier("warp"), count(1, 1), tier(standard), count(1, 2)))
    assert floor >= UNIT and "gpt-5.4 warp" in reason


def test_a_codex_usage_record_names_the_model_that_answered():
    record = line("token_usage_record", response_id="r1", model="gpt-5.5", usage=usage(1))
    assert priced(rollout("t", record, count(1, 1))) == (2 * UNIT, [])


def search(search_id, action="search", status="completed"):
    return line("response_item", type="web_search_call", id=search_id, status=status, action={"type": action})


A_SEARCH = Decimal("0.01")


def test_codex_pays_for_searches_even_after_its_last_count():
    free = search("b", "open_page"), search("c", "find_in_page"), search("d", status="failed")
    assert priced(rollout("t", search("a"), *free, count(1, 1), search("e"))) == (UNIT + 2 * A_SEARCH, [])


def test_a_codex_fork_does_not_pay_for_copied_searches():
    history = search(None), count(1, 1), search("a")
    rollout("t", *history)
    assert priced(rollout("fork", *history, search("b"), count(1, 2), forked_from_id="t")) == (UNIT + A_SEARCH, [])


ANSWER, END = line("response_item", type="message", role="assistant"), line("event_msg", type="task_complete")


@pytest.mark.parametrize(
    ("more", "why"),
    [
        ([line("response_item", type="image_generation_call")], "1 image_generation_call(s)"),
        ([ANSWER, END], "no token counts"),
        ([count(1, 2) | {"type": "new"}], "unreadable"),
        ([line("event_msg", **count(1, 2)["payload"] | {"type": "new"})], "unreadable"),
        ([line("new", usage=usage(1))], "unreadable"),
    ],
)
def test_codex_spending_with_no_figure_is_unknown(more, why):
    floor, (reason,) = priced(rollout("t", ANSWER, count(1, 1), END, *more))
    assert floor == UNIT and why in reason


def test_a_codex_turn_that_is_under_way_is_known():
    assert priced(rollout("t", count(1, 1), END, line("response_item", type="function_call"))) == (UNIT, [])


@pytest.mark.parametrize(("thread", "parent"), [("", None), ("t", "t")])
def test_a_codex_thread_is_not_its_own_parent(thread, parent):
    floor, gaps = priced(rollout(thread, count(1, 1), forked_from_id=parent))
    assert floor == UNIT and gaps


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


def tool(name, status):
    return {"id": name, "name": name, "status": status}


@pytest.mark.parametrize(
    ("change", "known"),
    [
        ({}, True),
        ({"content": "I will look."}, False),
        ({"thoughts": [{"subject": "Looking"}]}, False),
        ({"toolCalls": [tool("ls", "success")]}, False),
        ({"tokens": {"input": 0, "output": 0}}, False),
    ],
)
def test_only_an_empty_note_of_a_cancelled_gemini_tool_is_not_a_call(change, known):
    note = message("b", tokens=None, content="", toolCalls=[tool("google_web_search", "cancelled")])
    floor, gaps = priced(chat(HEADER, message("a"), note | change))
    assert (floor, not gaps) == (A_MESSAGE, known)


def test_a_gemini_web_tool_makes_a_call_that_the_chat_leaves_out():
    asked = message("a", toolCalls=[tool("google_web_search", "success"), tool("web_fetch", "success")])
    floor, (reason,) = priced(chat(HEADER, asked, asked))
    assert floor == A_MESSAGE and "2 web search(es) or fetch(es)" in reason


def test_a_session_names_its_agent_project_and_file():
    files = [rollout("t", count(1, 1), cwd="/app"), chat(HEADER, message("a"))]
    write(".project_root", "/site\n")
    found = [(each.agent, each.project, each.path) for each in scan(files).sessions]
    assert found == [("codex", "/app", str(files[0])), ("gemini", "/site", str(files[1]))]


def test_a_gap_has_the_models_and_times_of_its_own_session():
    times = "2026-12-01T10:00:00Z", "2026-12-02T01:00:00+02:00"
    codex = rollout("t", count(1, 1, at=times[0]), count(1, 2, at=times[1]), line("compacted"))
    found = scan([codex, chat(HEADER, message("a")), Path("missing.jsonl")])
    assert len(found.gaps) == 2
    assert found.extents == {found.gaps[0]: (("gpt-5.4",), *map(datetime.fromisoformat, times))}


def test_gaps_that_read_alike_stay_apart_and_are_stored_with_the_extent_of_both():
    for name in "ab":
        chat(HEADER, message(name, model=name), message(f"{name}?", tokens=None), name=f"{name}/session-1.jsonl")
    found = scan([Path("chats")])
    assert [found.extents[gap].models for gap in found.gaps] == [("a",), ("b",)]
    assert [extent.models for extent in found.extents_to_store(found.gaps).values()] == [("a", "b")]


def test_a_gap_that_two_sessions_share_belongs_to_both():
    for name in "ab":
        chat(HEADER, message(name), message("c", tokens=None), name=f"{name}/session-1.jsonl")
    found = scan([Path("chats")])
    assert [len(found.owners[gap]) for gap in found.gaps] == [2]


@pytest.mark.parametrize(
    ("case", "right"),
    [
        ("codex-compressed", "1.19"),
        ("codex-ultrafast", "0.90"),
        ("codex-web-search", "1.00"),
        ("gemini-cancelled-tool", "0.008"),
    ],
)
def test_a_reported_case_has_its_right_cost(case, right):
    assert priced(shared(f"cases/costs/{case}")) == (Decimal(right), [])


def test_bytes_that_are_not_text_are_damage_even_in_a_field_that_is_not_read():
    path = chat(HEADER, message("a"), message("b", note="here"))
    path.write_bytes(path.read_bytes().replace(b"here", b"\xff"))
    assert priced(path) == (A_MESSAGE, ["session-1.jsonl: line 3 is cut or unreadable"])


def record(response_id, units):
    return line("token_usage_record", response_id=response_id, usage=usage(units))


def test_codex_repeats_its_last_usage_after_an_answer_that_hit_its_cap():
    assert priced(rollout("t", record("a", 2), count(2, 2), record("b", 1), count(2, 3))) == (3 * UNIT, [])


def test_a_codex_compaction_that_names_its_counted_call_is_no_gap():
    compacted = line("compacted", compaction_response_id="b")
    assert priced(rollout("t", record("a", 2), count(2, 2), record("b", 1), count(1, 3), compacted)) == (3 * UNIT, [])
