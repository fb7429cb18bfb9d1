"""Caps in bundles and checkpoints."""

import subprocess
import sys
from pathlib import Path

import pytest

from ledger import Ledger
from ledger.client.client import Client
from ledger.rules.caps.events import CAPS
from tests.support.commands import runtab, write
from tests.support.docs import block
from tests.support.raw import drop_the_guards, sql

SOURCE = "--store source.db"


@pytest.fixture
def source(clock):
    with Ledger("source.db", clock=clock) as opened:
        yield opened


@pytest.fixture
def source_caps(source, caps):
    return type(caps)(source)


@pytest.fixture
def bundle(source, source_caps):
    """A cap of $10 and $2 more, with $7 spent and $1 held."""
    source.start("a").spend(3)
    source_caps.set("team", 10)
    source_caps.extend("team", 2, key="more")
    source.start("b").spend(4)
    source.run("b").check(estimate_cost=1, hold=True)
    runtab(f"export --all --output all.jsonl {SOURCE}")
    return Path("all.jsonl")


def load(clock, path):
    with open(path, "rb") as file:
        return Client(clock=clock).load(file)[1]


def figures(cap):
    return cap.amount, cap.at_least, cap.held


def test_an_empty_store_gets_the_caps_byte_for_byte_and_a_repeat_adds_nothing(
    store, ledger, caps, bundle, proven, clock
):
    assert [load(clock, bundle) for _ in range(2)] == [9, 0]
    runtab("export --all --output again.jsonl")
    assert Path("again.jsonl").read_bytes() == bundle.read_bytes()
    assert caps.extend("team", 2, key="more").repeat
    assert figures(caps["team"]) == (12, 7, 1)
    assert ledger.run("a").check(estimate_cost="4.01").decision == "BLOCK"


def test_a_later_export_adds_what_is_new(store, ledger, caps, source, bundle, proven, clock):
    load(clock, bundle)
    source.run("a").spend(2)
    runtab(f"export --all --output later.jsonl {SOURCE}")
    assert [load(clock, path) for path in ("later.jsonl", bundle)] == [2, 0]
    assert figures(caps["team"]) == (12, 9, 1)


def test_imported_caps_cover_the_trees_that_were_there(store, ledger, caps, bundle, proven, clock):
    own = ledger.start("own")
    own.spend(5)
    assert [load(clock, bundle) for _ in range(2)] == [9, 0]
    assert (figures(caps["team"]), own.check().decision) == ((12, 12, 1), "BLOCK")


def test_an_imported_tree_counts_under_the_caps_that_were_there(store, ledger, caps, source, bundle, clock):
    caps.set("ours", 20)
    ledger.start("own").spend(1)
    for more in (0, 2):
        source.run("b").spend(more)
        runtab(f"export b --output b.jsonl {SOURCE}")
        load(clock, "b.jsonl")
        assert figures(caps["ours"]) == (20, 5 + more, 1)
    ledger.run("b").spend(1)
    assert caps["ours"].at_least == 8
    assert "Took 1 figure as stated" in runtab("replay").out


def test_a_store_with_caps_of_its_own_refuses_others_whole(store, ledger, caps, bundle):
    caps.set("ours", 20)
    assert "import the runs one at a time" in runtab("import", bundle, status=1).err
    assert runtab("runs --json").json["runs"] == []
    assert [cap.name for cap in ledger.cap_list().caps] == ["ours"]


def test_one_trees_replay_takes_its_balances_as_stated_and_says_so(bundle):
    runtab(f"export b --output b.jsonl {SOURCE}")
    for words in ("--bundle b.jsonl", "b --bundle all.jsonl", f"b {SOURCE}"):
        assert "Took 1 figure as stated" in runtab(f"replay {words}").out
    for words in ("--bundle all.jsonl", SOURCE):
        assert "as stated" not in runtab(f"replay {words}").out


def test_only_a_checkpoint_shows_that_the_caps_last_event_was_cut(store, ledger, caps):
    ledger.start("r").spend(1)
    caps.set("team", 10)
    caps.set("team", 1)
    verifier = runtab("keygen --name a --output key").out.strip()
    against = "--checkpoint", write("note", runtab("checkpoint --key-file key").out), "--verifier", verifier
    assert runtab("replay --json", *against).json["matched"] == {CAPS: 2, "r": 2}
    assert runtab("replay r --json", *against).json["matched"] == {"r": 2}
    drop_the_guards(store)
    sql(store, "DELETE FROM runtab_events WHERE originator_id = ? AND originator_version = 2", f"tree:{CAPS}")
    runtab("replay")
    assert "caps seq 2: the checkpoint has 2 events" in runtab("replay", *against, status=1).out


def test_the_documented_script_checks_the_caps_too(bundle):
    def check(path):
        argv = [sys.executable, "-I", "-S", "-c", block("docs/reference/audit.md", "hashlib"), path]
        return subprocess.run(argv, capture_output=True, text=True)

    runtab("keygen --name a --output key")
    signed = runtab(f"checkpoint --key-file key {SOURCE}").out.splitlines()[2:5]
    assert check(bundle).stdout.splitlines() == signed and signed[0].endswith(CAPS)
    edited = write("edited.jsonl", bundle.read_bytes().replace(b'"10.00"', b'"90.00"', 1))
    assert "caps seq 1" in check(edited).stderr
