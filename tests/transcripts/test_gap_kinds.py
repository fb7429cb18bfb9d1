"""A resolved gap stays resolved, however it is worded, until more goes missing."""

import os
from contextlib import contextmanager

import pytest

from ledger.rules.budget.gaps import Gap
from ledger.transcripts import gaps, reader
from tests.support.commands import runtab
from tests.support.transcripts import answer, cost_state, grow, session, subagent, tool_result


def tool_use(call_id, uses=1):
    return answer(call_id, dollars=1, server_tool_use={"code_execution_requests": uses})


def compaction(name, at="2026-12-01T22:00:00.000Z"):
    return {"type": "system", "subtype": "compact_boundary", "sessionId": "s", "uuid": name, "timestamp": at}


def placeholder(call_id):
    return answer(call_id, dollars=1, output_tokens=1, content=[{"type": "text", "text": "word " * 4000}])


def report(agent, tokens=1):
    return tool_result(status="completed", agentId=agent, usage={"input_tokens": tokens, "output_tokens": 1})


def flags():
    runtab("check r", status=None)
    return runtab("status r --json").json["cost"]["unknown"]


def resolve():
    runtab("spend r --cost 1 --resolves", flags()[0]["seq"])
    assert not flags()


def read_and_resolve(*lines):
    runtab("start r --cost 1000")
    runtab("read r --transcript", session(answer("first", dollars=1), *lines))
    resolve()


@contextmanager
def as_released(monkeypatch):
    """Gaps had only their words, and those did not say how often a tool was used."""

    def in_words(file, kind, problem, of):
        text = f"{file}: {problem}".partition(", which was used")[0]
        return Gap("", text, text)

    with monkeypatch.context() as patch:
        patch.setattr(reader, "gap_in", in_words)
        yield


GROWING = {
    "uses of a tool": ([tool_use("a")], [tool_use(f"b{n}") for n in range(50)]),
    "uses within a call": ([tool_use("a")], [tool_use("a", 2)]),
    "damaged lines": (["{cut"], ["{cut"]),
    "damaged lines past those named": (["{cut"] * 9, ["{cut"]),
    "compactions": ([compaction("c1"), answer("a")], [compaction("c2")]),
    "placeholder counts": ([placeholder("a")], [placeholder("b")]),
    "work of a missing subagent": ([report("x")], [report("x", 2)]),
    "gaps past those listed": ([report(f"x{n}") for n in range(60)], [report("x59", 2)]),
}


@pytest.mark.parametrize(("first", "more"), GROWING.values(), ids=GROWING)
def test_a_resolved_gap_is_raised_again_only_when_it_grows(first, more):
    read_and_resolve(*first)
    grow(answer("sound", dollars=1))
    assert not flags()
    grow(*more)
    assert flags()
    resolve()
    runtab("replay")


def test_one_compaction_does_not_pass_for_another():
    read_and_resolve(compaction("c1"))
    grow(cost_state(2), answer("b", at="2026-12-02T10:00:00.000Z"), compaction("c2", "2026-12-02T11:00:00.000Z"))
    assert [flag["reason"] for flag in flags()] == ["s.jsonl: no call is logged for 1 of its compactions"]


def test_a_file_of_no_known_format_is_raised_again_when_it_grows():
    runtab("start r")
    runtab("read r --transcript", session({"some": "thing"}))
    resolve()
    grow({"more": "of it"})
    assert flags()


def test_a_file_that_goes_missing_a_second_time_is_a_new_gap():
    read_and_resolve(report("x"))
    child = subagent("x", answer("b", dollars=1))
    assert not flags()
    os.remove(child)
    assert flags()


def test_rewording_a_gap_reopens_nothing(monkeypatch):
    read_and_resolve(tool_use("a"), "{cut", compaction("c"), report("x"))
    monkeypatch.setattr(reader, "gap_in", lambda file, kind, _, of: gaps.gap_in(file, kind, "in other words", of))
    assert not flags()


@pytest.mark.parametrize(("first", "more"), list(GROWING.values())[:-1], ids=list(GROWING)[:-1])
def test_what_was_resolved_by_its_words_stays_resolved_until_it_grows(monkeypatch, first, more):
    with as_released(monkeypatch):
        read_and_resolve(*first, tool_use("once"), tool_use("twice"))
    assert not flags()
    grow(answer("sound", dollars=1))
    assert not flags()
    grow(*more)
    assert flags()
    runtab("replay")


def test_uses_that_passed_under_an_old_resolution_are_raised(monkeypatch):
    with as_released(monkeypatch):
        read_and_resolve(tool_use("a"))
        grow(*(tool_use(f"b{n}") for n in range(50)))
        assert not flags()
    (flag,) = flags()
    assert "used 51 times" in flag["reason"]
    runtab("replay")
