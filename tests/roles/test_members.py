"""What bounds a member, and what becomes of their runs, at times that the test chooses."""

from datetime import timedelta

import pytest

from ledger.common.errors import Forbidden, InvalidInput, RuntabError
from ledger.common.models import validate
from ledger.engine.boundary import Caller, Request
from ledger.engine.local import LocalBackend
from ledger.engine.members import IdleRuns
from ledger.engine.tokens import token_for, tokens_for
from ledger.rules.access.first_use import JOB, SESSION
from ledger.rules.access.tokens import CreateToken
from ledger.rules.budget.commands import COMMANDS
from ledger.rules.caps.commands import CAP_COMMANDS, ListCaps
from ledger.service.alerts.feed import Feed, Place
from ledger.store.log import StoredLog
from ledger.store.opening import open_database
from tests.support.commands import runtab, write

BOSS = Caller("boss", "server")


class Server:
    def __init__(self, store, project, clock):
        self.backend = LocalBackend(StoredLog(open_database(store, 60)), project / ".runtab", lambda: clock.now)

    def key(self, name, role="member", **options):
        secret = self.backend.ask(validate(CreateToken, {"name": name, "role": role, **options}), BOSS).token
        return Caller(name, "", token_for(tokens_for(self.backend.log, [secret], self.backend.now()), secret))

    def do(self, who, op, run, **options):
        (answer,) = self.backend.submit([Request(validate(COMMANDS[op], {"run": run, **options}), who)])
        if isinstance(answer, RuntabError):
            raise answer
        return answer

    def cap(self, op, name, **options):
        self.backend.ask(validate(CAP_COMMANDS[f"cap_{op}"], {"name": name, "reason": "a test", **options}), BOSS)

    def may_spend(self, who, run, **start):
        self.do(who, "start", run, **start)
        return self.do(who, "check", run).decision == "ALLOW"

    def tree(self, run):
        return self.backend.trees.tree_of(run)


@pytest.fixture
def here(store, project, clock):
    write(".runtab/settings.yaml", "budget_max: {cost: 40}")
    yield (server := Server(store, project, clock))
    server.backend.close()
    runtab("replay --store", store)


def test_a_member_whom_no_cap_covers_has_budget_max_a_day_whatever_they_start(here, clock):
    ana, second = here.key("ana"), here.key("ana-app", user="ana", may_label=["customer"])
    here.cap("set", "customers", cost=500, per="day", label={"customer": "big"})
    for run in "ab":
        here.do(ana, "start", run, key=SESSION)
        here.do(ana, "spend", run, cost=20)
    assert not here.may_spend(ana, "session", key=SESSION)
    assert not here.may_spend(ana, "child", parent="a")
    assert not here.may_spend(ana, "claimed", label={"customer": "big"})
    assert not here.may_spend(second, "chosen", label={"customer": "big"})
    assert here.may_spend(here.key("bob"), "bobs") and here.may_spend(here.key("ci", "runner", user="ana"), "cis")
    here.cap("extend", "member-daily", cost=5, value="ana")
    assert here.may_spend(ana, "extended")
    here.do(ana, "spend", "extended", cost=5)
    assert not here.may_spend(ana, "again")
    clock.now += timedelta(days=1)
    assert here.may_spend(ana, "tomorrow")


def test_a_cap_on_the_keys_own_labels_takes_its_place_and_it_keeps_counting(here):
    ana = here.key("ana", label={"team": "web"})
    here.cap("set", "web", cost=100, per="day", label={"team": "web"})
    here.do(ana, "start", "a")
    here.do(ana, "spend", "a", cost=60)
    assert here.may_spend(ana, "b")
    assert [each.value for each in here.backend.ask(ListCaps(name="member-daily"), BOSS).caps] == [None]
    assert not here.may_spend(here.key("plain", user="ana"), "c")
    here.cap("remove", "web")
    assert not here.may_spend(ana, "d")


def test_the_members_cap_follows_the_settings_and_nothing_else(here):
    ana = here.key("ana")
    here.do(ana, "start", "a", max_cost=20)
    here.do(ana, "spend", "a", cost=30)
    assert here.may_spend(ana, "b")
    write(".runtab/settings.yaml", "budget_max: {cost: 25.5}")
    assert not here.may_spend(ana, "c")
    write(".runtab/settings.yaml", "budget_max: {cost: 0}")
    assert here.may_spend(ana, "d")
    for op, options in ("set", {"cost": 9, "per": "day"}), ("remove", {}):
        with pytest.raises(InvalidInput, match=r"follows budget_max\.cost"):
            here.cap(op, "member-daily", **options)


def test_a_runners_customers_are_counted_apart_or_refused(here):
    here.cap("set", "customers", cost=5, per="day", each="label:customer")
    ci, plain = here.key("ci", "runner", may_label=["customer"]), here.key("plain", "runner")
    here.do(ci, "start", "a", label={"customer": "acme"})
    here.do(ci, "spend", "a", cost=5)
    assert not here.may_spend(ci, "b", label={"customer": "acme"})
    assert not here.may_spend(ci, "child", parent="a", label={"customer": "other"})
    assert here.may_spend(ci, "c", label={"customer": "other"})
    with pytest.raises(Forbidden, match="must have the label customer"):
        here.do(ci, "start", "d")
    with pytest.raises(Forbidden, match="--may-label customer"):
        here.do(plain, "start", "d", label={"customer": "acme"})
    assert here.may_spend(plain, "d")


def test_runs_that_started_by_themselves_close_once_they_are_idle(here, clock):
    ana, idle = here.key("ana"), IdleRuns(here.backend.log, here.backend.trees, lambda: clock.now)
    keys = {"left": SESSION, "used": SESSION, "holding": SESSION, "job": JOB, "own": None}
    for run, key in keys.items():
        here.do(ana, "start", run, key=key)
    here.do(ana, "check", "holding", hold=True, estimate_cost=1, hold_seconds=86_400)

    def closed_after(**time):
        clock.now += timedelta(**time)
        idle.close()
        return [run for run in keys if here.tree(run).phase == "closed"]

    assert closed_after(hours=11) == []
    assert here.do(ana, "check", "used").decision == "ALLOW"
    assert closed_after(hours=2) == ["left"] and here.tree("left").outcome == "idle"
    assert closed_after(hours=11) == ["left", "used"]
    assert closed_after(days=7) == ["left", "used", "holding", "job"]


def test_a_stopped_session_does_not_wait_for_on_call(here, clock, store):
    ana = here.key("ana")
    for run, key in ("a-session", SESSION), ("a-job", JOB), ("by-exec", None):
        here.do(ana, "start", run, key=key, cost=1)
        here.do(ana, "spend", run, cost=1)
        assert here.do(ana, "check", run).decision == "BLOCK"
    alerts = Feed(here.backend.log, Place(0, clock.now)).read(clock.now + timedelta(minutes=5))
    assert [alert.headline for alert, _ in alerts] == ["by-exec is blocked"]
    report = runtab("report --store", store).out
    waiting = report.partition("Waiting for a person")[2].partition("\n\n")[0]
    assert "by-exec" in waiting and "a-job" not in waiting and "a-session" not in waiting
