"""A check, a spend and a hook's event each take one request, and send only what the ledger lacks.

Each command here makes a client of its own, which knows only what the last one left in its side files.
"""

import json
import shutil
from decimal import Decimal
from pathlib import Path

import pytest

from ledger import Ledger
from ledger.client.client import READ_ATTEMPTS, Client
from ledger.engine.local import LocalBackend
from ledger.rules.budget.commands import Check
from ledger.runners.exec.gateway_calls import Calls
from ledger.runners.exec.job import Job
from ledger.runners.hook.session import handle
from ledger.system.environment import cache_folder, state_folder
from tests.support.commands import json_lines, runtab, spawn, write
from tests.support.proxy import proxy
from tests.support.restoring import back_up
from tests.support.transcripts import answer, cost_state, grow, session

SUBMIT = "/v2/submit"


class Requests(list):
    def paths(self):
        """Since it was last asked."""
        self.bodies, paths = [body for _, body in self], [path for path, _ in self]
        self.clear()
        return paths

    def calls(self):
        """The ids that the last of those sent."""
        looks = (look for each in json.loads(self.bodies[-1]) for look in each["files"][2])
        return [call for look in looks for sent in look[1] for call in sent[1]]


@pytest.fixture
def sent(service, act_as, monkeypatch):
    act_as("admin")
    requests = Requests()
    with proxy(service, lambda path, body, answer: requests.append((path, body)) or answer) as url:
        monkeypatch.setenv("RUNTAB_STORE", url)
        yield requests


def event(name, **more):
    path = str(Path("transcripts/s.jsonl").absolute())
    return {"hook_event_name": name, "session_id": "s", "transcript_path": path, "cwd": str(Path.cwd()), **more}


def hook(name, **more):
    return handle(event(name, **more), None, 60)


def cost(run="r"):
    return Ledger().run(run).status().used.cost


def test_a_new_process_on_a_new_machine_needs_one_request_for_a_long_history(sent):
    runtab("start r --cost 3")
    runtab("append", stdin=json_lines(*[{"op": "spend", "run": "r", "cost": "0.001"}] * 2500))
    shutil.rmtree(state_folder())
    sent.paths()
    assert spawn("check r").out.startswith("ALLOW") and sent.paths() == [SUBMIT]
    assert "$3.50 of $3.00" in spawn("spend r --cost 1").out and sent.paths() == [SUBMIT]
    assert "runtab raise r --cost 5" in spawn("check r", status=3).out and sent.paths() == [SUBMIT]
    assert "runtab raise r --cost 5" in runtab("status r").out and sent.paths() == ["/v1/commands"]
    assert "may go on" in runtab("raise r --cost 5 --reason more").out and sent.paths() == [SUBMIT]


def test_only_a_token_that_may_raise_is_told_to(service, monkeypatch):
    monkeypatch.setenv("RUNTAB_STORE", service.url)
    monkeypatch.setenv("RUNTAB_TOKEN", service.token("ci", "runner"))
    runtab("start s --cost 1")
    runtab("spend s --cost 2")
    for said in runtab("check s", status=3).out, runtab("status s").out, hook("PreToolUse")["systemMessage"]:
        assert "To go on, ask an approver to run" in said and "runtab raise s" in said
    monkeypatch.setenv("RUNTAB_TOKEN", service.token("dana", "approver"))
    assert "To go on\n  runtab raise s" in runtab("status s").out


def test_each_event_of_a_session_is_one_request(sent):
    assert (hook("UserPromptSubmit"), sent.paths()) == ({}, [SUBMIT])
    session(*(answer(f"old{number}", dollars=Decimal("0.001")) for number in range(1000)))
    assert (hook("PreToolUse"), sent.paths(), len(sent.calls())) == ({}, [SUBMIT], 1000)
    for name in "PostToolBatch", "PreToolUse", "SubagentStop", "Stop", "UserPromptSubmit":
        grow(answer(name, dollars=1))
        assert (hook(name), sent.paths(), sent.calls()) == ({}, [SUBMIT], [name])
    grow(answer("dear", dollars=20))
    halt = json.loads(spawn("hook", stdin=json.dumps(event("PreToolUse"))).out)
    assert (halt["continue"], sent.paths(), sent.calls()) == (False, [SUBMIT], ["dear"])
    assert "runtab raise s --cost" in halt["systemMessage"]
    grow(cost_state(27))
    assert (hook("SessionEnd"), sent.paths(), sent.calls()) == ({}, [SUBMIT], [])
    assert cost("s") == 27
    runtab("replay")


def test_a_first_event_starts_the_run_follows_its_plan_attaches_and_pauses_in_one_request(sent):
    write(".runtab/settings.yaml", f"plan: {write('plan.md', '- [ ] a')}")
    session(answer("a", dollars=1))
    assert (hook("Stop"), sent.paths()) == ({}, [SUBMIT])
    status = Ledger().run("s").status()
    assert (status.state, status.used.cost, status.parts[0].tasks) == ("paused", 1, 1)
    write("plan.md", "- [x] a\n- [ ] b")
    sent.paths()
    assert (hook("PreToolUse"), sent.paths()) == ({}, [SUBMIT])
    assert Ledger().run("s").status().parts[0].tasks == 2


def test_the_latest_run_is_asked_for(sent):
    for name in "z", "a":
        runtab("start", name)
    sent.paths()
    assert runtab("status --latest --json").json["run"] == "a"
    assert sent.paths() == ["/v2/latest?", "/v1/commands"]


def test_a_backfill_asks_what_the_ledger_has(sent):
    def backfill():
        got = runtab("backfill t --json").json
        return got["added"], got["updated"], got["skipped"], sent.paths()

    runtab("start night")
    runtab("read night --transcript", session(answer("a", dollars=1, session_id="a"), path="t/a.jsonl"))
    session(answer("b", dollars=2, session_id="b"), path="t/b.jsonl")
    traces, summary, news, status = "/v2/traces", "/v2/summary", "/v2/news", "/v1/commands"
    sent.paths()
    assert backfill() == (["backfill/b"], [], 1, [traces, summary, summary, SUBMIT, SUBMIT, summary, SUBMIT, status])
    assert backfill() == ([], [], 2, [traces, summary, summary, news])
    grow(answer("c", dollars=4, session_id="b"), path="t/b.jsonl")
    assert backfill() == ([], ["backfill/b"], 1, [traces, summary, summary, news, news, SUBMIT, summary, status])
    assert cost("backfill/b") == 6


def test_a_backfill_searches_every_page_of_trees(monkeypatch):
    monkeypatch.setattr("ledger.engine.backfills.EVENTS_A_PAGE", 1)
    for name in "abc":
        runtab("start", name)
        path = session(answer(name, dollars=1, session_id=name), path=f"t/{name}.jsonl")
        runtab("read", name, "--transcript", path)
    assert runtab("backfill t --json").json["skipped"] == 3


def test_a_call_through_the_gateway_takes_its_plan_along(sent):
    runtab("start r --plan", write("plan.md", "- [ ] a"))
    client = Client()
    calls = Calls(
        Job(client, [], Check(run="r"), (), free=False, interval=1, kill_after=1), lambda hold: None, lambda: False
    )
    for tasks in 2, 3:
        write("plan.md", "".join(f"- [ ] task {number}\n" for number in range(tasks)))
        sent.paths()
        (decision,) = calls.payer().submit([Check(run="r", estimate_cost=Decimal(1), hold=True)])
        assert (decision.allowed, sent.paths()) == (True, [SUBMIT])
        assert Ledger().run("r").status().parts[0].tasks == tasks
    client.close()


@pytest.mark.parametrize("run", ["r", "child"])
def test_lost_side_files_cost_one_more_request_and_no_call(sent, run):
    runtab("start r --plan", write("plan.md", "- [ ] a"))
    runtab("start child --parent r")
    runtab("read r --transcript", session(answer("a", dollars=1)))
    grow(answer("b", dollars=2))
    write("plan.md", "- [ ] a\n- [ ] b")
    shutil.rmtree(cache_folder())
    sent.paths()
    runtab("check", run)
    assert (sent.paths(), sent.calls()) == ([SUBMIT] * 2, ["a", "b"])
    runtab("check", run)
    assert (sent.paths(), sent.calls()) == ([SUBMIT], [])
    assert (cost(), Ledger().run("r").status().parts[0].tasks) == (3, 2)


def test_another_processes_readings_cost_no_second_request(sent):
    run = Ledger().start("r")
    run.read(session(answer("a", dollars=1)))
    for name in "bc":
        grow(answer(name, dollars=1))
        runtab("check r")
        grow(answer(name * 2, dollars=1))
        sent.paths()
        assert run.check() and sent.paths() == [SUBMIT]
    assert cost() == 5


def test_a_check_reads_what_another_process_has_attached(store):
    run = Ledger().start("r")
    run.read(session(answer("a", dollars=1)))
    assert run.check()
    runtab("read r --transcript", session(answer("b", dollars=1, session_id="t"), path="transcripts/t.jsonl"))
    grow(answer("c", dollars=20, session_id="t"), path="transcripts/t.jsonl")
    assert not run.check() and cost() == 22


@pytest.mark.parametrize("goes_further", [False, True])
def test_calls_that_a_restore_has_lost_are_sent_again(store, goes_further):
    run = Ledger().start("r")
    run.read(session(answer("a", dollars=1)))
    restore = back_up(store)
    grow(answer("b", dollars=2))
    assert run.check() and run.check()
    restore()
    for _ in range(5 * goes_further):
        runtab("spend r --steps 1")
    run.check()
    assert Ledger().run("r").status().cost.at_least == 3


def test_a_total_that_comes_later_leaves_out_the_calls_that_another_session_pays_for():
    run = Ledger().start("r")
    run.read(session(answer("a", dollars=1, session_id="t"), path="transcripts/t.jsonl"))
    run.read(session(answer("a", dollars=1), answer("b", dollars=2)))
    assert run.check() and run.check()
    grow(cost_state(4))
    assert run.check() and cost() == 4


def test_a_gap_that_another_reading_has_cleared_is_raised_again():
    run = Ledger().start("r")
    path = session(answer("a", dollars=1), "{cut")
    run.read(path)
    run.check(), run.check()
    with pytest.MonkeyPatch.context() as forged:
        forged.setattr("ledger.metering.scan.Scan.gaps", ())
        runtab("check r")
    assert cost() == 1
    run.check()
    assert cost() is None


@pytest.mark.parametrize("command", ["check", "read"])
@pytest.mark.parametrize("mine, theirs", [(["{cut"], []), ([], ["{cut"])])
def test_a_reading_that_is_overtaken_at_every_try_loses_no_call_and_no_gap(command, mine, theirs):
    run, submit, tries = Ledger().start("r"), LocalBackend.submit, []
    run.read(path := session(answer("a", dollars=1)))
    lines = answer("a", dollars=1), answer("b", dollars=2), *mine

    def overtaken(backend, requests):
        tries.append(requests)
        with pytest.MonkeyPatch.context() as other:
            other.setattr(LocalBackend, "submit", submit)
            runtab("read r --transcript", session(answer("a", dollars=1), *theirs))
        session(*lines)
        return submit(backend, requests)

    session(*lines)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(LocalBackend, "submit", overtaken)
        run.check() if command == "check" else run.read(path)
    assert (len(tries), run.status().cost.at_least, cost()) == (READ_ATTEMPTS, 3, None)
    run.check()
    assert cost() == (None if mine else 3)
