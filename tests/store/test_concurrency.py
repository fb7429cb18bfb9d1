from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from decimal import Decimal

import pytest

from ledger import Ledger, Refused
from ledger.store.log import StoredEvent
from ledger.store.opening import open_database
from ledger.store.pool import SIZE
from tests.support.commands import runtab
from tests.support.crowd import FORK, crowd
from tests.support.transcripts import answer, grow, session


@pytest.mark.parametrize(("processes", "spends"), [(8, 200), (50, 20)])
def test_spends_on_one_fresh_tree_add_up_exactly(store, processes, spends):
    def work(ledger, _):
        run = ledger.start("r", key="first")  # they also race to create the store
        return [run.spend("0.01").seq for _ in range(spends)]

    seqs = [seq for own in crowd(processes, work) for seq in own]
    assert sorted(seqs) == list(range(2, processes * spends + 2))
    assert Ledger().run("r").status().used.cost == processes * spends * Decimal("0.01")
    runtab("replay")


def test_simultaneous_verify_checks_grant_one_grace(store):
    run = Ledger().start("r", cost=1)
    run.plan(0)
    run.spend(1)
    assert crowd(8, lambda ledger, _: ledger.run("r").check("verify").grace) == [True] * 8
    assert [event["type"] for event in runtab("history r --json").json["events"]].count("grace.granted") == 1


def test_holds_never_pass_on_the_same_dollar(store):
    run = Ledger().start("r", cost=5)

    def work(ledger, _):
        return [ledger.run("r").check(estimate_cost="0.10", hold=True).hold for _ in range(100)]

    holds = [hold for own in crowd(8, work) for hold in own if hold]
    assert (len(holds), len(set(holds)), run.status().cost.held) == (50, 50, 5)


def test_one_key_from_many_processes_appends_once(store):
    run = Ledger().start("r")
    repeats = crowd(8, lambda ledger, _: ledger.run("r").spend(1, key="bill").repeat)
    assert (sorted(repeats), run.status().used.cost) == ([False] + [True] * 7, 1)


def test_a_name_goes_to_one_run_whichever_tree_asks(store):
    def work(ledger, number):
        ledger.start(f"root{number}")
        with suppress(Refused):
            return ledger.start("child", parent=f"root{number}").name

    assert crowd(8, work).count("child") == 1


def test_racing_readers_of_a_growing_transcript_count_each_call_once(store):
    run = Ledger().start("r", cost=0)
    run.read(session(answer("first", dollars=1)))

    def work(ledger, number):
        for call in range(10):
            grow(answer(f"{number}-{call}", dollars=1))
            ledger.run("r").check()

    crowd(4, work)
    run.check()
    assert run.status().used.cost == 41
    runtab("replay")


@pytest.mark.slow
def test_many_threads_share_one_ledger(store):
    run = Ledger(timeout=120).start("r")

    def work(_):
        run.spend("0.01", hold=run.check(estimate_cost="0.01", hold=True).hold)
        return run.status().cost.known

    with ThreadPoolExecutor(16) as threads:
        assert all(threads.map(work, range(400)))
    assert (run.status().used.cost, run.status().cost.held) == (4, 0)
    runtab("replay")


def test_a_reader_does_not_wait_behind_writers_that_are_blocked(store):
    run = Ledger(timeout=20).start("r", cost=0)
    with ThreadPoolExecutor(2 * SIZE) as threads, open_database(store, 20).write_lock(create=False):
        writers = [threads.submit(run.spend, 1) for _ in range(2 * SIZE)]
        assert not wait(writers, timeout=0.2).done
        assert run.status().used.cost == 0
        assert not any(writer.done() for writer in writers)
    assert run.status().used.cost == 2 * SIZE


def test_only_the_writers_own_thread_sees_its_transaction(store):
    database = open_database(store, 2)

    def seen(_=None):
        return len(database.recorder.select_events("s")), len(database.query("SELECT * FROM runtab_events"))

    with ThreadPoolExecutor(2 * SIZE) as threads:
        with pytest.raises(KeyError), database.write_lock(create=True):
            database.recorder.insert_events([StoredEvent("s", 1, "t", b"undone")])
            raise KeyError
        with database.write_lock(create=False):
            database.recorder.insert_events([StoredEvent("s", 1, "t", b"kept")])
            assert (seen(), set(threads.map(seen, range(100)))) == ((1, 1), {(0, 0)})
        assert set(threads.map(seen, range(100))) == {(1, 1)}


def test_a_forked_child_loses_nothing_after_its_parent_has_closed(store):
    ledger, closed = Ledger(), FORK.Event()
    run = ledger.start("r")

    def child():
        closed.wait(60)
        for _ in range(50):
            run.spend("0.01")

    worker = FORK.Process(target=child)
    worker.start()
    run.spend(1)
    ledger.close()
    closed.set()
    worker.join(60)
    assert (worker.exitcode, Ledger().run("r").status().used.cost) == (0, Decimal("1.50"))


def test_a_fork_beside_busy_threads_inherits_no_lock(store):
    run = Ledger(timeout=60).start("r")
    with ThreadPoolExecutor(2 * SIZE) as threads:
        busy = threads.map(lambda _: (run.spend("0.01"), run.status()), range(300))
        workers = [FORK.Process(target=run.spend, args=(1,)) for _ in range(5)]
        for worker in workers:
            worker.start()
        for worker in workers:
            worker.join(120)
        list(busy)
    assert ([worker.exitcode for worker in workers], run.status().used.cost) == ([0] * 5, 8)
