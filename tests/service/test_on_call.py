"""The pages and alerts as on-call meets them. One service serves all, so each test has its own runs and caps."""

import os
import re
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path
from uuid import uuid4

import pytest
from playwright.sync_api import expect

from ledger import Ledger
from ledger.common.errors import Refused
from ledger.runners.hook.session import handle
from ledger.service.alerts.feed import Feed, Place
from ledger.store.log import StoredLog
from ledger.store.opening import open_database
from tests.service.test_allowance import ZONE
from tests.support.browser import texts
from tests.support.commands import runtab, write
from tests.support.service import served

COSTLY = """rules:
  - {rule_id: COSTLY, message: a dear step, verdict: REQUIRE_APPROVAL, when: {field: context.tool, equals: train}}
"""


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    folder = tmp_path_factory.mktemp("on-call")
    (folder / ".runtab").mkdir()
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setenv("HOME", str(folder))
        for name in "XDG_STATE_HOME", "XDG_CACHE_HOME", "XDG_CONFIG_HOME":
            patch.setenv(name, str(folder / name))
        patch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
        with served(str(folder / "ledger.db")) as running:
            roles = {"ada": "approver", "bob": "approver", "eve": "auditor"}
            running.secrets = {name: running.token(name, role) for name, role in roles.items()}
            patch.undo()
            yield running


@pytest.fixture
def ledger(service, clock, monkeypatch):
    """What a test leaves waiting is closed, so that the next has the first page to itself."""
    monkeypatch.setenv("RUNTAB_STORE", service.store)
    clock.now = datetime.now(UTC)
    with Ledger(service.store, clock=clock) as opened:
        started, start = [], opened.start
        opened.start = lambda *given, **options: started.append(start(*given, **options)) or started[-1]
        yield opened
        for run in started:
            if run.status().state != "closed":
                run.close()
        for name in {cap.name for cap in opened.cap_list().caps}:
            opened.cap_remove(name, reason="done")


@pytest.fixture(scope="module")
def phones(browser, service):
    pages = {}

    def of(name, path="/"):
        if name not in pages:
            page = pages[name] = browser.new_page(viewport={"width": 390, "height": 844}, base_url=service.url)
            page.add_init_script("window.setInterval = () => {}")  # a page refreshes only when a test says so
            page.goto("/")
            page.get_by_label("Token").fill(service.secrets[name])
            page.get_by_role("button", name="Sign in").click()
            page.wait_for_selector("#live")
        pages[name].goto(path)
        return pages[name]

    return of


@pytest.fixture
def alerts(service, clock):
    """Those since it was last called, but for a cap's pace, which goes by the day of the month."""
    log = StoredLog(open_database(service.store, 10))
    feed = Feed(log, Place(log.last_position(), clock.now))
    yield lambda: [alert for alert, _ in feed.read(clock.now) if "on pace" not in alert.headline]
    log.database.close()


def stop(ledger, name=None, **options):
    run = ledger.start(name or f"night-{uuid4().hex[:6]}", cost=10, **options)
    run.spend(12)
    assert not run.check()
    return run


def capped(ledger, name, runs=1, spent=10, estimate=None):
    ledger.cap_set(name, cost=10, per="month", timezone=ZONE, label={"team": name}, reason="budget")
    started = [ledger.start(f"{name}-{number}", label={"team": name}) for number in range(runs)]
    started[0].spend(spent)
    assert not any(run.check(estimate_cost=estimate) for run in started)
    return started


def send(page, form, **fields):
    form = page.locator(form).first
    for name, value in fields.items():
        form.locator(f"[name={name}]").fill(value)
    with page.expect_navigation():
        form.get_by_role("button").click()


def test_two_approvers_extend_a_cap_once_and_it_sends_an_alert(ledger, phones, alerts):
    (run,) = capped(ledger, "twice")
    ada, bob = phones("ada"), phones("bob", "/run?name=twice-0")
    alerts()
    for page in ada, bob:
        send(page, ".cap_extend", cost="50", reason="release")
    expect(bob.get_by_role("alert")).to_contain_text("cap twice now stands at $60.00: ada was first")
    assert [cap.amount for cap in run.status().caps] == [60]
    assert [alert.headline for alert in alerts()] == ["ada extended cap twice by $50.00"]


@pytest.mark.parametrize(("form", "fields"), [(".raise", {"cost": "90", "reason": "r"}), (".close", {"outcome": "r"})])
def test_the_loser_is_told_who_was_first(ledger, phones, form, fields):
    run = stop(ledger)
    ada, bob = phones("ada"), phones("bob")
    run.spend(1)  # work outdates nothing
    send(ada, ".raise", cost="20", reason="nearly done")
    bob.get_by_text("Close the run").click()
    send(bob, form, **fields)
    expect(bob.get_by_role("alert")).to_contain_text("ada was first and raised cost to $20.00")
    assert (run.status().limits.cost, run.status().state) == (20, "escalated")


def test_a_form_that_comes_back_with_a_question_still_stands_for_what_was_seen(ledger, phones):
    run = stop(ledger)
    page = phones("bob", f"/run?name={run.name}")
    page.get_by_text("Raise another limit").click()
    run.raise_limits(cost=20, reason="quicker")
    send(page, "details .raise", cost="5000", reason="r")
    page.get_by_label("Yes, I mean").check()
    send(page, "details .raise")
    expect(page.get_by_role("alert")).to_contain_text("was first")
    assert run.status().limits.cost == 20


def test_programs_can_say_what_they_saw(ledger):
    run = stop(ledger)
    seen = run.status().seq
    run.close(seen=seen)
    with pytest.raises(Refused, match="was first and closed the run"):
        run.raise_limits(cost=20, reason="r", seen=seen)
    runtab("replay")


@pytest.mark.parametrize("typing", [False, True])
def test_a_refresh_puts_no_other_form_under_the_thumb(ledger, phones, typing):
    *_, aimed_at, above = (stop(ledger) for _ in range(4))
    page = phones("ada")
    form = page.locator(f"article[data-id='run {aimed_at.name}'] .raise")
    form.scroll_into_view_if_needed()
    if typing:
        form.get_by_label("Reason").press_sequentially("half a ")
    place = form.bounding_box()
    for change in (lambda: stop(ledger), above.close, aimed_at.close):
        change()
        page.evaluate("refresh()")
        assert form.bounding_box() == pytest.approx(place, abs=1)
    assert (page.locator("article.run").count(), page.locator("article.gone").count()) == (5, 2)
    if typing:
        page.keyboard.type("thought")
        assert form.get_by_label("Reason").input_value() == "half a thought"


@pytest.mark.parametrize(
    ("cost", "question", "limit"),
    [("0", "removes the limit", None), ("$2,000,000", "over 10 times", 2_000_000), ("11", "stays stopped", 11)],
)
def test_a_doubtful_raise_is_asked_about(ledger, phones, cost, question, limit):
    run = stop(ledger)
    page = phones("ada")
    for _ in range(2):  # a second tap is no answer
        send(page, ".raise", cost=cost, reason="r")
        expect(page.get_by_role("alert")).to_contain_text(question)
    page.get_by_label("Yes, I mean").check()
    send(page, ".raise", cost="3000000")  # nor does a tick go for another amount
    assert run.status().limits.cost == 10
    send(page, ".raise", cost=cost)
    page.get_by_label("Yes, I mean").check()
    send(page, ".raise")
    assert run.status().limits.cost == limit


def test_a_doubtful_extension_is_asked_about(ledger, phones):
    (run,) = capped(ledger, "doubt", spent=14)
    page = phones("ada")
    for cost, question in ("2000000", "over 10 times"), ("1", "stays used up"):
        send(page, ".cap_extend", cost=cost, reason="r")
        expect(page.get_by_role("alert")).to_contain_text(question)
    assert [cap.amount for cap in run.status().caps] == [10]


def test_an_approval_shows_its_estimate_and_how_long_it_lasts(ledger, phones):
    assert not ledger.start("dear", policy=write("policy.yaml", COSTLY)).check(tool="train", estimate_cost="7.50")
    card = phones("ada").locator("article.run")
    expect(card).to_contain_text("The next step, train, is estimated at $7.50.")
    expect(card).to_contain_text("An approval lasts for the whole run")


@pytest.mark.parametrize(
    ("name", "spent", "told"),
    [("full", 10, "cap full is used up"), ("tight", 7, "cap tight has no room for tight-0")],
)
def test_one_cap_gives_one_alert_and_one_card_and_frees_all_its_runs(ledger, phones, alerts, name, spent, told):
    capped(ledger, name, runs=27, spent=spent, estimate=4)
    (alert,) = alerts()
    assert alert.headline == told and f"Its latest runs: {name}-" in " ".join(alert.lines)
    page = phones("ada")
    assert texts(page, "h1") == ["27 runs wait for a person"]
    assert (page.locator("article").count(), page.locator("article li").count()) == (1, 27)
    send(page, ".cap_extend", reason="release")
    page.get_by_text("17 more").click()
    assert page.locator("[data-id=freed] li:visible").count() == 27


def test_a_run_whose_job_has_gone_or_whose_session_was_cleared_waits_for_nobody(ledger, phones, clock):
    stop(ledger, "session")
    ended = {"hook_event_name": "SessionEnd", "session_id": "session", "transcript_path": "none.jsonl"}
    handle(ended | {"reason": "clear"}, None, 60)
    clock.now -= timedelta(days=4)
    stop(ledger, "forgotten")
    page = phones("ada")
    assert texts(page, "h1") == ["Nothing waits for a person"]
    assert texts(page, "aside li a") == texts(page, "[data-id=left] a") == ["forgotten"]


def test_nobody_is_told_to_start_a_second_agent(ledger, phones, alerts):
    run = stop(ledger)
    page = phones("ada")
    send(page, ".raise", reason="r")
    said = [*texts(page, "[data-id=freed] .note"), " ".join(alerts()[-1].lines)]
    said += texts(phones("ada", f"/run?name={run.name}"), ".cause")
    assert [("goes on by itself" in each, "only if it has exited" in each) for each in said] == [(True, True)] * 3


@pytest.mark.parametrize("is_full", [False, True])
def test_the_alert_of_a_raise_has_the_cap_as_it_is_now(ledger, phones, alerts, is_full):
    name = f"now-{is_full}"
    ledger.cap_set(name, cost=20 if is_full else 11, per="month", timezone=ZONE, label={"team": name}, reason="budget")
    run = stop(ledger, label={"team": name})
    if is_full:
        ledger.start(name, label={"team": name}).spend(9)
    else:
        ledger.cap_extend(name, cost=50, reason="release")
    send(phones("ada", f"/run?name={run.name}"), ".raise", cost="30", reason="r")
    said = " ".join(alerts()[-1].lines)
    assert ("is used up: $21.00 of $20.00" in said, "may go on" in said) == (is_full, not is_full)


def test_a_reader_is_offered_no_command_that_their_role_may_not_run(ledger, phones):
    run = stop(ledger)
    for path in "/caps", "/", f"/run?name={run.name}":
        page = phones("eve", path)
        assert not re.search("runtab (raise|cap)", page.locator("main").inner_text())
    expect(page.get_by_text("An approver can let this run go on.")).to_be_visible()


def test_no_message_speaks_of_keys_or_seq(ledger, phones):
    run = stop(ledger)
    run.spend(unknown_cost=True)
    page = phones("ada")
    again = "f => fetch(f.action, {method: 'POST', body: new FormData(f)}).then(answer => answer.status)"
    form = page.locator(".raise")
    form.get_by_label("Reason").fill("r")
    assert form.evaluate(again) == 200
    send(page, ".raise", cost="40")  # as after Back
    expect(page.get_by_role("alert")).to_contain_text("ada was first")
    said = [page.locator("body").inner_text()]
    page.get_by_label("Missing").fill("1")
    assert page.locator(".resolve").evaluate(again) == 200
    page.get_by_label("Missing").fill("2")
    send(page, ".resolve")
    said += texts(page, "[role=alert]") + texts(phones("ada", f"/books?run={run.name}"), "main")
    assert len(said) == 3 and not re.search(r"(?i)\b(seq|key)\b", " ".join(said))


@pytest.mark.parametrize("path", ["/rnus", "/run/night", "/static/x", "/signout", "/v1/commands"])
def test_a_mistyped_address_gives_a_page(phones, path):
    page = phones("ada", path)
    expect(page.get_by_role("link", name="Go to the first page")).to_be_visible()


def test_a_quota_is_raised_from_its_card_and_the_raise_is_on_record(ledger, phones, alerts, clock):
    run = ledger.start("subscribed", quota=80)
    run.quota("week", used=85, resets=clock.now + timedelta(days=2))
    assert not run.check()
    page = phones("ada")
    for quota, question in ("0", "for good"), ("85", "stays stopped"):
        send(page, ".raise", quota=quota, reason="r")
        expect(page.get_by_role("alert")).to_contain_text(question)
    send(page, ".raise", quota="95", reason="a release")
    assert run.check()
    assert alerts()[-1].lines[0] == "Raised quota to 95%"
    assert texts(phones("ada", "/run?name=subscribed"), ".grants .what") == ["weekly quota → 95%"]
    assert "raised quota to 95%: a release" in runtab("report --since 12h").out


def test_a_form_lifts_only_the_freeze_that_its_user_saw(ledger, phones, clock):
    run = ledger.start("twice-frozen")
    ledger.freeze(run.name, reason="a runaway")
    page = phones("ada")
    ledger.unfreeze(run.name, reason="it is mended")
    clock.wait(seconds=1)
    ledger.freeze(run.name, reason="it is back")
    page.get_by_text("Lift this freeze").click()
    send(page, ".unfreeze", reason="r")
    expect(page.get_by_role("alert")).to_contain_text("has frozen run twice-frozen anew: it is back")
    assert not run.check()
    page.get_by_text("Lift this freeze").click()
    send(page, ".unfreeze", reason="r")
    assert run.check()
