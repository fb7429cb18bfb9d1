"""What a client says that it read is checked before anything is recorded."""

import gzip
import json

import pytest

from ledger.engine import wire
from tests.support.commands import runtab, write
from tests.support.team import fresh
from tests.support.transcripts import WHEN, answer, cost_state, session

RULE = "rules: [{rule_id: R, message: m, verdict: BLOCK, when: {field: context.tool, in: [%s]}}]\n"


def gap(**extent):
    return {"gaps": ["g"], "extents": {"g": extent}}


def calls(model="house-model", at=WHEN, tokens=(1000,), details=None, call_id="c"):
    return [["s", {call_id: [model, at, list(tokens), "", False, details]}]]


def read(team, reading=(), sessions=()):
    seen = [{"host": "laptop", "path": "/s.jsonl"} | dict(reading), list(sessions)]
    return team.agent.submit("read", [None, None, [seen]], run=team.run, transcript="/s.jsonl")


BAD = {
    "year 1": (400, gap(first="0001-01-01T00:00:00+05:00"), ()),
    "year 9999": (400, gap(last="9999-12-31T23:59:59-05:00"), ()),
    "no offset": (400, gap(first="2026-01-01T00:00:00", last="2026-01-01T00:00:00Z"), ()),
    "backwards": (400, gap(first="2026-02-01T00:00:00Z", last="2026-01-01T00:00:00Z"), ()),
    "a huge gap": (413, {"gaps": ["g" * 20_000_000]}, ()),
    "a long gap": (413, {"gaps": ["g" * 4097]}, ()),
    "many gaps": (413, {"gaps": list(map(str, range(1001)))}, ()),
    "many wrong gaps": (413, {"gaps": [0] * 100_000}, ()),
    "a huge margin": (400, {"gaps": [{"kind": "k", "subject": "s", "text": "t", "margin": "1e99"}]}, ()),
    "a long model in an extent": (413, gap(models=["m" * 1001]), ()),
    "a long host": (413, {"host": "h" * 201}, ()),
    "a long user": (413, {"user": "u" * 201}, ()),
    "a long path": (413, {"path": "p" * 4097}, ()),
    "no path": (400, {"path": " "}, ()),
    "NUL": (400, {"path": "/\0"}, ()),
    "half a character": (400, {"gaps": ["\ud800"]}, ()),
    "half a character in an id": (400, (), calls(call_id="\ud800")),
    "a long id": (413, (), calls(call_id="c" * 1001)),
    "a long model": (413, (), calls(model="m" * 1001)),
    "many models": (413, (), [calls(model=str(n), call_id=str(n))[0] for n in range(1001)]),
    "many kinds": (413, (), calls(details=dict.fromkeys(map(str, range(101)), 1))),
    "negative": (400, (), calls(tokens=[-1])),
    "too many tokens": (400, (), calls(tokens=[10**12 + 1])),
    **{total: (400, (), [["s", {}, total]]) for total in ("NaN", "sNaN", "Infinity", "-1", "1e-999999", "0e999999")},
}


@pytest.mark.parametrize("case", BAD)
def test_a_bad_reading_is_refused(team, case):
    status, reading, sessions = BAD[case]
    reply = read(team, reading, sessions)
    assert (reply.status, len(reply.body) < 2000, len(team.agent.events(team.run))) == (status, True, 1)


@pytest.mark.parametrize(
    "at", ["0001-01-01T00:00:00+05:00", "2026-01-01T00:00:00", "2026-01-01T00:00:00+00:00:01.5", "soon", "\0"]
)
def test_a_call_with_an_odd_time_still_counts(team, at):
    assert read(team, sessions=calls(at=at, call_id=fresh("c\0"))).json["cost"] == "0.01"
    team.auditor.cli("replay", team.run)


@pytest.mark.parametrize("plan", [{"tasks": -1}, {"tasks": 10**6 + 1}, {"notes": ["n"] * 21}, {"done": "NaN"}], ids=str)
def test_a_bad_count_of_a_plan_is_refused(team, plan):
    counts = {"tasks": 1, "criteria": 0, "done": 0} | plan
    assert team.runner.submit("plan", [counts], run=team.run, file="plan.md").status == 400


@pytest.mark.parametrize(
    "text", [RULE % "a" + "#" * 500_000, RULE % ("&a " + "x" * 10_000 + ", *a" * 1000)], ids=["long", "aliases"]
)
def test_a_large_policy_is_refused_wherever_it_comes_from(team, text):
    assert team.runner.submit("start", [None, text], run=fresh("run"), policy="p.yaml").status == 413
    assert team.approver.submit("policy_apply", [None, text], run=team.run, policy="p.yaml").status == 413
    assert "larger than the limit" in runtab("start r --policy", write("p.yaml", text), status=2).err


def test_bodies_that_are_small_to_send_and_large_to_keep(team):
    check = {"op": "check", "run": team.run}
    sent = [{"command": check, "files": [], "host": "h"}]
    for path, body, status in [
        ("/v2/submit", json.dumps([[]] * (wire.MOST_NESTED + 1)), 413),
        ("/v2/submit", '[{"command": ' + "[" * 100_000, 400),
        ("/v2/submit", json.dumps([sent[0] | {"files": [None, RULE % "a"]}] * 2), 413),
        ("/v2/submit", gzip.compress(json.dumps(sent).encode()), 400),
        ("/v1/commands", json.dumps(check | {"unit": [[]] * 100_000}), 413),
        ("/v1/commands", json.dumps(check | dict.fromkeys(map(str, range(5000)), 0)), 413),
        ("/v1/commands", gzip.compress(json.dumps(check).encode()), 400),
    ]:
        assert team.agent.http("POST", path, body).status == status
    assert len(team.agent.events(team.run)) == 1


def test_a_long_honest_transcript_passes(team):
    name = fresh("session")
    lines = [answer(f"msg_{name}_{n:024}", dollars=0.001, session_id=name) for n in range(10_000)]
    path = session(*lines, cost_state(10.0) | {"sessionId": name}, "cut short")
    team.agent.cli("read", team.run, "--transcript", path)
    assert team.agent.do("status", run=team.run)["cost"]["at_least"] == "10.00"
