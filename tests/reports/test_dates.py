"""Spending is dated when it was spent, counted once across runs, and unknown only where it could be."""

import csv
import io
import re
from getpass import getuser

import pytest

from tests.support.commands import runtab
from tests.support.raw import sql
from tests.support.transcripts import HAIKU, answer, grow, prompt, session, tool_result

APRIL, MAY = "2026-04-14T10:00:00Z", "2026-05-03T23:30:00Z"
SONNET = "claude-sonnet-4-5"


def table(words):
    return list(csv.DictReader(io.StringIO(runtab(f"report --format csv --timezone UTC {words}").out)))


def floors(by, words=""):
    return {row[by]: row["at_least"] for row in table(f"--by {by} {words}")}


def view(query):
    return sql(runtab("rebuild --json").json["path"], query)


def unknown(by):
    """In the report, with which the SQL view must agree."""
    names = {row[by] for row in table(f"--by {by}") if row["known"] == "false"}
    assert {name or "(none)" for (name,) in view(f"SELECT {by} FROM cost_by_{by} WHERE cost_usd IS NULL")} == names
    return names


@pytest.fixture
def spring(ledger):
    run = ledger.start("r", label={"project": "shop"})
    run.read(session(answer("a", dollars=1, at=APRIL), answer("b", dollars=2, at=MAY)))
    return run


def test_calls_read_in_december_are_in_their_own_periods(spring):
    assert floors("day") == {"2026-04-14": "1.00", "2026-05-03": "2.00"}
    assert floors("week") == {"2026-04-13": "1.00", "2026-04-27": "2.00"}
    assert floors("month") == {"2026-04": "1.00", "2026-05": "2.00"}
    assert floors("run", "--since 2026-04-01 --until 2026-04-30") == {"r": "1.00"}
    assert floors("run", "--since 2026-12-01") == {}
    assert runtab("report --json --by week --timezone Asia/Tokyo").json["by_week"][1]["week"] == "2026-05-04"
    assert view("SELECT day, cost_usd FROM cost_by_day") == [("2026-05-03", 2), ("2026-04-14", 1)]


def test_several_groupings(spring):
    runtab("spend r --cost 4 --model gpt-5 --at", APRIL)
    rows = table("--by month,model --by project")
    assert list(rows[0]) == ["month", "model", "project", "cost", "tokens", "known", "at_least", "at_most"]
    assert [(row["month"], row["model"], row["project"], row["cost"]) for row in rows] == [
        ("2026-04", HAIKU, "shop", "1.00"),
        ("2026-04", "gpt-5", "shop", "4.00"),
        ("2026-05", HAIKU, "shop", "2.00"),
    ]
    ((user, project, cost, _),) = [
        r.values() for r in runtab("report r --json --by user,project").json["by_user_project"]
    ]
    assert (user, project, cost["cost"]) == (getuser(), "shop", "7.00")
    assert "did you mean 'month'?" in runtab("report --by user,mnth", status=2).err


def test_a_resumed_session_adds_only_its_new_calls_across_runs(ledger):
    old = answer("a", dollars=1, at=APRIL)
    ledger.start("first").read(session(old))
    ledger.start("second").read(session(old, answer("b", dollars=2, at=MAY)))
    assert [(row["run"], row["cost"], row["tokens"]) for row in table("--by run")] == [
        ("second", "2.00", "2000000"),
        ("first", "1.00", "1000000"),
    ]
    assert view("SELECT cost_usd, tokens FROM cost_by_model") == [(3, 3_000_000)]
    assert view("SELECT cost_usd, net_at_least_usd FROM tree_costs") == [(3, 2), (1, 1)]
    own = runtab("report second --json").json["summary"]
    assert (own["cost"]["cost"], own["counted_elsewhere"]) == ("3.00", "1.00")
    listed = [(run["cost"]["cost"], run["counted_elsewhere"]) for run in runtab("runs --json").json["runs"]]
    assert listed == [("1.00", None), ("3.00", "1.00")]


def test_a_missing_subagent_marks_its_own_days_and_its_makers_models(ledger):
    lines = [prompt(), answer("a", dollars=1, at=APRIL), tool_result(agentId="gone", status="completed")]
    folder = session(*(line | {"timestamp": APRIL} for line in lines)).parent
    session(answer("b", dollars=2, at=MAY, session_id="t"), path="transcripts/t.jsonl")
    ledger.start("r").read(folder)
    ledger.start("other")
    runtab("spend other --cost 4 --model gpt-5 --at", APRIL)
    runtab(f"spend other --cost 8 --model {SONNET} --at", MAY)
    assert unknown("model") == {HAIKU, SONNET}
    assert unknown("day") == {"2026-04-14"}
    assert unknown("run") == {"r"}
    assert [(r["month"], r["model"]) for r in table("--by month,model") if r["known"] == "false"] == [
        ("2026-04", HAIKU)
    ]
    assert runtab("report --json --since 2026-05-01").json["summary"]["cost"]["cost"] == "10.00"
    assert sum(float(row["at_least"]) for row in table("--by model")) == 15


def test_a_missing_price_marks_only_its_model(ledger):
    calls = answer("a", dollars=1, at=APRIL), answer("b", model="claude-mystery", input_tokens=5, at=MAY)
    ledger.start("r").read(session(*calls))
    assert (unknown("model"), unknown("day")) == ({"claude-mystery"}, {"2026-05-03"})
    assert table("--since 2026-06-01") == []


def test_an_unknown_spend_is_in_the_period_that_it_names(spring):
    runtab("spend r --unknown-cost --model gpt-5 --at 2026-03-01T12:00Z --at-least 3")
    assert (unknown("model"), unknown("day")) == ({"gpt-5"}, {"2026-03-01"})
    assert floors("day", "--until 2026-03-31") == {"2026-03-01": "3.00"}
    runtab("spend r --cost 5 --resolves", str(spring.status().cost.unknown[0].seq))
    (march,) = table("--by day,model --until 2026-03-31")
    assert (march["day"], march["model"], march["cost"]) == ("2026-03-01", "gpt-5", "8.00")


def test_a_gap_with_no_calls_still_marks_a_row(ledger):
    ledger.start("r").read(session("not json", "nor this"))
    assert [unknown(by) for by in ("model", "day", "run")] == [{"(none)"}, {"2026-12-01"}, {"r"}]


def test_the_chart_rises_when_the_ledger_learned_of_the_cost(ledger, clock):
    run = ledger.start("r", cost=9)
    for at in (MAY, APRIL):
        clock.wait(hours=1)
        run.read(grow(answer(at, dollars=2, at=at)))
    (points,) = re.findall(r'class="spend" points="(.*?)"', runtab("report r --format html").out)
    assert points == "0,100 48.5,100 48.5,80 97.125,80 97.125,60 100,60"
    assert 'id="chart"' not in runtab("report r --format html --until 2026-04-30").out
