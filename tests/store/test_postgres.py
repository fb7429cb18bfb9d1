from pathlib import Path

import pytest

from tests.support.commands import runtab, spawn
from tests.support.crowd import crowd
from tests.support.docs import block
from tests.support.postgres import sql

SECRET = "hunter2secret"


@pytest.fixture
def as_role(server, postgres_store):
    """The store's URL for a role with the grants that the docs give."""
    runtab("start r")
    for role in ("runner", "auditor"):
        if not sql(postgres_store, "SELECT 1 FROM pg_roles WHERE rolname = %s", [role]):
            sql(postgres_store, f"CREATE ROLE {role} LOGIN PASSWORD '{SECRET}'")
    sql(postgres_store, block("docs/reference/postgresql.md", "GRANT"))
    return lambda role: postgres_store.replace("//postgres@", f"//{role}:{SECRET}@")


def test_a_runner_needs_only_insert_and_select(as_role):
    for command in ("start new", "start child --parent new", "spend child --cost 1 --key k", "check child", "runs"):
        runtab(command, "--store", as_role("runner"))
    assert runtab("status new --json").json["used"]["cost"] == "1.00"


def test_an_auditor_needs_only_select_and_cannot_write(as_role):
    runtab("keygen --name a --output key")
    for command in ("replay", "status r", "report r", "export --all --output all.jsonl", "checkpoint --key-file key"):
        runtab(command, "--store", as_role("auditor"))
    assert "permission denied" in runtab("check r --store", as_role("auditor"), status=1).err


def test_the_usual_libpq_forms_work(as_role, server, postgres_store, monkeypatch):
    database = postgres_store.split("/")[3].partition("?")[0]
    socket = str(server.folder).replace("/", "%2F")
    runtab("check r --store", f"postgres://runner:{SECRET}@{socket}/{database}?sslmode=prefer")
    for name, value in {"HOST": server.folder, "DATABASE": database, "USER": "runner", "PASSWORD": SECRET}.items():
        monkeypatch.setenv(f"PG{name}", str(value))
    assert runtab("check r --json --store postgresql://").json["seq"] == 3


@pytest.mark.parametrize(
    "change",
    [
        (SECRET, SECRET + "wrong"),
        (SECRET, f"p@{SECRET}"),
        (SECRET, f"p/{SECRET}"),
        (SECRET, f"{SECRET}%zz"),
        ("?host=", "x?host="),
        ("?host=", f"?password={SECRET}&nonsense=1&host="),
        ("postgresql://", "postgresql+psycopg://"),
    ],
)
def test_a_password_never_appears_in_an_error(as_role, change):
    failed = spawn("status r --json --store", as_role("runner").replace(*change), status=None)
    assert failed.status in (1, 2) and SECRET not in failed.out + failed.err


def test_a_password_never_appears_in_output_events_or_files(as_role, tmp_path):
    commands = "status nobody", "exec job --free -- true", "rebuild", "export --all --output all.jsonl"
    said = [spawn("--store", as_role("runner"), *command.split(), status=None) for command in commands]
    assert [ran.status for ran in said] == [1, 0, 0, 0] and SECRET not in str(said)
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and SECRET.encode() in path.read_bytes()]


def test_moving_from_sqlite_keeps_every_byte_and_the_checkpoint(postgres_store):
    for command in ("start r", "start child --parent r", "spend child --cost 2 --key k", "start other"):
        runtab(command, "--store", "old.db")
    verifier = runtab("keygen --name a --output key").out
    Path("note").write_text(runtab("checkpoint --key-file key --store old.db").out)
    runtab("export --all --output old.jsonl --store old.db")
    runtab("import old.jsonl")
    assert runtab("spend child --cost 2 --key k --json").json["repeat"]
    assert runtab("replay --json --checkpoint note --verifier", verifier).json["matched"] == {"other": 1, "r": 3}
    runtab("export --all --output new.jsonl")
    assert Path("new.jsonl").read_bytes() == Path("old.jsonl").read_bytes()
    assert runtab("rebuild --json").json["digest"] == runtab("rebuild --json --store old.db").json["digest"]


def test_it_works_behind_pgbouncer_in_transaction_mode(server, postgres_store, monkeypatch):
    def work(ledger, _):
        run = ledger.start("r", key="first")
        return [run.spend("0.01").seq for _ in range(10)]

    with server.pgbouncer(postgres_store) as pooled:
        monkeypatch.setenv("RUNTAB_STORE", pooled)
        assert sorted(seq for own in crowd(4, work) for seq in own) == list(range(2, 42))
        for command in ("check r", "runs", "report r", "replay", "export --all --output all.jsonl", "import all.jsonl"):
            runtab(command)
    assert runtab("status r --json --store", postgres_store).json["used"]["cost"] == "0.40"


@pytest.mark.parametrize("encoding", ["SQL_ASCII", "LATIN1"])
def test_the_databases_encoding_changes_no_text(server, monkeypatch, encoding):
    monkeypatch.setenv("RUNTAB_STORE", server.new_database(f"ENCODING '{encoding}' TEMPLATE template0"))
    for command in ("start r --label team=東京", "spend r --cost 1 --key 鍵", "check r", "report r", "replay"):
        runtab(command)
    assert runtab("spend r --cost 1 --key 鍵 --json").json["repeat"]
    assert "東京" in runtab("report --by label:team").out
