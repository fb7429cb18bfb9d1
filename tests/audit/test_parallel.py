"""Several processes give the audit that one does."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from ledger.audit import parallel
from ledger.audit.chain import ChainHead
from ledger.audit.replay import replay, stored_histories
from ledger.rules.caps.events import CAPS
from tests.support.forgery import parsed, rehashed
from tests.support.histories import every_event_type
from tests.support.raw import drop_the_guards, sql
from tests.support.stored import stored_log
from tests.support.transcripts import answer, session


@pytest.fixture
def forks(monkeypatch):
    made, fork = [], os.fork
    monkeypatch.setattr(os, "fork", lambda: made.append(1) or fork())
    monkeypatch.setattr(parallel, "cores", lambda: 2)
    monkeypatch.setattr(parallel, "SHARE", 1)
    # Other tests leave threads behind, all idle.
    monkeypatch.setattr(parallel.threading, "active_count", lambda: 1)
    return made


@pytest.fixture
def log(store, ledger, clock):
    every_event_type(ledger, clock)
    path = session(answer("call", dollars=1), path="shared/s.jsonl")
    first, second = ledger.start("first"), ledger.start("second")
    first.read(path)
    second.read(path)
    ledger.cap_set("all", cost=900, per="month", reason="budget")
    for run in (first, second, ledger.start("third")):
        run.spend(1, hold=run.check(estimate_cost=2, hold=True).hold)
    ledger.cap_set("all", cost=950, per="month", reason="more")
    drop_the_guards(store)
    return stored_log()


def agreed(log, forks, marks=None):
    ticks = []
    audit = parallel.replay_log(log, log.heads(), marks, ticks.append)
    assert audit == replay(stored_histories(log, log.heads()), marks)
    assert len(forks) == 2 and sum(ticks) == audit.events
    return audit


def forge(store, log, tree, old, new):
    texts = [row.state.replace(old, new) for row in log.rows(tree)]
    for seq, text in enumerate(rehashed(parsed(texts)), 1):
        where = "originator_id = ? AND originator_version = ?"
        sql(store, f"UPDATE runtab_events SET state = ? WHERE {where}", text, f"tree:{tree}", seq)


def test_an_honest_ledger_is_clean_and_matches_its_checkpoint(log, forks):
    audit = agreed(log, forks, {name: ChainHead(seq, log.hash_at(name, seq)) for name, seq in log.heads().items()})
    assert (audit.findings, audit.stated, audit.matched) == ([], 0, log.heads()) and audit.interventions


@pytest.mark.parametrize(
    ("tree", "old", "new", "found"),
    [
        ("third", b'"run":"third"', b'"run":"first"', "also in the tree of 'first'"),
        ("second", b'"counted_by":"first"', b'"counted_by":"third"', "it says that 'third' had counted"),
        ("third", b'"cost":"1.00"', b'"cost":"0.50"', "what was posted to its caps"),
        ("third", b'"cost":"1.00"', b'"cost":"0.50"', "its opening balance"),
        (CAPS, b'"tree":"third"', b'"tree":"ghost"', "postings of 'ghost'"),
    ],
)
def test_a_forgery_that_only_another_history_shows_is_found(store, log, forks, tree, old, new, found):
    forge(store, log, tree, old, new)
    assert any(found in finding.problem for finding in agreed(log, forks).findings)


def test_a_small_ledger_or_a_threaded_program_stays_in_one_process(log, monkeypatch):
    monkeypatch.delattr(os, "fork")
    monkeypatch.setattr(parallel, "cores", lambda: 2)
    assert not parallel.replay_log(log, log.heads()).findings
    monkeypatch.setattr(parallel, "SHARE", 1)
    with ThreadPoolExecutor() as thread:
        assert not thread.submit(parallel.replay_log, log, log.heads()).result().findings
