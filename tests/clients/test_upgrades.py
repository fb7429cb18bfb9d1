"""A service can be upgraded before its clients. One from before that was so is told to upgrade."""

import json
from pathlib import Path

import msgspec

from ledger import Ledger
from ledger.runners.hook.session import handle
from tests.support.commands import runtab
from tests.support.proxy import proxy
from tests.support.releases import released
from tests.support.transcripts import answer, grow, session

_MAPS = "unpriced", "results", "session_costs", "transcripts", "required", "values", "labels", "label", "providers"


def newer(value, name=""):
    """With a further key in every record, and a state and a rule that this release has not heard of."""
    if isinstance(value, list):
        return [newer(each) for each in value]
    if not isinstance(value, dict) or name in _MAPS:
        return {"state": "thawing", "rule_id": "AG-NEW-001"}.get(name, value)
    return {key: newer(each, key) for key, each in value.items()} | {"novelty": 1}


def as_a_newer_service(path, body, answer):
    status, headers, text = answer
    if path.startswith(("/v2/log/stream?", "/v2/log/after")):
        rows = msgspec.msgpack.decode(text)
        added = [[*row[:3], row[3].replace(b'"data":{', b'"data":{"novelty":1,'), row[4]] for row in rows]
        return status, headers, msgspec.msgpack.encode(added)
    return answer if path.startswith("/v2/log") else (status, headers, json.dumps(newer(json.loads(text))).encode())


def hook(name):
    path = str(Path("transcripts/s.jsonl").absolute())
    return handle({"hook_event_name": name, "session_id": "s", "transcript_path": path}, None, 60)


def test_every_door_works_with_a_newer_service(service, act_as, monkeypatch):
    act_as("admin")
    with proxy(service, as_a_newer_service) as url:
        monkeypatch.setenv("RUNTAB_STORE", url)
        runtab("cap set daily --cost 100 --per day --reason test")
        session(answer("a", dollars=1))
        assert hook("UserPromptSubmit") == hook("PreToolUse") == hook("Stop") == {}
        assert "$3.00 of $15.00" in runtab("spend s --cost 2").out
        assert "thawing" in runtab("status s").out
        runtab("exec s -- runtab spend --cost 1")
        assert Ledger().run("s").check()
        grow(answer("b", dollars=20))
        assert "runtab raise s" in hook("PreToolUse")["systemMessage"]
        runtab("check s --wait 0.1", status=3)
        assert Ledger().run("s").status().used.cost == 24
        runtab("history s", status=1)  # which does read the events


def test_a_verdict_that_the_client_does_not_know_lets_nothing_through(service, act_as, monkeypatch):
    act_as("admin")
    with proxy(service, lambda path, body, got: (*got[:2], got[2].replace(b'"ALLOW"', b'"DEFER"'))) as url:
        monkeypatch.setenv("RUNTAB_STORE", url)
        assert hook("PreToolUse")["continue"] is False
        runtab("check s", status=3)


def test_a_released_client_is_told_to_upgrade_and_is_not_let_through(act_as, tmp_path):
    old = released("79a2a0b", tmp_path)
    act_as("admin")
    runtab("start r")
    for done in map(old, ("check r", "spend r --cost 1", "start other", "exec -- true")):
        assert (done.returncode, "upgrade runtab" in done.stderr, done.stdout) == (1, True, ""), done
    event = {"hook_event_name": "PreToolUse", "session_id": "s", "transcript_path": str(session(answer("a")))}
    halt = json.loads(old("hook", json.dumps(event)).stdout)
    assert halt["continue"] is False and "upgrade runtab" in halt["stopReason"]
    assert runtab("replay --json").json["events"] == 2  # the token and the start
