"""A freeze: what it covers, that nothing passes it, and that replay proves it."""

import shlex
import subprocess

import pytest

from ledger import Ledger, Refused
from ledger.rules.caps.events import CAPS, CARRY_EVERY
from tests.caps.test_forgeries import bundled, exported, found
from tests.support.commands import json_lines, runtab

WHY = {"reason": "a runaway"}
FROZEN = ["FRZ-001"]


def test_it_blocks_every_run_and_those_that_start_later_until_it_is_lifted(ledger, proven):
    early = ledger.start("early")
    assert early.check()
    ledger.freeze(**WHY)
    late = ledger.start("late")
    for run in early, late:
        refused = run.check(estimate_cost=1, hold=True)
        assert (refused.rules, refused.hold) == (FROZEN, None)
        assert refused.message.endswith(": a runaway")
        assert run.status().situation.words.startswith("Everything is frozen by ")
    early.spend(2)
    assert ledger.unfreeze(**WHY).freezes == []
    assert early.status().freeze is None
    assert "may go on" in early.status().situation.words
    assert early.check()
    assert late.check()


@pytest.mark.parametrize(
    ("filters", "covered"),
    [
        ({"run": "a"}, "a a/1"),
        ({"run": "a/1"}, "a a/1"),
        ({"label": "team=x"}, "a a/1"),
        ({"label": "team=y"}, "a a/1 b"),
        ({"label": ["team=y", "job=evals"]}, "b"),
        ({"run": "b", "label": "team=x"}, ""),
        ({"user": "nobody"}, ""),
    ],
)
def test_it_covers_whole_trees_that_match_every_filter(ledger, proven, filters, covered):
    runs = {
        "a": ledger.start("a", label="team=x"),
        "a/1": ledger.start("a/1", parent="a", label="team=y"),
        "b": ledger.start("b", label=["team=y", "job=evals"]),
    }
    ledger.freeze(**filters, **WHY)
    assert [name for name, run in runs.items() if not run.check()] == covered.split()


def test_no_grace_raise_extension_or_old_allow_passes_it(ledger, caps, proven):
    run = ledger.start("a", cost=10)
    caps.set("team", 100)
    run.plan(1)
    run.progress(1)
    assert run.check(key="old")
    run.spend(10)
    ledger.freeze("a", **WHY)
    assert run.check("verify").rules == FROZEN
    assert run.status().grace is None
    runtab("raise a --cost 50 --reason more")
    caps.extend("team", 50)
    assert run.check().rules == FROZEN
    with pytest.raises(Refused, match="was allowed, but now run a is frozen"):
        run.check(key="old")


def test_freezes_are_lifted_one_by_one_by_the_command_that_is_shown(ledger, proven):
    run = ledger.start("a", label="team=x y")
    runtab("freeze --reason first --label", "team=x y")
    ledger.freeze(**WHY)
    assert len(ledger.freeze(**WHY).freezes) == 2
    with pytest.raises(Refused, match="no freeze has just those filters"):
        ledger.unfreeze("a", **WHY)
    ledger.unfreeze(**WHY)
    assert not run.check()
    _, shown = runtab("cap list").out.splitlines()[1].split("To lift it: runtab ")
    assert "Nothing is frozen now" in runtab(*shlex.split(shown)).out
    assert run.check()


def test_a_mistyped_run_is_refused_and_the_run_of_the_environment_is_no_filter(ledger, monkeypatch):
    ledger.start("night")
    with pytest.raises(Refused, match="there is no run 'nihgt'"):
        ledger.freeze("nihgt", **WHY)
    monkeypatch.setenv("RUNTAB_RUN", "night")
    lines = [{"op": op, "key": op, **WHY} for op in ("freeze", "unfreeze", "freeze")]
    first, _, retry = runtab("append", stdin=json_lines(*lines)).answers
    assert (first["freeze"]["run"], retry["repeat"], retry["freezes"]) == (None, True, [])


def test_it_outlasts_the_carrying_of_the_balances(ledger, caps, proven):
    ledger.start("a")
    caps.set("team", 100)
    ledger.freeze(**WHY)
    runtab("append", stdin=json_lines(*[{"op": "spend", "run": "a", "cost": "0.01"}] * CARRY_EVERY))
    with Ledger() as fresh:
        assert fresh.run("a").check().rules == FROZEN


def test_a_job_that_waits_goes_on(sqlite_store):
    runtab("start a")
    runtab("freeze --reason wait")
    with subprocess.Popen(["runtab", "check", "a", "--wait", "2m"], stderr=subprocess.PIPE, text=True) as waiting:
        assert any("frozen" in line for line in waiting.stderr)
        runtab("unfreeze --reason over")
        assert waiting.wait(120) == 0


def test_a_run_that_is_imported_meanwhile_keeps_its_past_and_is_frozen(ledger, proven):
    with Ledger("other.db") as other:
        assert other.start("guest").check()
    runtab("export guest --store other.db --output guest.jsonl")
    ledger.start("a")
    ledger.freeze(**WHY)
    runtab("import guest.jsonl")
    assert ledger.run("guest").check().rules == FROZEN


@pytest.fixture
def honest(ledger):
    run = ledger.start("a")
    run.check()
    ledger.freeze(**WHY)
    run.check()
    ledger.unfreeze(**WHY)
    run.check()
    return exported()


def allow_unseen(histories):
    histories["a"][2]["data"] = histories["a"][1]["data"]


def allow_in_sight_of_it(histories):
    histories["a"][2]["data"] |= {"decision": "ALLOW", "hits": []}


def blame_another(histories):
    histories[CAPS][0]["data"]["freeze"]["by"] = "someone"


@pytest.mark.parametrize(
    ("forge", "finding"),
    [
        (allow_unseen, "a 3: it was made while everything was frozen"),
        (allow_in_sight_of_it, "a 3: decision is ALLOW, but the rules give BLOCK"),
        (blame_another, "it is not what the rules make of that freeze"),
    ],
)
def test_replay_finds_a_forgery(honest, forge, finding):
    assert "froze everything: a runaway" in runtab("replay").out
    forge(honest)
    assert finding in found("--bundle", bundled(honest))


def test_the_morning_report_lists_those_in_force_though_they_have_stopped_no_run(ledger):
    ledger.start("night")
    ledger.freeze(user="bo", **WHY)
    ledger.freeze(label="team=x", **WHY)
    ledger.unfreeze(user="bo", **WHY)
    (row,) = runtab("report --json").json["freezes"]
    assert (row["frozen"], row["why"]) == ("label team=x", "a runaway")
    assert "runtab unfreeze --label team=x" in runtab("report").out


def test_an_unfreeze_of_the_one_that_was_seen_replays(ledger, proven, clock):
    ledger.start("night")
    old = ledger.freeze(**WHY).freeze
    clock.wait(seconds=1)
    new = ledger.freeze(reason="another").freeze
    with pytest.raises(Refused, match="anew: another"):
        ledger.unfreeze(was=old.at, **WHY)
    assert ledger.unfreeze(was=new.at, **WHY).freezes == []
