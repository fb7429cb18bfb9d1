"""Spending is recorded, or flagged, whatever else is wrong."""

import os
from decimal import Decimal
from types import SimpleNamespace

import pytest

from ledger import Ledger
from tests.support.commands import json_lines, runtab, spawn, write
from tests.support.transcripts import HAIKU, answer, session

A_DOLLAR = f"spend r --json --model {HAIKU} --input-tokens 1000000"


def test_a_mistake_in_another_section_of_the_settings_loses_no_spend():
    runtab("start r")
    write(".runtab/settings.yaml", "budget: {cots: 5}")
    assert runtab(A_DOLLAR).json["cost"] == "1.00"


@pytest.mark.parametrize("text", ["prices: {m: {inptu: 1}}", "prices: [", b"\xff\xfe"])
def test_prices_that_cannot_be_read_give_an_unknown_cost_with_its_cause(text):
    runtab("start r")
    settings = write(".runtab/settings.yaml", text)
    for command in (A_DOLLAR, f"read r --json --transcript {session(answer('a', dollars=2))}"):
        spent = runtab(command).json
        assert spent["cost"] is None and "settings.yaml" in spent["unknown"][0]
    settings.unlink()
    runtab("check r")
    cost = runtab("status r --json").json["cost"]
    assert (cost["at_least"], [flag["seq"] for flag in cost["unknown"]]) == ("2.00", [2])


def test_a_path_that_cannot_be_read_is_a_flag_and_the_pipe_goes_on():
    runtab("start r")
    os.symlink("loop", "loop")
    reads = [{"op": "read", "run": "r", "transcript": path} for path in ("x" * 256, "loop", "loop/x", "\udcff.jsonl")]
    answers = spawn("append", stdin=json_lines(*reads, {"op": "spend", "run": "r", "cost": 1})).answers
    assert [answer["cost"] for answer in answers] == [None, None, None, None, "1.00"]
    spawn("check r")
    spawn("replay")


def test_a_transcript_whose_name_is_not_utf8_is_read_and_read_again():
    runtab("start r")
    path = session(answer("a", dollars=1), path="caf\udce9/s.jsonl")
    assert spawn("read r --json --transcript", path).json["cost"] == "1.00"
    session(answer("b", dollars=2), path=path, mode="a")
    spawn("check r")
    assert runtab("status r --json").json["used"]["cost"] == "3.00"


def test_another_users_private_transcript_is_left_to_that_user(monkeypatch):
    run, path = Ledger().start("r", cost=2), session(answer("a", dollars=1))
    run.read(path)
    stat = os.stat

    def forbidden(file, *arguments, **options):
        if str(file) == str(path):
            raise PermissionError(13, "Permission denied")
        return stat(file, *arguments, **options)

    monkeypatch.setattr(os, "stat", forbidden)  # tests may run as root, to whom nothing is forbidden
    as_owner = Ledger().run("r")
    monkeypatch.setattr("pwd.getpwuid", lambda _: SimpleNamespace(pw_name="someone-else"))
    assert Ledger().run("r").check(runner="exec") and run.status().used.cost == Decimal(1)
    assert as_owner.check(runner="exec") and run.status().used.cost is None
