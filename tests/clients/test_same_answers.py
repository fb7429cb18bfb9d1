"""The service changes nothing that a user sees."""

import json
import os
import re
import subprocess
import sys
from types import SimpleNamespace

import pytest

from ledger import Blocked, InvalidInput, Ledger, Refused
from tests.support.commands import json_lines, runtab, spawn, write
from tests.support.needs import ROOT, shared
from tests.support.transcripts import answer, cost_state, session

DAY = """
    cap set team --cost 100 --per month --label team=core --each user --reason budget
    start r --cost 5 --spec 7 --label team=core --require review --policy rules.yaml --key first
    start r --cost 5 --spec 7 --label team=core --require review --policy rules.yaml --key first
    start r
    start kid --parent r
    ship r --repo api
    plan r --spec 7 --file plan.md
    plan r --file missing.md
    progress r --spec 7 --done 1
    check r --estimate-cost 1 --hold --count step
    spend kid --cost 0.10 --tokens 5 --unit lint --by ana --key k
    spend kid --cost 0.20 --key k
    spend r --model claude-haiku-4-5 --input-tokens 1000 --at 2026-12-01T10:00:00+02:00
    spend r --model no-such-model --input-tokens 1000
    spend r --cost 0
    spend r --cost -1
    release r --hold h6
    read r --transcript transcripts/s.jsonl
    read r --transcript transcripts/s.jsonl
    check r --tool deploy --explain
    approve r --rule DEPLOY --reason fine
    spend r --cost 9
    check r
    check r --wait 1s
    raise r --cost 50 --reason 'the café ☕'
    attest r --name review --result pass
    policy apply r --policy rules.yaml --reason again
    policy show r
    policy backtest rules.yaml
    cap extend team --cost 5 --reason more
    cap set other --cost 1 --per day --reason trial --dry-run
    cap list
    cap list nope
    pause r
    status r
    status kid --at 7
    status r --at 999
    status r --line
    status rr
    history r
    close r --outcome done
    check r
    backfill past
    backfill past
    runs
    report
    report r
    report --by model --format csv
    report --by cap
    report --month 2026-12
    replay
    replay r
    export --all --output all.jsonl
    import all.jsonl
    import plan.md
    cap remove team --reason over
"""
_VARYING = re.compile(
    r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d[\d:.]*|\b\d\d:\d\d(:\d\d)?|\b[0-9a-f]{12,}\b|[\d.]+ ?(ms|s|min)\b"
    r'|"(minutes|seconds)": "?[\d.]+|\b0\.0\d{2,}\b(?!")'
)


def test_the_acceptance_scenarios_through_the_service():
    play = shared("scenarios/play")
    env = os.environ | {"RUNTAB": f"{sys.executable} -m tests.support.through_service", "PYTHONPATH": str(ROOT)}
    played = subprocess.run(["python", play], env=env, capture_output=True, text=True)
    assert played.stdout == f"{len(list(play.parent.glob('*.txt')))} passed, 0 failed\n"


@pytest.mark.parametrize("form", ["", "--json"])
def test_each_command_answers_as_it_does_on_a_file(service, act_as, project, monkeypatch, form):
    write("plan.md", "- [x] one\n- [ ] two\n")
    rule = "{rule_id: DEPLOY, verdict: REQUIRE_APPROVAL, message: ask, when: {field: context.tool, equals: deploy}}"
    write("rules.yaml", f"rules: [{rule}]")
    session(answer("a", dollars=1), cost_state(1.25))
    session(answer("b", dollars=2, session_id="old"), path="past/old.jsonl")
    monkeypatch.setattr("pwd.getpwuid", lambda _: SimpleNamespace(pw_name="ana"))
    monkeypatch.setenv("RUNTAB_HOST", "here")

    def day(*stores):
        for line in DAY.strip().splitlines():
            if form and line.split() == ["history", "r"]:  # the stored bytes, which have the client's keys
                continue
            status, *streams = runtab(f"{line} {form}", status=None)
            text = re.sub("|".join(map(re.escape, stores)), "STORE", "".join(streams))
            for only_one_has in (" in STORE", "@here", " (admin)", " (by ana)"):
                text = text.replace(only_one_has, "")
            text = re.sub(r"Note: the price list .*", "", text)  # a client cannot know the service's
            text = text.replace('"admin"', "null")
            yield line.strip(), status, " ".join(_VARYING.sub("_", text).split())

    runtab("token create ana --role admin")
    on_a_file = list(day(str(project / ".runtab/ledger.db")))
    act_as("ana", "admin")
    through_the_service = list(day(service.url, service.store))
    assert {status for _, status, _ in on_a_file} == {0, 1, 2, 3, 4}
    for expected, got in zip(on_a_file, through_the_service, strict=True):
        assert got == expected


def test_python_takes_a_token_and_raises_the_same_errors(service):
    with Ledger(service.url, token=service.token("ci", "runner")) as ledger:
        run = ledger.start("r", cost=1)
        with run.holding("0.40") as hold:
            usage = {"input_tokens": 1_000_000, "output_tokens": 0}
            assert hold.record({"id": "m", "type": "message", "model": "claude-haiku-4-5", "usage": usage}).cost == 1
        assert run.spend(None, tokens=5).cost is None
        with pytest.raises(Blocked), run.holding("0.40"):
            pass
        with pytest.raises(Refused, match="may not raise"):
            run.raise_limits(cost=5, reason="more")
        with pytest.raises(InvalidInput, match="missing"):
            run.plan(file="missing.md")


def test_append_answers_each_line_by_itself(act_as):
    act_as("runner")
    spend = {"op": "spend", "run": "r", "cost": 1}
    lines = json_lines({"op": "start", "run": "r"}, spend, spend | {"run": "x"}, spend, {"op": "cap_list"})
    assert [each["ok"] for each in runtab("append", stdin=lines, status=1).answers] == [True, True, False, True, False]


def test_a_bundle_and_a_checkpoint_pass_between_a_file_and_the_service(act_as):
    runtab("cap set all --cost 50 --per day --reason budget")
    runtab("start r")
    runtab("append", stdin=json_lines(*[{"op": "spend", "run": "r", "cost": "0.01"}] * 1100))  # over a page
    runtab("export --all --output sent.jsonl")
    with open("sent.jsonl") as file:
        sent = file.read()
    act_as("runner")
    assert "may not import" in runtab("import sent.jsonl", status=1).err
    act_as("admin")
    assert spawn("import /dev/stdin --json", stdin=sent).json["trees"] == 1
    act_as("auditor")
    verifier = runtab("keygen --name test --output key --json").json["verifier"]
    write("note", runtab("checkpoint --key-file key").out)
    assert runtab("replay --checkpoint note --json --verifier", verifier).json["shown"] == "matches-checkpoint"
    runtab("export r --output back.jsonl")
    with open("back.jsonl") as file:
        assert list(file) == [line for line in sent.splitlines(True) if json.loads(line).get("tree") == "r"]


def test_a_runner_backfills_reports_and_replays_its_own_runs(service, act_as):
    act_as("admin")
    runtab("cap set all --cost 500 --per day --reason budget")
    runtab("start theirs")
    act_as("runner")
    session(answer("a", dollars=20))
    assert runtab("backfill transcripts --json").json["added"] == ["backfill/s"]
    assert runtab("backfill transcripts --json").json["skipped"] == 1
    assert [run["run"] for run in runtab("runs --json").json["runs"]] == ["backfill/s"]
    assert "$20.00" in runtab("report").out and "$20.00" in runtab("report backfill/s").out
    assert runtab("replay --json").json["trees"] == 1


def test_a_runners_reports_show_the_caps_of_its_own_trees_and_no_other(service, act_as):
    act_as("admin")
    runtab("cap set ours --cost 50 --per day --label team=a --reason budget")
    runtab("cap set theirs --cost 70 --per day --label team=b --reason budget")
    runtab("start other --label team=b")
    act_as("ci", "runner", label={"team": "a"})
    for run in "one", "two":
        runtab("start", run)
        runtab("spend", run, "--cost", "2")
    for report in "report", "report one":
        assert [(cap["cap"], cap["amount"]) for cap in runtab(f"{report} --json").json["caps"]] == [("ours", "50.00")]


def test_a_token_made_anew_does_not_report_from_the_old_ones_cache(service, act_as):
    act_as("admin")
    runtab("start early")
    act_as("ana", "runner")
    runtab("start late")
    assert len(runtab("runs --json").json["runs"]) == 1
    runtab("append --store", service.store, stdin=json_lines({"op": "token_revoke", "name": "ana"}))
    act_as("ana", "auditor")
    assert len(runtab("runs --json").json["runs"]) == 2
