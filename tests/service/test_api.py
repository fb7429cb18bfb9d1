"""The routes, as a program in another language would use them."""

import socket
import subprocess
from contextlib import suppress

import jsonschema
import pytest
from prometheus_client.parser import text_string_to_metric_families

from ledger.engine import wire
from ledger.engine.requests import LONGEST_LINE, OPS
from ledger.service import access_log, api
from ledger.service.server import LONGEST_HEAD
from tests.support.commands import runtab
from tests.support.docs import block
from tests.support.needs import ROOT
from tests.support.postgres import sql
from tests.support.service import served


@pytest.mark.quick
def test_each_outcome_has_its_status(service):
    secret = service.token("ci", "runner")
    assert service.command(secret, "start", run="r", cost=1).status == 200
    service.command(secret, "spend", run="r", cost=5)
    blocked = service.command(secret, "check", run="r")
    assert (blocked.status, blocked.json["ok"], blocked.json["decision"]) == (200, True, "BLOCK")
    failures = [
        (400, service.command(secret, "spend", run="r", cost="-1")),
        (400, service.command(secret, "plan", run="r", file="plan.md")),
        *(
            (400, service.request("/v1/commands", secret, body))
            for body in (b"", b"[]", b"\xff", b"{}\n{}", b"[" * 9999)
        ),
        (401, service.command(None, "status", run="r")),
        (401, service.command(secret + "x", "status", run="r")),
        (403, service.command(secret, "raise", run="r", cost=9, reason="more")),
        (404, service.request("/v2/commands", secret)),
        (405, service.request("/v1/commands", secret)),
        (409, service.command(secret, "start", run="r")),
        (409, service.command(secret, "status", run="absent")),
        (413, service.request("/v1/commands", secret, b" " * (LONGEST_LINE + 1))),
    ]
    assert [(got.status, got.json["ok"], *got.json) for _, got in failures] == [
        (status, False, "ok", "error") for status, _ in failures
    ]


def test_while_the_store_is_away_it_answers_503_and_then_recovers(server, postgres_store, monkeypatch):
    monkeypatch.setenv("RUNTAB_TIMEOUT", "2")
    name, admin = postgres_store.partition("?")[0].rpartition("/")[2], server.url("postgres")
    with served(postgres_store) as service:
        secret = service.token("ann", "admin")
        service.command(secret, "start", run="r")

        def statuses():
            asked = (
                service.command(secret, "check", run="r"),
                *(service.request(p, secret) for p in ("/healthz", "/metrics")),
            )
            return [answer.status for answer in asked]

        sql(admin, f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
        sql(admin, "SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity WHERE datname = %s", [name])
        assert statuses() == [503] * 3
        sql(admin, f"ALTER DATABASE {name} ALLOW_CONNECTIONS true")
        assert statuses() == [200] * 3
    assert "Traceback" not in service.output.read_text()


def test_the_limits_on_what_is_sent(service):
    secret = service.token("ann", "admin")
    longest = b'{"op": "start", "run": "r"}'.ljust(LONGEST_LINE)
    assert service.request("/v1/commands", secret, longest).status == 200
    assert service.request("/v1/commands", secret, iter([longest, b" "])).status == 413  # of no stated length
    for path in "/v1/commands", "/v2/submit", "/v1/import":
        unsent = {"Content-Length": api.LARGEST_SENT + 1}
        assert service.request(path, secret, b"", unsent).status == 413
        assert service.request(path, None, b"", unsent).status == 401
    spend = '{"command": {"op": "spend", "run": "r", "cost": 1}, "files": [], "host": "h"}'
    assert service.request("/v2/submit", secret, f"[{spend}]").status == 200
    assert service.request("/v2/submit", secret, f"[{','.join([spend] * (wire.MOST_COMMANDS + 1))}]").status == 413
    assert service.command(secret, "status", run="r").json["used"]["cost"] == "1.00"
    with socket.create_connection(("127.0.0.1", service.port), 60) as endless, suppress(ConnectionError):
        endless.sendall(b"GET /healthz HTTP/1.1\r\nX: " + b"x" * LONGEST_HEAD)
        assert endless.recv(100).startswith(b"HTTP/1.1 400")


def test_failed_sign_ins_are_slowed_but_lock_no_token_out(service):
    secret = service.token("ann", "admin")
    wrong = [service.command(secret + "x", "cap_list") for _ in range(access_log.MOST_FAILURES + 1)]
    assert {answer.status for answer in wrong} == {401}
    assert ["Retry-After" in answer.headers for answer in wrong] == [False] * access_log.MOST_FAILURES + [True]
    assert "Retry-After" in service.request("/runs", headers={"Cookie": f"runtab={secret}x"}).headers
    right = service.command(secret, "cap_list")
    assert (right.status, right.headers["Retry-After"]) == (200, None)


def test_failures_count_by_address_and_are_forgotten():
    failures = access_log.FailedSignIns()
    assert [failures.one_too_many("a", 0) for _ in range(11)] == [False] * 10 + [True]
    assert [failures.one_too_many(*failure) for failure in [("b", 59), ("a", 59), ("a", 60)]] == [False, True, False]


def test_openapi_describes_every_command_and_its_real_answer(service):
    secret, document = service.token("ann", "admin"), service.request("/openapi.json").json

    def fits(data, name):
        return jsonschema.Draft202012Validator(document | {"$ref": f"#/components/schemas/{name}"}).is_valid(data)

    assert document["components"]["schemas"]["Command"]["discriminator"]["mapping"].keys() == OPS.keys()
    for answer, command in [
        ("CapReceipt", {"op": "cap_set", "name": "c", "cost": 9, "per": "day", "reason": "why"}),
        ("Receipt", {"op": "start", "run": "r", "label": {"team": "core"}, "require": ["review"]}),
        ("Counted", {"op": "plan", "run": "r", "tasks": 30}),
        ("Decision", {"op": "check", "run": "r", "estimate_cost": "0.40", "hold": True}),
        ("Spent", {"op": "spend", "run": "r", "unknown_cost": True}),
        ("Decision", {"op": "check", "run": "r"}),
        ("Status", {"op": "status", "run": "r"}),
        ("CapList", {"op": "cap_list"}),
        ("NewToken", {"op": "token_create", "name": "t", "role": "auditor"}),
        ("TokenList", {"op": "token_list"}),
        ("Revoked", {"op": "token_revoke", "name": "t"}),
        ("Failure", {"op": "close", "run": "absent"}),
    ]:
        assert fits(command, "Command"), command
        assert fits(service.request("/v1/commands", secret, command).json, answer), command
    for wrong in {"run": "r"}, {"op": "spend"}, {"op": "spend", "run": "r", "cost": []}, {"op": "cap_list", "x": 1}:
        assert not fits(wrong, "Command")


def scrape(service, secret):
    families = list(text_string_to_metric_families(service.request("/metrics", secret).body.decode()))
    samples = [sample for family in families for sample in family.samples]
    return {
        (each.name.removeprefix("runtab_"), *dict(sorted(each.labels.items())).values()): each.value for each in samples
    }


def test_metrics(service, monkeypatch):
    runner, auditor = service.token("ci", "runner"), service.token("prometheus", "auditor")
    assert [service.request("/metrics", secret).status for secret in (None, runner, auditor)] == [401, 403, 200]
    monkeypatch.setenv("RUNTAB_STORE", service.store)
    runtab("cap set day --cost 100 --per month --each user --reason test")
    for run in "stuck", "vague":
        service.command(runner, "start", run=run, cost=2)
    service.command(runner, "check", run="vague", estimate_cost="0.25", hold=True)
    service.command(runner, "spend", run="stuck", cost="3.50", model='a "model"')
    service.command(runner, "check", run="stuck")
    service.command(runner, "spend", run="vague", unknown_cost=True, at_least=1)
    assert {
        ("spend_at_least_dollars", 'a "model"'): 3.5,
        ("spend_at_least_dollars", ""): 1,
        ("unknown_costs",): 1,
        ("waiting_runs",): 1,
        ("runs", "open"): 1,
        ("runs", "escalated"): 1,
        ("runs", "closed"): 0,
        ("cap_amount_dollars", "day", "ci"): 100,
        ("cap_spend_at_least_dollars", "day", "ci"): 4.5,
        ("cap_held_dollars", "day", "ci"): 0.25,
        ("cap_spend_known", "day", "ci"): 0,
        ("request_duration_seconds_count", "/v1/commands", "200"): 6,
    }.items() <= (scraped := scrape(service, auditor)).items()
    page = (ROOT / "docs/reference/service.md").read_text()
    assert [name for name, *_ in scraped if f"`runtab_{name}`" not in page and "duration" not in name] == []
    runtab("raise stuck --cost 10 --reason more")
    assert scrape(service, auditor)["waiting_runs",] == 0


def test_a_hold_that_expired_is_an_unknown_cost_in_the_metrics(sqlite_store, ledger, clock):
    ledger.start("r").check(lease_seconds=1)
    with served(sqlite_store) as service:
        assert scrape(service, service.token("prometheus", "auditor"))["unknown_costs",] == 1


def test_the_example_with_curl(service, monkeypatch):
    monkeypatch.setenv("RUNTAB_STORE", service.url)
    monkeypatch.setenv("RUNTAB_TOKEN", service.token("ci", "runner"))
    runtab("start night")
    assert '"decision":"ALLOW"' in subprocess.check_output(
        ["sh", "-ec", block("docs/guide/program.md", "curl")], text=True
    )
