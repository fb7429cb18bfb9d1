"""Which trees a cap covers, and what its balance counts."""

import pwd
from decimal import Decimal
from types import SimpleNamespace

import pytest

from ledger import Ledger
from ledger.client.client import Client
from ledger.rules.caps.events import CARRY_EVERY
from tests.support.commands import write
from tests.support.transcripts import answer, cost_state, grow, session

pytestmark = pytest.mark.usefixtures("proven")


@pytest.mark.parametrize("set_first", [True, False])
@pytest.mark.parametrize(
    ("scope", "spent"),
    [
        ({}, 15),
        ({"label": {"team": "pay"}}, 3),
        ({"label": {"team": "pay", "env": "ci"}}, 2),
        ({"repo": "api"}, 5),
        ({"label": {"team": "pay"}, "repo": "api"}, 1),
        ({"label": {"team": "Pay"}}, 0),
    ],
)
def test_a_cap_covers_the_roots_that_have_all_its_labels_and_its_repo(ledger, caps, scope, spent, set_first):
    if set_first:
        caps.set("c", 100, **scope)
    ledger.start("a", label={"team": "pay"}, repo="api").spend(1)
    ledger.start("b", label={"team": "pay", "env": "ci"}).spend(2)
    ledger.start("c", label={"team": "web"}, repo="api").spend(4)
    ledger.start("d").spend(8)
    if not set_first:
        assert caps.set("c", 100, **scope).runs == spent.bit_count()
    assert caps["c"].at_least == spent


def test_a_childs_labels_change_nothing(ledger, caps):
    caps.set("pay", 5, label={"team": "pay"})
    ledger.start("inside", label={"team": "pay"})
    ledger.start("outside")
    leaver = ledger.start("leaver", parent="inside", label={"team": "web"})
    joiner = ledger.start("joiner", parent="outside", label={"team": "pay"})
    leaver.spend(5)
    joiner.spend(1)
    assert (caps["pay"].at_least, leaver.check().decision, joiner.check().decision) == (5, "BLOCK", "ALLOW")
    assert ([cap.name for cap in leaver.status().caps], joiner.status().caps) == (["pay"], [])


def test_the_settings_labels_go_on_every_root_under_its_own(ledger, caps):
    write(".runtab/settings.yaml", "labels: {team: pay, env: ci}\n")
    caps.set("teams", 100, each="label:team", label={"env": "ci"})
    ledger.start("plain").spend(1)
    ledger.start("own", label={"team": "web"}).spend(2)
    write(".runtab/settings.yaml", "labels: {}\n")
    ledger.run("plain").spend(4)
    assert caps.by_value("teams") == {"pay": 5, "web": 2}


@pytest.mark.parametrize("each", ["repo", "label:team"])
def test_each_value_has_an_allowance_and_trees_without_one_share(ledger, caps, each):
    caps.set("c", 5, each=each)
    runs = [ledger.start(name, repo=name, label={"team": name}) for name in "ab"] + [*map(ledger.start, "cd")]
    for run, cost in zip(runs, (5, 1, 2, 3), strict=True):
        run.spend(cost)
    assert caps.by_value("c") == {"a": 5, "b": 1, None: 5}
    assert [run.check().decision for run in runs] == ["BLOCK", "ALLOW", "BLOCK", "BLOCK"]
    caps.extend("c", 1, value="a")
    assert [run.check().decision for run in runs] == ["ALLOW", "ALLOW", "BLOCK", "BLOCK"]
    caps.extend("c", 1)
    assert runs[2].check().decision == "ALLOW"


def test_the_user_is_whoever_started_the_root(ledger, caps, clock, monkeypatch):
    caps.set("c", 5, each="user")
    for user in ("ann", "bob"):
        monkeypatch.setattr(pwd, "getpwuid", lambda _, user=user: SimpleNamespace(pw_name=user))
        Ledger(clock=clock).start(user, by="someone else")
    ledger.run("ann").spend(2)
    ledger.start("child", parent="ann").spend(1)
    ledger.run("bob").spend(1)
    assert caps.by_value("c") == {"ann": 3, "bob": 1}


def test_a_new_cap_counts_this_periods_spending_and_the_open_holds(ledger, caps, clock, store):
    run, closed = ledger.start("r"), ledger.start("closed")
    run.spend(8)
    clock.wait(hours=2, minutes=30)
    run.spend(1)
    closed.spend(2)
    closed.close()
    hold = ledger.start("holder").check(estimate_cost=4, hold=True).hold
    (opening,) = caps.set("c", 10).caps
    assert (opening.at_least, opening.held) == (3, 4)
    assert caps.set("month", 100, "month").caps[0].at_least == 11
    ledger.run("holder").spend("0.5", hold=hold)
    assert (caps["c"].at_least, caps["c"].held) == (Decimal("3.5"), 0)


@pytest.mark.parametrize("set_at", [0, 1, 2])
def test_a_call_that_two_trees_have_read_counts_once(ledger, caps, set_at):
    path = session(answer("a", dollars=1), cost_state(1.5))
    steps = [
        lambda: ledger.start("first").read(path),
        lambda: ledger.start("resumed").read(grow(answer("b", dollars=2), cost_state(3.75))),
    ]
    steps.insert(set_at, lambda: caps.set("c", 100))
    for step in steps:
        step()
    fork = [answer(name, dollars=dollars, session_id="fork") for name, dollars in (("b", 2), ("c", 4))]
    ledger.start("fork").read(session(*fork, path="fork/fork.jsonl"))
    assert caps["c"].at_least == Decimal("7.75")


def test_a_check_sees_what_its_own_reading_found(ledger, caps):
    caps.set("c", 3)
    run = ledger.start("r")
    run.read(session(answer("a", dollars=1)))
    grow(answer("b", dollars=2))
    assert [hit.rule_id for hit in run.check().hits] == ["CAP-001"]


@pytest.mark.parametrize("set_first", [True, False])
def test_an_unknown_cost_makes_the_balance_unknown_until_it_is_resolved(ledger, caps, set_first):
    if set_first:
        caps.set("c", 10)
    run = ledger.start("r")
    run.spend(1)
    unknown = run.spend(unknown_cost=True)
    if not set_first:
        caps.set("c", 10)
    assert (caps["c"].known, caps["c"].at_least) == (False, 1)
    run.spend(2, resolves=unknown.seq)
    assert (caps["c"].known, caps["c"].at_least) == (True, 3)


def test_a_call_with_no_price_makes_the_balance_unknown(ledger, caps):
    caps.set("c", 10)
    ledger.start("r").read(session(answer("a", dollars=1), answer("b", dollars=1, model="unheard-of")))
    assert (caps["c"].known, caps["c"].at_least) == (False, 1)


def test_an_unknown_cost_stays_in_its_own_period(ledger, caps, clock):
    caps.set("c", 10)
    run = ledger.start("r")
    run.spend(unknown_cost=True)
    clock.wait(hours=3)
    run.spend(1)
    assert (caps["c"].known, caps["c"].at_least) == (True, 1)


def test_an_expired_hold_is_an_unknown_cost(ledger, caps, clock):
    caps.set("c", 10)
    run = ledger.start("r")
    hold = run.check(estimate_cost=4, hold=True).hold
    assert (caps["c"].known, caps["c"].held) == (True, 4)
    clock.wait(minutes=61)
    assert (caps["c"].known, caps["c"].held) == (False, 0)
    run.spend(3, hold=hold)
    assert (caps["c"].known, caps["c"].at_least) == (True, 3)


def test_a_new_reader_and_one_left_behind_agree_after_the_balances_are_carried(ledger, caps, clock):
    caps.set("c", 100)
    run, behind = ledger.start("r"), Client(clock=clock)
    run.check(estimate_cost=2, hold=True)
    behind.caps()
    for _ in range(CARRY_EVERY + 1):
        run.spend("0.01")
    for reader in (behind, Client(clock=clock)):
        (seen,) = reader.caps().caps
        assert (seen.at_least, seen.held) == (Decimal("0.01") * (CARRY_EVERY + 1), 2)
        reader.close()
