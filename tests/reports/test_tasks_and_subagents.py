"""Which subagent spent the money, and on which task of the plan."""

import json
from decimal import Decimal

import pytest

from ledger.cli import reports
from ledger.client.client import Client
from ledger.providers.callers import caller_in
from ledger.rules.budget.commands import GATEWAY
from tests.support.commands import runtab, write
from tests.support.other_agents import HEADER, count, message, rollout
from tests.support.transcripts import HAIKU, answer, session, subagent, tool_result

PLAN = "- [{}] Parse\n- [{}] Search\n- [{}] Show\n"


@pytest.fixture(autouse=True)
def on_the_clock(clock, monkeypatch):
    monkeypatch.setattr(reports, "open_client", lambda: Client(clock=clock))


def by(grouping, words=""):
    runtab("replay")
    rows = runtab(f"report --json --since 2026-01-01 --by {grouping} {words}").json[f"by_{grouping}"]
    return {row[grouping]: row["cost"]["cost"] and Decimal(row["cost"]["cost"]) for row in rows}


def claude():
    spawn = {"type": "tool_use", "id": "t", "name": "Task", "input": {"subagent_type": "Plan"}}
    subagent("a", answer("msg_a", dollars=2) | {"attributionAgent": "reviewer"})
    subagent("b", answer("msg_b", dollars=4))
    write("transcripts/s/subagents/agent-b.meta.json", json.dumps({"agentType": "Explore"}))
    subagent("c", answer("msg_c", dollars=8))
    subagent("d", answer("msg_d", dollars=16))
    path = session(answer("msg_1", dollars=1, content=[spawn], output_tokens=0), tool_result(agentId="c"))
    return path, {"main": 1, "reviewer": 2, "Explore": 4, "Plan": 8, "subagent": 16}


def codex():
    spawn = {"parent_thread_id": "t", "agent_path": "/root/reviewer"}
    rollout("u", count(2, 2), source={"subagent": {"thread_spawn": spawn}}, cli_version="0.177.0")
    return rollout("t", count(1, 1), cli_version="0.177.0"), {"main": Decimal("0.25"), "reviewer": Decimal("0.5")}


def gemini():
    call = {"name": "invoke_agent", "args": {"agent_name": "investigator"}, "agentId": "h"}
    session(HEADER | {"sessionId": "h", "kind": "subagent"}, message("2"), message("3"), path="chats/g/h.jsonl")
    path = session(HEADER, message("1", toolCalls=[call]), path="chats/session-g.jsonl")
    return path, {"main": Decimal("0.003"), "investigator": Decimal("0.006")}


@pytest.mark.parametrize("agent", [claude, codex, gemini])
def test_cost_and_report_name_the_same_subagents(ledger, agent):
    path, costs = agent()
    rows = runtab("cost --json --by agent_type", path).json["rows"]
    assert {row["agent_type"]: Decimal(row["cost"]) for row in rows} == costs
    ledger.start("job").read(path)
    assert by("agent_type") == costs
    assert by("run", "--where agent_type=main") == {"job": costs["main"]}


def relay(run, call_id, model, tokens, **caller):
    hold = run.check(runner=GATEWAY, hold=True, estimate_cost=5).hold
    return run.spend(hold=hold, call_id=call_id, model=model, input_tokens=tokens, **caller)


def test_a_call_that_the_gateway_saw_too_counts_once_under_the_transcripts_name(ledger):
    run = ledger.start("job", cost=99)
    headers = {"x-claude-code-session-id": "s", "x-claude-code-agent-id": "a", "x-claude-code-agent-type": "custom"}
    spent = relay(run, "msg_a", HAIKU, 2_000_000, **caller_in(headers))
    assert by("agent_type") == {"custom": 2}
    path, costs = claude()
    run.read(path)
    assert by("agent_type") == costs
    runtab(f"correct job --seq {spent.seq} --cost 3 --reason billed")
    assert by("agent_type") == costs | {"reviewer": 3}


def test_geminis_calls_through_the_gateway_are_named_by_its_transcript(ledger):
    run = ledger.start("job", cost=99)
    for call_id in "xyz":
        relay(run, call_id, "gemini-2.5-flash", 10_000)
    assert by("agent_type") == {"(none)": Decimal("0.009")}
    path, costs = gemini()
    run.read(path)
    assert by("agent_type") == costs


@pytest.mark.parametrize(
    ("metadata", "name"), [('{"agent_name": "/root/reviewer"}', "reviewer"), ("{", "review"), ("[]", "review")]
)
def test_codexs_headers_name_its_subagent(metadata, name):
    headers = {"session-id": "t", "thread-id": "u", "x-openai-subagent": "review", "x-codex-turn-metadata": metadata}
    assert caller_in(headers) == {"session": "t", "subagent": "u", "agent_type": name}


def test_a_missing_subagent_could_be_of_any_type(ledger):
    ledger.start("whole").read(claude()[0])
    ledger.start("cut").read(session(answer("msg_9", session_id="z"), tool_result(agentId="gone"), path="z/z.jsonl"))
    assert set(by("agent_type").values()) == {None}
    assert by("run", "--where agent_type=Explore") == {"whole": 4, "cut": None}


def test_what_resolves_a_subagents_unknown_cost_is_that_subagents(ledger):
    run = ledger.start("job")
    run.spend(2, resolves=run.spend(unknown_cost=True, agent_type="reviewer").seq)
    assert by("agent_type") == {"reviewer": 2}


@pytest.fixture
def work(ledger, clock):
    run = ledger.start("job", plan=write("plan.md", PLAN.format(*"   ")), cost=99)

    def work(ticks, cost, **check):
        write("plan.md", PLAN.format(*ticks))
        clock.wait(minutes=1)
        run.check(**check)
        return run.spend(cost)

    return work


def test_a_followed_plan_gives_the_task_and_verification_is_apart(work):
    first = work("   ", 1)
    work("x  ", 2)
    work("xx ", 4)
    work("xxx", 8)
    work("xxx", 16, stage="verify")
    assert by("task") == {"Parse": 1, "Search": 2, "Show": 4, "(none)": 8, "(verification)": 16}
    runtab(f"correct job --seq {first.seq} --cost 3 --reason billed")
    assert by("task", "--where task=Parse") == {"Parse": 3}


@pytest.mark.parametrize(("ticks", "next_task"), [(" x ", "Parse"), ("xx ", "Show")])
def test_no_task_is_named_for_work_that_finished_others(work, ticks, next_task):
    work("   ", 1)
    assert by("task") == {"Parse": 1}
    work(ticks, 2)
    assert by("task") == {"(none)": 1, next_task: 2}
    runtab("rebuild")
    assert by("task") == {"(none)": 1, next_task: 2}


def test_a_named_task_lasts_past_its_tick(work):
    work("   ", 1, task="Search", count="invocation")
    work(" x ", 2)
    work(" x ", 4, count="invocation")
    assert by("task") == {"Search": 3, "Parse": 4}


def test_a_hold_that_expired_could_be_for_any_task_of_its_run(work, clock):
    work("   ", 1, hold=True, estimate_cost=1)
    clock.wait(hours=1)
    assert by("task") == {"Parse": None, "(none)": None}
