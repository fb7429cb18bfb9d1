"""Which events get a message, and that each gets one."""

from contextlib import suppress

import pytest

from ledger import Ledger
from ledger.service.alerts import sender as sender_module
from ledger.service.alerts.receivers import Receiver, Undelivered
from ledger.service.alerts.sender import Sender
from ledger.store.log import StoredLog
from ledger.store.opening import open_database
from tests.support.commands import runtab, write
from tests.support.receivers import webhook

SITE = "https://runtab.example/"
NOTIFIES = """rules:
  - {rule_id: DEPLOY, message: a <b>deploy</b>, verdict: BLOCK, mode: %s, notify: true,
     when: {field: context.tool, equals: deploy}}
"""
ASKS = """rules:
  - {rule_id: DEPLOY, message: deploys need a person, verdict: REQUIRE_APPROVAL,
     when: {field: context.tool, equals: deploy}}
"""


@pytest.fixture
def hook():
    with webhook() as listening:
        yield listening


@pytest.fixture
def log(store):
    opened = StoredLog(open_database(store, 10))
    yield opened
    opened.database.close()


@pytest.fixture
def start(log, hook, clock):
    """What a server does for a receiver when it starts."""
    return lambda url=hook.url: Sender(log, Receiver(1, url), SITE, clock)


@pytest.fixture
def news(start, hook):
    """The titles that have come since it was last called."""
    sender, seen = start(), []

    def since_last_time():
        catch_up(sender)
        new = titles(hook)[len(seen) :]
        seen.extend(new)
        return new

    return since_last_time


def catch_up(sender):
    while sender.step():
        pass


def titles(hook):
    return [message["title"].removeprefix("runtab: ") for message in hook.messages]


def blocked(ledger, name, **options):
    run = ledger.start(name, cost=5, **options)
    run.spend(6)
    assert not run.check().allowed
    return run


def test_a_wait_gets_one_message_with_the_amounts_and_a_link(ledger, news, hook):
    run = blocked(ledger, "night & day", repo="api", label={"team": "pay"})
    for _ in range(20):
        run.spend(1)
        run.check()
    assert news() == ["night & day is blocked"]
    lines = hook.messages[0]["message"].splitlines()
    assert lines[:2] == ["Budget exhausted: $6.00 of $5.00.", "Spent: $6.00. Cost limit: $5.00"]
    assert lines[2].endswith(", repo api, team=pay")
    assert lines[3:] == ["At 2026-12-01 22:00 UTC", "https://runtab.example/run?name=night+%26+day"]
    run.check()
    assert news() == []


def test_a_run_that_goes_on_and_stops_again_is_news(ledger, news, project):
    run = ledger.start("night", policy=write(project / "asks.yaml", ASKS), steps=2)
    run.check(tool="deploy")
    run.check()
    run.check(tool="deploy")
    assert news() == ["night waits for approval"] * 2
    run.spend(0, steps=2)
    run.check()
    assert news() == ["night is blocked"]


def test_a_raise_that_is_too_small_is_followed_by_a_new_wait(ledger, news, hook):
    run = blocked(ledger, "night")
    run.raise_limits(cost="5.50", minutes=0, reason="nearly done", by="lead")
    run.check()
    first, raised, again = news()
    assert first == again == "night is blocked"
    assert raised.endswith(" raised a limit of night")
    lines = hook.messages[1]["message"].splitlines()
    assert lines[:2] == ["Raised cost from $5.00 to $5.50", "Raised minutes from 180 to uncapped"]
    assert "lead" in lines[2] and "lead" not in raised
    assert lines[3:6] == ["Reason: nearly done", "Budget exhausted: $6.00 of $5.50.", "Spent: $6.00. Cost limit: $5.50"]


def test_the_formula_a_pause_a_shadow_rule_and_a_closed_run_are_not_news(ledger, news):
    run = ledger.start("night")
    run.plan(tasks=30, criteria=5)
    assert run.status().changes
    run.spend(50)
    run.progress(done=20)
    assert run.check().hits
    run.pause()
    run.close()
    assert not run.check().allowed
    assert news() == []


def test_an_unknown_cost_is_never_a_plain_number(ledger, news, hook):
    ledger.cap_set("team", cost=6, per="day", reason="budget")
    run = ledger.start("night", cost=5)
    run.spend(unknown_cost=True)
    run.spend(6)
    run.check()
    assert news() == ["cap team is used up", "night is blocked"]
    assert all("unknown (at least $6.00)" in message["message"] for message in hook.messages)


def test_a_cap_passes_each_mark_once_a_period_and_again_after_an_extension(ledger, news, hook, clock):
    ledger.cap_set("team", cost=10, per="day", reason="budget")
    run, nearly, all_ = ledger.start("night", cost=0), ["cap team has reached 80%"], ["cap team is used up"]
    for cost, expected in ("7.99", []), ("0.01", nearly), (1, []), (1, all_), (1, []):
        run.spend(cost)
        assert news() == expected
    assert hook.messages[0]["message"].splitlines()[::2] == [
        "cap team: spent $8.00 of $10.00, and it resets at 2026-12-02 00:00+00:00",
        "https://runtab.example/caps",
    ]
    ledger.cap_extend("team", cost=10, reason="release")
    assert news()[0].endswith(" extended cap team by $10.00")
    for cost, expected in (1, []), (4, nearly), (4, all_):
        run.spend(cost)
        assert news() == expected
    clock.wait(days=1)
    run.spend(30)
    assert news() == all_


def test_each_allowance_has_its_own_marks_and_a_new_cap_tells_of_all_at_once(ledger, news, hook):
    for team, cost in ("a", 8), ("b", 11), ("c", 1):
        ledger.start(team, label={"team": team}).spend(cost)
    for _ in range(2):
        ledger.cap_set("teams", cost=10, per="day", each="label:team", reason="budget")
    assert news() == ["cap teams for b is used up, and 1 more passed a mark"]
    assert "cap teams for a: spent $8.00 of $10.00" in hook.messages[0]["message"]
    ledger.run("c").spend(8)
    assert news() == ["cap teams for c has reached 80%"]


def test_a_restart_loses_none_and_a_rebuild_repeats_none(ledger, start, hook):
    ledger.cap_set("team", cost=20, per="day", reason="budget")
    before = start()
    one = blocked(ledger, "one")
    catch_up(before)
    one.check()
    one.spend(5)
    blocked(ledger, "two")
    runtab("rebuild")
    for _ in range(2):
        catch_up(start())
    assert titles(hook) == ["one is blocked", "cap team has reached 80%", "two is blocked"]
    runtab("replay")


def test_a_new_receiver_gets_no_old_history(ledger, start, hook):
    blocked(ledger, "old")
    sender = start()
    blocked(ledger, "new")
    catch_up(sender)
    assert titles(hook) == ["new is blocked"]


def test_imported_history_is_not_news(ledger, news, clock, project):
    with Ledger(project / "other.db", clock=clock) as other:
        blocked(other, "old")
    runtab("export old --store other.db --output old.jsonl")
    clock.wait(hours=2)
    assert news() == []
    runtab("import old.jsonl")
    blocked(ledger, "new")
    assert news() == ["new is blocked"]


def test_a_receiver_that_was_dead_for_days_gets_everything_in_order(ledger, start, hook, clock):
    sender, hook.status = start(), 500
    for name in "one", "two":
        blocked(ledger, name)
        with pytest.raises(Undelivered, match="status 500"):
            catch_up(sender)
        clock.wait(days=2)
    hook.status = 200
    catch_up(start())
    catch_up(sender)
    assert titles(hook) == ["one is blocked", "two is blocked"]


def test_a_bounded_cost_sends_nothing_and_reads_as_a_range(ledger, news, hook):
    run = ledger.start("night", cost=5)
    run.spend(unknown_cost=True, at_most="1.10")
    assert run.check().allowed and news() == []
    run.spend(6)
    run.check()
    assert news() == ["night is blocked"]
    assert "Spent: between $6.00 and $7.10." in hook.messages[0]["message"]


def keep_trying(sender):
    for _ in range(3 * sender_module.PATIENCE):
        with suppress(Undelivered):
            catch_up(sender)


@pytest.mark.parametrize("status", [400, 403, 413, 500])
def test_an_alert_that_is_rejected_holds_up_no_other(ledger, start, hook, caplog, status):
    sender, hook.rejects = start(), lambda body: "poison" in str(body) and status
    for name in "poison", "good":
        blocked(ledger, name)
    keep_trying(sender)
    catch_up(start())
    assert titles(hook) == ["an alert was rejected", "good is blocked"]
    assert "'runtab: poison is blocked' was rejected" in caplog.text


@pytest.mark.parametrize("status", [400, 401, 404, 429, 500, 503])
def test_a_receiver_that_takes_nothing_loses_nothing(ledger, start, hook, status):
    sender, hook.status = start(), status
    for name in "one", "two":
        blocked(ledger, name)
    keep_trying(sender)
    hook.status = 200
    catch_up(sender)
    assert titles(hook) == ["one is blocked", "two is blocked"]


def test_an_outage_that_ends_just_as_the_stand_in_comes_loses_nothing(ledger, start, hook):
    statuses = [404]
    sender, hook.rejects = start(), lambda _: statuses and statuses.pop()
    blocked(ledger, "night")
    catch_up(sender)
    assert titles(hook)[-1] == "night is blocked"


def test_a_variable_that_is_corrected_keeps_its_place(ledger, start, hook, monkeypatch):
    monkeypatch.setenv("HOOK", hook.url + "-mistyped")
    start("${HOOK}")
    blocked(ledger, "night")
    monkeypatch.setenv("HOOK", hook.url + "\n")
    catch_up(start("${HOOK}"))
    assert titles(hook) == ["night is blocked"]


def test_a_second_server_sends_nothing_while_the_first_is_sending(ledger, start, hook):
    first, second = start(), start()
    blocked(ledger, "one")
    blocked(ledger, "two")
    hook.meanwhile = lambda: catch_up(second)
    catch_up(first)
    catch_up(second)
    assert titles(hook) == ["one is blocked", "two is blocked"]


def test_a_second_server_takes_over_when_the_lease_runs_out(ledger, start, hook, clock):
    dies, second, hook.status = start(), start(), 500
    blocked(ledger, "night")
    with suppress(Undelivered):
        catch_up(dies)
    hook.status = 200
    catch_up(second)
    assert titles(hook) == []
    clock.wait(seconds=61)
    catch_up(second)
    assert titles(hook) == ["night is blocked"]


def test_rows_are_written_sparingly(ledger, log, news, clock, monkeypatch):
    def rows():
        return sum(log.streams("alerts:").values())

    run = ledger.start("busy", cost=0, minutes=0)
    for _ in range(10):
        run.check()
        clock.wait(hours=1)
        news()
    assert rows() == 1
    blocked(ledger, "night")
    news()
    assert rows() == 3
    monkeypatch.setattr(sender_module, "SAVE_EVERY", 10)
    for _ in range(10):
        run.check()
        news()
    assert rows() == 4


def test_a_restart_counts_a_cap_from_its_last_carry(ledger, start, hook, log):
    ledger.cap_set("team", cost=1000, per="day", reason="budget")
    ledger.start("busy", cost=0)
    spend = '{"op": "spend", "run": "busy", "cost": 1}\n'
    runtab("append", stdin=spend * 600)
    start()
    runtab("append", stdin=spend * 600)
    catch_up(start())
    assert titles(hook) == ["cap team has reached 80%", "cap team is used up"]
    assert "$800.00 of" in hook.messages[0]["message"]


def out_of_money_with_a_plan(ledger):
    write("tasks.md", "- [ ] one\n")
    run = ledger.start("night", plan="tasks.md", require=["review"])
    write("tasks.md", "- [x] one\n")
    run.spend(16)
    assert not run.check()
    return run


def test_a_run_that_goes_on_to_be_verified_sends_nothing_until_its_landing_is_held(ledger, news, hook, clock):
    run = out_of_money_with_a_plan(ledger)
    assert news() == []
    clock.wait(seconds=5)
    assert run.check("verify")
    run.attest("review", "pass")
    run.pause("verified")
    clock.wait(hours=1)
    assert news() == []
    assert not run.check("land")
    assert news() == ["night is finished, and waits to land"]
    assert hook.messages[0]["message"].startswith("The work is finished and reviewed; only landing waits.")


def test_a_run_that_nobody_verifies_gets_its_message_after_a_minute_and_no_other_is_lost(ledger, news, clock):
    blocked(ledger, "before")
    out_of_money_with_a_plan(ledger)
    blocked(ledger, "after")
    assert news() == ["before is blocked"]
    clock.wait(seconds=60)
    assert news() == ["night is blocked", "after is blocked"]


@pytest.mark.parametrize(("mode", "title"), [("shadow", "goes on, but"), ("enforce", "is blocked:")])
def test_a_rule_notifies_once_a_run(ledger, news, project, mode, title):
    for name in "one", "two":
        run = ledger.start(name, policy=write(project / "rule.yaml", NOTIFIES % mode))
        run.check()
        run.check(tool="deploy")
        run.check(tool="deploy")
        assert news() == [f"{name} {title} a (b)deploy(/b)"]


@pytest.mark.parametrize(("minutes", "expected"), [(10, ["cap burst is on pace to run out early"]), (29, [])])
def test_a_cap_that_goes_too_fast_says_so_once(ledger, news, hook, clock, minutes, expected):
    ledger.cap_set("burst", cost=10, per="hour", reason="runaways")
    run = ledger.start("night")
    run.spend(4)
    clock.wait(minutes=minutes)
    for _ in range(3):
        run.spend(1)
    assert news() == expected
    assert all("At this pace it is used up at 2026-12-01 22:20+00:00" in each["message"] for each in hook.messages)


def test_a_freeze_sends_one_alert_however_many_runs_it_stops(ledger, news, hook):
    runs = [ledger.start(f"r{number}") for number in range(3)]
    for _ in range(2):
        ledger.freeze(reason="a runaway")
        assert not any(run.check() for run in runs)
    assert [title.partition(" ")[2] for title in news()] == ["froze everything"]
    runtab("raise r0 --cost 99 --reason more")
    assert (len(news()), "is frozen" in hook.messages[-1]["message"]) == (1, True)
    ledger.unfreeze(reason="it is mended")
    assert [title.partition(" ")[2] for title in news()] == ["unfroze everything"]
