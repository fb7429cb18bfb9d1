"""Commands that concern every tree read little of a long ledger, and next to nothing of it under the lock."""

from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from threading import Event

import pytest

from ledger import Ledger
from ledger.engine.boundary import Caller, Request
from ledger.engine.counting import TreeCounter
from ledger.rules.access.tokens import CreateToken
from ledger.rules.budget.commands import Check, Start
from ledger.service.service import Service
from ledger.store.heads import Heads
from ledger.store.log import TREE, StoredLog
from tests.support.raw import drop_the_guards, sql
from tests.support.service import served
from tests.support.stored import stored_log

DAY = 86_400
pytestmark = pytest.mark.usefixtures("store")


class Watch:
    """What is folded or scanned, outside the write lock and under it. `meanwhile` runs just before the next lock."""

    def __init__(self, monkeypatch):
        self.before, self.locked, self.meanwhile = set(), set(), []
        self._seen = self.before
        write_lock, select, streams = StoredLog.write_lock, StoredLog.select, StoredLog.streams

        @contextmanager
        def locking(log, **options):
            while self.meanwhile:
                self.meanwhile.pop()()
                self.locked.clear()
            with write_lock(log, **options) as locks:
                self._seen = self.locked
                yield locks
            self._seen = self.before

        def selecting(log, stream, **options):
            if stream.startswith(TREE) and " " not in stream:
                self._seen.add(stream.removeprefix(TREE))
            return select(log, stream, **options)

        def scanning(log, prefix):
            self._seen.add("the whole index")
            return streams(log, prefix)

        for name, spy in {"write_lock": locking, "select": selecting, "streams": scanning}.items():
            monkeypatch.setattr(StoredLog, name, spy)


def test_a_cap_folds_only_recent_trees_and_under_the_lock_only_those_that_moved(
    ledger, caps, clock, monkeypatch, proven
):
    for name in ("old", "woken"):
        ledger.start(name).check(estimate_cost=5, hold=True)
    clock.wait(days=40)
    for name in ("recent", "busy"):
        ledger.start(name).spend(1)
    watch = Watch(monkeypatch)
    watch.meanwhile.append(lambda: [ledger.run("woken").spend(2), ledger.run("busy").spend(3), ledger.start("new")])
    assert caps.set("all", 100, "month").runs == 5
    assert "old" not in watch.before
    assert watch.locked == {"woken", "busy", "new"}
    assert (caps["all"].at_least, caps["all"].known) == (7, True)


@pytest.mark.parametrize(
    ("asked", "held", "known"),
    [
        ({"estimate_cost": 5, "hold": True, "hold_seconds": 101 * DAY}, 5, True),
        ({"estimate_cost": 5, "hold": True, "hold_seconds": 100 * DAY - 60}, 0, False),
        ({"estimate_cost": 5, "hold": True, "hold_seconds": 100 * DAY - 60, "unit": "hold_seconds"}, 0, False),
        ({"estimate_cost": 5, "hold": True, "hold_seconds": 30 * DAY}, 0, True),
        ({"lease_seconds": 100 * DAY - 60}, 0, False),
    ],
)
def test_a_long_hold_counts_though_its_tree_has_been_quiet(ledger, caps, clock, proven, asked, held, known):
    run = ledger.start("quiet")
    run.check(**asked)
    run.pause()
    clock.wait(days=100)
    caps.set("all", 100)
    assert (caps["all"].held, caps["all"].known) == (held, known)


def test_a_retry_counts_nothing_again(ledger, caps, monkeypatch):
    ledger.start("a").spend(1)
    caps.set("all", 100, key="k")
    watch = Watch(monkeypatch)
    assert caps.set("all", 100, key="k").repeat
    assert "a" not in watch.before | watch.locked


def test_a_freeze_and_a_removal_scan_nothing_under_the_lock_and_miss_nothing(ledger, caps, monkeypatch, proven):
    run = ledger.start("a")
    caps.set("all", 100)
    watch = Watch(monkeypatch)
    for change in (
        lambda: ledger.freeze(reason="why"),
        lambda: ledger.unfreeze(reason="why"),
        lambda: caps.remove("all"),
    ):
        watch.meanwhile.append(lambda: [run.spend(1), run.check()])
        change()
        assert watch.locked == set()


def test_the_heads_are_read_afresh_from_a_store_that_was_restored(store, ledger):
    ledger.start("kept")
    ledger.start("lost").spend(1)
    heads = Heads(stored_log())
    drop_the_guards(store)
    sql(store, "DELETE FROM runtab_events WHERE originator_id LIKE ?", "%:lost")
    ledger.start("other").spend(2)
    assert heads.read() == {"kept": 1, "other": 2}


def test_a_client_waits_past_its_timeout_for_a_cap_to_be_set(store):
    with served(store) as service, ThreadPoolExecutor(1) as thread:
        remote = Ledger(service.url, token=service.token("root", "admin"), timeout=0.5)
        with stored_log().write_lock(create=False):
            answer = thread.submit(remote.cap_set, "all", cost=5, per="day", reason="why")
            assert not wait([answer], timeout=1.5).done
        assert (answer.result().name, answer.result().repeat) == ("all", False)


def test_the_service_commits_while_a_members_first_start_counts_the_trees(store, ledger, project, monkeypatch):
    service, operator, counting, done = Service(store, project), Caller("ops", "host"), Event(), Event()
    service.backend.submit([Request(Start(run="other"), operator)])
    member = service.authenticate(service.ask(CreateToken(name="ana", role="member"), operator).token, "host")
    monkeypatch.setattr(TreeCounter, "prepare", lambda *_: (counting.set(), done.wait(60)))
    with ThreadPoolExecutor(1) as thread:
        start = thread.submit(service.backend.submit, [Request(Start(run="first"), member)])
        assert counting.wait(60)
        (check,) = service.backend.submit([Request(Check(run="other"), operator)])
        assert (check.decision, start.done()) == ("ALLOW", False)
        done.set()
    assert [cap.name for cap in ledger.cap_list().caps] == ["member-daily"]
