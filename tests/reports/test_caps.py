"""Caps in the morning report, a run's report and the statement."""

import csv
import io
from datetime import UTC, datetime

import pytest

import projections.rows
from ledger.cli import reports
from ledger.client.client import Client
from tests.support.commands import runtab
from tests.support.raw import drop_the_guards, sql
from tests.support.transcripts import answer, session

PAYMENTS = {"team": "payments"}


@pytest.fixture(autouse=True)
def reports_on_the_clock(monkeypatch, clock):
    monkeypatch.setattr(reports, "open_client", lambda: Client(clock=clock))


@pytest.fixture
def cap(ledger):
    def change(op, name, reason="because", **fields):
        return getattr(ledger, f"cap_{op}")(name, reason=reason, **fields)

    return change


@pytest.fixture
def december(ledger, cap):
    """Paris's December began at 23:00 UTC on 30 November."""
    run = ledger.start("pay", label=PAYMENTS, cost=500)
    run.spend(1, model="gpt-5", at="2026-11-30T22:59:00Z")
    run.spend(2, model="gpt-5", at="2026-11-30T23:00:00Z")
    cap("set", "payments", "the budget", cost=10, per="month", label=PAYMENTS, timezone="Europe/Paris")
    cap("set", "daily", cost=50, per="day", each="label:team")
    run.spend("8.000000001", model="claude-haiku-4-5")
    cap("extend", "payments", "=the launch", cost=5, by="ada")
    ledger.start("search", label={"team": "search"}).spend(4, model="gpt-5")
    return run


def report(words="--month 2026-12"):
    return runtab(f"report --json --timezone UTC {words}").json


def figures(rows, *keys):
    return [(*(row[key] for key in keys), row["cost"]["cost"]) for row in rows]


def test_the_statement_agrees_with_cap_list(store, december, ledger, cap):
    shared = answer("a", dollars=1, at="2026-12-01T10:00:00Z")
    ledger.start("first", label=PAYMENTS).read(session(shared))
    ledger.start("fork", label=PAYMENTS).read(session(shared, answer("b", dollars=2, at="2026-12-01T11:00:00Z")))
    ledger.start("child", parent="search", label=PAYMENTS).spend(3)
    ledger.start("nobody's").spend(unknown_cost=True)
    cap("extend", "daily", cost=1, value="idle")
    listed = [each.model_dump(mode="json") for each in ledger.cap_list().caps]
    stated = report()["cap_periods"]
    assert [(r["cap"], r["value"], r["amount"], r["cost"]["at_least"], r["cost"]["known"]) for r in stated] == [
        (r["name"], r["value"], r["amount"], r["at_least"], r["known"]) for r in listed
    ]
    assert figures(stated, "value", "amount") == [
        (None, "50.00", None),
        ("idle", "51.00", "0.00"),
        ("payments", "50.00", "11.000000001"),
        ("search", "50.00", "7.00"),
        (None, "15.00", "13.000000001"),
    ]


def test_it_splits_the_spending_and_says_who_extended_and_why(december):
    made = report()
    assert figures(made["caps_by_team"], "cap", "team") == [
        ("daily", "payments", "8.000000001"),
        ("daily", "search", "4.00"),
        ("payments", "payments", "10.000000001"),
    ]
    assert figures(made["caps_by_model"], "model")[2:] == [("claude-haiku-4-5", "8.000000001"), ("gpt-5", "2.00")]
    last = made["cap_changes"][-1]
    assert (last["change"], last["amount"], last["why"], last["claimed_by"]) == (
        "extended",
        "5.00",
        "=the launch",
        "ada",
    )
    assert report("--since 2026-12-01 --until 2026-12-31")["cap_periods"] == made["cap_periods"]


@pytest.mark.parametrize("zone", ["UTC", "Pacific/Auckland", "America/Los_Angeles"])
def test_a_month_is_the_caps_own(december, clock, zone):
    clock.now = datetime(2026, 12, 31, 23, 30, tzinfo=UTC)
    december.spend(3)
    clock.wait(days=40)

    def month(name):
        rows = report(f"--month {name} --timezone {zone}")["cap_periods"]
        return figures([row for row in rows if row["cap"] == "payments"], "period", "amount")

    assert month("2026-12") == [("2026-12", "15.00", "10.000000001")]
    assert month("2027-01") == [("2027-01", "10.00", "3.00")]
    assert month("2026-11") == month("2027-03") == []


def test_a_cap_that_is_set_again_or_removed(ledger, cap, clock):
    run = ledger.start("r")
    cap("set", "c", cost=10, per="day")
    cap("extend", "c", cost=1)
    run.spend(2)
    cap("set", "c", cost=7, per="day")
    clock.wait(days=1)
    run.spend(3)
    clock.wait(minutes=1)
    cap("remove", "c")
    clock.wait(minutes=1)
    run.spend(4)
    clock.wait(days=3)
    made = report()
    assert figures(made["cap_periods"], "period", "amount", "ended") == [
        ("2026-12-01", "7.00", None, "2.00"),
        ("2026-12-02", "7.00", "2026-12-02T22:01:00Z", "3.00"),
    ]
    assert [row["change"] for row in made["cap_changes"]] == ["set", "extended", "set", "removed"]
    assert figures(made["caps_by_model"], "from", "to") == [("2026-12-01", "2026-12-02", "5.00")]
    for outside in ("--since 2026-12-03", "--since 2026-12-02T23:00", "--until 2026-12-01T21:00"):
        assert report(outside)["cap_periods"] == []


@pytest.mark.parametrize("form", ["text", "markdown", "html", "csv --by cap"])
def test_every_format_has_the_statement(december, form):
    out = runtab(f"report --month 2026-12 --format {form}").out
    assert all(
        word in out
        for word in ("payments", "15.00", "claiming to be", "ada", "=the launch", "search", "claude-haiku-4-5")
    )


@pytest.mark.parametrize("dates", ["--month 2026-12", "--since 2026-12-01"])
def test_the_csv_is_by_cap_only_when_that_is_asked_for(december, dates):
    out = runtab(f"report {dates} --by cap --format csv").out
    rows = [row for row in csv.DictReader(io.StringIO(out)) if row["cap"] == "payments"]
    assert [row["at_least"] for row in rows] == ["8.000000001", "2.00"]
    assert runtab(f"report {dates} --format csv").out.startswith("day,cost,")


def test_the_sheet_by_cap_says_which_other_caps_count_the_same_spending(december):
    rows = csv.DictReader(io.StringIO(runtab("report --month 2026-12 --by cap --format csv").out))
    assert {(row["cap"], row["team"], row["also_under"]) for row in rows if row["team"]} == {
        ("payments", "payments", "daily"),
        ("daily", "payments", "payments"),
        ("daily", "search", ""),
    }


def test_a_run_waits_at_a_cap_until_it_is_extended(december, cap):
    december.spend(5)
    assert not december.check().allowed
    (waiting,), own = report("")["waiting"], report("pay")
    assert (
        waiting["to_go_on"]
        == own["stopped"][0]["to_go_on"]
        == ["runtab cap extend payments --cost 2 --reason '$15.00 of $15.00 was spent'"]
    )
    assert waiting["cap_resets"] == "2027-01-01T00:00:00+01:00"
    assert figures(own["caps"], "cap", "value") == [
        ("daily", "payments", "13.000000001"),
        ("payments", None, "15.000000001"),
    ]
    assert figures(report("search")["caps"], "value") == [("search", "4.00")]
    cap("extend", "payments", cost=20)
    assert report("")["waiting"] == [] and len(report("")["caps"]) == 3


def test_postings_are_not_parsed(december, monkeypatch):
    parsed, line_of = [], projections.rows.line_of
    monkeypatch.setattr(projections.rows, "line_of", lambda row: parsed.append(row.topic) or line_of(row))
    report()
    assert parsed == ["cap.set", "cap.set", "cap.extended"]


@pytest.mark.parametrize(("topic", "amount"), [("cap.extended", "unknown"), ("cap.posted", "15.00")])
def test_unreadable_caps_spoil_no_report(sqlite_store, december, topic, amount):
    december.spend(5)
    december.check()
    drop_the_guards(sqlite_store)
    rows = sql(sqlite_store, "SELECT state, rowid FROM runtab_events WHERE topic = ?", topic)
    line, row = rows[0]
    sql(sqlite_store, "UPDATE runtab_events SET state = ? WHERE rowid = ?", line[:-20], row)
    made = report()
    assert "is damaged" in made["caps_unreadable"][0]["why"] and made["summary"]["cost"]["known"]
    assert made["cap_periods"][-1]["amount"] == amount and "cap extend" in made["waiting"][0]["to_go_on"][0]
    assert "The caps cannot be read" in runtab("report pay").out and "pay" in runtab("runs").out
    sql(sqlite_store, "UPDATE runtab_events SET state = ? WHERE rowid = ?", line, row)
    assert (report()["caps_unreadable"], report()["cap_periods"][-1]["amount"]) == ([], "15.00")


def test_an_unreadable_tree_makes_only_its_caps_unknown(sqlite_store, december):
    drop_the_guards(sqlite_store)
    sql(
        sqlite_store, "UPDATE runtab_events SET state = 'x' WHERE originator_id = 'tree:search' AND topic LIKE 'spend%'"
    )
    made = report()
    for table in ("cap_periods", "caps_by_team", "caps_by_model"):
        assert {(row["cap"], row["cost"]["known"]) for row in made[table]} == {("daily", False), ("payments", True)}


@pytest.mark.parametrize("words", ["--month 2026-13", "--month dec", "--month ''", "--month 2026-12 --since 1d"])
def test_a_bad_month(words):
    assert "month" in runtab(f"report {words}", status=2).err
