import os
import sqlite3
import subprocess
from datetime import timedelta
from decimal import Decimal, localcontext
from pathlib import Path

import psycopg
import pytest

from ledger import Ledger, StoreError
from tests.support.commands import runtab, spawn, write
from tests.support.needs import shared
from tests.support.raw import sql
from tests.support.stored import stored_log
from tests.support.transcripts import answer, grow, session

COLUMNS = "runtab_events (originator_id, originator_version, topic, state)"


def test_the_acceptance_scenarios(store):
    wrapper = "runtab"
    if store.startswith("postgresql://"):  # each scenario gets a schema of its own, named after its folder
        script = f"""schema=s$(pwd | cksum | cut -d' ' -f1)
            python -c 'import psycopg, sys; psycopg.connect(sys.argv[1], autocommit=True).execute(sys.argv[2])' \
                '{store}' "CREATE SCHEMA IF NOT EXISTS $schema"
            PGOPTIONS=--search_path=$schema RUNTAB_STORE='{store}' exec runtab "$@" """
        wrapper = f"sh {write('runtab.sh', script).absolute()}"
    play = shared("scenarios/play")
    played = subprocess.run(["python", play], env=os.environ | {"RUNTAB": wrapper}, capture_output=True, text=True)
    scenarios = len(list(play.parent.glob("*.txt")))
    assert played.stdout == f"{scenarios} passed, 0 failed\n"
    if wrapper != "runtab":
        assert sql(store, "SELECT count(*) FROM pg_tables WHERE tablename = 'runtab_events'") == [(scenarios,)]


@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE runtab_events SET topic = 'x'",
        "DELETE FROM runtab_events",
        f"INSERT INTO {COLUMNS} VALUES ('tree:r', 7, 'x', 'x')",
        {
            "sqlite": f"INSERT OR REPLACE INTO {COLUMNS} VALUES ('tree:r', 1, 'x', 'x')",
            "postgres": "TRUNCATE runtab_events",
        },
    ],
)
def test_the_database_itself_refuses_to_change_the_log(store, statement):
    runtab("start r")
    if isinstance(statement, dict):
        statement = statement["postgres" if "://" in store else "sqlite"]
    with pytest.raises((sqlite3.IntegrityError, psycopg.IntegrityError), match="append-only"):
        sql(store, statement)


def test_sqlite_is_in_wal_mode_and_syncs_every_commit(sqlite_store, ledger):
    ledger.start("r")
    (row,) = stored_log().database.query("SELECT * FROM pragma_journal_mode, pragma_synchronous")
    assert tuple(row) == ("wal", 2)


def test_the_event_librarys_environment_variables_change_nothing(sqlite_store):
    stray = dict.fromkeys(
        ("PERSISTENCE_MODULE", "SQLITE_DBNAME", "CIPHER_KEY", "COMPRESSOR_TOPIC", "TZINFO_TOPIC"), "x"
    )
    spawn("start r", env=os.environ | stray)
    assert runtab("status r --json").json["seq"] == 1


def test_a_hosts_decimal_context_rounds_no_amount(ledger):
    run = ledger.start("r", cost=0)
    with localcontext(prec=3):
        run.spend("1234.567891")
        run.spend("0.000001")
        assert run.status().used.cost == Decimal("1234.567892")


def test_time_never_runs_backwards_between_machines(store, ledger, clock):
    run = ledger.start("r")
    clock.wait(minutes=10)
    run.spend(1)
    ahead = clock.now
    clock.wait(hours=-1)
    run.check()
    assert (run.status().at, run.status().used.minutes) == (ahead, 10)
    runtab("replay")


def test_status_at_an_earlier_seq_or_time(store, ledger, clock):
    run, start = ledger.start("r"), clock.now
    for _ in range(3):
        clock.wait(minutes=10)
        run.spend(1)
    then = run.status(start + timedelta(minutes=25))
    assert (run.status(2).used.cost, then.used.cost, then.used.minutes) == (1, 2, 25)
    assert "runs from seq 1 to 4" in runtab("status r --at 5", status=1).err
    assert "had not started" in runtab("status r --at 2020-01-01", status=1).err


def test_a_transcript_is_read_again_only_on_its_own_machine(store, monkeypatch):
    path = session(answer("a", dollars=1))
    Ledger().start("r").read(path)
    grow(answer("b", dollars=1))
    with monkeypatch.context() as elsewhere:
        elsewhere.setenv("RUNTAB_HOST", "another-machine")
        hidden = path.rename("hidden")
        runtab("check r")
        assert runtab("status r --json").json["used"]["cost"] == "1.00"
        hidden.rename(path)
    runtab("check r")
    assert runtab("status r --json").json["used"]["cost"] == "2.00"


@pytest.mark.parametrize(
    "command", ["status r", "history r", "runs", "report", "replay", "rebuild", "spend r --cost 1"]
)
def test_only_a_start_creates_a_store(store, command):
    assert "there is no ledger at" in runtab(command, status=1).err
    assert not list(Path().iterdir())


def test_a_file_that_is_not_a_ledger_is_left_alone():
    notes = write("notes.txt", "not a database, but precious " * 10)
    sql("other.db", "CREATE TABLE mine (x)")
    for path in (notes, Path("other.db")):
        before = path.read_bytes()
        assert "not a runtab ledger" in runtab("start r --store", path, status=1).err
        assert path.read_bytes() == before


def test_a_store_of_a_later_format_asks_for_an_upgrade(store):
    runtab("start r")
    later = "COMMENT ON TABLE runtab_events IS 'runtab ledger, format 4'"
    sql(store, later if "://" in store else "PRAGMA user_version = 4")
    assert "upgrade runtab" in runtab("spend r --cost 1", status=1).err


def test_a_write_to_a_deleted_store_is_never_acknowledged(sqlite_store, ledger):
    run = ledger.start("r")
    Path(sqlite_store).unlink()
    with pytest.raises(StoreError, match="no ledger"):
        run.spend(1)


def test_an_empty_git_folder_above_the_project_does_not_move_its_ledger(project):
    runtab("start r")
    (project.parent / ".git").mkdir()  # as Codex's sandbox does while it runs
    assert runtab("status r --json").json["seq"] == 1


def test_all_worktrees_share_one_ledger_that_git_does_not_see(project, monkeypatch):
    git = "git -c user.name=t -c user.email=t@example.com"
    subprocess.run(f"git init -q && {git} commit -qm x --allow-empty && git worktree add -q ../side", shell=True)
    (project / "../side/deep").mkdir()
    monkeypatch.chdir(project / "../side/deep")
    runtab("start r")
    monkeypatch.chdir(project)
    runtab("report r")
    assert subprocess.check_output(["git", "status", "--porcelain"]) == b""


def test_outside_git_the_nearest_folder_upward_is_used(project, monkeypatch):
    runtab("start r")
    (project / "a/b").mkdir(parents=True)
    monkeypatch.chdir(project / "a/b")
    assert runtab("status r --json").json["run"] == "r"
