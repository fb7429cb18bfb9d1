"""The guide's recipes, run as they stand on the page. Stand-ins play the agents, so these are quick.

The pages that need a real client are also run in test_loop.py, runners/test_ci_job.py and service/test_end_to_end.py.
"""

import csv
import json
import os
import re
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

import pytest

from ledger import Ledger
from tests.support.commands import runtab, write
from tests.support.docs import block, blocks
from tests.support.messages_api import MessagesApi
from tests.support.needs import program
from tests.support.service import served
from tests.support.transcripts import answer, session

TASKS = "specs/001-search/tasks.md"
CLAUDE = f"""#!/bin/sh
case "$*" in
*"Review the work"*) runtab spend --cost 1 > /dev/null; echo PASS ;;
*"fix the build"*) runtab spend --cost 1 ;;
*) runtab spend --cost 8; awk '!done && sub(/\\[ \\]/, "[x]") {{ done = 1 }} 1' {TASKS} > ../next; mv ../next {TASKS} ;;
esac
"""
MY_AGENT = """
import json, os, urllib.request

body = {"model": "claude-haiku-4-5", "max_tokens": 100, "messages": [{"role": "user", "content": "Hello"}]}
headers = {"x-api-key": os.environ["ANTHROPIC_API_KEY"], "content-type": "application/json"}
url = os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages"
urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode(), headers)).read()
"""


def shell(script, status=0, **variables):
    done = subprocess.run(["sh", "-ec", script], env=os.environ | variables, input="", capture_output=True, text=True)
    assert done.returncode == status, done
    return done.stdout


def python(code):
    return subprocess.check_output([sys.executable, "-c", code], text=True)


def status(run):
    return runtab("status --json", run).json


@pytest.fixture
def provider(monkeypatch):
    write("my_agent.py", MY_AGENT)
    with MessagesApi() as api:
        monkeypatch.setenv("ANTHROPIC_BASE_URL", api.url)
        monkeypatch.setenv("ANTHROPIC_API_KEY", "dummy")
        yield api


def test_how_a_budget_works():
    shell("".join(blocks("docs/guide/budgets.md", "sh")))
    search = status("search")
    assert (search["used"]["cost"], search["limits"]["cost"]) == ("29.00", "29.00")
    assert search["grace"]["ceilings"]["cost"] == "34.80"
    runtab("check search --stage land", status=3)
    assert [cap["name"] for cap in status("refunds")["caps"]] == ["payments"]


def test_a_nights_run(monkeypatch):
    page = "docs/guide/night.md"
    for name, text in {"claude": CLAUDE, "make": "#!/bin/sh\n", "gh": "#!/bin/sh\ntouch ../merged\n"}.items():
        write(f"../bin/{name}", text).chmod(0o755)
    monkeypatch.setenv("PATH", str(Path("../bin").resolve()), prepend=os.pathsep)
    write(TASKS, block(page, "- [ ]"))
    write(".claude/settings.json", block(page, "permissions"))
    loop, reports, more, one_prompt, own_loop = blocks(page, "sh")

    shell(loop, status=3)
    assert status("specs-001-search")["limits"]["cost"] == "15.50"
    assert re.search(r"2 of 3 done.*runtab raise specs-001-search", shell(reports), re.DOTALL)
    shell(more + loop)
    assert status("specs-001-search")["outcome"] == "landed" and Path("../merged").exists()

    shell(one_prompt)
    assert status("fix")["used"]["cost"] == "1.00"
    write("prd.json", '{"userStories": [{"title": "Search", "passes": false}]}')
    write("ralph.sh", "#!/bin/sh\nsed s/false/true/ prd.json > next && mv next prd.json\n").chmod(0o755)
    shell(own_loop)
    assert status("night")["outcome"] == "verified"


def test_a_jobs_summary_and_its_own_ledger():
    runtab("start shop-7 --cost 20")
    runtab("spend shop-7 --cost 3")
    shell("".join(blocks("docs/guide/ci.md", "sh")), RUNTAB_RUN="shop-7", GITHUB_STEP_SUMMARY="summary.md")
    assert "20.00" in Path("summary.md").read_text()
    runtab("import ledger.jsonl --store mine.db")
    assert runtab("status shop-7 --json --store mine.db").json["used"]["cost"] == "3.00"


def test_a_teams_laptops(sqlite_store):
    page = "docs/guide/laptops.md"
    cost, admin, _, _, ask, backfill, install, latest = blocks(page, "sh")
    now = datetime.now(UTC).isoformat()
    transcript = session(answer("a", dollars=2, at=now), path=Path.home() / ".claude/projects/shop/s.jsonl")
    assert "$2.00" in shell(cost)

    shell(install)
    write(".runtab/settings.yaml", block(page, "labels:"))
    (entry,) = json.loads(Path(".claude/settings.json").read_text())["hooks"]["PreToolUse"]
    event = {"hook_event_name": "PreToolUse", "session_id": "s", "transcript_path": str(transcript), "cwd": os.getcwd()}
    shell(f"({entry['hooks'][0]['command']}) < {write('event.json', json.dumps(event))}")
    assert "$2.00 of $25.00" in shell(latest)

    with served(sqlite_store) as service:
        boss = {"RUNTAB_STORE": service.url, "RUNTAB_TOKEN": service.token("admin", "admin")}
        (ana,) = re.findall(r"rt_[\w.-]+", shell(admin, **boss))
        session(answer("b", dollars=3, at=now, session_id="t"), path=transcript.with_name("t.jsonl"))
        transcript.unlink()
        shell(backfill, RUNTAB_STORE=service.url, RUNTAB_TOKEN=ana)
        shell(ask, RUNTAB_STORE=service.url, RUNTAB_TOKEN=ana)
        (number,) = re.findall(r"(\d+) +daily for ana", shell("runtab cap list", **boss))
        shell(f"runtab cap grant {number}", **boss)
    caps = {cap["value"]: (cap["at_least"], cap["amount"]) for cap in runtab("cap list daily --json").json["caps"]}
    assert caps["ana"] == ("3.00", "80.00")


def test_the_keys_stay_on_the_server(sqlite_store, provider):
    program("jq")
    write(".runtab/settings.yaml", f"gateway: {{anthropic: {{url: '{provider.url}'}}}}")
    with served(sqlite_store) as service:
        runner = {"RUNTAB_STORE": service.url, "RUNTAB_TOKEN": service.token("ci", "runner"), "ANTHROPIC_API_KEY": ""}
        shell(block("docs/guide/service.md", "my_agent.py"), **runner)
    assert float(status("triage")["used"]["cost"]) > 0


def test_months_end():
    page = "docs/guide/month-end.md"
    with Ledger(clock=lambda: datetime(2026, 12, 2, 12, tzinfo=UTC)) as ledger:
        ledger.cap_set("payments", cost=2000, per="month", reason="the budget")
        run = ledger.start("refunds", label={"team": "payments"})
        run.spend("40", model="claude-sonnet-4-5")
        run.spend(unknown_cost=True, model="claude-sonnet-4-5")
        run.raise_limits(cost=50, reason="nearly there")
    statement, sheets, look, resolve, reconcile, correct, reprice, keygen, sign, replay = blocks(page, "sh")

    shell(statement + sheets)
    assert "Unknown costs" in Path("december.html").read_text() and "nearly there" in Path("raises.csv").read_text()
    assert [row["at_least"] for row in csv.DictReader(Path("by-team.csv").read_text().splitlines())] == ["40.00"]
    assert "--resolves" in shell(look)
    shell(resolve)

    rows = "2026-12-02,Claude Sonnet 4.5,41.20,token\n2026-12-03,Claude Sonnet 4.5,18.75,token\n"
    write(reconcile.split()[-1], f"usage_date_utc,model,cost_usd,cost_type\n{rows}")
    assert block(page, "Anthropic's bill") in shell(reconcile, status=1)

    assert "from $40.00 to $4.00" in shell(correct)
    assert "unchanged" in shell(reprice)

    verifier = re.search(r"example.com/ledger\+\S+", shell(keygen))[0]
    assert "checkpoint" in shell(sign + replay, VERIFIER=verifier)


def test_a_program_that_is_not_changed(provider):
    shell(block("docs/guide/program.md", "my_agent.py"))
    assert float(status("summaries")["used"]["cost"]) > 0


def test_programs_in_python():
    holding, planning, with_pydantic_ai = map(python, blocks("docs/guide/program.md", "python"))
    assert holding.endswith("\n0.70\n")
    assert (planning, status("export")["outcome"]) == ("", "landed")
    assert with_pydantic_ai and status("triage")["used"]["steps"] == 1


def test_a_program_in_another_language():
    answers = runtab("append", stdin=block("docs/guide/program.md", '"op": "start"')).answers
    assert answers[-1]["used"]["cost"] == "0.31"


def test_a_rule_of_your_own():
    page = "docs/guide/rules.md"
    lint, watch, backtest, enforce, approve = blocks(page, "sh")
    write(".runtab/policy.yaml", block(page, "rule_id"))
    assert "COSTLY" in shell(lint + watch)
    write(".runtab/policy.yaml", block(page, "rule_id").replace("shadow", "enforce"))
    assert "migration" in shell(backtest)
    shell(enforce)
    runtab("check migration --estimate-cost 8", status=4)
    shell(approve)
    runtab("check migration --estimate-cost 8")
