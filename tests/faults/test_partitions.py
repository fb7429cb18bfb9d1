"""The network between a writer and its database goes silent, and later heals."""

import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import pytest

from ledger import Ledger, StoreError
from ledger.store.opening import open_database
from tests.support.commands import runtab
from tests.support.eventually import eventually
from tests.support.gateway import gateway_before, messages
from tests.support.partition import ANSWERS, ASKS, BOTH, Partition
from tests.support.postgres import Server, sql
from tests.support.providers import Providers
from tests.support.stored import stored_tree

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's socket filters")

ALL, ALL_BUT_THE_END = slice(None), slice(-5)


@pytest.fixture(scope="module")
def database():
    with Server(on_loopback=True) as running:
        sql(running.url("postgres"), "CREATE ROLE far SUPERUSER LOGIN PASSWORD 'dummy'")
        yield running


@contextmanager
def two_ways_in(database):
    """A new store's direct URL, its URL across a network, and that network."""
    near = database.new_database()
    name = near.partition("@/")[2].partition("?")[0]
    with Partition(database.port) as network:
        yield near, f"postgresql://far:dummy@127.0.0.1:{network.server_port}/{name}?sslmode=disable", network


def test_a_writer_that_is_lost_at_any_moment_is_told_the_truth_and_holds_up_nobody(database):
    def lose(moment):
        pattern, ways, passing, said, is_recorded = moment
        with two_ways_in(database) as (near, far, network), Ledger(near, timeout=60) as other:
            other.cap_set("all", cost=10, per="month", reason="so that all trees share a lock")
            other.start("r")
            with Ledger(far, timeout=5) as lost:
                (run := lost.run("r")).spend(1)
                network.cut_at(pattern, ways, passing=passing)
                with pytest.raises(StoreError, match=said):
                    run.spend(2, key="second")
                other.run("r").spend(4)
                assert other.run("r").status().used.cost == 5 + 2 * is_recorded
                network.heal()
                assert run.spend(2, key="second").repeat == is_recorded
            assert other.run("r").status().used.cost == 7

    def lose_in_a_long_answer():
        with two_ways_in(database) as (near, far, network), Ledger(near, timeout=60) as other:
            run, lost = other.start("r"), open_database(far, 5)
            network.cut_at(b"repeat", passing=ALL)
            with pytest.raises(StoreError, match="nothing was recorded"), lost.write_lock(create=False):
                lost.query("SELECT repeat('x', 1000) FROM generate_series(1, 20000)")
            assert run.check().allowed

    moments = [
        (b"BEGIN", BOTH, ALL, "nothing was recorded", False),
        (b"key:", BOTH, ALL_BUT_THE_END, "nothing was recorded", False),
        (rb"COMMIT\b", [ASKS], ALL_BUT_THE_END, "may or may not", False),
        (rb"COMMIT\b", [ANSWERS], ALL, "may or may not", True),
    ]
    with ThreadPoolExecutor(
        len(moments) + 1
    ) as pool:  # side by side, since each waits for the database to give up on a writer
        for each in [pool.submit(lose_in_a_long_answer), *(pool.submit(lose, moment) for moment in moments)]:
            each.result()


def test_a_gateway_that_is_cut_off_fails_closed_and_squares_its_holds_afterwards(database, monkeypatch):
    monkeypatch.setenv("RUNTAB_TIMEOUT", "4")
    with (
        two_ways_in(database) as (near, far, network),
        Ledger(near, timeout=60) as other,
        Providers() as providers,
        gateway_before(providers, far) as gateway,
        ThreadPoolExecutor(30) as pool,
        ExitStack() as at_the_end,
    ):
        at_the_end.callback(network.heal)
        run, key = other.start("r", cost=10), gateway.key_for("r")
        twist = providers.next_call(stall_after=2)
        in_flight = pool.submit(gateway.call, key, messages(stream=True))
        assert twist.stalled.wait(60)

        network.cut_at(rb"COMMIT\b", [ANSWERS], passing=ALL)  # the next call gets a hold, and never hears of it
        calls = [pool.submit(gateway.call, key, messages())]
        eventually(lambda: len(stored_tree("r", near).holds) == 2)
        network.cut()
        twist.resume.set()
        calls += [pool.submit(gateway.call, key, messages()) for _ in range(20)]
        assert gateway.request("/healthz").status == 503
        assert {call.result().status for call in calls} == {503} and len(providers.requests) == 1
        assert run.check().allowed

        network.heal()
        assert in_flight.result().status == 200
        eventually(lambda: not stored_tree("r", near).holds)
        assert (run.status().cost.known, run.status().used.cost) == (True, providers.bill)
        eventually(lambda: gateway.request("/healthz").status == 200)
        eventually(lambda: gateway.call(key, messages()).status == 200)
        assert "Traceback" not in gateway.output.read_text()
        runtab("replay --store", near)
