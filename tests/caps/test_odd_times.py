"""Formats 1 and 2 stored whatever time a client gave a gap."""

import re

import pytest

from tests.support.commands import runtab
from tests.support.forgery import rewrite
from tests.support.transcripts import answer, session, tool_result


@pytest.mark.parametrize("resolved_first", [False, True])
@pytest.mark.parametrize("time", ["0001-01-01T00:00:00+05:00", "0001-01-01T00:00:00Z", "2020-01-01T00:00:00"])
def test_they_stop_no_cap_and_no_replay(sqlite_store, monkeypatch, project, time, resolved_first):
    runtab("start good")
    runtab("start bad")
    runtab("read bad --transcript", session(answer("a"), tool_result(agentId="lost", status="completed")))
    rewrite(sqlite_store, "bad", lambda line: re.sub(r'("(first|last)":)"[^"]*"', rf'\1"{time}"', line))
    monkeypatch.setenv("XDG_STATE_HOME", str(project / "state"))  # of a machine that never saw the true history
    if resolved_first:
        runtab("spend bad --resolves 2 --unknown-cost --at-least 1")
    for name, zone in ("west", "America/Los_Angeles"), ("east", "Asia/Tokyo"):
        runtab(f"cap set {name} --cost 9 --per week --timezone {zone} --reason test")
    runtab("spend good --cost 2")
    runtab("spend bad --cost 1 --resolves", 3 if resolved_first else 2)
    runtab("check good")
    assert [cap["at_least"] for cap in runtab("status good --json").json["caps"]] == ["2.00", "2.00"]
    runtab("replay")
