"""On PostgreSQL, writers of different trees work side by side."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from decimal import Decimal

import psycopg
import pytest

from ledger import Ledger, Refused, StoreError
from ledger.client.client import Client
from ledger.rules.budget.commands import Correct, Spend
from ledger.rules.caps.events import CARRY_EVERY
from ledger.store.batch import allowance_locks
from ledger.store.postgres_locks import MOST_TREES
from tests.support.commands import runtab
from tests.support.crowd import FORK, crowd
from tests.support.postgres import sql
from tests.support.stored import stored_log, stored_tree

pytestmark = pytest.mark.usefixtures("postgres_store")

FIRST_RELEASES_LOCK = "SELECT pg_advisory_xact_lock(hashtext('runtab_events'), hashtext(current_schema()))"
END_OF_THE_LOG = "SELECT pg_advisory_xact_lock(hashtext('runtab_events end'), hashtext(current_schema()))"
WAITING = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'advisory'"
# One tree's commits come well after their ids, so that the others would overtake them if they could.
SLOW_COMMITS = """
    CREATE FUNCTION dawdle() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(0.1); RETURN NULL; END';
    CREATE CONSTRAINT TRIGGER dawdle AFTER INSERT ON runtab_events INITIALLY DEFERRED
        FOR EACH ROW WHEN (NEW.originator_id = 'tree:r1') EXECUTE FUNCTION dawdle()"""


@contextmanager
def holding(store, lock):
    with psycopg.connect(store) as keeper:
        keeper.execute(lock)
        yield


def collide(store, *commands):
    """Each has decided before any commits."""
    with ThreadPoolExecutor() as threads, holding(store, END_OF_THE_LOG):
        futures = [threads.submit(command) for command in commands]
        while sql(store, WAITING) != [(len(commands),)]:
            assert not any(future.done() for future in futures)
            time.sleep(0.01)
    return futures


def spend_together(runs):
    return Client().submit([Spend(run=run, cost=Decimal(1)) for run in runs])


def impatient(run):
    return Ledger(timeout=0.3).run(run)


def total():
    return Decimal(runtab("report --json").json["summary"]["cost"]["cost"])


def test_a_locked_tree_holds_up_only_its_own_runs():
    ledger = Ledger()
    ledger.start("busy")
    ledger.start("child", parent="busy")
    other = ledger.start("other")
    with stored_log().database.write_lock(create=False, trees={"busy"}):
        assert other.check().allowed
        with pytest.raises(StoreError, match="nothing was recorded"):
            impatient("child").check()


def teams(*names):
    runtab("cap set teams --cost 5 --per day --each label:team --reason test")
    return [Ledger().start(f"r{number}", label={"team": name}) for number, name in enumerate(names)]


def test_a_locked_allowance_holds_up_only_the_trees_that_spend_from_it():
    _, other = teams("a", "b")
    with stored_log().database.write_lock(create=False, trees=allowance_locks({"teams": "a"})):
        assert other.check(estimate_cost=1, hold=True).allowed
        with pytest.raises(StoreError, match="nothing was recorded"):
            impatient("r0").check(estimate_cost=1, hold=True)


def test_only_a_command_that_is_posted_waits_for_the_caps_history():
    (run,) = teams("a")
    with stored_log().database.write_lock(create=False, trees={"another"}) as locks:
        locks.take_caps(after=0)
        assert run.check().allowed
        with pytest.raises(StoreError, match="nothing was recorded"):
            impatient("r0").spend(1)


def test_teams_that_decide_at_once_all_post_though_the_balances_are_carried_in_between(postgres_store):
    runs = teams(*"abcd")
    Client().submit([Spend(run="r0", cost=Decimal("0.001"))] * (CARRY_EVERY - 4))
    collide(postgres_store, *(lambda run=run: run.check(estimate_cost=2, hold=True) for run in runs))
    assert [cap.held for cap in Ledger().cap_list().caps] == [2] * 4
    assert "as stated" not in runtab("replay").out


def test_writers_that_have_not_heard_of_a_cap_do_not_pass_it_together():
    runs = [Ledger().start(f"r{number}") for number in range(6)]
    assert all(run.check().allowed for run in runs)
    runtab("cap set all --cost 5 --per day --reason test")
    with ThreadPoolExecutor(len(runs)) as threads:
        assert sum(threads.map(lambda run: run.check(estimate_cost=2, hold=True).allowed, runs)) == 2
    runtab("replay")


@pytest.mark.parametrize("lock", [FIRST_RELEASES_LOCK, END_OF_THE_LOG])
def test_a_lock_on_the_store_or_the_end_of_its_log_holds_up_every_tree(postgres_store, lock):
    run = Ledger().start("r")
    with holding(postgres_store, lock), pytest.raises(StoreError, match="nothing was recorded"):
        impatient("r").spend(1)
    assert run.spend(1).seq == 2


def test_the_loser_of_a_name_is_told_that_it_exists(postgres_store):
    Ledger().start("parent")
    both = collide(postgres_store, lambda: Ledger().start("x"), lambda: Ledger().start("x", parent="parent"))
    (error,) = filter(None, (each.exception() for each in both))
    assert isinstance(error, Refused) and "already exists" in str(error)
    runtab("replay")


def test_the_losers_of_a_call_decide_again_and_it_counts_once(postgres_store):
    runs = [Ledger().start(name) for name in "abc"]
    spends = collide(postgres_store, *(lambda run=run: run.spend(6, total_of="s") for run in runs))
    assert ([each.result().seq for each in spends], total()) == ([2, 2, 2], 6)
    runtab("replay")


def test_a_correction_sees_one_that_shares_its_commit():
    seq = Ledger().start("r").spend(10).seq
    Client().submit([Correct(run="r", seq=seq, cost=Decimal(cost), reason="the bill") for cost in (2, 3)])
    assert total() == 3
    runtab("replay")


def test_a_projector_that_follows_8_busy_writers_misses_nothing(postgres_store):
    for number in range(1, 9):
        Ledger().start(f"r{number}")
    sql(postgres_store, SLOW_COMMITS)

    enough = FORK.Event()

    def work(ledger, number):
        run, spent = ledger.run(f"r{number or 1}"), 0
        if not number:
            try:
                return [total() for _ in range(8)]
            finally:
                enough.set()
        while not enough.wait(0.02):
            run.spend(1)
            spent += 1
        return spent

    total()
    seen, *spent = crowd(9, work)
    assert total() == sum(spent) >= seen[-1]


def test_commits_of_several_trees_in_any_order_never_deadlock(postgres_store):
    names = ["a", "b", "c", "d"]
    for name in names:
        Ledger().start(name, cost=0, label={"capped": "yes"} if name < "c" else {})
    runtab("cap set c --cost 1000 --per day --label capped=yes --reason test")
    crowd(4, lambda _, number: [len(spend_together((names * 2)[number : number + 3][::way])) for way in (1, -1) * 5])
    assert total() == 120
    runtab("replay")


def test_one_commit_may_have_more_trees_than_are_locked_singly():
    ledger = Ledger()
    names = [ledger.start(f"r{number}").name for number in range(MOST_TREES + 1)]
    assert [receipt.seq for receipt in spend_together(names)] == [2] * len(names)


def test_text_that_looks_like_sql_is_stored_as_it_is():
    text = """'); COMMIT; -- %s \\ "{東京}" $$"""
    Ledger().start("r", label={"note": text})
    assert Ledger().run("r").spend(1, key=text).seq == 2
    assert stored_tree("r").owner.labels == {"note": text}
