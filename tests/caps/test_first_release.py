"""The first release reads no caps, so a ledger that has one must refuse its writes."""

import json
import os
import subprocess
import sys

import pytest

from tests.support.commands import runtab
from tests.support.needs import ROOT, program
from tests.support.stored import stored_log
from tests.support.transcripts import answer, session

RELEASE = "ab8ee3d"
FORMAT_1 = ROOT / "tests/project/format-1/bundle.jsonl"


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    """Runs that release's own code, taken from the repository's history."""
    folder = tmp_path_factory.mktemp(RELEASE)
    archive = subprocess.run([program("git"), "-C", ROOT, "archive", RELEASE], capture_output=True)
    if archive.returncode:
        pytest.skip(f"needs commit {RELEASE} in the git history")
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    main = f"import ledger.cli.root as r; assert r.__file__.startswith({str(folder)!r}); r.runtab()"

    def run(line, stdin="", **env):
        argv, env = [sys.executable, "-c", main, *line.split()], os.environ | env | {"PYTHONPATH": str(folder)}
        done = subprocess.run(argv, input=stdin, env=env, capture_output=True, text=True, timeout=120)
        assert "Traceback" not in done.stderr
        return done

    return run


def assert_told_to_upgrade(done):
    assert (done.returncode, "upgrade runtab" in done.stderr, "ALLOW" in done.stdout) == (1, True, False), done


def test_it_shares_a_ledger_until_the_first_cap_and_is_then_told_to_upgrade(store, old, ledger, caps):
    assert [old(line).returncode for line in ("start r", "spend r --cost 2")] == [0, 0]
    ledger.start("new").check()
    assert old("check r").returncode == 0
    caps.set("team", 10)
    before = stored_log().heads()
    for line in ("check r", "spend r --cost 1", "start other", "exec r -- touch ran", f"import {FORMAT_1}"):
        assert_told_to_upgrade(old(line))
    assert stored_log().heads() == before and not os.path.exists("ran")
    runtab("check r")
    runtab("replay")


def test_its_hook_stops_the_agent(store, old, caps):
    old("start r")
    caps.set("team", 10)
    event = {"hook_event_name": "PreToolUse", "session_id": "s", "transcript_path": str(session(answer("a")))}
    done = old("hook", json.dumps(event | {"tool_name": "Bash"}), RUNTAB_RUN="r")
    assert "upgrade runtab" in done.stdout + done.stderr
    assert done.returncode == 2 or json.loads(done.stdout)["hookSpecificOutput"]["permissionDecision"] == "deny"


def test_its_bundles_are_still_imported_under_a_cap_and_it_stays_barred(store, old, ledger, caps):
    caps.set("team", 10)
    assert runtab("import --json", FORMAT_1).json["added"] == len(FORMAT_1.read_bytes().splitlines())
    runtab("replay")
    assert_told_to_upgrade(old("start other"))


def test_caps_that_arrive_by_import_bar_it_too(store, old, caps):
    caps.set("team", 10)
    runtab("export --all --output all.jsonl")
    runtab("import all.jsonl --store moved.db")
    assert_told_to_upgrade(old("start r --store moved.db"))
