"""Putting the books right through the service: in a real browser, from the command line, and its alerts."""

import json
from datetime import UTC, datetime, timedelta
from socket import create_connection, create_server
from threading import Thread

import pytest
from playwright.sync_api import expect

from ledger.client.client import Client
from ledger.service.alerts.feed import Feed, Place
from tests.budget.test_corrections import OURS, set_price, used
from tests.support.browser import texts
from tests.support.commands import runtab
from tests.support.service import served
from tests.support.transcripts import answer, session


@pytest.fixture
def service(sqlite_store, clock):
    clock.now = datetime.now(UTC)
    with served(sqlite_store) as running:
        yield running


def test_unknown_costs_are_resolved_on_the_first_page_singly_and_together(ledger, clock, visit):
    clock.now -= timedelta(hours=1)
    ledger.start("a <b>").spend(unknown_cost=True, at_least=1)
    ledger.start("held").check(estimate_cost=5, hold=True)
    ledger.start("read").read(session(answer("msg_a", dollars=2), "not JSON", answer("msg_b", model=OURS, dollars=1)))
    ledger.start("bounded").spend(unknown_cost=True, at_most=3)
    page = visit()
    expect(page.get_by_role("heading", name="3 unknown costs")).to_be_visible()
    assert "All clear" not in page.content()
    assert page.evaluate("document.documentElement.scrollWidth") <= 390

    def resolve(*amounts):
        for field, amount in zip(page.get_by_label("Missing").all(), amounts, strict=True):
            field.fill(amount)
        page.get_by_role("button", name="Resolve").click()

    resolve("4", "much", "")
    expect(page.get_by_role("alert")).to_contain_text("expected dollars")
    expect(page.get_by_label("Missing").first).to_have_value("4")
    resolve("", "0.50", "")
    expect(page.get_by_role("heading", name="2 unknown costs")).to_be_visible()
    resolve("4", "0")
    expect(page.get_by_text("All clear")).to_be_visible()
    assert [used(ledger, run) for run in ("a <b>", "held", "read")] == [5, 0.5, 2]


def test_a_spend_is_corrected_from_its_runs_page(ledger, visit):
    run = ledger.start("r")
    run.spend(2)
    run.spend(1500, model="claude-haiku-4-5")
    page = visit("/run?name=r")
    page.get_by_role("link", name="Correct a spend").click()
    page.get_by_text("Correct this spend").first.click()
    page.get_by_label("Real cost").first.fill("15")
    page.get_by_label("Reason").first.fill("a missing point")
    page.get_by_role("button", name="Correct").click()
    expect(page.get_by_text("The cost is corrected.")).to_be_visible()
    assert used(ledger) == 17
    page.goto("/raises")
    assert texts(page, ".grants li")[0].startswith(
        "r a missing point corrected entry 3 $1,500.00 → $15.00 ada approver"
    )


def test_calls_are_repriced_after_a_preview(ledger, visit):
    ledger.start("r").spend(model=OURS, input_tokens=1_000_000)
    set_price(2)
    page = visit()
    page.get_by_role("link", name=f"reprice {OURS}").click()
    page.get_by_label("Reason").fill("it had no price")
    page.get_by_role("button", name="Preview").click()
    expect(page.locator(".answer")).to_contain_text("Would reprice 1 call")
    assert used(ledger) == (0, None)
    page.get_by_role("button", name="Reprice").click()
    expect(page.locator(".answer")).to_contain_text("Repriced 1 call")
    assert used(ledger) == 2


def test_an_auditor_has_no_form_and_an_approver_settles_no_live_hold(ledger, service, visit):
    ledger.start("r").spend(unknown_cost=True)
    page = visit("/books", service.token("eve", "auditor"))
    expect(page.get_by_role("heading", name="1 unknown cost")).to_be_visible()
    assert page.locator("#live form").count() == 0
    hold = ledger.run("r").check(estimate_cost=5, hold=True).hold
    assert service.command(service.token("ada", "approver"), "spend", run="r", cost=0, hold=hold).status == 403


def test_a_reprice_whose_answer_is_lost_is_not_sent_again(monkeypatch):
    """A second answer would say that nothing had changed."""
    asked = []

    def hang_up(server):
        while (request := (peer := server.accept()[0]).recv(65536)).startswith((b"GET", b"POST")):
            asked.append(request)
            peer.close()
        peer.close()

    with create_server(("127.0.0.1", 0)) as server:
        (thread := Thread(target=hang_up, args=[server])).start()
        monkeypatch.setenv("RUNTAB_TOKEN", "dummy")
        line = json.dumps({"op": "reprice", "model": OURS, "reason": "x"})
        ran = runtab("append --store", f"http://127.0.0.1:{server.getsockname()[1]}", stdin=line, status=None)
        create_connection(server.getsockname()).close()
        thread.join()
    assert len(asked) == 1 and "it is safe to ask again" in ran.json["error"]


def test_a_correction_has_an_alert_and_so_has_a_whole_repricing(ledger, clock, sqlite_store):
    clock.now = datetime.now(UTC)
    set_price(10)
    for name in "abc":
        ledger.start(name).spend(model=OURS, input_tokens=1_000_000)
    ledger.run("a").correct(2, cost=3, reason="credited")
    set_price(1)
    ledger.reprice(OURS, reason="a wrong price")
    client = Client()
    corrected, repriced = (alert for alert, _ in Feed(client.log, Place(0, clock.now)).read(clock.now))
    client.close()
    assert corrected.headline.endswith("corrected a cost of a")
    assert corrected.lines[0] == "a: corrected the spend at seq 2 from $10.00 to $3.00: credited"
    assert repriced.headline.endswith(f"repriced calls to {OURS}")
