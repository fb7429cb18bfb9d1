"""A store of an earlier format is read as it is, and migrated by the first write. Earlier releases then refuse it."""

import json
import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from ledger import Ledger, StoreError
from tests.support.commands import runtab
from tests.support.needs import ROOT
from tests.support.raw import sql
from tests.support.releases import released
from tests.support.transcripts import answer, session

SAMPLES = ROOT / "tests/project"
# What the second release added to a PostgreSQL store with its first cap.
TRIGGER = """
CREATE FUNCTION runtab_upgrade() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    RAISE integrity_constraint_violation USING MESSAGE = 'upgrade runtab';
END $$;
CREATE TRIGGER no_old_writers BEFORE INSERT ON runtab_events
    WHEN (current_setting('runtab.caps', true) IS DISTINCT FROM 'on') EXECUTE FUNCTION runtab_upgrade()
"""
OLD, NEW = 1, 3


def mark(store):
    if "://" in store:
        return int(sql(store, "SELECT obj_description('runtab_events'::regclass, 'pg_class')")[0][0].split()[-1])
    return sql(store, "PRAGMA user_version")[0][0]


def has_the_trigger(store):
    catalogue = "pg_trigger WHERE tgname" if "://" in store else "sqlite_master WHERE name"
    return bool(sql(store, f"SELECT 1 FROM {catalogue} = 'no_old_writers'"))


def make_old(postgres_store, *, has_a_cap):
    sql(postgres_store, "COMMENT ON TABLE runtab_events IS 'runtab ledger, format 1'")
    if has_a_cap:
        sql(postgres_store, TRIGGER)


@pytest.fixture(params=["format-1", "format-2"])
def sample(request, store):
    """The store, as that release left it. Only the second has a cap."""
    folder = SAMPLES / request.param
    if "://" in store:
        runtab("import", folder / "bundle.jsonl")
        make_old(store, has_a_cap=request.param == "format-2")
    else:
        shutil.copyfile(folder / "ledger.db", store)
    assert (mark(store), has_the_trigger(store)) == (OLD, request.param == "format-2")
    return folder


def test_reading_leaves_it_as_it_is_and_a_migration_changes_no_event(store, sample):
    for command in ("runs", "replay", "cap list", "export --all --output before.jsonl"):
        runtab(command)
    assert mark(store) == OLD
    for _ in range(2):
        runtab("migrate")
    assert (mark(store), has_the_trigger(store)) == (NEW, False)
    runtab("export --all --output after.jsonl")
    assert Path("after.jsonl").read_bytes() == (sample / "bundle.jsonl").read_bytes()
    runtab("replay")


def test_the_first_write_migrates_it(store, sample):
    runtab("start fresh")
    assert (mark(store), has_the_trigger(store)) == (NEW, False)
    runtab("spend fresh --cost 1")
    runtab("replay")


def test_an_old_bundle_goes_into_an_old_store_that_has_a_cap(sqlite_store):
    ledger = Ledger()
    ledger.cap_set("team", cost=10, per="day", reason="a test")
    triggers = sql(shutil.copy(SAMPLES / "format-2/ledger.db", "sample.db"), "SELECT name, sql FROM sqlite_master")
    sql(sqlite_store, dict(triggers)["no_old_writers"])
    sql(sqlite_store, f"PRAGMA user_version = {OLD}")
    bundle = SAMPLES / "format-1/bundle.jsonl"
    assert runtab("import --json", bundle).json["added"] == len(bundle.read_bytes().splitlines())
    runtab("replay")


def test_reading_changes_no_byte_of_a_file_and_needs_no_write_access(sqlite_store, monkeypatch):
    before = Path(shutil.copyfile(SAMPLES / "format-2/ledger.db", sqlite_store)).read_bytes()
    for may_write in (True, False):
        monkeypatch.setattr(os, "access", lambda path, mode, may=may_write, **_: may or not mode & os.W_OK)  # for root
        Path(sqlite_store).chmod(0o644 if may_write else 0o444)
        for command in ("runs", "replay", "cap list"):
            runtab(command)
        assert Path(sqlite_store).read_bytes() == before


def test_an_old_backup_is_migrated_again_under_a_process_that_is_running(store, ledger):
    run = ledger.start("r")
    run.spend(1)
    if "://" in store:
        make_old(store, has_a_cap=True)
    else:
        with closing(sqlite3.connect(store)) as live, closing(sqlite3.connect("backup.db")) as backup:
            live.backup(backup)
            backup.execute(f"PRAGMA user_version = {OLD}")
            backup.backup(live)
    assert mark(store) == OLD
    run.spend(2)
    assert (mark(store), has_the_trigger(store), run.status().used.cost) == (NEW, False, 3)


def test_a_process_that_is_running_never_lowers_the_mark_of_a_later_release(store, ledger):
    ledger.start("r")
    later = "COMMENT ON TABLE runtab_events IS 'runtab ledger, format 4'"
    sql(store, later if "://" in store else "PRAGMA user_version = 4")
    with pytest.raises(StoreError, match="upgrade runtab"):
        ledger.cap_set("team", cost=10, per="day", reason="a test")
    assert mark(store) == 4


@pytest.mark.parametrize("has_a_cap", [False, True])
def test_a_role_that_does_not_own_the_table_is_told_who_must_migrate(postgres_store, has_a_cap):
    runtab("start r")
    make_old(postgres_store, has_a_cap=has_a_cap)
    owner, runner = (f"{name}_{os.getpid()}_{has_a_cap:d}" for name in ("owner", "runner"))
    for role in (owner, runner):
        sql(postgres_store, f"CREATE ROLE {role} LOGIN PASSWORD 'dummy'")
    sql(postgres_store, f"ALTER TABLE runtab_events OWNER TO {owner}")
    sql(postgres_store, f"GRANT SELECT, INSERT ON runtab_events TO {runner}")
    sql(postgres_store, f"GRANT USAGE ON SEQUENCE runtab_events_notification_id_seq TO {runner}")
    as_owner, as_runner = (postgres_store.replace("//postgres@", f"//{role}:dummy@") for role in (owner, runner))

    for command in ("check r", "start other", "migrate"):
        assert f"the role '{owner}', must run `runtab migrate`" in runtab(command, "--store", as_runner, status=1).err
    assert runtab("replay --json --store", as_runner).json["events"] == 1
    runtab("migrate --store", as_owner)
    runtab("check r --store", as_runner)


@pytest.mark.parametrize("release", ["ab8ee3d", "79a2a0b"])
def test_a_released_runtab_refuses_its_own_store_once_that_is_migrated(store, release, tmp_path):
    old = released(release, tmp_path)
    assert old("start r").returncode == 0
    runtab("migrate")
    for done in map(old, ("check r", "start other")):
        assert (done.returncode, "upgrade runtab" in done.stderr, done.stdout) == (1, True, ""), done
    event = {"hook_event_name": "PreToolUse", "session_id": "s", "transcript_path": str(session(answer("a")))}
    hook = old("hook", json.dumps(event | {"tool_name": "Bash"}))
    assert "upgrade runtab" in hook.stdout + hook.stderr
    assert hook.returncode == 2 or json.loads(hook.stdout)["hookSpecificOutput"]["permissionDecision"] == "deny"
    assert runtab("replay --json").json["events"] == 1
