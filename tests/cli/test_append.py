import json
import subprocess

import pytest

from tests.support.commands import json_lines, runtab

START = {"op": "start", "run": "r"}
SPEND = {"op": "spend", "run": "r", "cost": 0.1}
STATUS = {"op": "status", "run": "r"}


def test_each_line_is_answered_while_the_pipe_stays_open_and_only_once_it_is_durable(store):
    with subprocess.Popen(["runtab", "append"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as pipe:
        for seq, command in enumerate([START, SPEND, {"op": "check", "run": "r"}], 1):
            print(json.dumps(command), file=pipe.stdin, flush=True)
            assert json.loads(pipe.stdout.readline())["seq"] == seq == runtab("status r --json").json["seq"]
    assert pipe.returncode == 0


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("{", "not valid JSON"),
        (b"\xff", "not valid JSON in UTF-8"),
        ("[" * 10_000, "not valid JSON"),
        ("[" * 10_001, "10,000 lists and objects"),
        ("[]", "one JSON object"),
        ('{"op": "spnd"}', "did you mean 'spend'?"),
        ('{"op": "spend", "run": "r", "cots": 1}', "did you mean 'cost'?"),
        ('{"op": "spend", "run": "r", "cost": 1, "cost": 2}', "a key is repeated"),
        ('{"op": "spend", "run": "r", "cost": NaN}', "expected dollars"),
        ('{"op": "spend", "run": "r", "cost": true}', "expected dollars"),
        ('{"op": "spend", "run": "r", "steps": 1e999999}', "whole number"),
        ('{"op": "spend", "run": "r", "cost": 1, "hold": "h9"}', "has no hold"),
        ('{"op": "spend", "run": "nobody", "cost": 1}', "no run 'nobody'"),
        ('{"op": "spend", "cost": 1}', "run is required"),
        ('{"op": "start", "run": "\\ud800"}', "unicode"),
        ("x" * 3_000_000, "at most 1,024 KiB"),
    ],
    ids=lambda value: ascii(value)[:40],
)
def test_a_bad_line_gets_an_error_and_the_rest_go_on(line, said):
    bad = line if isinstance(line, bytes) else line.encode()
    stdin = json_lines(START, SPEND).encode() + bad + b"\n" + json_lines(SPEND, STATUS).encode()
    answers = runtab("append", stdin=stdin, status=1).answers
    assert [answer["ok"] for answer in answers] == [True, True, False, True, True]
    assert said in answers[2]["error"] and answers[4]["used"]["cost"] == "0.20"


def test_a_byte_order_mark_crlf_blank_lines_nulls_and_no_last_newline_are_ordinary():
    stdin = "\ufeff" + json_lines(START, SPEND | {"unit": None}, STATUS).replace("\n", "\r\n \r\n").rstrip()
    assert runtab("append", stdin=stdin).answers[-1]["used"]["cost"] == "0.10"


def test_spends_that_share_a_commit_still_see_each_other(store):
    keyed, settle = SPEND | {"key": "k"}, SPEND | {"hold": "h2"}
    hold = {"op": "check", "run": "r", "estimate_cost": 1, "hold": True}
    answers = runtab("append", stdin=json_lines(START, hold, keyed, keyed, settle, settle), status=1).answers
    assert [(a.get("seq"), a.get("repeat")) for a in answers[2:]] == [(3, False), (3, True), (4, False), (None, None)]


def test_tokens_at_a_cost_of_null_are_an_unknown_cost():
    lines = json_lines({"op": "start", "run": "r"}, {"op": "spend", "run": "r", "cost": None, "tokens": 5})
    assert runtab("append", stdin=lines).answers[1]["cost"] is None
