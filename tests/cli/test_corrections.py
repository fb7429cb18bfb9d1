"""`correct` and `reprice` as people and programs use them, up to a month that reconciles."""

import json
import shlex
import shutil
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path

import pytest

from ledger.client.client import Client
from ledger.client.waiting import Waiter
from ledger.rules.budget.commands import Check
from tests.budget.test_corrections import OURS, set_price, used
from tests.support.bills import console
from tests.support.commands import json_lines, runtab, write
from tests.support.forgery import parsed, rehashed
from tests.support.transcripts import HAIKU, answer, session

REPRICE = f"reprice --model {OURS} --reason 'a wrong price'"


def test_a_month_with_both_mistakes_is_corrected_and_then_reconciles(store, ledger, clock):
    clock.now = datetime(2026, 3, 2, 12, tzinfo=UTC)
    ledger.cap_set("team", cost=2000, per="month", reason="test")
    write(".runtab/settings.yaml", f"prices: {{{HAIKU}: {{input: 10, output: 50}}}}")
    ledger.start("priced").read(session(answer("msg_a", dollars=2.4, at="2026-03-02T11:00:00Z")))
    clock.wait(days=1)
    typo = ledger.start("typed").spend(1500, model=HAIKU)
    bill = console((2, "Claude Haiku 4.5", "2.40"), (3, "Claude Haiku 4.5", "15.00"))
    runtab("reconcile", bill, status=1)

    write(".runtab/settings.yaml", "")
    runtab(f"reprice --model {HAIKU} --since 2026-03-02 --until 2026-03-02 --timezone UTC --reason 'a wrong price'")
    runtab(f"correct typed --seq {typo.seq} --cost 15.00 --reason 'a missing point'")
    assert runtab("reconcile --tolerance 0 --json", bill).json["recorded"] == "17.40"
    assert ledger.cap_list().caps[0].at_least == Decimal("17.40")
    for listed in runtab("replay").out, runtab("report --by raise --format csv").out, runtab("report").out:
        assert "a missing point" in listed and "a wrong price" in listed


def test_a_bill_within_the_ledgers_range_reconciles(ledger):
    ledger.start("r").spend(unknown_cost=True, at_least=10, at_most=20, model=HAIKU, at="2026-03-02T12:00Z")
    for billed, status in {"9.00": 1, "10.00": 0, "17.00": 0, "20.00": 0, "21.00": 1}.items():
        runtab("reconcile", console((2, "Claude Haiku 4.5", billed)), status=status)


def test_reprice_says_what_it_would_do_did_and_left(ledger):
    set_price(10)
    run = ledger.start("r")
    run.spend(model=OURS, input_tokens=2_000_000)
    run.spend(3, model=OURS)
    set_price(1)
    trial = runtab(REPRICE, "--dry-run").out
    assert "r 1 $20.00 $2.00 -$18.00" in " ".join(trial.split()) and "Nothing was recorded" in trial
    assert used(ledger) == 23
    assert "Repriced 1 call to our-model.\nLeft 1 call unchanged" in runtab(REPRICE).out
    assert runtab(REPRICE).out.startswith("Left 2 calls unchanged")
    assert runtab("reprice --model their-model --reason x").out.startswith("No call to their-model is recorded")
    assert "before" in runtab(REPRICE, "--since", "2026-12-03", "--until", "2026-12-01", status=2).err


def test_the_advice_for_a_missing_price_works_as_it_is_given():
    runtab("start r")
    said = runtab(f"spend r --model {OURS} --input-tokens 1000000").out
    command = next(line for line in said.splitlines() if "reprice" in line).partition("runtab ")[2]
    assert command in runtab("status r").out and "runtab reprice" in runtab("report").out
    assert "There is no price for 1 call; add to" in runtab(command).out
    set_price(2)
    runtab(command)
    assert runtab("status r --json").json["used"]["cost"] == "2.00"


def test_a_wrong_seq_is_answered_with_the_dearest_spends(ledger):
    run = ledger.start("r")
    run.spend(1)
    run.spend(1500)
    assert "seq 3 ($1,500.00), seq 2 ($1.00)" in runtab("correct r --seq 1 --cost 15 --reason x", status=1).err


def test_a_correction_says_when_another_run_counted_the_call_first(ledger):
    call = {"model": HAIKU, "call_id": "msg_01AAAAAAAAAAAAAAAAAAAAAA"}
    ledger.start("first").spend(9, **call)
    ledger.start("second").spend(9, **call)
    assert "first counted this call first" in runtab("correct second --seq 2 --cost 1 --reason x").out
    assert "counted this call" not in runtab("correct first --seq 2 --cost 1 --reason x").out


def test_both_are_json_lines_and_safe_to_retry(ledger):
    set_price(10)
    run = ledger.start("r")
    run.spend(1500)
    run.spend(model=OURS, input_tokens=1_000_000, at="2026-11-20T12:00Z")
    set_price(1)
    correct = {"op": "correct", "run": "r", "seq": 2, "cost": 15, "reason": "x", "key": "k"}
    reprice = {"op": "reprice", "model": OURS, "since": "2026-11-19", "until": "2026-11-20", "reason": "x"}
    first, again, priced, no_more = runtab("append", stdin=json_lines(correct, correct, reprice, reprice)).answers
    assert (first["change"], again) == ("-1485.00", first | {"repeat": True})
    assert (priced["runs"][0]["change"], no_more["runs"], used(ledger)) == ("-9.00", [], 16)


def test_one_made_inside_an_agents_session_is_marked(ledger, monkeypatch):
    ledger.start("r").spend(9)
    monkeypatch.setenv("CLAUDECODE", "1")
    runtab("correct r --seq 2 --cost 0 --reason x")
    assert runtab("history r --json").json["events"][-1]["inside_agent"]


def test_a_waiting_job_goes_on_once_a_correction_frees_money(ledger, clock):
    run = ledger.start("r", cost=100)
    typo = run.spend(1500)
    said = []

    def correct(decision):
        said.append(runtab(f"correct r --seq {typo.seq} --cost 15 --reason x").out)

    client = Client(clock=clock)
    assert Waiter(client, 3600, correct).check(Check(run="r")).allowed
    assert "A cost was corrected, so the run may go on." in said[0]
    client.close()


@pytest.mark.parametrize("release", ["format-1", "format-2"])
def test_a_released_ledger_is_corrected_and_repriced_and_then_replays(release, project, store):
    bundle = shutil.copy(Path(__file__).parents[1] / "project" / release / "bundle.jsonl", project)
    runtab("import", bundle)
    events = parsed(Path(bundle).read_text().splitlines())
    spends = [event for event in events if event["type"] == "spend.recorded"]
    calls = [call for event in events if event["type"] == "transcript.read" for call in event["data"]["given"]["calls"]]
    models = {event["data"]["command"].get("model") for event in spends} | {call["model"] for call in calls}
    prices = {model: {"input": 7, "output": 7} for model in models - {None}}
    write(".runtab/settings.yaml", json.dumps({"prices": prices}))
    assert sum(len(runtab("reprice --json --reason x --model", model).json["runs"]) for model in prices)
    stated = [event for event in spends if event["data"]["command"].keys() <= {"run", "cost", "key", "unit", "tokens"}]
    stated = [event for event in stated if "cost" in event["data"]["command"]][:5]
    assert stated
    for event in stated:
        made = runtab(f"correct {shlex.quote(event['run'])} --seq {event['seq']} --cost 0.07 --reason x --json").json
        assert Decimal(made["change"]) == Decimal("0.07") - Decimal(event["data"]["command"]["cost"])
    runtab("replay")
    runtab("report")


@pytest.mark.parametrize(
    ("real", "forged"),
    [
        ('"cost":"-1485.00"', '"cost":"-1500.00"'),
        ('"was":"1500.00"', '"was":"15.00"'),
        ('"cost":"-9.00"', '"cost":"-10.00"'),
    ],
)
def test_replay_finds_a_forged_correction(ledger, real, forged):
    set_price(10)
    run = ledger.start("r")
    run.correct(run.spend(1500).seq, cost=15, reason="x")
    run.spend(model=OURS, input_tokens=1_000_000)
    set_price(1)
    ledger.reprice(OURS, reason="x")
    runtab("export r --output r.jsonl")
    text = Path("r.jsonl").read_text()
    assert real in text
    write("r.jsonl", b"\n".join(rehashed(parsed(text.replace(real, forged).splitlines()))) + b"\n")
    assert ": corrections is " in runtab("replay --bundle r.jsonl", status=1).out
