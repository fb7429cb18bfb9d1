"""A freeze under the service: for members, and on the pages."""

from datetime import UTC, datetime

import pytest
from playwright.sync_api import expect

from tests.support.browser import texts
from tests.support.service import served
from tests.support.team import Team, admin_of

WHY = {"reason": "a runaway"}


@pytest.fixture
def service(sqlite_store, clock):
    clock.now = datetime.now(UTC)
    with served(sqlite_store) as running:
        yield running


def test_neither_a_child_nor_a_chosen_label_escapes_it(service):
    team = Team(admin := admin_of(service))
    member, shop = (admin.make(role, may_label=["customer"]) for role in ("member", "runner"))
    fixed = admin.make("runner", label={"customer": "acme"})
    admin.do("freeze", label={"customer": "acme"}, **WHY)

    def is_allowed(who, customer, **options):
        return who.do("check", run=who.start(label={"customer": customer}, **options))["decision"] == "ALLOW"

    assert not is_allowed(fixed, "other")
    assert not is_allowed(member, "other")
    assert not is_allowed(shop, "other", parent=shop.start(label={"customer": "acme"}))
    assert is_allowed(shop, "other")
    admin.do("freeze", user=team.runner.name, **WHY)
    assert team.agent.do("check", run=team.run)["rules"] == ["FRZ-001"]
    assert team.rival.do("check", run=team.rival.start())["decision"] == "ALLOW"


def test_an_approver_freezes_and_unfreezes_from_a_phone(service, ledger, visit):
    night, day = ledger.start("night", label="team=<b>"), ledger.start("day")
    page = visit()
    page.get_by_text("Freeze runs").click()
    page.get_by_label("Reason").fill("a runaway")
    page.get_by_label("Label").fill("team")
    page.get_by_role("button", name="Freeze", exact=True).click()
    expect(page.get_by_role("alert")).to_contain_text("NAME=VALUE")
    page.get_by_label("Label").fill("team=<b>")
    page.get_by_role("button", name="Freeze", exact=True).click()
    expect(page.locator(".frozen")).to_be_visible()
    assert (night.check().allowed, day.check().allowed) == (False, True)
    for path in "/", "/caps", "/runs", "/spend", "/books", "/raises", "/run?name=night", "/run?name=day":
        page.goto(path)
        expect(page.locator(".frozen")).to_contain_text("Frozen: label team=<b>. a runaway")

    page.get_by_text("Freeze the run").click()
    page.locator("form.freeze").get_by_label("Reason").fill("this one too")
    page.get_by_role("button", name="Freeze", exact=True).click()
    expect(page.locator(".frozen")).to_have_count(2)
    first = page.locator(".frozen").first
    first.get_by_text("Lift this freeze").click()
    first.get_by_label("Reason").fill("it is mended")
    first.get_by_role("button", name="Unfreeze").click()
    expect(page.locator(".frozen")).to_have_count(1)
    page.goto("/")
    expect(page.locator("[data-id=freed]")).to_contain_text("night")
    assert (night.check().allowed, day.check().allowed) == (True, False)


def test_a_member_sees_only_the_freezes_over_them_and_no_form(service, ledger, visit):
    ledger.start("secret")
    for filters in {"run": "secret"}, {"user": "cy"}, {"label": "team=other"}, {"user": "bo"}:
        ledger.freeze(**filters, **WHY)
    page = visit(secret=service.token("bo", "member"))
    assert texts(page, ".frozen b") == ["Frozen: user bo."]
    expect(page.locator(".frozen form")).to_have_count(0)
