"""A bounded cost is a range in every report, and asks nothing of anyone."""

import csv
import json
import math
from decimal import Decimal

import pytest
from prometheus_client.parser import text_string_to_metric_families

from ledger.cli import reports
from ledger.client.client import Client
from ledger.service.metrics import MOST_MODELS
from tests.support.commands import runtab
from tests.support.forgery import rewrite
from tests.support.raw import sql
from tests.support.service import served
from tests.support.transcripts import HAIKU, answer, session, tool_result

OPUS = "claude-opus-4-5"


@pytest.fixture
def night(sqlite_store):
    runtab("start night --cost 2000")
    runtab("spend night --cost 1412.004 --model gpt-5")
    runtab("spend night --unknown-cost --at-most 1.091 --model gpt-5 --why cut")


def ends(cost):
    return cost["at_least"], cost["at_most"]


def by(grouping):
    return {row[grouping]: ends(row["cost"]) for row in runtab("report --json --by", grouping).json[f"by_{grouping}"]}


def view(grouping):
    path = runtab("rebuild --json").json["path"]
    rows = sql(path, f"SELECT {grouping}, at_least_usd, at_most_usd FROM cost_by_{grouping}")
    return {name or "(none)": tuple(amounts) for name, *amounts in rows}


def series(store, name):
    with served(store) as service:
        text = service.request("/metrics", service.token(name, "auditor")).body.decode()
    families = text_string_to_metric_families(text)
    return {each.name[7:]: {one.labels.get("model"): one.value for one in each.samples} for each in families}


@pytest.mark.parametrize("run", ["", "night"])
def test_every_format_gives_both_ends(night, run):
    for form in "text", "markdown", "html":
        text = runtab(f"report {run} --format {form}").out.replace("\\$", "$")
        assert "between $1,412.00 and $1,413.10" in text
        assert not any(alarm in text for alarm in ("Unknown costs</h2>", 'class="unknown', "unknown (at least"))
    report = runtab(f"report {run} --json").json
    assert report["summary"]["cost"] == {"known": False, "cost": None, "at_least": "1412.004", "at_most": "1413.095"}
    assert report["unknown_costs"] == []
    assert [(row["reason"], ends(row["may_add"])) for row in report["bounded_costs"]] == [("cut", ("0.00", "1.091"))]
    (row,) = csv.DictReader(runtab(f"report {run} --format csv").out.splitlines())
    assert (row["known"], *ends(row)) == ("false", "1412.004", "1413.095")


def test_one_cost_that_nothing_bounds_takes_the_top_from_its_own_rows(night, sqlite_store):
    runtab(f"spend night --unknown-cost --model {OPUS}")
    assert by("model") == {"gpt-5": ("1412.004", "1413.095"), OPUS: ("0.00", None)}
    assert view("model") == {"gpt-5": (1412.004, 1413.095), OPUS: (0, None)}
    assert by("run") == {"night": ("1412.004", None)}
    assert runtab("report --format csv").out.splitlines()[1].endswith(",false,1412.004,")
    scraped = series(sqlite_store, "p")
    assert scraped["spend_at_most_dollars"] == {"gpt-5": 1413.095, OPUS: math.inf}
    assert scraped["unknown_costs"] == {None: 1}


def test_a_margin_is_in_each_row_that_it_could_belong_to_and_once_in_the_total(sqlite_store):
    runtab("start night")
    calls = answer("msg_1", dollars=1), answer("msg_2", dollars=2, at="2026-12-02T10:00:00Z")
    runtab("read night --transcript", session(*calls, tool_result(agentId="lost", status="completed")))
    runtab(f"spend night --cost 4 --model {OPUS} --at 2026-11-01T10:00Z")
    runtab("spend night --cost 8 --model gpt-5 --at 2026-11-01T10:00Z")

    def bounded(line):
        event = json.loads(line)
        for gap in event["data"].get("given", {}).get("gaps", ()):
            gap["margin"] = "0.50"
        return json.dumps(event)

    rewrite(sqlite_store, "night", bounded)
    models = {HAIKU: (3, 3.5), OPUS: (4, 4.5), "gpt-5": (8, 8)}
    days = {"2026-11-01": (12, 12), "2026-12-01": (1, 1.5), "2026-12-02": (2, 2.5)}
    for grouping, rows in {"model": models, "day": days, "run": {"night": (15, 15.5)}}.items():
        assert view(grouping) == rows == {name: tuple(map(Decimal, each)) for name, each in by(grouping).items()}
    assert ends(runtab("report --json").json["summary"]["cost"]) == ("15.00", "15.50")
    path = runtab("rebuild --json").json["path"]
    assert sql(path, "SELECT cost_usd, at_most_usd, net_at_most_usd FROM tree_costs") == [(None, 15.5, 15.5)]
    assert series(sqlite_store, "p")["spend_at_most_dollars"] == {name: most for name, (_, most) in models.items()}


def test_a_bounded_hold_that_expired_is_a_range_under_its_cap(ledger, clock, monkeypatch):
    monkeypatch.setattr(reports, "open_client", lambda: Client(clock=clock))
    ledger.cap_set("all", cost=10, per="month", reason="budget")
    run = ledger.start("night")
    run.spend(1)
    for _ in range(2):
        run.check(estimate_cost=2, hold=True, bounded=True, hold_seconds=1)
    clock.wait(seconds=2)
    for _ in "before an event records the expiry", "and after":
        report = runtab(f"report --json --month {clock.now:%Y-%m}").json
        costs = report["summary"]["cost"], report["caps"][0]["cost"], report["cap_periods"][0]["cost"]
        assert {ends(cost) for cost in costs} == {("1.00", "5.00")}
        assert ends(report["caps"][0]["used"]) == (10, 50)
        page = runtab("report night --format html").out
        assert "cost between $0.00 and $2.00" in page and 'class="unknown' not in page
        run.check()


def test_made_up_models_share_one_series(ledger, sqlite_store):
    run = ledger.start("night")
    for n in range(1, 3001):
        run.spend(n, model=f"made-up-{n}")
    run.spend(unknown_cost=True, at_most=7, model="made-up-1")
    scraped = series(sqlite_store, "p")
    least, most = scraped["spend_at_least_dollars"], scraped["spend_at_most_dollars"]
    assert (len(least), sum(least.values()), least["made-up-3000"]) == (MOST_MODELS + 1, sum(range(3001)), 3000)
    assert most == least | {"(other)": least["(other)"] + 7}
