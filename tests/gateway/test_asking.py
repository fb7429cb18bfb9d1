"""What the gateway tells a member who has run out, and how they go on."""

import json
from datetime import UTC, datetime

import pytest

from tests.gateway.test_members import call, daily_cap, refusal, settled
from tests.service.test_allowance import alerts
from tests.support.commands import runtab
from tests.support.gateway import gateway_before
from tests.support.team import admin_of


@pytest.fixture
def admin(sqlite_store, providers):
    with gateway_before(providers, sqlite_store, budget_max={"cost": 40}) as running:
        yield admin_of(running)


def test_a_refusal_says_when_the_allowance_resets_and_how_to_ask_and_a_grant_ends_it(admin, monkeypatch):
    daily_cap(admin, "daily", cost=4, each="user")
    ana = admin.make("member", "ana")
    assert call(ana, session="s").status == 200
    settled(ana, "s")
    ana.do("spend", run="s", cost=4)
    status, words = refusal(call(ana, session="s"))
    assert status == 402 and words.count("resets at") == 1 and "/clear" not in words
    assert words.endswith(f"To ask for more, open 127.0.0.1:{admin.service.port} or run `runtab cap ask daily`.")

    number = ana.do("cap_ask", reason="a migration")["seq"]
    monkeypatch.delenv("RUNTAB_STORE")
    monkeypatch.setenv("ANTHROPIC_BASE_URL", f"{admin.service.url}/anthropic")
    monkeypatch.setenv("ANTHROPIC_AUTH_TOKEN", ana.secret)
    line = runtab("status --line", stdin=json.dumps({"session_id": "s", "cwd": "."})).out
    assert line.startswith("runtab session $4.") and "used up" in line and line.endswith("asked for $2.00 more\n")

    admin.do("cap_grant", ask=number)
    assert call(ana, session="s").status == 200


def test_a_session_that_used_the_whole_default_bound_goes_on_after_a_grant(admin):
    if f"{datetime.now(UTC):%H:%M}" >= "23:55":
        pytest.skip("the default bound is about to reset")
    ana = admin.make("member", "ana")
    assert call(ana, session="s").status == 200
    settled(ana, "s")
    ana.do("spend", run="s", cost=40)
    _, words = refusal(call(ana, session="s"))
    assert "resets at" in words and "`runtab cap ask member-daily`" in words and "/clear" not in words
    assert ana.do("status", run="s")["situation"]["steps"] == ["runtab cap ask member-daily"]
    admin.do("cap_grant", ask=ana.do("cap_ask", reason="a migration")["seq"])
    assert call(ana, session="s").status == 200
    settled(ana, "s")
    assert call(ana, session="s").status == 200
    assert ana.do("status", run="s")["limits"]["cost"] == "51.00"  # the grant is added once
    assert not [alert for alert in alerts(admin.service) if "raised" in alert.title]
    runtab("replay --store", admin.service.store)


def test_a_spent_session_is_told_to_start_anew_and_no_grant_raises_a_limit_that_a_member_chose(admin):
    daily_cap(admin, "daily", cost=100, each="user")
    ana = admin.make("member", "ana")
    assert call(ana, session="s").status == 200
    settled(ana, "s")
    ana.do("spend", run="s", cost=40)
    assert "/clear" in refusal(call(ana, session="s"))[1]

    ana.do("start", run="night", cost=1)
    ana.do("spend", run="night", cost=1)
    admin.do("cap_grant", ask=ana.do("cap_ask", reason="a migration")["seq"])
    assert ana.do("check", run="night")["decision"] == "BLOCK"
    assert "runtab raise night --cost 2" in admin.cli("report").out
