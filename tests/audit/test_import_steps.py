"""A large bundle goes in by steps. Here every tree is a step."""

from contextlib import closing, contextmanager
from itertools import count
from pathlib import Path

import pytest

from ledger import Ledger
from ledger.audit.replay import replay, stored_histories
from ledger.client.client import Client
from ledger.common.errors import Refused, StoreError
from ledger.engine import bundles
from ledger.store.log import StoredLog
from tests.support.commands import runtab
from tests.support.histories import every_event_type
from tests.support.raw import sql
from tests.support.stored import stored_log
from tests.support.transcripts import answer, session

EXPORT = "export --all --output all.jsonl --store source.db"
CAP = {"cost": 100, "per": "month", "reason": "a test"}
pytestmark = pytest.mark.usefixtures("store")


@pytest.fixture
def source(clock, monkeypatch):
    monkeypatch.setattr(bundles, "EVENTS_A_STEP", 1)
    with Ledger("source.db", clock=clock) as opened:
        for name in "abc":
            opened.start(name).spend(1)
        yield opened


@pytest.fixture
def load(clock, monkeypatch):
    def load(*between):
        """It calls each of those once one more step is committed."""
        write_lock, turns, inside = StoredLog.write_lock, count(-2), []

        @contextmanager
        def locking(log, **options):
            if not inside and 0 <= (turn := next(turns)) < len(between):
                inside.append(True)
                between[turn]()
                inside.clear()
            with write_lock(log, **options) as locks:
                yield locks

        runtab(EXPORT)
        with monkeypatch.context() as patch, open("all.jsonl", "rb") as file, closing(Client(clock=clock)) as client:
            patch.setattr(StoredLog, "write_lock", locking)
            return client.load(file)[1]

    return load


def spent_under_caps(ledger):
    log = stored_log()
    assert replay(stored_histories(log, log.heads())).findings == []
    return [cap.at_least for cap in ledger.cap_list().caps]


def fail():
    raise StoreError("the disk is full")


def test_writers_go_on_between_steps_and_count_under_the_caps_that_come_last(ledger, source, load):
    source.cap_set("theirs", **CAP)
    assert load(lambda: ledger.start("own").spend(10), lambda: ledger.run("a").spend(20)) == 7
    assert spent_under_caps(ledger) == [33]


def test_the_stores_own_cap_is_right_after_every_step(ledger, source, load):
    ledger.cap_set("ours", **CAP)
    seen = []

    def look():
        ledger.run("a").spend(10)
        seen.extend(spent_under_caps(ledger))

    load(look, look)
    assert seen + spent_under_caps(ledger) == [11, 22, 23]


@pytest.mark.parametrize(("capped", "midway"), [("source", []), ("ledger", [1])])
def test_an_import_that_stops_leaves_whole_runs_and_can_be_finished(request, ledger, source, load, capped, midway):
    request.getfixturevalue(capped).cap_set("cap", **CAP)
    with pytest.raises(StoreError, match="2 events were imported, in whole runs, but not the rest: the disk is full"):
        load(fail)
    assert (stored_log().trees(), spent_under_caps(ledger)) == (["a"], midway)
    load()
    assert spent_under_caps(ledger) == [3]


def test_more_of_the_caps_in_force_comes_in_one_commit(ledger, source, load):
    source.cap_set("cap", **CAP)
    load()
    for name in "abc":
        source.run(name).spend(1)
    assert (load(fail), spent_under_caps(ledger)) == (6, [6])


def test_a_tree_comes_before_one_that_cites_its_newer_events(ledger, source, load):
    load()
    path = session(answer("call", dollars=1))
    for name in "ca":
        source.run(name).read(path)
    source.run("b").spend(1)
    load(lambda: spent_under_caps(ledger), lambda: spent_under_caps(ledger))
    assert ledger.run("a").status().used.cost == 2


def test_a_clash_in_the_last_step_is_refused_before_the_first(ledger, source, load):
    ledger.start("own")
    ledger.start("c", parent="own")
    with pytest.raises(Refused, match="nothing was imported: run 'c' already exists, in 'own'"):
        load()
    assert stored_log().trees() == ["own"]


@pytest.mark.parametrize(("parent", "why"), [(None, "'c' has a different history"), ("a", "'c' already exists")])
def test_a_clash_that_comes_meanwhile_stops_it(ledger, source, load, parent, why):
    with pytest.raises(Refused, match=f"4 events were imported.*{why}"):
        load(lambda: ledger.start("c", parent=parent, by="another"))
    assert spent_under_caps(ledger) == []


def test_a_cap_that_is_set_meanwhile_is_kept_and_is_right(ledger, source, load):
    source.cap_set("theirs", **CAP)
    with pytest.raises(Refused, match="caps have a different history"):
        load(lambda: ledger.cap_set("ours", **CAP))
    assert spent_under_caps(ledger) == [2]


def test_two_imports_at_once_add_each_event_once(ledger, source, load, clock):
    def again():
        with open("all.jsonl", "rb") as file, closing(Client(clock=clock)) as client:
            assert client.load(file)[1] == 4

    assert (load(again), stored_log().heads()) == (2, dict.fromkeys("abc", 2))


def test_a_bundle_that_changes_after_its_replay_is_refused(source, load):
    with pytest.raises(Refused, match="the bundle changed"):
        load(lambda: Path("all.jsonl").write_text("{}"))


def test_every_kind_of_event_gets_the_rows_that_it_had(store, source, load, clock):
    every_event_type(source, clock)
    load()
    rows = "SELECT originator_id, originator_version, topic FROM runtab_events WHERE topic <> 'imported'"
    theirs = [row for row in sql("source.db", rows) if not row[0].startswith(("token:", "tree: access"))]
    assert sorted(sql(store, rows)) == sorted(theirs)
