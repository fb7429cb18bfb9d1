import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.commands import runtab, write
from tests.support.docs import block
from tests.support.histories import every_event_type
from tests.support.raw import sql

SOURCE = "--store source.db"


@pytest.fixture
def bundle():
    for command in ("start a", "start child --parent a", "spend child --cost 1 --key k", "start b"):
        runtab(f"{command} {SOURCE}")
    runtab(f"export --all --output all.jsonl {SOURCE}")
    return Path("all.jsonl")


def test_a_bundle_holds_the_stored_bytes_and_replays_with_no_store(bundle):
    stored = sql("source.db", "SELECT state FROM runtab_events WHERE topic != 'claim' ORDER BY rowid")
    assert bundle.read_bytes() == b"".join(text + b"\n" for (text,) in stored)
    assert runtab("replay --json --bundle", bundle).json["events"] == 4
    assert runtab("replay child --json --bundle", bundle).json["events"] == 3
    assert not Path(".runtab").exists()


def test_an_import_is_harmless_to_repeat_and_adds_only_what_is_new(store, bundle):
    assert [runtab("import --json", bundle).json["added"] for _ in range(2)] == [4, 0]
    runtab(f"spend a --cost 2 {SOURCE}")
    runtab(f"export child --output later.jsonl {SOURCE}")
    assert [runtab("import --json", path).json["added"] for path in ("later.jsonl", bundle)] == [1, 0]
    assert runtab("spend child --cost 1 --key k --json").json["repeat"]
    assert runtab("status a --json").json["used"]["cost"] == "3.00"


def test_an_import_makes_the_claims_that_the_commands_made(sqlite_store, ledger, clock):
    every_event_type(ledger, clock)
    ledger.cap_set("all", cost=900, per="month", reason="budget", key="cap")
    runtab("export --all --output all.jsonl")
    runtab("import all.jsonl --store copy.db")
    claims = "SELECT originator_id, originator_version FROM runtab_events WHERE topic = 'claim' ORDER BY 1, 2"
    assert sql("copy.db", claims) == (made := sql(sqlite_store, claims))
    assert {stream.partition(":")[0] for stream, _ in made} == {"run", "key", "call"}


@pytest.mark.parametrize(("own", "why"), [("b", "a different history"), ("child", "already exists")])
def test_a_diverging_history_is_refused_whole(store, bundle, own, why):
    runtab("start", own)
    assert why in runtab("import", bundle, status=1).err
    assert [run["run"] for run in runtab("runs --json").json["runs"]] == [own]


def test_a_bundle_survives_being_saved_on_windows(bundle):
    saved = write("saved.jsonl", b"\xef\xbb\xbf" + bundle.read_bytes().replace(b"\n", b"\r\n\r\n"))
    runtab("import", saved)
    runtab("export --all --output again.jsonl")
    assert Path("again.jsonl").read_bytes() == bundle.read_bytes()


@pytest.mark.parametrize("text", ["", "\n", "name,cost\n"])
def test_a_file_with_no_events_is_not_a_clean_audit(text):
    assert "has no events" in runtab("replay --bundle", write("x.jsonl", text), status=2).err


def test_an_export_never_overwrites_a_ledger(bundle):
    assert "will not be overwritten" in runtab(f"export a --output source.db {SOURCE}", status=2).err


def test_the_documented_lines_check_a_chain_with_only_the_standard_library(ledger, clock):
    every_event_type(ledger, clock)
    ledger.start("other")
    runtab("export --all --output all.jsonl")
    runtab("keygen --name a --output key")
    lines = Path("all.jsonl").read_bytes().splitlines(keepends=True)

    def check(lines):
        argv = [
            sys.executable,
            "-I",
            "-S",
            "-c",
            block("docs/reference/audit.md", "hashlib"),
            write("x.jsonl", b"".join(lines)),
        ]
        return subprocess.run(argv, capture_output=True, text=True)

    assert check(lines).stdout.splitlines() == runtab("checkpoint --key-file key").out.splitlines()[2:4]
    assert check(lines[:5] + lines[6:]).returncode == 1
    assert check([line.replace(b"12.50", b"11.50") for line in lines]).returncode == 1


@pytest.mark.parametrize(
    "decoy",
    [
        ["--label", "run=b", "--label", "team=x"],
        ["--label", "tree=b", "--label", "run=b", "--label", "team=x"],
        ["--by", '","tree":"b","run":"b",', "--spec", '{"tree":"b","run":"b",'],
    ],
)
@pytest.mark.parametrize("run", ["b", "child"])
def test_no_text_of_a_user_makes_one_tree_pass_for_another(decoy, run):
    runtab("start a", *(word.replace("=b", f"={run}") for word in decoy))
    runtab("export a --output a.jsonl")
    assert "no run 'b'" in runtab("replay b --bundle a.jsonl", status=1).err
    for command in ("start b", "start child --parent b", "spend child --cost 7", "export --all --output all.jsonl"):
        runtab(command)
    edited = write("edited.jsonl", Path("all.jsonl").read_bytes().replace(b'"7.00"', b'"1.00"'))
    found = runtab("replay --json --bundle", edited, run, status=1).json["findings"]
    assert [(finding["run"], finding["seq"]) for finding in found] == [("b", 3)]
    assert runtab("replay a --json --bundle", edited).json["events"] == 1


def test_every_tree_that_claims_the_run_is_replayed(bundle):
    runtab("start child")
    runtab("export child --output child.jsonl")
    both = write("both.jsonl", bundle.read_bytes() + Path("child.jsonl").read_bytes())
    assert "also in the tree of 'a'" in runtab("replay child --bundle", both, status=1).out
