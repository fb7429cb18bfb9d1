"""Two servers on one PostgreSQL, killed at random while 50 clients write."""

import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from itertools import count

import psycopg

from ledger.client.client import Client
from ledger.rules.budget.commands import Check, Spend
from tests.support.commands import runtab
from tests.support.postgres import sql
from tests.support.service import served

CLIENTS, KILLS, RUNS = 50, 6, ("r0", "r1", "r2")
# Every commit passes through this gate, which is shut while someone holds lock 7.
GATE = """
    CREATE FUNCTION gate() RETURNS trigger LANGUAGE plpgsql AS
        'BEGIN PERFORM pg_advisory_xact_lock_shared(7); RETURN NULL; END';
    CREATE CONSTRAINT TRIGGER gate AFTER INSERT ON runtab_events INITIALLY DEFERRED
        FOR EACH ROW EXECUTE FUNCTION gate()"""
AT_THE_GATE = "SELECT application_name FROM pg_stat_activity WHERE %s = ANY(pg_blocking_pids(pid))"


def kill(server):
    server.process.kill()
    server.process.wait()
    return server


def kill_in_mid_commit(store, servers):
    """The write is kept and its answer is lost. A kill at a random moment seldom does that."""
    with psycopg.connect(store) as keeper:
        keeper.execute("SELECT pg_advisory_xact_lock(7)")
        for _ in range(1000):
            for (name,) in sql(store, AT_THE_GATE, [keeper.info.backend_pid]):
                return kill(servers[name])
            time.sleep(0.05)
    raise AssertionError("neither server is writing")


def test_servers_killed_at_random_lose_and_double_nothing(postgres_store, monkeypatch):
    answered, stop, chance = [], threading.Event(), random.Random(1)
    progress = threading.Condition()

    def work(number, server):
        """It gives no key, so what makes its retries safe is the client's own."""
        client, run = Client(server.url, token=secret, timeout=300), RUNS[number % len(RUNS)]
        for turn in count(1):
            cost = Decimal(number * 1000 + turn).scaleb(-6)
            decision = client.execute(Check(run=run, count="step", estimate_cost=cost, hold=True))
            assert decision.allowed
            client.execute(Spend(run=run, cost=cost, hold=decision.hold))
            with progress:
                answered.append((server, run, cost))
                progress.notify()
            if stop.is_set():
                return client.close()

    def await_answers(server, how_many):
        def enough():
            return sum(by is server for by, _, _ in answered[before:]) >= how_many or any(w.done() for w in workers)

        with progress:
            before = len(answered)
            assert progress.wait_for(enough, 300)

    with (
        served(f"{postgres_store}&application_name=one") as one,
        served(f"{postgres_store}&application_name=two") as two,
        ThreadPoolExecutor(CLIENTS) as pool,
    ):
        sql(postgres_store, GATE)
        secret = one.token("ci", "runner")
        runtab("cap set all --cost 10000 --per month --reason test")
        for run in RUNS:
            assert two.command(secret, "start", run=run, cost=250, steps=1_000_000).status == 200
        workers = [pool.submit(work, number, (one, two)[number % 2]) for number in range(CLIENTS)]
        try:
            for victim in chance.sample([one, two] * (KILLS // 2), KILLS):
                await_answers(victim, chance.randint(1, 30))
                kill(victim).start()
                kill_in_mid_commit(postgres_store, {"one": one, "two": two}).start()
        finally:
            stop.set()
        for worker in workers:
            worker.result()

        monkeypatch.setenv("RUNTAB_TOKEN", one.token("audit", "auditor"))
        for server in one, two:
            for run in RUNS:
                costs = [cost for _, name, cost in answered if name == run]
                status = runtab("status --json --store", server.url, run).json
                assert (Decimal(status["used"]["cost"]), status["used"]["steps"]) == (sum(costs), len(costs))
                assert (status["seq"], status["holds"]) == (1 + 2 * len(costs), [])
            (cap,) = runtab("cap list --json --store", server.url).json["caps"]
            assert (Decimal(cap["at_least"]), cap["held"]) == (sum(cost for _, _, cost in answered), "0.00")
            assert "Traceback" not in server.output.read_text()
        assert runtab("replay --json --store", two.url).json["ok"]
    assert runtab("replay --json").json["ok"]
