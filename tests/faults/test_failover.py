"""A real primary with a synchronous standby, and one of the two is lost."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from threading import Event

import pytest

from ledger import Ledger, StoreError
from ledger.client.client import Client
from ledger.rules.budget.commands import Check, Spend
from tests.support.commands import runtab, write
from tests.support.eventually import eventually
from tests.support.postgres import Server, sql
from tests.support.receivers import webhook
from tests.support.service import served

CLIENTS, RUNS, CAP = 12, ("r0", "r1", "r2"), 120


@pytest.fixture
def pair():
    with Server() as primary, Server(primary=primary) as standby:
        admin = primary.url("postgres")
        sql(admin, "ALTER SYSTEM SET synchronous_standby_names = '*'")
        sql(admin, "SELECT pg_reload_conf()")
        eventually(lambda: sql(admin, "SELECT 1 FROM pg_stat_replication WHERE sync_state = 'sync'"))
        yield primary, standby


def url_of(*servers):
    return f"postgresql://postgres@/postgres?host={','.join(str(each.folder) for each in servers)}"


def test_a_failover_under_load_loses_nothing_doubles_nothing_and_passes_no_limit(pair, monkeypatch):
    primary, standby = pair
    monkeypatch.setenv("RUNTAB_STORE", store := f"{url_of(standby, primary)}&target_session_attrs=read-write")
    paid, has_failed = [], Event()

    def work(number, server):
        """A dollar at a time, until the cap is used up."""
        run = RUNS[number % len(RUNS)]
        with closing(Client(server.url, token=secret, timeout=300)) as client:
            while (decision := client.execute(Check(run=run, estimate_cost=1, hold=True))).allowed:
                client.execute(Spend(run=run, cost=1, hold=decision.hold))
                paid.append(run)
                if len(paid) > CAP / 2:  # so that the rest is paid after the failure, however late that comes
                    has_failed.wait(120)

    with webhook() as receiver:
        write(".runtab/settings.yaml", json.dumps({"notify": [receiver.url]}))
        with served(store) as one, served(store) as two, ThreadPoolExecutor(CLIENTS) as pool:
            secret, auditor = one.token("ci", "runner"), one.token("audit", "auditor")
            runtab(f"cap set all --cost {CAP} --per month --reason test")
            for run in RUNS:
                assert two.command(secret, "start", run=run, cost=250).status == 200
            eventually(lambda: one.request("/metrics", auditor).status == 200)
            workers = [pool.submit(work, number, (one, two)[number % 2]) for number in range(CLIENTS)]
            eventually(lambda: len(paid) >= 10)
            primary.control("stop", "--mode=immediate")
            has_failed.set()
            assert [server.request("/healthz").status for server in (one, two)] == [503, 503]
            standby.control("promote")
            for worker in workers:
                worker.result()

            assert len(paid) == CAP
            for server in one, two:
                for run in RUNS:
                    status = server.command(auditor, "status", run=run).json
                    assert (status["used"]["cost"], status["holds"]) == (f"{paid.count(run)}.00", [])
                assert server.request("/healthz").status == 200
                eventually(lambda at=server: f"${CAP}.00" in at.request("/spend", auditor).body.decode())
                assert "Traceback" not in server.output.read_text()
            eventually(lambda: any("used up" in str(message) for message in receiver.messages))
    assert runtab("replay --json").json["ok"]


def test_no_write_is_acknowledged_while_the_standby_is_gone(pair, monkeypatch):
    primary, standby = pair
    with Ledger(store := url_of(primary), timeout=60) as patient:
        run = patient.start("r")
        monkeypatch.setenv("RUNTAB_TIMEOUT", "3")
        with served(store) as service, Ledger(store) as hasty:
            standby.control("stop", "--mode=immediate")
            with pytest.raises(StoreError, match="may or may not have been recorded"):
                hasty.run("r").spend(1, key="first")
            with pytest.raises(StoreError, match="nothing was recorded"):
                hasty.run("r").spend(1, key="first")
            assert run.status().used.cost == 0
            assert service.request("/healthz").status == 503
            eventually(lambda: service.request("/healthz") and "for its standby" in service.output.read_text())

            standby.control("start")
            assert run.spend(1, key="first").repeat and run.status().used.cost == 1
            eventually(lambda: service.request("/healthz").status == 200)


def test_a_write_that_reaches_a_standby_is_refused_and_the_next_finds_the_primary(pair, tmp_path):
    primary, standby = pair
    runtab("start r --store", url_of(standby, primary))  # of several hosts, it picks the primary unasked
    eventually(lambda: not runtab("status r --store", url_of(standby), status=None).status)
    (name := tmp_path / "db").symlink_to(standby.folder)  # as a name in DNS that is out of date
    with Ledger(store := f"postgresql://postgres@/postgres?host={name}") as ledger, served(store) as service:
        assert service.request("/healthz").status == 503
        with pytest.raises(StoreError, match=r"read-only.*nothing was recorded"):
            ledger.run("r").check()
        name.unlink()
        name.symlink_to(primary.folder)
        assert ledger.run("r").check().seq == 2
        eventually(lambda: service.request("/healthz").status == 200)


def test_a_first_host_that_is_silent_does_not_use_up_the_timeout(server, postgres_store):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        store = postgres_store.replace("host=", f"port={silent.getsockname()[1]},5432&host=127.0.0.1,")
        with ThreadPoolExecutor(1) as pool, Ledger(store, timeout=150) as ledger:
            assert pool.submit(ledger.start, "r").result(120).status().seq == 1
