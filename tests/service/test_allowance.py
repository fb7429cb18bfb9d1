"""A member's own allowance: what they see of it, who is warned, and asking for more."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo, available_timezones

import pytest
from playwright.sync_api import expect

from ledger import Ledger, Refused
from ledger.service.alerts.feed import Feed, Place
from ledger.store.log import StoredLog
from ledger.store.opening import open_database
from tests.runners.test_hook import hook
from tests.support.browser import texts
from tests.support.commands import runtab
from tests.support.service import served
from tests.support.team import admin_of
from tests.support.transcripts import answer, grow, session

# The service has the real clock, so the day must not end during a test.
ZONE = min(
    (zone for zone in available_timezones() if zone.startswith("Etc/GMT")),
    key=lambda zone: (abs(datetime.now(ZoneInfo(zone)).hour - 12), zone),
)


@pytest.fixture
def service(sqlite_store):
    with served(sqlite_store) as running:
        yield running


@pytest.fixture
def admin(service):
    admin = admin_of(service)
    admin.do("cap_set", name="daily", cost=20, per="day", each="user", timezone=ZONE, reason="runaways")
    return admin


def member(admin, name, spent=0):
    person = admin.make("member", name, label={"team": "pay"})
    person.run = person.start(cost=100)
    person.do("spend", run=person.run, cost=spent)
    return person


def verdict(person):
    return person.do("check", run=person.run, estimate_cost=1)["decision"]


def amounts(admin):
    return {cap["value"]: cap["amount"] for cap in admin.do("cap_list", name="daily")["caps"]}


def alerts(service):
    log, now = StoredLog(open_database(service.store, 15)), datetime.now(UTC)
    found = Feed(log, Place(0, now - timedelta(hours=1))).read(now + timedelta(minutes=5))
    return [alert for alert, _ in found if "on pace" not in alert.headline]  # which goes by the hour


def test_a_member_sees_their_own_allowance_and_nobody_elses(admin):
    ana, bob = member(admin, "ana", 17), member(admin, "bob", "3.33")
    shown = ana.cli("status").out
    assert "$17.00 of $20.00" in shown and "runtab cap ask daily" in shown
    assert not re.search("bob|3.33|cap extend", shown + ana.cli(f"status {ana.run}").out + ana.cli("report").out)
    assert ana.do("allowance", run=bob.run)["status"] is None
    assert re.fullmatch(
        r"runtab session \$17.00 · \$17.00 of \$20.00 today · 85% used · resets .* 00:00 .* runtab cap ask\n",
        ana.cli(f"status --line {ana.run}").out,
    )
    assert bob.cli("status --line unknown").out == "runtab $3.33 of $20.00 today\n"
    assert "name a run" in admin.cli("status", status=2).err


def test_a_grant_lets_that_member_alone_go_on_once_and_replays(admin, service):
    ana, bob = member(admin, "ana", 23), member(admin, "bob", 20)
    assert "asked for $8.00 more" in ana.cli("cap ask --reason", "a migration").out  # the overrun, and a quarter
    assert verdict(ana) == "BLOCK"
    (number,) = re.findall(r"(\d+) +daily for ana +\$8.00 +a migration", admin.cli("cap list").out)
    approvers = [admin.make("approver") for _ in range(4)]
    with ThreadPoolExecutor(4) as pool:
        replies = list(pool.map(lambda each: each.send("cap_grant", ask=number), approvers))
    assert sorted(reply.status for reply in replies) == [200, 409, 409, 409]
    (winner,) = (each.name for each, reply in zip(approvers, replies, strict=True) if reply.status == 200)
    assert all(f"{winner} was first" in reply.json["error"] for reply in replies if reply.status == 409)
    assert (amounts(admin), verdict(ana), verdict(bob)) == ({"ana": "28.00", "bob": "20.00"}, "ALLOW", "BLOCK")
    assert "You asked for $8.00 more, and were granted it." in ana.cli("status").out
    runtab("replay --store", service.store)
    assert "ana asked: a migration" in admin.cli("report").out


def test_an_extension_answers_the_ask_so_it_cannot_be_granted_on_top(admin):
    number = member(admin, "ana", 20).do("cap_ask", reason="more")["seq"]
    admin.do("cap_extend", name="daily", value="ana", cost=2, reason="asked in chat")
    assert f"already been granted: {admin.name} was first" in admin.send("cap_grant", ask=number).json["error"]
    assert amounts(admin) == {"ana": "22.00"}


def test_one_key_can_neither_flood_nor_help_itself(admin, service):
    ana = member(admin, "ana", 20)
    admin.do("cap_set", name="team", cost=500, per="day", timezone=ZONE, reason="shared")
    assert "up to $20.00" in ana.send("cap_ask", cost=21, reason="all of it").json["error"]
    assert "no allowance of your own" in ana.send("cap_ask", name="team", reason="more").json["error"]
    assert ana.send("cap_ask", reason="x" * 301).status == ana.send("cap_ask", reason="x", value="bob").status == 400
    for _ in range(3):
        number = ana.do("cap_ask", reason="please")["seq"]
        assert "already asked" in ana.send("cap_ask", reason="again").json["error"]
        assert ana.send("cap_grant", ask=number).status == 403
        admin.cli(f"cap decline {number} --reason", "not today")
    assert "were declined" in ana.send("cap_ask", reason="please").json["error"]
    assert admin.send("cap_grant", ask=number).status == 409
    assert "declined: not today" in ana.cli("status").out
    assert [alert.headline for alert in alerts(service)] == ["ana asks for $5.00 more"] * 3
    runtab("replay --store", service.store)


def test_a_retry_counts_once_and_a_members_keys_are_their_own(admin, service):
    ana, bob = (Ledger(service.url, token=member(admin, name).secret) for name in ("ana", "bob"))
    boss, first = Ledger(service.url, token=admin.secret), ana.cap_ask(reason="more", key="k")
    assert (ana.cap_ask(reason="more", key="k").seq, bob.cap_ask(reason="more", key="k").repeat) == (first.seq, False)
    assert [boss.cap_grant(first.seq, cost=3, key="k").repeat for _ in range(2)] == [False, True]
    with pytest.raises(Refused, match="use a new key"):
        boss.cap_grant(first.seq, cost=4, key="k")
    assert [(cap.amount, cap.ask.state) for cap in ana.allowance().caps] == [(23, "granted")]


def test_an_ask_ends_with_its_period(admin, service):
    number = member(admin, "ana", 20).do("cap_ask", reason="more")["seq"]
    tomorrow = Ledger(service.store, clock=lambda: datetime.now(UTC) + timedelta(days=1))
    with pytest.raises(Refused, match="is not open"):
        tomorrow.cap_grant(number)


def test_an_ask_outlasts_the_carrying_of_the_balances(admin, service):
    ana = member(admin, "ana", 1)
    number = ana.do("cap_ask", reason="more")["seq"]
    lines = json.dumps({"op": "spend", "run": ana.run, "cost": "0.01"}) + "\n"
    runtab("append --store", service.store, stdin=lines * 520)
    assert Ledger(service.store).cap_grant(number).caps[0].amount == 25
    runtab("replay --store", service.store)


def test_on_call_is_paged_for_a_runner_and_a_shared_cap_but_not_for_a_member(admin, service):
    ana = member(admin, "ana", 20)
    assert (verdict(ana), alerts(service)) == ("BLOCK", [])
    runner = admin.make("runner", "ci")
    runner.do("spend", run=runner.start(cost=100), cost=17)
    admin.do("cap_set", name="team", cost=30, per="day", label={"team": "pay"}, timezone=ZONE, reason="shared")
    member(admin, "bob", 10)
    told = [alert.headline for alert in alerts(service)]
    assert told == ["cap daily for ci has reached 80%", "cap team is used up"]


def test_the_hook_warns_the_member_and_at_the_cap_says_how_to_ask(admin, service, monkeypatch):
    ana, now = member(admin, "ana", 15), datetime.now(UTC).isoformat()
    monkeypatch.setenv("RUNTAB_STORE", service.url)
    monkeypatch.setenv("RUNTAB_TOKEN", ana.secret)
    session(answer("a", dollars=2, at=now))
    assert re.search("85% used.*`runtab cap ask daily`", hook("PreToolUse")["systemMessage"])
    grow(answer("b", dollars=3, at=now))
    said = hook("PreToolUse")["systemMessage"]
    assert "resets at" in said and service.url in said
    assert re.findall(r"runtab \w.*", said) == ["runtab cap ask daily"]
    admin.do("cap_grant", ask=ana.do("cap_ask", reason="more")["seq"])
    assert "continue" not in hook("PreToolUse")


def test_on_a_phone_a_member_asks_and_an_approver_grants_with_a_tap(admin, visit):
    ana, _ = member(admin, "ana", 20), member(admin, "bob", "3.33")
    assert verdict(ana) == "BLOCK"
    page = visit(secret=ana.secret)
    assert (texts(page, "nav a"), texts(page, ".balance")) == (["Allowance", "Runs", "Spend"], ["$20.00 of $20.00"])
    assert not re.search(r"\bbob\b|3\.33", page.inner_text("body"))
    page.get_by_label("What do you need it for?").fill("<b>a migration</b>")
    page.get_by_role("button", name="Ask for more").click()
    expect(page.get_by_text("An approver has yet to answer.")).to_be_visible()
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    page = visit()
    assert (texts(page, "h1"), texts(page, ".cause")) == (["1 ask waits for an answer"], ["“<b>a migration</b>”"])
    page.get_by_role("button", name="Grant $5.00").click()
    expect(page.locator("h1")).to_have_text("Nothing waits for a person")
    assert (amounts(admin), verdict(ana)) == ({"ana": "25.00", "bob": "20.00"}, "ALLOW")


def test_on_a_phone_an_approver_declines_what_an_agent_asked(admin, service, visit):
    ana = member(admin, "ana", 20)
    service.request("/v1/commands", ana.secret, {"op": "cap_ask", "reason": "more"}, {"Runtab-Inside-Agent": "1"})
    page = visit()
    expect(page.locator(".ask .claim")).to_contain_text("inside an agent's session")
    page.locator("summary", has_text="Decline").click()
    page.locator(".cap_decline").get_by_label("Reason").fill("wait for tomorrow")
    page.get_by_role("button", name="Decline").click()
    expect(page.locator("h1")).to_have_text("Nothing waits for a person")
    expect(visit(secret=ana.secret).locator("[data-id=answer]")).to_contain_text("declined: wait for tomorrow")
