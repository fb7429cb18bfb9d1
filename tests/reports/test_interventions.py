"""Raises, approvals and changes of policy or caps are shown everywhere, with who made them."""

import csv
import io

import pytest

from ledger.views.who import INSIDE_AGENT
from tests.support.commands import runtab, write
from tests.support.service import served

RULE = "rule_id: ASK, verdict: REQUIRE_APPROVAL, message: ask, when: {field: context.tool, equals: Bash}"


@pytest.fixture
def night(monkeypatch):
    write(".runtab/policy.yaml", f"rules: [{{{RULE}}}]")
    runtab("start night --cost 5 --label team=web")
    runtab("start day --cost 5")
    runtab("cap set team --cost 900 --per month --reason budget")
    with monkeypatch.context() as agent:
        agent.setenv("CLAUDE_CODE_CHILD_SESSION", "1")
        runtab("raise night --cost 500 --reason '=mine <b>' --by lead")
        runtab("approve night --rule ASK")
        runtab("cap extend team --cost 7 --reason more")
    runtab("raise day --cost 6 --reason nearly")
    runtab("policy apply night")


@pytest.mark.parametrize("form", ["text", "markdown", "html"])
@pytest.mark.parametrize(("run", "marked"), [("", 3), ("--since 1h", 3), ("night", 2 + 3), ("day", 0)])
def test_every_report_marks_what_an_agent_did(night, run, marked, form):
    """A run's timeline marks each of their events too."""
    out = runtab(f"report {run} --format {form}").out.replace("&#39;", "'")
    assert out.count(INSIDE_AGENT) == marked and ("Changes by agents" in out) == bool(marked)
    assert ("applied policy" in out) == (run != "day") and "Claimed by" not in out


def test_json_gives_each_fact_alone_and_the_agents_raises_first(night):
    report = runtab("report --json").json
    assert [(r["run"], r["from"], r["to"], r["claimed_by"], r["inside_agent"]) for r in report["raises"]] == [
        ("night", "5.00", "500.00", "lead", True),
        ("day", "5.00", "6.00", None, False),
    ]
    made = report["raises"][0]
    assert made["who"] == f'{made["writer"]}, {INSIDE_AGENT}, claiming to be "lead"'
    assert [(row["what"].split()[0], row["inside_agent"]) for row in report["approvals"]] == [
        ("approved", True),
        ("applied", False),
    ]
    assert report["summary"]["changes_by_agents"] == 3


def test_the_morning_report_keeps_to_its_scope_and_leaves_out_what_a_plan_earned(night):
    runtab("start planned")
    runtab("plan planned --tasks 40 --criteria 40")
    assert runtab("report planned --json").json["raises"]
    assert [row["run"] for row in runtab("report --json").json["raises"]] == ["night", "day"]
    assert [row["run"] for row in runtab("report --json --label team=web").json["raises"]] == ["night"]
    assert runtab("report --json --until 2020-01-01").json["raises"] == []


def test_csv_has_them_by_raise(night):
    rows = list(csv.DictReader(io.StringIO(runtab("report night --by raise --format csv").out)))
    assert [(row["type"], row["inside_agent"]) for row in rows] == [
        ("raise.requested", "true"),
        ("rule.approved", "true"),
        ("policy.applied", "false"),
    ]
    assert rows[0]["what"] == "raised cost to $500.00: =mine <b>"


def test_history_and_replay_mark_them_also_from_a_bundle(night):
    assert runtab("history night").out.count(INSIDE_AGENT) == 2
    assert runtab("replay").out.count(INSIDE_AGENT) == 3
    made = runtab("replay --json").json["interventions"]
    assert [each["inside_agent"] for each in made] == [False, True, True, True, False, False]
    runtab("export --all --output all.jsonl")
    assert runtab("replay --json --bundle all.jsonl").json["interventions"] == made


@pytest.mark.parametrize(
    ("variables", "marked"),
    [
        ("CLAUDECODE", True),
        ("CLAUDECODE CLAUDE_CODE_SSE_PORT CLAUDE_CODE_CHILD_SESSION", True),
        ("CODEX_THREAD_ID", True),
        ("GEMINI_CLI", True),
        ("CLAUDECODE CLAUDE_CODE_SSE_PORT", False),  # a person, in an editor's terminal
        ("RUNTAB_RUN RUNTAB_UNATTENDED CODEX_HOME GEMINI_CLI_HOME CI", False),  # a loop script, under exec
    ],
)
def test_only_an_agents_shell_is_marked(monkeypatch, variables, marked):
    runtab("start night --cost 5")
    for name in variables.split():
        monkeypatch.setenv(name, "1")
    runtab("raise night --cost 6 --reason more")
    assert runtab("replay --json").json["interventions"][0]["inside_agent"] is marked


def test_an_auditor_is_told_the_approvers_token_and_that_by_is_a_claim(sqlite_store, monkeypatch):
    runtab("start night --cost 5")
    with served(sqlite_store) as service:
        approver, auditor = service.token("ana", "approver"), service.token("eve", "auditor")
        monkeypatch.setenv("RUNTAB_STORE", service.url)
        monkeypatch.setenv("RUNTAB_TOKEN", approver)
        runtab("raise night --cost 9 --reason nearly --by lead")
        monkeypatch.setenv("RUNTAB_TOKEN", auditor)
        for line in ("replay", "replay night", "history night", "report", "report night"):
            assert 'ana (approver), claiming to be "lead"' in runtab(line).out
        (made,) = runtab("replay --json").json["interventions"]
    assert (made["writer"], made["role"], made["claimed_by"], made["inside_agent"]) == (
        "ana",
        "approver",
        "lead",
        False,
    )
