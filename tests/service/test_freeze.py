"""A freeze under the service: for members, in alerts and on the pages."""

import pytest

from tests.support.service import served
from tests.support.team import Team, admin_of

WHY = {"reason": "a runaway"}


@pytest.fixture
def service(sqlite_store):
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
