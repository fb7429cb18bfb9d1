"""Finding a token's trees loads none, and goes by the log as it is now."""

import shutil
from contextlib import closing

import pytest

from ledger import Refused
from ledger.client.client import Client
from ledger.engine.boundary import Caller, Request, Traces
from ledger.engine.local import LocalBackend
from ledger.rules.access.tokens import CreateToken, RevokeToken
from ledger.rules.budget.commands import Start, StatusQuery
from ledger.store.directory import Directory
from ledger.store.log import run_hint
from ledger.store.tokens import all_tokens
from tests.support.commands import runtab


def names(directory):
    return [tree.name for tree in directory.visible_to(None)]


def test_nothing_that_a_runner_asks_reads_anothers_tree(store, project, monkeypatch):
    with closing(Client()) as client:
        for name in "ours", "theirs":
            client.ask(CreateToken(name=name, role="runner"))
        ours, theirs = (Caller(token.name, "host", token) for token in all_tokens(client.log, client.now()))
        for who in ours, theirs:
            LocalBackend(client.log, project, client.now).submit([Request(Start(run=f"{who.user}-1"), who)])
        read, select = [], client.log.select
        monkeypatch.setattr(client.log, "select", lambda name, **rest: read.append(name) or select(name, **rest))

        backend = LocalBackend(client.log, project, client.now)
        assert backend.latest(ours) == "ours-1"
        backend.traces(Traces(), ours)
        with pytest.raises(Refused, match="did you mean 'ours-1'"):
            backend.ask(StatusQuery(run="oars-1"), ours)
        backend.ask(RevokeToken(name="ours"), Caller("admin", "host"))
        assert "tree:ours-1" in read and "tree:theirs-1" not in read


def test_the_next_process_reads_on_from_where_it_was_saved(store, monkeypatch):
    monkeypatch.setattr("ledger.store.directory.SAVE_AFTER_ROWS", 0)
    runtab("start a")
    runtab("status --latest")
    runtab("start b")
    with closing(Client()) as client:
        read, after = [], client.log.after_of_types
        monkeypatch.setattr(client.log, "after_of_types", lambda *args: read.extend(rows := after(*args)) or rows)
        assert names(Directory(client.log)) == ["a", "b"]
        assert [row.originator_id for row in read] == ["tree:b"]


def test_what_was_saved_of_a_store_that_has_been_replaced_is_not_used(monkeypatch):
    monkeypatch.setattr("ledger.store.directory.SAVE_AFTER_ROWS", 0)
    for name in "ab":
        runtab(f"start {name} --store {name}.db")
    runtab("status --latest --store a.db")
    shutil.copytree("a.db-cache", "b.db-cache", dirs_exist_ok=True)
    assert runtab("status --latest --json --store b.db").json["run"] == "b"


def test_a_store_that_ends_in_the_same_claim_is_not_taken_for_the_one_that_it_replaced(monkeypatch):
    monkeypatch.setattr("ledger.store.directory.SAVE_AFTER_ROWS", 0)
    for store, cost in ("a.db", 5), ("b.db", 50):
        runtab(f"start {store[0]} --store {store}")
        runtab(f"start nightly --cost {cost} --store {store}")
    runtab("runs --store a.db")
    runtab("status --latest --store a.db")
    shutil.copytree("a.db-cache", "b.db-cache", dirs_exist_ok=True)
    assert "$50.00" in runtab("runs --store b.db").out
    with closing(Client("b.db")) as client:
        assert names(Directory(client.log)) == ["b", "nightly"]


def test_a_slip_is_mended_among_many_names():
    assert "did you mean 'job-04711'" in run_hint("job-04711x", [f"job-{number:05}" for number in range(20_000)])
