"""The service answers reports from one projection of the whole ledger. A token learns only of its own trees."""

import json
import re
from datetime import UTC, datetime
from pathlib import Path

import pytest

from projections.reports.formats import FORMATS
from tests.support.bills import console
from tests.support.commands import runtab
from tests.support.team import Team, admin_of, fresh

MODEL = "claude-haiku-4-5"
NOON = f"Etc/GMT{datetime.now(UTC).hour - 12:+d}"  # where no period ends during the tests
_TIMES = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d[\d:.]*|\b\d\d:\d\d(:\d\d)?")


def all_it_is_told(who, run):
    reports = "", run, "--month 2026-03", "--by cap --month 2026-03", "--by raise", "--by user,model,label:team"
    hints = "--label team=acne", "--user acne", "--run acme-child", "--where tree=acme", "--model claude-opus-4-5"
    lines = [
        *(f"report {what} --format {form}" for what in reports for form in FORMATS),
        *(f"report {what} --json" for what in hints),
        *("runs", "runs --json", "reconcile bill.csv --json"),
    ]
    told = {line: who.cli(line) for line in lines}
    told |= {line: who.cli(line, status=1) for line in ("report acne", "status acne", "history acm")}
    told = {line: ran.out + ran.err for line, ran in told.items()}
    who.cli(f"report --output {(folder := fresh('pages'))}/")
    told |= {page.name: page.read_text() for page in Path(folder).iterdir()}
    told["latest"] = who.cli("status --latest --json").json["run"]
    return {line: _TIMES.sub("", text) for line, text in told.items()}


def test_what_others_do_changes_nothing_that_an_agent_a_runner_or_a_member_is_told(service):
    team = Team(admin := admin_of(service), label={"team": "ours"})
    admin.do("cap_set", name="people", cost=500, per="month", each="user", timezone=NOON, reason="a test")
    own = {team.agent: team.run, team.runner: team.run, team.member: team.member.start()}
    for who in team.runner, team.member:
        admin.do("spend", run=own[who], cost=2, model=MODEL, at="2026-03-02T12:00:00Z")
        admin.do("close", run=own[who], outcome="landed")
    console((2, "Claude Haiku 4.5", "2.00"))
    before = {who: all_it_is_told(who, run) for who, run in own.items()}

    other = admin.make("runner", name="acme-ci", label={"team": "acme"})
    admin.do("cap_set", name="acme-cap", cost=900, per="month", label={"team": "acme"}, reason="acme")
    other.do("start", run="acme", cost=1, repo="acme-repo")
    other.do("start", run="acme-child", parent="acme")
    admin.do("spend", run="acme-child", cost=70, model="claude-opus-4-5", at="2026-03-02T12:00:00Z")
    admin.do("spend", run="acme", unknown_cost=True, why="acme", at="2026-03-02T12:00:00Z")
    other.do("check", run="acme")
    admin.do("raise", run="acme", cost=2, reason="acme")
    admin.do("cap_extend", name="acme-cap", cost=1, reason="acme")
    admin.do("freeze", run="acme", reason="acme")
    admin.make("member").start()

    for who, run in own.items():
        assert all_it_is_told(who, run) == before[who]
        assert json.loads(who.cli("report --json").out)["summary"]["cost"]["at_least"] == "2.00"
    seen = team.auditor.cli("report").out
    assert [word for word in ("acme-ci", "acme-cap", "team=acme", "Freezes in force") if word not in seen] == []


def test_an_agent_sees_only_one_of_its_runners_trees(team):
    second = team.runner.start()
    assert [run["run"] for run in team.runner.cli("runs --json").json["runs"]] == [team.run, second]
    assert [run["run"] for run in team.agent.cli("runs --json").json["runs"]] == [team.run]


def test_anothers_tree_is_refused_in_the_same_words_as_one_that_is_not_there(team):
    def asked(root):
        reply = team.runner.http("POST", "/v2/report", json.dumps({"type": "report", "root": root}))
        return reply.status, _TIMES.sub("", reply.json["error"].replace(root, ""))

    assert asked(team.theirs) == asked("nothing") and asked("nothing")[0] == 409


@pytest.mark.parametrize(
    "question",
    [
        {"type": "everything"},
        {"type": "report", "form": "pdf"},
        {"type": "report", "sheet": "tokens"},
        {"type": "report", "query": {"by": ["reaches"]}},
        {"type": "report", "query": {"since": "whenever"}},
        {"type": "runs", "timezone": "../passwd"},
        {"type": "spending", "days": []},
        {"type": "spending", "days": ["9999-12-31"]},
    ],
)
def test_a_question_that_makes_no_sense_is_refused(team, question):
    assert team.runner.http("POST", "/v2/report", json.dumps(question)).status == 400


def test_a_statement_that_the_service_made_can_be_made_again_from_the_tokens_own_events(team):
    team.runner.do("spend", run=team.run, cost=1)
    line = f"report --month {datetime.now(UTC):%Y-%m} --timezone UTC --json"
    first = team.agent.cli(line).json
    team.rival.do("spend", run=team.theirs, cost=1)
    assert team.agent.cli(line, "--as-of", first["summary"]["as_of"]).json == first
    assert runtab(line, "--store", team.admin.service.store).json["summary"]["as_of"][-12:] not in json.dumps(first)


def test_a_total_of_a_tokens_own_runs_says_so(team):
    console((2, "Claude Haiku 4.5", "2.00"))
    note = "Only this token's own runs are counted"
    for who, is_told in (team.runner, True), (team.member, True), (team.auditor, False):
        assert (b"Only your own runs are counted" in who.http("GET", "/spend").body) is is_told
        assert (note in who.cli("report --month 2026-03").err) is is_told
        assert (note in who.cli("reconcile bill.csv", status=None).out) is is_told
        assert (note in who.cli("reconcile bill.csv --json", status=None).out) is is_told
    assert note not in team.runner.cli("report", team.run).err
