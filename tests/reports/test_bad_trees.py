"""Whatever one tree holds, it spoils only its own rows."""

import re

import pytest

from projections import projector
from tests.support.commands import runtab
from tests.support.forgery import rewrite
from tests.support.service import served
from tests.support.transcripts import answer, session, tool_result

TIMES = ["0001-01-01T00:00:00+05:00", "0001-01-01T00:00:00Z", "2026-01-01T00:00:00", "9999-12-31T23:59:59-05:00"]


def with_a_gap(name):
    runtab(f"start {name}")
    runtab(
        f"read {name} --transcript",
        session(answer("msg_1", dollars=2), tool_result(agentId="lost", status="completed")),
    )


def timed(field, time):
    return lambda line: re.sub(rf'("{field}":)"[^"]*"', rf'\1"{time}"', line)


@pytest.fixture(autouse=True)
def trees(sqlite_store):
    runtab("start good")
    runtab("spend good --cost 1")
    with_a_gap("bad")


def others_go_on(store):
    for zone in "America/Los_Angeles", "Asia/Tokyo":
        for options in "--by day,model", "--by week --since 2020-01-01", "--month 2026-01", "--output pages/":
            runtab(f"report --timezone {zone} {options}")
    costs = {row["run"]: row["cost"] for row in runtab("report --json --by run").json["by_run"]}
    assert (costs["good"]["cost"], costs["bad"]["known"]) == ("1.00", False)
    assert [run["cost"]["known"] for run in runtab("runs --json").json["runs"] if run["run"] == "bad"] == [False]
    runtab("rebuild")
    with served(store) as service:
        assert b"\nruntab_unknown_costs 1.0" in service.request("/metrics", service.token("p", "auditor")).body


@pytest.mark.parametrize("time", TIMES)
@pytest.mark.parametrize("field", ["first", "last"])
def test_a_gap_whose_time_makes_no_sense_could_be_at_any_time(sqlite_store, field, time):
    rewrite(sqlite_store, "bad", timed(field, time))
    others_go_on(sqlite_store)
    assert runtab("report bad --json").json["summary"]["cost"]["at_least"] == "2.00"


@pytest.mark.parametrize("time", TIMES[:3])
def test_a_call_whose_time_makes_no_sense(sqlite_store, time):
    rewrite(sqlite_store, "bad", lambda line: re.sub(r'("tokens":\d+,"at":)"[^"]*"', rf'\1"{time}"', line))
    others_go_on(sqlite_store)


def test_a_number_that_sqlite_cannot_hold(sqlite_store):
    rewrite(sqlite_store, "bad", lambda line: re.sub(r'"tokens":\d+', f'"tokens":{2**64}', line))
    others_go_on(sqlite_store)
    assert "too large" in runtab("report bad", status=1).err


def test_a_tree_that_cannot_be_shown_is_unreadable_until_an_event_mends_it(monkeypatch):
    real = projector.situation
    monkeypatch.setattr(projector, "situation", lambda tree, now: 1 / 0 if tree.incomplete else real(tree, now))
    assert [row["run"] for row in runtab("report --json").json["unknown_costs"]] == ["bad"]
    assert "ZeroDivisionError" in runtab("report bad", status=1).err
    assert runtab("report good --json").json["summary"]["cost"]["cost"] == "1.00"
    runtab("spend bad --resolves 2 --cost 3")
    assert runtab("report --json").json["summary"]["cost"]["cost"] == "6.00"
