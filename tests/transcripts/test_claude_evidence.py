"""Spending that a Claude Code transcript proves but does not count in the usual way."""

from datetime import UTC, datetime
from decimal import Decimal

import pytest

from ledger.metering.scan import scan
from tests.support.commands import runtab
from tests.support.transcripts import answer, cost_state, grow, priced, prompt, session, subagent, tool_result

MILLION = 1_000_000
TEXT = [{"type": "text", "text": "word " * 1600}]  # at least 1,000 tokens, or half a cent


def minute(number):
    return f"2026-12-01T22:{number:02}:00.000Z"


def said(call_id, at, **more):
    line = answer(call_id, at=minute(at), **more)
    line["message"]["stop_reason"] = "end_turn"
    return line


def total(dollars, began):
    return cost_state(dollars) | {"startTime": datetime.fromisoformat(minute(began)).timestamp() * 1000}


def compaction(at):
    boundary = {"type": "system", "subtype": "compact_boundary", "uuid": f"c{at}", "timestamp": minute(at)}
    return boundary, prompt() | {"isCompactSummary": True, "timestamp": minute(at)}


def test_calls_that_share_an_id_each_count_once_as_the_file_grows():
    runtab("start r")
    for at, so_far in [(1, 1), (2, 3), (3, 6)]:
        path = grow(prompt(), answer("relay", dollars=at, at=minute(at)), said("relay", at, dollars=at))
        runtab("read r --transcript", path)
        assert Decimal(runtab("status r --json").json["used"]["cost"]) == so_far
    assert next(iter(scan([path]).sessions[0].calls)) == "relay"


def test_calls_that_share_an_id_are_told_from_their_copies():
    calls = [said("relay", at, dollars=at) for at in (1, 2, 3)]
    subagent("own", said("relay", 4, dollars=4))
    subagent("copy", *calls[1:])
    session(said("relay", 5, dollars=5, session_id="t"), path="transcripts/t.jsonl")
    assert priced(session(*calls, *calls).parent) == (15, [])


def test_sessions_that_share_an_id_are_told_apart_when_read_one_by_one():
    runtab("start r")
    for name, times, so_far in [("s", (1, 2), 3), ("t", (3, 4), 10), ("t", (3, 4, 5), 15)]:
        calls = [said("relay", at, dollars=at, session_id=name) for at in times]
        runtab("read r --transcript", session(*calls, path=f"transcripts/{name}.jsonl"))
        assert Decimal(runtab("status r --json").json["used"]["cost"]) == so_far


def test_a_prompt_that_grows_within_one_request_is_one_call():
    first, last = (answer("a", dollars=n, at=minute(n)) | {"requestId": "r"} for n in (1, 2))
    assert priced(session(first, tool_result(), last)) == (2, [])


@pytest.mark.parametrize(
    "block",
    [*TEXT, {"type": "thinking", "thinking": "word " * 1600}, {"name": "Edit", "input": {"a": ["word " * 1600]}}],
)
def test_text_disproves_a_count_and_sets_a_floor(block):
    line = answer("a", dollars=1, output_tokens=1, content=[block])
    floor, (reason,) = priced(session(line, line))
    assert floor == Decimal("1.005") and "too long" in reason


@pytest.mark.parametrize(
    "block",
    [
        {"type": "thinking", "thinking": "", "signature": "abc" * 3000},
        {"type": "text", "text": " " * 4000 + "=" * 4000},
        {"type": "tool_use", "name": "ExitPlanMode", "input": {"plan": "word " * 1600}},
    ],
)
def test_what_took_few_tokens_or_none_disproves_nothing(block):
    assert priced(session(answer("a", dollars=1, content=[block]))) == (1, [])


@pytest.mark.parametrize(
    "proof",
    [
        cost_state(1.01),
        tool_result(agentId="child", usage={"input_tokens": MILLION, "output_tokens": 2000}),
        answer("a", dollars=1, output_tokens=2000),
    ],
)
def test_a_total_a_report_or_a_later_line_clears_a_placeholder(proof):
    subagent("child", answer("a", dollars=1, output_tokens=1, content=TEXT))
    assert priced(session(prompt()))[1]
    assert priced(grow(proof)) == (Decimal("1.01"), [])


def test_an_answer_that_is_still_arriving_is_no_gap_until_the_next_begins():
    now = f"{datetime.now(UTC):%FT%T}.000Z"
    assert priced(session(answer("a", dollars=1, at=now, content=TEXT))) == (1, [])
    assert priced(grow(answer("b", at=now)))[1]


def test_a_total_clears_only_the_compactions_before_it():
    assert priced(session(said("a", 1, dollars=1), *compaction(2))) == (
        1,
        ["s.jsonl: no call is logged for 1 of its compactions"],
    )
    assert priced(grow(cost_state(1.5))) == (1.5, [])
    assert "1 of its compactions" in priced(grow(*compaction(3)))[1][0]


def test_a_compaction_with_a_file_of_its_own_is_no_gap():
    subagent("acompact-1", said("b", 2, dollars=2))
    assert priced(session(said("a", 1, dollars=1), *compaction(3))) == (3, [])
    assert priced(grow(said("c", 4), *compaction(5)))[1]


def test_a_compaction_among_the_iterations_counts_at_the_speed_of_its_call():
    steps = [{"type": "compaction", "input_tokens": MILLION, "output_tokens": 0}]
    line = said("a", 1, model="claude-opus-4-8", speed="fast", iterations=steps)
    assert priced(session(line, line, *compaction(2))) == (10, [])


@pytest.mark.parametrize(
    "usage",
    [
        {"speed": "novel"},
        {"service_tier": "novel"},
        {"inference_geo": "novel"},
        {"server_tool_use": {"novel_requests": 1}},
        {"iterations": [{"type": "novel", "input_tokens": 9, "output_tokens": 9}]},
    ],
)
def test_what_is_not_recognised_is_neither_standard_nor_free(usage):
    _, (reason,) = priced(session(answer("a", dollars=1, **usage)))
    assert "novel" in reason


def test_a_fetch_or_an_unused_tool_costs_nothing():
    tools = {"web_fetch_requests": 3, "novel_requests": 0}
    assert priced(session(answer("a", dollars=1, server_tool_use=tools))) == (1, [])


@pytest.mark.parametrize(
    ("totals", "dollars"),
    [
        ([cost_state(n) for n in (2, 6, 1, 3, 5)], 11),
        ([total(2, began=0), total(3, began=1)], 5),
        ([total(2, began=0), total(1, began=1), total(3, began=0)], 4),
        ([{"type": "result", "session_id": name, "total_cost_usd": n} for name, n in [("s", 2), ("t", 3)]], 5),
    ],
)
def test_totals_that_began_again_add_up(totals, dollars):
    assert priced(session(said("a", 2, dollars=1), *totals)) == (dollars, [])


def test_a_total_does_not_cover_what_was_spent_before_a_kill():
    killed, resumed = said("a", 1, dollars=4), [said("b", 5, dollars=1), total(1.5, began=4)]
    assert priced(session(killed, *resumed)) == (5.5, [])
    assert priced(session(killed, *compaction(2), *resumed))[1]


def test_a_total_that_carries_on_past_a_killed_process_does_not_cover_it():
    def exit_at(dollars):
        return total(dollars, began=0) | {"modelUsage": {"m": {"inputTokens": int(dollars * MILLION)}}}

    first, resumed = [said("a", 1, dollars=1), exit_at(1.5)], prompt() | {"timestamp": minute(2)}
    rest = said("b", 3, dollars=4), said("c", 5, dollars=2)
    assert priced(session(*first, resumed, *rest, exit_at(3.75))) == (7.75, [])
    assert priced(session(*first, resumed, *rest, exit_at(7.75))) == (7.75, [])
    assert priced(session(*first, resumed, *compaction(2), *rest, exit_at(3.75)))[1]


def test_short_remarks_with_no_count_are_a_gap_once_they_add_up():
    remarks = [answer(f"r{n}", content=[{"type": "text", "text": "word " * 160}]) for n in range(6)]
    assert priced(session(answer("a", output_tokens=10_000), *remarks[:4])) == (Decimal("0.05"), [])
    floor, (reason,) = priced(grow(*remarks[4:]))
    assert floor == Decimal("0.053") and "6 of its answers" in reason


def test_a_session_names_its_agent_its_first_folder_and_its_file():
    path = session(prompt() | {"cwd": "/app"}, answer("a") | {"cwd": "/app/src"})
    (found,) = scan([path]).sessions
    assert (found.agent, found.project, found.path) == ("claude-code", "/app", str(path))
