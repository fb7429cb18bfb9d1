"""A server whose projection is far behind the log."""

import os
import re
import sqlite3
import subprocess
import time
from contextlib import ExitStack, closing, contextmanager
from datetime import UTC, datetime
from http.client import HTTPConnection
from select import select

import pytest
from playwright.sync_api import expect

from ledger.service.readers import MOST_ROWS
from ledger.store.filelock import FileLock
from ledger.store.log import CLAIM, StoredEvent
from projections.projector import Projector
from tests.support.commands import runtab
from tests.support.service import served
from tests.support.stored import stored_log

SPENT = b'runtab_spend_at_least_dollars{model=""} 7.0'


@pytest.fixture
def projector(ledger, clock):
    """Of a ledger that is too long for a reader to wait for. $3 come before most of its rows, and $4 after."""
    clock.now = datetime.now(UTC)
    ledger.cap_set("all", cost=100, per="month", reason="the budget")
    (run := ledger.start("night", cost=50)).spend(3)
    with (log := stored_log()).write_lock(create=False):
        log.insert([StoredEvent(f"key:{number}", 1, CLAIM, b"1") for number in range(2 * MOST_ROWS)])
    run.spend(4)
    return Projector(log)


@contextmanager
def held_up(projector):
    """As if a build were taking all this time."""
    projector.path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(projector.path.with_suffix(".lock"), 60):
        yield


def until(condition):
    deadline = time.monotonic() + 120
    while not (met := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return met


def followers(service):
    found = subprocess.run(["ps", "-A", "-ww", "-o", "ppid=,pid=,args="], capture_output=True, text=True).stdout
    return [int(pid) for pid in re.findall(rf"^ *{service.process.pid} +(\d+) .*follower", found, re.MULTILINE)]


@pytest.fixture
def building(projector):
    """The build goes on once this is closed."""
    with ExitStack() as stack:
        stack.enter_context(held_up(projector))
        yield stack


@pytest.fixture
def service(building):
    with served(os.environ["RUNTAB_STORE"]) as running:
        yield running


def test_readers_are_told_to_come_back_and_then_get_whole_figures(store, projector, building, service):
    token = service.token("ada", "auditor")
    for path in "/", "/spend", "/spend.csv", "/runs":
        page = service.request(path, token)
        assert (page.status, page.headers["Retry-After"]) == (503, "2")
        assert b"0% done" in page.body and b"$" not in page.body
    scraped = service.request("/metrics", token).body
    assert b"runtab_projection_progress_ratio 0.0" in scraped
    assert b'runtab_cap_spend_at_least_dollars{cap="all",value=""} 7.0' in scraped
    assert b"runtab_spend_" not in scraped and b"runtab_runs" not in scraped
    building.close()
    scraped = until(lambda: b"ratio 1.0" in (body := service.request("/metrics", token).body) and body)
    assert SPENT in scraped and b"$7.00" in service.request("/runs", token).body
    assert list(projector.path.parent.rglob("projections.db")) == [projector.path]


def test_a_page_can_freeze_meanwhile_and_appears_by_itself(sqlite_store, building, visit):
    page = visit("/runs")
    expect(page.locator("h1")).to_have_text("Reading the ledger")
    page.get_by_text("Freeze runs").click()
    page.get_by_label("Reason").fill("a runaway")
    page.get_by_role("button", name="Freeze", exact=True).click()
    expect(page.locator(".frozen")).to_be_visible()
    building.close()
    expect(page.locator("#live")).to_contain_text("$7.00", timeout=120_000)


def test_a_restart_builds_nothing_and_readers_take_no_lock(sqlite_store, projector):
    with served(sqlite_store) as service:
        token = service.token("ada", "auditor")
        until(lambda: SPENT in service.request("/metrics", token).body)
        service.stop()
        with held_up(projector):
            service.start()
            assert SPENT in service.request("/metrics", token).body
            assert service.request("/", token).status == 200


def test_tables_that_other_code_made_are_never_shown(sqlite_store, projector):
    projector.read(lambda db: None)
    with closing(sqlite3.connect(projector.path)) as db:
        db.executescript("UPDATE _position SET stamp = stamp + 1; DELETE FROM spends")
    with served(sqlite_store) as service:
        token = service.token("ada", "auditor")
        assert SPENT in until(lambda: b"runtab_runs" in (body := service.request("/metrics", token).body) and body)


def test_a_follower_that_dies_is_replaced_and_none_outlives_the_server(sqlite_store, service):
    (first,) = until(lambda: followers(service))
    os.kill(first, 9)
    (second,) = until(lambda: set(followers(service)) - {first})
    assert "reports are held up" in service.output.read_text()
    service.process.kill()
    state = ["ps", "-o", "stat=", "-p", str(second)]
    until(lambda: subprocess.run(state, capture_output=True, text=True).stdout.strip()[:1] in ("", "Z"))


@pytest.mark.parametrize("blocked", ["projections.db", "projections.lock"])
def test_tables_that_cannot_be_written_leave_the_caps_and_the_freeze(sqlite_store, ledger, clock, monkeypatch, blocked):
    clock.now = datetime.now(UTC)
    ledger.cap_set("all", cost=100, per="month", reason="the budget")
    ledger.start("night").spend(7)
    path = Projector(stored_log()).path
    (obstacle := path.with_name(blocked)).mkdir(parents=True)  # root ignores permissions
    with served(sqlite_store) as service:
        monkeypatch.setenv("RUNTAB_TOKEN", token := service.token("ada", "approver"))
        scraped = service.request("/metrics", token).body
        assert b'runtab_cap_amount_dollars{cap="all"' in scraped and b"runtab_spend_" not in scraped
        assert b"Freeze runs" in service.request("/", token).body
        assert f"it has stopped: cannot write {path}" in runtab("report --store", service.url, status=1).err
        obstacle.rmdir()
        assert SPENT in service.request("/metrics", token).body


def test_checks_pass_any_number_of_readers_that_wait(sqlite_store, ledger, clock):
    clock.now = datetime.now(UTC)
    ledger.start("night")
    with served(sqlite_store) as service:
        token = service.token("ada", "admin")
        with held_up(Projector(stored_log())), ExitStack() as stack:
            sent = [stack.enter_context(closing(HTTPConnection("127.0.0.1", service.port))) for _ in range(60)]
            for connection, path in zip(sent, ["/", "/metrics"] * 30, strict=True):
                connection.request("GET", path, headers={"Authorization": f"Bearer {token}"})
            assert service.command(token, "check", run="night").json["decision"] == "ALLOW"
            assert service.command(token, "status", run="night").status == 200
            assert service.request("/healthz").status == 200
            answered, _, _ = select([connection.sock for connection in sent], [], [], 0)
            assert len(answered) < 20  # a few give up every ten seconds
