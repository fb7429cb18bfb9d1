"""One query: every filter is obeyed, and every amount opens into rows that add up to it."""

import csv
import io
from decimal import Decimal
from urllib.parse import parse_qsl

import pytest

from ledger.cli import reports
from ledger.client.client import Client
from ledger.common.errors import InvalidInput
from projections.projector import Projector
from projections.queries.query import Query
from projections.queries.spending import GROUPINGS, spending
from tests.support.commands import runtab


@pytest.fixture(autouse=True)
def fleet(ledger, clock, monkeypatch):
    monkeypatch.setattr(reports, "open_client", lambda: Client(clock=clock))
    ledger.cap_set("all", cost=900, per="month", reason="the company")
    ledger.cap_set("teams", cost=300, per="month", each="label:team", reason="each team")
    ledger.cap_set("europe", cost=90, per="week", label={"team": "payments-eu"}, reason="Europe")
    ledger.cap_extend("teams", cost=5, value="payments-eu", reason="a launch")
    pay = ledger.start("pay", label={"team": "payments"}, cost=200)
    pay.spend(1, model="gpt-5", at="2026-11-30T23:30:00Z")
    pay.spend("2.11", model="gpt-5", unit="1")
    ledger.start("child", parent="pay", repo="api").spend(4, model="claude-haiku-4-5", provider="aws")
    ledger.start("eu", label={"team": "payments-eu"}).spend(8, model="gpt-5-mini")
    ledger.start("literal", label={"team": "(none)"}).spend(16, model="gpt-5")
    ledger.start("nobody", cost=100).spend(32)


def report(words):
    return runtab(f"report --json --timezone UTC {words}").json


@pytest.mark.parametrize(
    ("words", "cost"),
    [
        ("--label team=payments", "6.11"),
        ("--label team=", "32.00"),
        ("--label 'team=(none)'", "16.00"),
        ("--model gpt-5", "18.11"),
        ("--model gpt-5 --label team=payments", "2.11"),
        ("--provider aws", "4.00"),
        ("--run pay", "2.11"),
        ("--where tree=pay", "6.11"),
        ("--where model=", "32.00"),
        ("--where repo=api", "4.00"),
    ],
)
def test_a_filter_is_obeyed_under_caps_and_in_the_csv(words, cost):
    made = report(f"--month 2026-12 {words}")
    assert made["summary"]["cost"]["cost"] == cost
    under_caps = [(row["cap"], row["cost"]["cost"]) for row in made["cap_periods"]]
    assert ("all", cost) in under_caps and "europe" not in dict(under_caps)
    for table in ("caps", "cap_changes"):
        assert not [row for row in made[table] if row["cap"] == "europe" or row["value"] == "payments-eu"]
    for by in ("", "--by user,model"):
        out = runtab(f"report --month 2026-12 --timezone UTC --format csv {by} {words}").out
        assert sum(Decimal(row["cost"]) for row in csv.DictReader(io.StringIO(out))) == Decimal(cost)


def test_without_dates_only_the_changes_to_the_filtered_runs_caps_are_listed():
    assert {row["why"] for row in report("--run pay")["cap_changes"]} == {"the company", "each team"}


def test_a_user_is_matched_exactly_and_a_mistyped_name_is_pointed_out():
    (user,) = (row["user"] for row in report("--by user")["by_user"])
    assert report(f"--user '{user}'")["summary"]["cost"]["cost"] == "63.11"
    assert f"Those with spending include {user}." in runtab("report --user", user[:-1]).err
    assert "Nothing in this period has model=gpt" in report("--model gpt")["notes"][0]["note"]


@pytest.mark.parametrize("by", [*GROUPINGS, "label:team"])
def test_every_row_opens_by_its_address_into_rows_that_add_up_to_it(clock, by):
    def check(db):
        query = Query(timezone="Asia/Kolkata", by=[by, "model"] if by != "model" else [by])
        rows = spending(db, query.scope(clock.now)).by(*query.by)
        assert sum(cost.at_least for cost, _ in rows.values()) == Decimal("63.11")
        for key, (cost, _) in rows.items():
            opened = query.opened(query.by, key, ["run"])
            assert Query.from_address(parse_qsl(opened.address())) == opened
            inside = spending(db, opened.scope(clock.now))
            assert inside.cost == cost and sum(part.at_least for part, _ in inside.by("run").values()) == cost.at_least

    Projector(Client().log).read(check)


def test_an_unknown_cost_marks_the_filtered_rows_that_it_could_belong_to(ledger, clock):
    def known(words):
        return report(words)["summary"]["cost"]["known"]

    ledger.run("eu").spend(unknown_cost=True, model="gpt-5-mini")
    assert known("--model gpt-5") and known("--provider aws") and known("--label team=payments")
    assert not known("--model gpt-5-mini") and not known("--provider openai")
    assert ledger.run("pay").check(estimate_cost=1, hold=True).allowed
    clock.wait(days=2)
    assert not known("--model gpt-5") and not known("--provider aws")
    assert known("--model gpt-5 --run literal")
    assert not report("--model gpt-5 --month 2026-12")["cap_periods"][0]["cost"]["known"]


def test_an_address_takes_a_forms_fields():
    query = Query.from_address(parse_qsl("month=2026-12&label=team%3Da%26b&user=&by=day&by=", True))
    assert query == Query(filters={"month": "2026-12", "label:team": "a&b"}, by=["day"]) and query.month == "2026-12"


@pytest.mark.parametrize(
    "address", ["day=today", "week=9999-12-31", "without=day", "without=x", "timezone=Mars", "by=x", "run=a&run=b"]
)
def test_a_bad_address_is_refused(address):
    with pytest.raises(InvalidInput):
        Query.from_address(parse_qsl(address))
