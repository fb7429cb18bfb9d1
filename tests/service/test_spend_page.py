"""Questions about spending, asked in a real browser at the size of a phone."""

import csv
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

from ledger import Ledger
from tests.support.browser import texts
from tests.support.commands import runtab
from tests.support.service import served
from tests.support.transcripts import answer, session, subagent

MARCH = "/spend?month=2026-03&by=label:team"
# For each address: its total, the rows of each list, and every amount that can be clicked.
READ = """addresses => Promise.all(addresses.map(async address => {
    const page = new DOMParser().parseFromString(await (await fetch(address)).text(), "text/html");
    const amount = node => node.querySelector("data").value;
    const all = (node, selector) => [...node.querySelectorAll(selector)];
    return {
        total: amount(page.querySelector("#chart .balance")),
        shown: page.querySelector("#chart .balance").textContent.trim(),
        lists: all(page, ".breakdown > .amounts").map(list => [...list.children].map(amount)),
        rows: all(page, "a:has(data)").map(link => [link.getAttribute("href"), amount(link)]),
        bars: all(page, ".plot a").map(link => [link.getAttribute("href"), link.getAttribute("aria-label")]),
    };
}))"""


@pytest.fixture
def service(sqlite_store, clock):
    clock.now = datetime(2026, 3, 9, 23, 30, tzinfo=UTC)
    with served(sqlite_store) as running:
        yield running


@pytest.fixture
def march(ledger, clock, service):
    """The dearest tree has no dearest run, and one team's name is part of another's."""
    ledger.start("wide", label={"team": "payments"})
    ledger.start("eu", label={"team": "payments-eu"}).spend("9.004", model="opus")
    for child in "ab":
        ledger.start(child, parent="wide").spend(4, model="opus")
    clock.wait(days=1)
    ledger.run("wide").spend("2.50", model="haiku")
    ledger.start("a&b=c #é").spend(1)


def test_a_bar_opens_its_day_a_day_its_runs_and_a_run_its_parts(march, visit):
    page = visit(MARCH)
    assert texts(page, "#groups li") == ["payments $10.50", "payments-eu $9.00", "No team $1.00"]
    assert texts(page, "#by_tree li")[:2] == ["wide $10.50", "eu $9.00"]
    assert texts(page, "#by_day li") == ["2026-03-10 $3.50", "2026-03-09 $17.00"]
    page.locator(".plot").get_by_role("link", name="2026-03-09: $17.00").click()
    assert texts(page, "#groups li") == ["eu $9.00", "wide $8.00"]
    page.locator("#groups").get_by_role("link", name="wide").click()
    assert (texts(page, "#groups li"), texts(page, "#by_run li")) == (["opus $8.00"], ["a $4.00", "b $4.00"])
    page.get_by_role("link", name="day 2026-03-09").click()
    assert texts(page, ".balance") == ["$10.50"]
    page.get_by_role("link", name="Open the run wide").click()
    assert texts(page, "#by_model li") == ["opus $8.00", "haiku $2.50"]
    page.get_by_role("link", name="team=payments").click()
    assert texts(page, "#groups li") == ["wide $10.50"]


def test_every_amount_leads_to_rows_that_add_up_to_it(ledger, march, visit):
    ledger.run("eu").spend(unknown_cost=True)
    runtab(f"correct a --seq {ledger.run('a').spend(1500, model='opus').seq} --cost 15 --reason typo")
    for number in range(10):  # more than a list beside the main one shows
        ledger.start(f"small-{number}").spend("0.013")
    page = visit()
    addresses, promised = [f"{MARCH}&by=model&timezone=Asia/Tokyo"], {}
    for _ in range(3):
        found = {}
        for address, seen in zip(addresses, page.evaluate(READ, addresses), strict=True):
            assert {sum(map(Decimal, rows)) for rows in seen["lists"]} == {Decimal(seen["total"])}, address
            assert promised.get(address, seen["total"]) in (seen["total"], seen["shown"]), address
            found |= {link: words.partition(": ")[2] for link, words in seen["bars"]} | dict(seen["rows"])
        addresses = [link for link in found if link not in promised and "small-" not in link]
        promised |= found
    assert len(promised) > 50


def test_a_run_says_which_subagent_spent_its_money(ledger, visit):
    subagent("a", answer("msg_a", dollars=192) | {"attributionAgent": "reviewer"})
    ledger.start("night").read(session(answer("msg_1", dollars=9)))
    page = visit("/run?name=night")
    assert texts(page, "#by_agent_type li") == ["reviewer $192.00", "main $9.00"]
    page.get_by_role("link", name="reviewer").click()
    assert texts(page, ".balance, #by_model li, #by_task li") == [
        "$192.00",
        "claude-haiku-4-5 $192.00",
        "No task $192.00",
    ]


def test_the_form_makes_an_address_and_the_csv_is_the_reports(march, visit):
    page = visit("/spend")
    page.get_by_text("Dates, groupings and filters").click()
    for label, value in {"From": "2026-03-01", "To": "2026-03-10", "Time zone": "Europe/Paris"}.items():
        page.get_by_label(label, exact=True).fill(value)
    page.locator("[name=label]").fill("team=payments")
    for select, by in zip(page.locator("select").all(), ["day", "model"], strict=True):
        select.select_option(by)
    page.get_by_role("button", name="Show", exact=True).click()
    expect(page).to_have_title("Spend by day and model · runtab")
    page.reload()
    assert texts(page, "#groups a:has(data)") == ["2026-03-10 $8.00", "opus $8.00"]
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    with page.expect_download() as download:
        page.get_by_role("link", name="By day and model, as CSV").click()
    same = "--since 2026-03-01 --until 2026-03-10 --timezone Europe/Paris --label team=payments --by day,model"
    runtab(f"report {same} --output same.csv")
    assert download.value.path().read_bytes() == Path("same.csv").read_bytes()

    page.get_by_text("Dates, groupings and filters").click()
    page.get_by_label("Month", exact=True).fill("2026-03")
    page.get_by_role("button", name="Show the month").click()
    expect(page.locator(".balance")).to_have_text("$10.50")


def test_a_token_downloads_only_what_it_may_read_and_no_formula(march, service, visit):
    secret = service.token("ci", "runner")
    with Ledger(service.url, token=secret) as remote:
        remote.start("=1+1").spend(3)
    rows = csv.DictReader(visit(secret=secret).request.get("/spend.csv?by=tree").text().splitlines())
    assert [(row["tree"], row["cost"]) for row in rows] == [("'=1+1", "3.00")]


def test_a_bad_question_names_its_fault_and_an_odd_one_is_answered(march, visit):
    page = visit()
    faults = {"month=March": "not a month", "timezone=Paris": "no time zone", "by=day,user,model": "two groupings"}
    faults |= {"by=team": "label:team", "team=pay": "label:team", "mnth=2026-03": "did you mean", "days=7": "since=7d"}
    for asked, words in faults.items():
        answered = page.request.get(f"/spend?{asked}")
        assert answered.status == 400 and words in answered.text()
    for asked in "since=0001-01-02", "until=9999-12-30", "month=2999-01", "tree=nobody", "since=2026-03-09T12:00":
        assert page.request.get(f"/spend?{asked}&timezone=Pacific/Kiritimati").status == 200
    assert "No run has the label team=pay." in page.request.get("/spend?label=team=pay").text()
    assert "Nothing in this period has model=opsu." in page.request.get("/spend?model=opsu").text()
    assert page.goto("/spent").status == 404
    expect(page.get_by_role("alert")).to_contain_text("There is no page at this address")


def test_a_model_says_why_it_opens_as_unknown(ledger, visit):
    run = ledger.start("r")
    run.spend(2, model="opus")
    run.spend(unknown_cost=True, model="haiku")
    page = visit()
    assert "names no model" not in page.request.get("/spend?model=haiku").text()
    run.spend(unknown_cost=True)
    assert "names no model, so it could belong to opus" in page.request.get("/spend?model=opus").text()


def test_a_cap_opens_exactly_its_own_spending(ledger, clock, visit):
    clock.now = datetime.now(UTC)
    runtab("cap set teams --cost 100 --per month --each label:team --reason budget")
    for team, cost in {"payments": 2, "payments-eu": 5}.items():
        ledger.start(f"of-{team}", label={"team": team}).spend(cost)
    page = visit("/caps")
    page.get_by_role("link", name="teams payments", exact=True).click()
    assert texts(page, "#groups li") == ["of-payments $2.00"]


def test_search_finds_states_outcomes_models_and_accents(ledger, visit):
    ledger.start("Éclair").spend(1, model="claude-opus-4-5")
    ledger.start("gone").close("abandoned")
    freed = ledger.start("freed", cost=1)
    freed.spend(2)
    assert not freed.check()
    freed.raise_limits(cost=5, reason="more")
    page = visit()
    wanted = {"éclair opus": "Éclair", "e\u0301clair": "Éclair", "eclair": "Éclair", "closed abandoned": "gone"}
    for search, name in (wanted | {"resumable": "freed"}).items():
        page.goto("/runs?" + urlencode({"q": search}))
        assert texts(page, ".runs .name > a") == [name]


def test_a_backfilled_run_shows_its_real_dates_and_every_label(visit):
    session(answer("a", dollars=1, at="2026-02-02T09:00:00Z"), answer("b", dollars=2, at="2026-02-04T17:00:00Z"))
    labels = [f"name{number}={'f0' * 40}" for number in range(8)]
    runtab("backfill transcripts", *(f"--label={label}" for label in labels))
    page = visit("/runs")
    assert texts(page, ".runs time") == ["2026-02-04"]
    page.locator(".runs .name > a").click()
    assert texts(page, ".heading time") == ["2026-02-02 09:00:00", "2026-02-04 17:00:00"]
    assert set(labels) <= set(texts(page, ".labels a"))
    assert texts(page, "#by_day li") == ["2026-02-04 $2.00", "2026-02-02 $1.00"]
    assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_it_says_what_the_money_bought_under_the_filter(ledger, march, visit):
    ledger.run("wide").close("landed")
    ledger.run("eu").close("abandoned")
    page = visit(MARCH)
    assert texts(page, "#bought dt") == ["A landed run", "Abandoned or failed runs"]
    expect(page.locator("#bought")).to_contain_text("43% of the spend")
    page.goto(MARCH + "&model=haiku")
    expect(page.locator("#bought dd")).to_contain_text("$2.50")
