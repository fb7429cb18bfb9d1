import random

import pytest

from ledger.audit.cap_trial import cap_trial
from ledger.client.client import Client
from ledger.rules.budget.commands import Check, Spend, Start
from ledger.rules.caps.commands import SetCap
from tests.support.commands import runtab
from tests.support.stored import stored_log
from tests.support.transcripts import answer, session


def daily(**options):
    return SetCap(**{"name": "daily", "cost": 10, "per": "day", "reason": "test"} | options)


def tried(clock, **options):
    return cap_trial(stored_log(), "daily", daily(**options).cap, clock())


def stops(period):
    return [(stop.run, stop.seq, stop.rules, stop.spent_after) for stop in period.runs]


def work(run, clock, cost):
    clock.wait(minutes=1)
    assert run.check().allowed
    run.spend(cost=cost)


def start(ledger, name, **options):
    return ledger.start(name, cost=0, minutes=0, **options)


def test_each_run_is_stopped_once_a_period_and_only_that_periods_spending_comes_after(store, ledger, clock):
    a, b = start(ledger, "a"), start(ledger, "b")
    for run, cost in (a, 6), (b, 4), (a, 1), (b, 2), (a, 3):
        work(run, clock, cost)
    for _ in range(6):  # more periods than a cap keeps
        clock.wait(days=1)
        work(a, clock, 9)
    heads = stored_log().heads()
    trial = tried(clock)
    assert (trial.runs, trial.checks, [period.at_least for period in trial.periods]) == (2, 11, [16] + [9] * 6)
    assert stops(trial.periods[0]) == [("a", 4, ["CAP-001"], 4), ("b", 4, ["CAP-001"], 2)]
    assert not any(period.runs for period in trial.periods[1:])
    assert stored_log().heads() == heads


def test_each_value_has_its_own_allowance_and_other_runs_are_left_out(ledger, clock):
    for name, labels in ("a", {"team": "x"}), ("b", {"team": "y"}), ("c", {}):
        run = start(ledger, name, label=labels, repo="shop")
        work(run, clock, 10 if name == "a" else 5)
        work(run, clock, 1)
    work(start(ledger, "elsewhere"), clock, 50)
    periods = tried(clock, each="label:team", repo="shop").periods
    assert [(p.value, p.at_least, len(p.runs)) for p in periods] == [(None, 6, 0), ("x", 11, 1), ("y", 6, 0)]


def test_a_late_spend_counts_in_its_own_day_and_stops_nothing_in_the_next(ledger, clock):
    run, evening = start(ledger, "a"), clock.now
    clock.wait(hours=1, minutes=1)  # past midnight in Paris
    run.spend(cost=20, at=evening)
    work(run, clock, 1)
    periods = tried(clock, timezone="Europe/Paris").periods
    assert [(p.from_.day, p.at_least, p.runs) for p in periods] == [(1, 20, []), (2, 1, [])]


@pytest.mark.parametrize(
    "leave", [lambda run: run.spend(unknown_cost=True), lambda run: run.check(estimate_cost=1, hold=True)]
)
def test_an_unknown_cost_is_not_shown_as_known(ledger, clock, leave):
    run = start(ledger, "a")
    work(run, clock, 10)
    work(run, clock, 2)
    leave(run)
    clock.wait(days=2)
    (period,) = tried(clock).periods
    assert (period.known, period.runs[0].spent_after, period.runs[0].spent_after_at_least) == (False, None, 2)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.slow
def test_a_trial_stops_the_checks_that_the_real_cap_does(clock, seed):
    free, capped = Client("free.db", clock=clock), Client("capped.db", clock=clock)
    capped.execute(command := daily(cost=30))
    dice, first = random.Random(seed), {}
    for client in free, capped:
        for run in "abc":
            client.execute(Start(run=run, cost=0, minutes=0))
    for _ in range(80):
        clock.wait(minutes=dice.randint(1, 90))
        check = Check(run=(run := dice.choice("abc")), estimate_cost=dice.randint(0, 9))
        seq, real = free.execute(check).seq, capped.execute(check)
        if not real.allowed:
            first.setdefault((clock.now.date(), run), (run, seq, real.rules))
        elif dice.random() < 0.3:
            hold = Check(run=run, estimate_cost=1, hold=True, hold_seconds=7200)
            if capped.summary(run, hold).would_allow:
                free.execute(hold), capped.execute(hold)
        spend = Spend(run=run, cost=dice.randint(0, 4))
        free.execute(spend), capped.execute(spend)
    trial = cap_trial(free.log, "daily", command.cap, clock.now)
    assert first and [stop[:3] for period in trial.periods for stop in stops(period)] == list(first.values())


def shown(line=""):
    return runtab(f"cap set daily --per day --reason test --dry-run {line}")


def test_the_command_says_what_it_found_and_sets_nothing(ledger, clock):
    run = start(ledger, "a")
    work(run, clock, 10)
    work(run, clock, "2.50")
    assert shown("--cost 10 --timezone Europe/Paris").out.splitlines() == [
        "Cap daily would cover 1 run, with 2 checks. This is a dry run: nothing was set.",
        "It would have stopped 1 run.",
        "",
        "2026-12-01: $12.50 of $10.00",
        "  Run  At seq  When                 By       Spent after that",
        "  a    4       2026-12-01 23:02:00  CAP-001             $2.50",
    ]
    (period,) = shown("--cost 10 --json").json["periods"]
    assert (period["from"], period["runs"][0]["spent_after"]) == ("2026-12-01T00:00:00Z", "2.50")
    assert "The highest was 2026-12-01: $12.50 of $20.00" in shown("--cost 20").out
    assert "Check the spelling" in shown("--cost 10 --label team=paymnets").out
    assert ledger.cap_list().caps == []


def test_a_backfilled_period_is_shown_though_it_has_no_check_to_stop():
    runtab("backfill", session(answer("a", dollars=12)))
    assert "2026-12-01: $12.00 of $10.00\n  No check" in shown("--cost 10").out
