"""The service's pages, in a real browser at the size of a phone."""

import re
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

from ledger import Ledger
from tests.reports.test_brief import verified_on_the_grace
from tests.support.browser import texts
from tests.support.commands import runtab, write
from tests.support.forgery import rewrite
from tests.support.histories import POLICY, every_event_type, fleet
from tests.support.service import served
from tests.support.transcripts import answer, session, tool_result

PAGES = ["/", "/caps", "/runs", "/spend", "/spend?by=model&since=7d", "/spend?by=user&by=week", "/raises"]


@pytest.fixture
def service(sqlite_store, clock):
    clock.now = datetime.now(UTC)
    with served(sqlite_store) as running:
        yield running


def stop(ledger, name="night", **options):
    run = ledger.start(name, cost=10, **options)
    run.spend(12)
    assert not run.check()
    return run


def card(page, name):
    return page.locator("article", has=page.get_by_role("link", name=name, exact=True))


def test_an_approver_sees_what_is_needed_and_raises(ledger, visit):
    run = stop(ledger, require=["review", "tests"])
    run.plan(8)
    run.progress(5)
    run.attest("tests", "fail")
    page = visit()
    assert texts(page, ".figures dd") == ["$12.00", "$10.00", "5 of 8", "review: no result yettests failed"]
    page.locator(".raise").get_by_label("Reason").fill("nearly done")
    page.get_by_role("button", name="Raise").click()
    expect(page.locator("h1")).to_have_text("Nothing waits for a person")
    expect(page.locator("[data-id=freed]")).to_contain_text("night")
    assert [(change.to, change.reason) for change in run.status().changes] == [(15, "nearly done")]
    assert run.check()


def test_a_run_whose_runner_gave_up_waits_with_what_went_wrong(ledger, visit):
    ledger.start("night").pause("failed", reason="the reviewer gave no verdict")
    ledger.start("plain").pause("failed")
    page = visit()
    assert (texts(page, "article h2"), texts(page, ".cause")) == (["night"], ["The reviewer gave no verdict."])
    assert "No raise or approval" not in page.content()


def test_a_verified_run_shows_its_outcome_and_waits_only_if_its_landing_is_held(ledger, visit):
    verified_on_the_grace(ledger, "done").pause("verified")
    held = verified_on_the_grace(ledger, "held")
    held.check("land")
    held.pause("verified")
    ledger.start("odd").pause('"><b>open')
    page = visit()
    assert texts(page, "article h2") == ["held"]
    assert texts(page, ".cause")[0].startswith("The work is finished and reviewed; only landing waits.")
    page.goto("/runs")
    assert sorted(texts(page, ".state")) == ['"><b>open', "verified", "verified, landing waits"]
    assert page.evaluate("document.documentElement.scrollWidth") <= 390


def test_an_approver_approves_and_closes(ledger, visit):
    run = ledger.start("-deploy me", policy=write("policy.yaml", POLICY))
    assert not run.check(tool="deploy")
    page = visit()
    for reason in page.locator(".approve").get_by_label("Reason").all():
        reason.fill("looks right")
    page.get_by_role("button", name="Approve DEPLOY").click()
    page.get_by_role("link", name="-deploy me").click()
    page.get_by_text("Close the run").click()
    page.locator(".close").get_by_label("Reason").fill("not needed")
    page.get_by_role("button", name="Close for good").click()
    expect(page.locator(".heading .state")).to_have_text("closed")
    assert (run.status().approved, run.status().outcome, page.locator(".decide").count()) == (
        ["DEPLOY"],
        "not needed",
        0,
    )


def test_a_double_tap_extends_a_cap_once(ledger, visit):
    runtab("cap set teams --cost 10 --per month --each label:team --reason budget")
    run = ledger.start("night", label={"team": "web"})
    run.spend(11)
    assert not run.check()
    page = visit()
    form = card(page, "night").locator(".cap_extend")
    form.get_by_label("Reason").fill("release week")
    twice = "f => Promise.all([1, 2].map(() => fetch(f.action, {method: 'POST', body: new FormData(f)})))"
    assert form.evaluate(twice + ".then(answers => answers.map(answer => answer.status))") == [200, 200]
    form.get_by_role("button").click()
    expect(page.get_by_text("The cap is extended.")).to_be_visible()
    assert [(cap.value, cap.amount) for cap in run.status().caps] == [("web", 12)]
    page.goto("/raises")
    assert texts(page, ".grants li") == ["cap teams for web release week extended by $2.00 ada approver now"]


@pytest.mark.parametrize(("cost", "problem"), [("5", "a limit only rises"), ("lots", "expected dollars")])
def test_an_error_is_shown_in_its_form_and_keeps_the_input(ledger, visit, cost, problem):
    run, _ = stop(ledger), stop(ledger, "other")
    page = visit()
    form = card(page, "night").locator(".raise")
    form.get_by_label("Cost limit").fill(cost)
    form.get_by_label("Reason").fill('say "why"')
    form.get_by_role("button").click()
    expect(form.get_by_role("alert")).to_contain_text(problem)
    stop(ledger, "later")
    expect(card(page, "later")).to_be_visible()
    assert [form.get_by_label(name).input_value() for name in ("Cost limit", "Reason")] == [cost, 'say "why"']
    form.get_by_label("Cost limit").fill("$20")
    form.get_by_role("button").click()
    expect(card(page, "night")).to_have_count(0)
    assert run.status().limits.cost == 20


def test_a_page_follows_the_log_and_leaves_typing_alone(ledger, visit, service):
    run = stop(ledger)
    page = visit()
    form = card(page, "night").locator(".raise")
    form.get_by_label("Reason").press_sequentially("half a ")
    run.spend(1)
    stop(ledger, "later")
    expect(page.locator("h1")).to_have_text("2 runs wait for a person")
    expect(card(page, "night").locator("dd").first).to_have_text("$13.00")
    run.raise_limits(cost=50, reason="someone was quicker")
    expect(card(page, "night")).to_have_class(re.compile("gone"))
    page.keyboard.type("thought")
    assert form.get_by_label("Reason").input_value() == "half a thought"

    form.get_by_role("button").click()  # its form is no longer on the page
    expect(page.get_by_role("alert")).to_contain_text(re.compile("was first.*half a thought"))
    service.stop()
    expect(page.get_by_text("may be out of date")).to_be_visible()


def test_only_what_the_token_may_read_or_do_is_offered(ledger, visit, service):
    runtab("cap set all --cost 900 --per month --reason budget")
    stop(ledger, "theirs").raise_limits(cost=11, reason="a little")
    secret = service.token("ci", "runner")
    with Ledger(service.url, token=secret) as remote:
        own = remote.start("ours")
        own.spend(20)
        assert not own.check()
    page = visit(secret=secret)
    assert (texts(page, "nav a"), texts(page, "summary")) == (
        ["Waiting", "Runs", "Spend", "Books", "Raises"],
        ["Close the run"],
    )
    assert page.locator(".raise").count() == 0
    for path in [*PAGES, "/run?name=ours"]:
        assert page.goto(path).status == (403 if path == "/caps" else 200)
        assert "theirs" not in page.content()
    assert page.goto("/run?name=theirs").status == 404

    page = visit(secret=service.token("eve", "auditor"))
    assert (page.locator("article.run").count(), page.locator(".decide").count()) == (2, 0)
    sent = {"op": "raise", "run": "ours", "cost": "99", "reason": "r", "key": "k"}
    assert page.request.post("/", form=sent | {"csrf": page.locator("[name=csrf]").input_value()}).status == 403
    assert ledger.run("ours").status().limits.cost == 15


def test_by_is_shown_as_a_claim_beside_the_token(ledger, visit, service):
    stop(ledger)
    with Ledger(service.url, token=service.token("bob", "approver")) as remote:
        remote.run("night").raise_limits(cost=500, reruns=0, reason="trust me", by="lead")
    page = visit("/raises")
    assert texts(page, ".grants .by") == ["bob approver claims to be “lead”"]
    assert texts(page, ".grants .what") == ["cost $10.00 → $500.00 reruns 6 → uncapped"]


def test_runs_are_searched_and_paged(ledger, clock, visit):
    clock.now -= timedelta(days=1)
    fleet(ledger, clock, 30)
    ledger.start("100%_done", parent="spec-103")
    page = visit("/runs")
    first = texts(page, ".runs .name > a")
    page.get_by_role("link", name="Next").click()
    assert len(first) == 25 and sorted(first + texts(page, ".runs .name > a")) == [f"spec-{n}" for n in range(100, 130)]
    for search, found in {"TEAM=web spec-10": [107, 104, 101], "%_": [103], "' OR 1 --": []}.items():
        page.get_by_role("searchbox").fill(search)
        with page.expect_navigation():
            page.keyboard.press("Enter")
        assert texts(page, ".runs .name > a") == [f"spec-{number}" for number in found]
    page.goto("/runs?state=escalated&page=99")
    assert texts(page, ".runs .name > a") == ["spec-121", "spec-111", "spec-101"]
    page.goto("/run?" + urlencode({"name": "100%_done"}))
    assert texts(page, "h1") == ["spec-103"]


def test_spend_is_drawn_to_scale_and_an_unknown_is_never_a_plain_number(ledger, clock, visit):
    clock.now -= timedelta(days=2)
    web, core = (ledger.start(team, label={"team": team}) for team in ("web", "core"))
    web.spend(8, model="opus")
    clock.wait(days=1)
    web.spend(2, model="haiku")
    core.spend(4, model="opus")
    core.spend(unknown_cost=True)
    page = visit("/spend")
    assert texts(page, "#groups li") == ["web $10.00", "core unknown (at least $4.00)"]
    assert (texts(page, ".balance"), page.locator(".plot .unknown-stretch").count()) == (
        ["unknown (at least $14.00)"],
        1,
    )
    heights = [Decimal(bar.get_attribute("height").rstrip("%")) for bar in page.locator(".series").all()]
    assert heights == [80, 20, 40]
    page.get_by_role("link", name="haiku").click()
    assert texts(page, "#groups li") == ["web $2.00", "core unknown (at least $0.00)"]


def test_every_page_fits_a_phone_in_light_and_dark(ledger, clock, visit):
    clock.now -= timedelta(days=1)
    every_event_type(ledger, clock)
    fleet(ledger, clock, 5)
    runtab("cap set all --cost 900 --per month --reason budget")
    page = visit()
    for path in [*PAGES, "/run?name=night", "/run?name=spec-101"]:
        assert page.goto(path).headers["content-security-policy"].startswith("default-src 'none'; style-src 'self';")
        assert page.evaluate("document.documentElement.scrollWidth") == 390
        targets = page.locator("main button:visible, nav[aria-label=Pages] a").all()
        assert min(target.bounding_box()["height"] for target in targets) >= 44
    assert page.get_by_role("link", name="Waiting").bounding_box()["y"] > 750
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        ink = int(page.evaluate(r"getComputedStyle(document.body).color.match(/\d+/)[0]"))
        assert (ink < 128) == (scheme == "light")


def test_what_users_wrote_stays_text(ledger, visit):
    name = "\"'><script>alert(1)</script><img src=x>{{7*7}}&a=#" + "w" * 120
    runtab("cap set --cost 5 --per month --each label:team --reason budget --", name)
    run = stop(ledger, name, spec=name, repo=name, label={"team": name}, require=[name])
    run.spend(1, unit=name, model=name)
    run.raise_limits(cost=11, reason=name, by=name)
    page = visit()
    for path in [*PAGES, "/runs?" + urlencode({"q": name}), "/run?" + urlencode({"name": name})]:
        assert page.goto(path).status == 200
        assert name in page.locator("main").inner_text()
        assert page.locator("main script, main img").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") == 390
    form = page.locator(".run .cap_extend")
    form.get_by_label("Reason").fill(name)
    form.get_by_role("button").click()
    expect(page.get_by_text("The cap is extended.")).to_be_visible()
    assert [(cap.name, cap.value, cap.extended) for cap in run.status().caps] == [(name, name, 9)]


def test_after_a_raise_the_pages_say_to_resume_the_agent(ledger, visit):
    run = stop(ledger)
    page = visit("/run?name=night")
    assert texts(page, ".cause") == ["Budget exhausted: $12.00 of $10.00."]
    run.raise_limits(cost=20, reason="nearly done")
    page.reload()
    assert "Resume the agent" in texts(page, ".cause")[0] and texts(page, ".heading .state") == ["resumable"]


def test_the_holds_that_use_up_a_cap_are_named_and_an_approver_frees_one(ledger, visit, service, clock):
    runtab("cap set all --cost 10 --per month --reason budget")
    runner = service.token("ci", "runner")
    for run, amount in ("small", 1), ("greedy", 9):
        service.command(runner, "start", run=run)
        service.command(runner, "check", run=run, estimate_cost=amount, hold=True)
    victim = ledger.start("victim")
    assert not victim.check(estimate_cost=2)
    until = f"{ledger.run('greedy').status().holds[0].expires:%Y-%m-%d %H:%M:%S}"
    page = visit()
    for path in "/", "/run?name=victim", "/run?name=greedy", "/caps":
        page.goto(path)
        first, second = texts(page, ".holds li")
        assert first == f"greedy ciuntil {until} UTC $9.00 Free this hold" and second.startswith("small")
        assert page.evaluate("document.documentElement.scrollWidth") == 390
    hold = page.locator(".holds li").first
    hold.get_by_text("Free this hold").click()
    for reason in hold.get_by_label("Reason").all():
        reason.fill("its job is gone")
    hold.get_by_role("button", name="Free").click()
    expect(page.get_by_text("The hold is freed.")).to_be_visible()
    assert texts(page, ".holds a") == ["small"] and victim.check(estimate_cost=2)

    assert texts(visit("/caps", service.token("eve", "auditor")), ".holds a, .holds summary") == ["small"]
    other = service.token("other", "runner")
    service.command(other, "start", run="mine")
    assert "small" not in visit("/run?name=mine", other).content()


@pytest.mark.parametrize("time", ["0001-01-01T00:00:00+05:00", "2026-01-01T00:00:00"])
def test_one_bad_tree_spoils_no_page(ledger, sqlite_store, visit, time):
    stop(ledger)
    lines = answer("msg_1", dollars=2), tool_result(agentId="lost", status="completed")
    ledger.start("bad").read(session(*lines))
    rewrite(sqlite_store, "bad", lambda line: re.sub(r'("first":|"tokens":\d+,"at":)"[^"]*"', rf'\1"{time}"', line))
    page = visit()
    assert {page.goto(path).status for path in [*PAGES, "/run?name=night"]} == {200}


def test_a_bounded_cost_is_a_range_and_no_warning(ledger, visit):
    runtab("cap set all --cost 2000 --per month --reason budget")
    run = ledger.start("night", cost=1500)
    run.spend("1412.004")
    call = run.check(estimate_cost="1.091", hold=True, bounded=True, runner="gateway")
    run.spend(unknown_cost=True, hold=call.hold, why="the provider answered 502")
    run.check(estimate_cost=3, hold=True, runner="gateway")
    run.check(estimate_cost=20, hold=True)
    page = visit()
    for path in "/", "/runs", "/spend", "/caps", "/run?name=night":
        page.goto(path)
        assert "between $1,412.00 and $1,413.10" in texts(page, ".range")
        assert page.locator(".unknown, .unknown-stretch, .waits").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") == 390
    assert texts(page, ".cap > .note") == ["$23.00 is held. $1.09 stays reserved for calls of unknown cost."]
    assert (page.locator(".holds li").count(), texts(page, ".holds summary")) == (2, ["Free this hold"])
