"""Disks that fill, files that cannot be written, and files that are damaged."""

import json
import os
import shutil
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import pytest

from ledger import Ledger, StoreError
from ledger.store import repository
from tests.support.commands import json_lines, runtab, spawn, write
from tests.support.needs import bound_by_permissions, missing, program
from tests.support.postgres import sql
from tests.support.transcripts import answer, session

ON_A_SMALL_DISK = """
mount -t tmpfs -o size=1m tmpfs disk || exit 77
runtab start r --cost 0 >/dev/null
head -c 800k /dev/zero > disk/ballast
runtab append commands.jsonl > answers.jsonl
cat /dev/zero >> disk/ballast 2>/dev/null
runtab check r > check.txt 2>&1 && exit 1
rm disk/ballast
runtab status r --json > status.json && runtab replay
"""


def test_a_full_disk_gives_an_error_never_an_allow_and_loses_nothing(project):
    (project / "disk").mkdir()
    pair = {"op": "spend", "run": "r", "cost": 1}, {"op": "check", "run": "r", "count": "step"}
    write("commands.jsonl", json_lines(*pair * 100))
    argv = [program("unshare"), "--map-root-user", "--mount", "sh", "-c", ON_A_SMALL_DISK]
    done = subprocess.run(argv, env=os.environ | {"RUNTAB_STORE": "disk/ledger.db"}, capture_output=True, text=True)
    if not Path("answers.jsonl").exists():
        missing(f"a mount namespace ({done.stderr.strip()})")
    assert (done.returncode, done.stderr) == (0, "")
    answers = [json.loads(line) for line in Path("answers.jsonl").read_text().splitlines()]
    errors = [answer["error"] for answer in answers if not answer["ok"]]
    assert errors and all("space" in error for error in [*errors, Path("check.txt").read_text()])
    used = json.loads(Path("status.json").read_text())["used"]
    assert (float(used["cost"]), used["steps"]) == tuple(sum(a["ok"] for a in answers[n::2]) for n in (0, 1))


def test_a_server_that_cannot_write_its_disk_never_answers_allow(own_server):
    postgres_store, run = os.environ["RUNTAB_STORE"], Ledger(timeout=5).start("r")
    ((backend,),) = sql(
        postgres_store, "SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND state = 'idle'"
    )
    owner = os.stat(f"/proc/{backend}")
    subprocess.run(
        [program("prlimit"), f"--pid={backend}", "--fsize=0"], user=owner.st_uid, group=owner.st_gid, check=True
    )
    with pytest.raises(StoreError):
        run.check(count="step", key="k")
    for _ in range(600):  # the server recovers from its crash
        with suppress(StoreError):
            run.check(count="step", key="k")
            break
        time.sleep(0.1)
    assert run.status().used.steps == 1
    runtab("replay")


@pytest.mark.parametrize("live", [True, False])
def test_an_auditor_needs_only_to_read_and_a_runner_is_told_that_it_must_write(sqlite_store, project, live):
    with Ledger() as ledger:
        ledger.start("r").spend(1)
        if not live:
            ledger.close()
        for path in [*project.iterdir(), project]:
            path.chmod(0o555)
        reader = {"before": bound_by_permissions()}
        assert spawn("replay --json", **reader).json["events"] == 2
        assert "$1.00" in spawn("report r", **reader).out
        assert "write access" in spawn("check r", status=1, **reader).err
        project.chmod(0o755)


@pytest.mark.parametrize("keep", [0.01, 0.3, 0.9])
def test_a_truncated_file_gives_an_error_never_a_lower_total(sqlite_store, keep):
    runtab("start r")
    runtab("append", stdin=json_lines(*[{"op": "spend", "run": "r", "cost": 1}] * 200))
    os.truncate(sqlite_store, int(os.path.getsize(sqlite_store) * keep))
    for command in ("check r", "status r", "replay", "report"):
        assert "restore it from a backup" in runtab(command, status=1).err


DAMAGE = {
    "emptied": lambda data: b"",
    "cut": lambda data: data[: len(data) // 2],
    "garbage": lambda data: b"garbage" * 1000,
    "a digit changed": lambda data: data.replace(b"2", b"7"),
}


def answers():
    status = runtab("status r --json").json
    return status["cost"], status["seq"], runtab("report r --format csv").out, runtab("cost transcripts --json").json


def disposable_files(tmp_path):
    return [path for path in tmp_path.rglob("*") if path.is_file() and "cache" in str(path.relative_to(tmp_path))]


@pytest.fixture
def run(store, ledger, monkeypatch):
    monkeypatch.setattr(repository, "SNAPSHOT_AFTER_BYTES", 0)
    started = ledger.start("r")
    started.read(session(answer("a", dollars=2)))
    return started


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_snapshot_cache_or_projection_changes_no_answer(run, tmp_path, damage):
    before, files = answers(), disposable_files(tmp_path)
    assert {"snapshots", "transcripts", "prices", "projections.db"} <= {part for path in files for part in path.parts}
    for path in files:
        path.write_bytes(DAMAGE[damage](path.read_bytes()))
    assert answers() == before


def test_outdated_ones_catch_up(run, tmp_path):
    answers()
    old = {path: path.read_bytes() for path in disposable_files(tmp_path)}
    run.read(session(answer("a", dollars=2), answer("b", dollars=3)))
    after = answers()
    for path, data in old.items():
        path.write_bytes(data)
    assert answers() == after and after[0]["counted"] == "5.00"


def test_those_of_another_history_are_not_believed(sqlite_store, monkeypatch):
    monkeypatch.setattr(repository, "SNAPSHOT_AFTER_BYTES", 0)
    for cost, path in [(1, sqlite_store), (2, "other.db")]:
        runtab("start r --store", path)
        runtab(f"spend r --cost {cost} --store", path)
    assert "$1.00" in runtab("report r").out
    shutil.copy("other.db", sqlite_store)
    assert "$2.00" in runtab("report r").out and "$2.00" in runtab("status r").out
