"""Caps on PostgreSQL, under the grants that the docs give."""

import pytest

from ledger import Ledger
from tests.store.test_postgres import SECRET
from tests.support.commands import runtab
from tests.support.docs import block
from tests.support.postgres import sql


@pytest.fixture
def as_role(postgres_store, ledger):
    ledger.start("r")
    for role in ("runner", "auditor"):
        if not sql(postgres_store, "SELECT 1 FROM pg_roles WHERE rolname = %s", [role]):
            sql(postgres_store, f"CREATE ROLE {role} LOGIN PASSWORD '{SECRET}'")
    sql(postgres_store, block("docs/reference/postgresql.md", "GRANT"))
    return lambda role: postgres_store.replace("//postgres@", f"//{role}:{SECRET}@")


@pytest.fixture
def runners_caps(as_role, caps, clock):
    with Ledger(as_role("runner"), clock=clock) as runner:
        yield type(caps)(runner)


def test_the_grants_made_before_a_cap_are_enough_under_it(as_role, caps):
    caps.set("team", 5, "month")
    for command in ("start new", "check new --estimate-cost 1 --hold", "spend new --cost 1 --key k"):
        runtab(command, "--store", as_role("runner"))
    assert "cap team" in runtab("check new --estimate-cost 6 --store", as_role("runner"), status=3).out
    runtab("keygen --name a --output key")
    for command in ("replay", "status r", "report r", "export --all --output all.jsonl", "checkpoint --key-file key"):
        runtab(command, "--store", as_role("auditor"))


def test_a_role_that_may_insert_can_set_caps(caps, runners_caps):
    runners_caps.set("team", 5)
    runners_caps.extend("team", 1)
    runners_caps.set("second", 5)
    assert (caps["team"].amount, caps["second"].amount) == (6, 5)


def test_caps_work_through_a_pooler(server, postgres_store, caps):
    caps.set("team", 5)
    with server.pgbouncer(postgres_store) as pooled:
        for command in ("start r", "spend r --cost 1", "check r"):
            runtab(command, "--store", pooled)
    assert runtab("replay --json").json["events"] == 5
