"""An answer costs the same whether it is recorded or an agent has logged it."""

from decimal import Decimal

import pytest

from tests.support.transcripts import HAIKU, WHEN, grow, session

TURN = {"type": "message", "input_tokens": 50_000, "output_tokens": 10_000}  # ten cents
ADVICE = TURN | {"type": "advisor_message", "model": "claude-opus-4-8"}


def used(*tools):
    return [{"type": "server_tool_use", "id": name, "name": name, "input": {}} for name in tools]


# The usage, the blocks, the least that it costs, and whether that is all.
ANSWERS = {
    "plain": ({}, [], "0.10", True),
    "code execution": ({}, used("bash_code_execution"), "0.10", False),
    "code execution, counted": ({"server_tool_use": {"code_execution_requests": 1}}, [], "0.10", False),
    "code execution beside a fetch": ({}, used("code_execution", "web_fetch"), "0.10", True),
    "a client's tool of that name": ({}, [{"type": "tool_use", "id": "t", "name": "code_execution"}], "0.10", True),
    "tool search": ({"server_tool_use": {"tool_search_requests": 2}}, used("tool_search_tool_regex"), "0.10", True),
    "web search": ({"server_tool_use": {"web_search_requests": 2}}, used("web_search"), "0.12", True),
    "a new tool": ({"server_tool_use": {"novel": {"kind": "a"}}}, [], "0.10", False),
    "a new count": ({"hologram_tokens": 5}, [], "0.10", False),
    "a new kind of cache": ({"cache_creation": {"ephemeral_1d_input_tokens": 5}}, [], "0.10", False),
    "a new field that counts nothing": ({"mood": "fine", "hologram_tokens": 0}, [], "0.10", True),
    "a new region": ({"inference_geo": "eu"}, [], "0.10", False),
    "US only": ({"inference_geo": "us"}, [], "0.11", True),
    "batch": ({"service_tier": "batch"}, [], "0.05", True),
    "the standard tier by another name": ({"service_tier": "default"}, [], "0.10", True),
    "turns that add up to more": ({"iterations": [TURN, TURN]}, [], "0.20", True),
    "an advisor": ({"iterations": [TURN, ADVICE]}, [], "0.60", True),
    "an advisor in a batch": ({"iterations": [TURN, ADVICE], "service_tier": "batch"}, [], "0.30", True),
    "a new kind of iteration": ({"iterations": [TURN, TURN | {"type": "daydream"}]}, [], "0.20", False),
}


@pytest.mark.parametrize("door", ["record", "transcript"])
@pytest.mark.parametrize(("usage", "blocks", "least", "known"), ANSWERS.values(), ids=ANSWERS)
def test_an_anthropic_answer(ledger, door, usage, blocks, least, known):
    run = ledger.start("r")
    message = {"id": "msg_1", "type": "message", "model": HAIKU, "stop_reason": "end_turn", "content": blocks}
    message["usage"] = {"input_tokens": 50_000, "output_tokens": 10_000, **usage}
    if door == "record":
        run.record(message)
    else:  # Claude Code gives each block a line
        line = {"type": "assistant", "sessionId": "s", "timestamp": WHEN}
        run.read(session(*(line | {"message": message | {"content": part}} for part in [[b] for b in blocks] or [[]])))
    cost = run.status().cost
    assert (cost.at_least, cost.known) == (Decimal(least), known)


ITEMS = {
    "a search": ({"type": "web_search_call", "action": {"type": "search"}}, "0.235", True),
    "a page": ({"type": "web_search_call", "action": {"type": "open_page"}}, "0.225", True),
    "a failed search": ({"type": "web_search_call", "status": "failed", "action": {"type": "search"}}, "0.225", True),
    "a file search": ({"type": "file_search_call"}, "0.2275", True),
    "a failed file search": ({"type": "file_search_call", "status": "failed"}, "0.2275", True),
    "failed code": ({"type": "code_interpreter_call", "status": "failed"}, "0.225", False),
    "tool search": ({"type": "tool_search_call"}, "0.225", True),
    "an MCP tool": ({"type": "mcp_call"}, "0.225", True),
    "a local shell": ({"type": "shell_call", "environment": {"type": "local"}}, "0.225", True),
    "a hosted shell": ({"type": "shell_call", "environment": {"type": "container_reference"}}, "0.225", False),
    "code execution": ({"type": "code_interpreter_call"}, "0.225", False),
}


@pytest.mark.parametrize("door", ["record", "transcript"])
@pytest.mark.parametrize(("item", "least", "known"), ITEMS.values(), ids=ITEMS)
def test_an_openai_answer(ledger, door, item, least, known):
    assert cost_of_an_item(ledger, door, item, "gpt-5") == (Decimal(least), known)


@pytest.mark.parametrize("door", ["record", "transcript"])
def test_a_file_search_with_no_rate_stays_unknown(ledger, door):
    assert cost_of_an_item(ledger, door, {"type": "file_search_call"}, "gemini-2.5-flash") == (Decimal("0.055"), False)


def cost_of_an_item(ledger, door, item, model):
    run, usage = ledger.start("r"), {"input_tokens": 100_000, "output_tokens": 10_000}
    if door == "record":
        run.record({"id": "resp_1", "object": "response", "model": model, "usage": usage, "output": [item]})
    else:
        lines = {
            "session_meta": {"id": "t", "cli_version": "0.150.0"},
            "turn_context": {"model": model},
            "response_item": item,
            "event_msg": {"type": "token_count", "info": {"total_token_usage": usage, "last_token_usage": usage}},
        }
        path = session(*({"type": kind, "timestamp": WHEN, "payload": each} for kind, each in lines.items()))
        run.read(path)
        run.read(grow({"type": "event_msg", "payload": {"type": "task_complete"}}, path=path))  # prices are tried again
    cost = run.status().cost
    return cost.at_least, cost.known


@pytest.mark.parametrize(("total", "known"), [(None, True), (110_000, True), (120_000, True), (120_001, False)])
def test_a_gemini_answer(ledger, total, known):
    recorded, logged = ledger.start("recorded"), ledger.start("logged")
    counts = {"input": 100_000, "cached": 50_000, "tool": 10_000, "output": 4000, "thoughts": 6000}
    names = "prompt", "cachedContent", "toolUsePrompt", "candidates", "thoughts"
    usage = {f"{name}TokenCount": count for name, count in zip(names, counts.values(), strict=True)}
    usage["totalTokenCount"] = counts["total"] = total
    recorded.record({"modelVersion": "gemini-2.5-flash", "usageMetadata": usage})
    answer = {"type": "gemini", "id": "a", "timestamp": WHEN, "model": "gemini-2.5-flash", "tokens": counts}
    logged.read(session({"sessionId": "s", "projectHash": "p"}, answer))
    for run in recorded, logged:
        status = run.status()
        assert (status.cost.at_least, status.cost.known) == (Decimal("0.0445"), known)
        assert not known or status.used.cost == Decimal("0.0445")
