"""PostgreSQL as a managed service offers it: no role is a superuser, and each has only what it was granted."""

import json
from uuid import uuid4

import pytest

from tests.support.commands import runtab, write
from tests.support.docs import block
from tests.support.eventually import eventually
from tests.support.needs import ROOT
from tests.support.postgres import sql
from tests.support.receivers import webhook
from tests.support.service import served


@pytest.fixture
def roles(postgres_store):
    """Each role's URL. The owner may create only in its own schema, and nobody may make a temporary table."""
    database, suffix = sql(postgres_store, "SELECT current_database()")[0][0], uuid4().hex[:8]
    names = {role: f"{role}_{suffix}" for role in ("owner", "runner", "auditor")}
    sql(postgres_store, f"REVOKE ALL ON DATABASE {database} FROM PUBLIC; DROP SCHEMA public")
    for name in names.values():
        sql(postgres_store, f"CREATE ROLE {name} LOGIN PASSWORD 'dummy'; ALTER ROLE {name} SET search_path = budget")
        sql(postgres_store, f"GRANT CONNECT ON DATABASE {database} TO {name}")
    sql(postgres_store, f"CREATE SCHEMA budget AUTHORIZATION {names['owner']}")
    urls = {role: postgres_store.replace("//postgres@", f"//{name}:dummy@") for role, name in names.items()}
    runtab("start own --store", urls["owner"])
    grants = block("docs/reference/postgresql.md", "GRANT").replace("public", "budget")
    sql(urls["owner"], grants.replace("runner", names["runner"]).replace("auditor", names["auditor"]))
    return urls


@pytest.mark.parametrize("role", ["owner", "runner"])
def test_a_role_that_may_write_can_do_everything(roles, role, monkeypatch):
    monkeypatch.setenv("RUNTAB_STORE", roles[role])
    runtab("import", ROOT / "tests/project/format-2/bundle.jsonl")
    for command in (
        *("migrate", "start r --cost 1 --label team=a", "spend r --cost 0.5 --key k", "check r"),
        "cap set teams --each label:team --cost 100 --per month --reason test",
        *("token create old --role auditor", "token revoke old", "freeze r --reason test", "unfreeze r --reason test"),
        "lost --cost 0 --reason test",
    ):
        runtab(command)
    with webhook() as receiver:
        write(".runtab/settings.yaml", json.dumps({"notify": [receiver.url]}))
        with served(roles[role]) as service:
            secret = service.token("ann", "admin")
            assert service.command(secret, "spend", run="r", cost=1).status == 200
            assert service.command(secret, "check", run="r").json["decision"] != "ALLOW"
            assert service.request("/healthz").status == 200
            eventually(lambda: service.request("/metrics", secret).status == 200)
            assert receiver.arrivals.get(timeout=120)
    assert "permission denied" not in service.output.read_text()

    monkeypatch.setenv("RUNTAB_STORE", roles["auditor"])
    for command in ("replay", "runs", "report", "report r", "cap list", "token list", "export --all --output all"):
        runtab(command)
    assert runtab("status r --json").json["used"]["cost"] == "1.50"
    assert "permission denied" in runtab("check r", status=1).err


def test_a_role_that_may_not_create_the_ledger_is_told_so(roles):
    sql(roles["owner"], "DROP TABLE runtab_events")
    assert "permission denied for schema budget" in runtab("start r --store", roles["runner"], status=1).err
