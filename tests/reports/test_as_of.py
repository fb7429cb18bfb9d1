"""A statement is made again from what the store had then, and a later one lists what came late."""

import re
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from ledger import Ledger
from ledger.cli import reports
from ledger.client.client import Client
from tests.support.clock import Clock
from tests.support.commands import runtab
from tests.support.service import served

FORMATS = "text", "markdown", "html", "csv", "json"
NOVEMBER = "report --month 2026-11 --timezone UTC"
PAYMENTS = {"team": "payments"}


@pytest.fixture
def clock(monkeypatch):
    clock = Clock(datetime(2026, 11, 30, 22, tzinfo=UTC))
    monkeypatch.setattr(reports, "open_client", lambda: Client(clock=clock))
    return clock


@pytest.fixture
def run(ledger, clock):
    """On 1 December it has a mistyped cost, an unknown one and a hold that is about to expire."""
    ledger.cap_set("payments", cost=5000, per="month", label=PAYMENTS, reason="the budget")
    run = ledger.start("pay", label=PAYMENTS, cost=3000)
    run.spend(1500, model="gpt-5")
    run.spend(unknown_cost=True)
    clock.wait(hours=11, microseconds=250)
    assert ledger.start("holding", label=PAYMENTS).check(estimate_cost=1, hold=True).allowed
    return run


def statements(as_of=""):
    return {form: runtab(f"{NOVEMBER} --format {form} {as_of and '--as-of'} {as_of}").out for form in FORMATS}


def made(words=""):
    return runtab(f"{NOVEMBER} --json {words}").json


def import_a_run_of_november(clock):
    with Ledger("laptop.db", clock=Clock(datetime(2026, 11, 20, tzinfo=UTC))) as laptop:
        laptop.start("laptop", label=PAYMENTS).spend(7)
    runtab("export laptop --store laptop.db --output laptop.jsonl")
    client = Client(clock=clock)
    with open("laptop.jsonl", "rb") as bundle:
        client.load(bundle)
    client.close()


def enter_late(ledger, run, clock):
    import_a_run_of_november(clock)
    clock.wait(days=1)
    run.spend(3, model="gpt-5", at="2026-11-15T12:00:00Z")
    run.spend(2, resolves=3)
    run.correct(2, cost=15, reason="it was in cents")
    run.spend(100)
    ledger.cap_set("payments", cost=50, per="week", label=PAYMENTS, reason="less")
    clock.wait(days=40)


def test_a_statement_is_made_again_byte_for_byte_after_late_entries(store, ledger, run, clock):
    first, as_of, time = statements(), made()["summary"]["as_of"], clock.now.isoformat()
    assert all(as_of in text for text in first.values())
    clock.wait(microseconds=1)
    enter_late(ledger, run, clock)
    assert statements(as_of) == statements(time) == first
    assert made(f"--as-of {as_of}")["summary"]["cost"]["at_least"] == "1500.00"
    assert made()["summary"]["cost"]["cost"] == "27.00"


def test_a_later_statement_lists_what_was_recorded_after_the_month(ledger, run, clock):
    assert made()["late_entries"] == [] and "recorded_late" not in made()["summary"]
    enter_late(ledger, run, clock)
    later = made()
    assert [(r["recorded"][:10], r["entry"], r["spent"][:10], r["cost"]["cost"]) for r in later["late_entries"]] == [
        ("2026-12-01", "import", "2026-11-20", "7.00"),
        ("2026-12-02", "spend", "2026-11-15", "3.00"),
        ("2026-12-02", "spend", "2026-11-30", "2.00"),
        ("2026-12-02", "correction", "2026-11-30", "-1485.00"),
    ]
    assert later["summary"]["recorded_late"]["cost"] == "-1473.00"
    assert made("--model gpt-5")["summary"]["recorded_late"]["cost"] == "-1482.00"


@pytest.mark.parametrize("wrong_by", [timedelta(0), timedelta(days=-3), timedelta(days=400)])
def test_no_clock_changes_a_statement_that_was_made(run, clock, wrong_by):
    with Ledger(clock=lambda: clock.now + wrong_by) as other:
        other.start("before").spend(5, at="2026-11-02T00:00:00Z")
        first, as_of = statements(), made()["summary"]["as_of"]
        other.start("after").spend(9, at="2026-11-02T00:00:00Z")
    assert statements(as_of) == first != statements()


def test_a_time_alone_sees_past_a_wrong_clock_and_says_so(ledger, run, clock):
    with Ledger(clock=lambda: clock.now + timedelta(days=400)) as ahead:
        ahead.start("ahead")
    for _ in range(3):
        run.spend(1, at="2026-11-02T00:00:00Z")
    first, time = made(), clock.now.isoformat()
    clock.wait(hours=1)
    run.spend(50, at="2026-11-02T00:00:00Z")
    again = runtab(f"{NOVEMBER} --json --as-of {time}")
    assert again.json == first and "clocks disagree, so 1 event" in again.err


@pytest.mark.parametrize("role", ["auditor", "runner"])
def test_through_the_service(sqlite_store, ledger, run, clock, monkeypatch, role):
    with served(sqlite_store) as service, monkeypatch.context() as remote:
        token = service.token("reader", role)
        remote.setattr(reports, "open_client", lambda: Client(service.url, token=token))
        with Ledger(service.url, token=token if role == "runner" else service.token("ci", "runner")) as own:
            own.start("mine")
            ledger.run("mine").spend(4, at="2026-11-02T00:00:00Z")
            for form in FORMATS:
                first = runtab(f"{NOVEMBER} --format {form}").out
                (as_of,) = set(re.findall(r"[\dT:.-]+Z@\w{12}", first))
                run.spend(1, at="2026-11-02T00:00:00Z")
                ledger.run("mine").spend(1, at="2026-11-02T00:00:00Z")
                assert runtab(f"{NOVEMBER} --format {form} --as-of {as_of}").out == first
        import_a_run_of_november(clock)
        imported = [row["run"] for row in made()["late_entries"] if row["entry"] == "import"]
        assert imported == (["laptop"] if role == "auditor" else [])


def test_a_folder_and_a_run_are_made_again_too(ledger, run, clock):
    def pages(folder, words=""):
        runtab(f"{NOVEMBER} --output {folder}/ {words}")
        return {page.name: page.read_bytes() for page in Path(folder).iterdir()}

    first, own, as_of = pages("first"), made("pay"), made()["summary"]["as_of"]
    enter_late(ledger, run, clock)
    assert pages("again", f"--as-of {as_of}") == first and len(first) > 1
    assert made(f"pay --as-of {as_of}") == own
    assert "had no run 'laptop'" in runtab(f"report laptop --as-of {as_of}", status=1).err


def test_what_cannot_be_made_exactly_is_refused(run):
    time = made()["summary"]["as_of"].partition("@")[0]
    assert "was not made from the history" in runtab(f"{NOVEMBER} --as-of {time}@0123456789ab", status=1).err
    assert "copy it whole" in runtab(f"{NOVEMBER} --as-of {time}@0123", status=2).err
    assert "still to come" in runtab(f"{NOVEMBER} --as-of 2026-12-01", status=2).err
    assert "is not a time" in runtab(f"{NOVEMBER} --as-of ''", status=2).err
    assert "had nothing by then" in runtab(f"{NOVEMBER} --as-of 2026-01-01").err
