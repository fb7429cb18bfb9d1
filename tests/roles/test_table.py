"""Every role against every command and route. What is expected is written out here, not read from the code."""

import json

import pytest

from ledger.engine.requests import OPS
from ledger.rules.budget.commands import COMMANDS
from ledger.service.app import make_app
from ledger.service.service import Service
from tests.support.team import Bearer, Team, fresh

ROLES = "agent", "runner", "member", "approver", "auditor", "admin"

# "own": in its own tree only. Approvers, auditors and admins have no tree, and so may in both or in neither.
COMMANDS_TABLE = """
                          agent  runner  member  approver  auditor  admin
    status                own    own     own     yes       yes      yes
    check                 own    own     own     no        no       yes
    spend                 own    own     own     no        no       yes
    read                  own    own     own     no        no       yes
    quota                 own    own     own     no        no       yes
    release               own    own     own     yes       no       yes
    start:child           own    own     own     no        no       yes
    start:labelled_child  no     own     own     no        no       yes
    start:child_with_part no     own     own     no        no       yes
    start                 no     yes     yes     no        no       yes
    ship                  no     own     own     no        no       yes
    plan                  no     own     own     no        no       yes
    progress              no     own     own     no        no       yes
    attest                no     own     own     no        no       yes
    pause                 no     own     own     no        no       yes
    close                 no     own     own     yes       no       yes
    spend:resolves_total  no     own     own     yes       no       yes
    spend:resolves        no     no      no      yes       no       yes
    raise                 no     no      no      yes       no       yes
    correct               no     no      no      yes       no       yes
    reprice               no     no      no      yes       no       yes
    approve               no     no      no      yes       no       yes
    policy_apply          no     no      no      yes       no       yes
    cap_list              no     no      no      yes       yes      yes
    cap_extend            no     no      no      yes       no       yes
    allowance             yes    yes     yes     yes       yes      yes
    cap_ask               no     no      yes     no        no       no
    cap_grant             no     no      no      yes       no       yes
    cap_decline           no     no      no      yes       no       yes
    freeze                no     no      no      yes       no       yes
    unfreeze              no     no      no      yes       no       yes
    cap_set               no     no      no      no        no       yes
    cap_remove            no     no      no      no        no       yes
    token_create:agent    no     own     own     no        no       yes
    token_renew           no     own     own     no        no       yes
    token_revoke:agent    no     own     own     no        no       yes
    token_create          no     no      no      no        no       yes
    token_revoke          no     no      no      no        no       yes
    token_revoke:user     no     no      no      no        no       yes
    token_label           no     no      no      no        no       yes
    token_list            no     no      no      yes       yes      yes
"""
ROUTES_TABLE = """
                          agent  runner  member  approver  auditor  admin
    /v1/commands          own    own     own     yes       yes      yes
    /v2/submit            own    own     own     no        no       yes
    /v2/summary           own    own     own     yes       yes      yes
    /v2/activity          own    own     own     yes       yes      yes
    /v2/latest            yes    yes     yes     yes       yes      yes
    /v2/apis              yes    yes     yes     yes       yes      yes
    /v2/whoami            yes    yes     yes     yes       yes      yes
    /v2/traces            own    own     own     yes       yes      yes
    /v2/news              own    own     own     yes       yes      yes
    /v2/report            own    own     own     yes       yes      yes
    /v1/import            no     no      no      no        no       yes
    /v2/log/stream        own    own     own     yes       yes      yes
    /v2/log/streams       own    own     own     yes       yes      yes
    /v2/log/after         own    own     own     yes       yes      yes
    /v2/log/position      yes    yes     yes     yes       yes      yes
"""
RETIRED = {"/v1/submit", "/v1/log/{rest}"}
WAYS_IN_AND_OUT = {"/v1/ci/token", "/v2/login", "/v2/logout"}  # they ask for no role, and have tests of their own


def rows(table):
    return {name: dict(zip(ROLES, may, strict=True)) for name, *may in map(str.split, table.strip().split("\n")[1:])}


def expected(row):
    allowed = {"own": ["own"], "yes": ["own", "other"], "no": []}
    return {(role, whose): whose in allowed[may] for role, may in row.items() for whose in ("own", "other")}


def cells(team):
    """For each role and whose tree: its token, a new run, and that run's runner."""
    for role in ROLES:
        starters = (team.member, team.admin.make("member")) if role == "member" else (team.runner, team.rival)
        for whose, runner in zip(("own", "other"), starters, strict=True):
            run = runner.start()
            agents_run = run if whose == "own" else team.run
            who = team.runner.make("agent", run=agents_run) if role == "agent" else getattr(team, role)
            yield (role, whose), who, run, runner


def fields_for(case, who, run, runner, admin):
    """A command that succeeds unless it is forbidden, with whatever must come before it."""
    match case:
        case "status" | "check" | "pause" | "close" | "policy_apply":
            return {"run": run}
        case "spend":
            return {"run": run, "cost": 1}
        case "read":
            return {"run": run, "transcript": "/s.jsonl"}
        case "quota":
            return {"run": run, "window": "week", "used": 1, "resets": "2026-12-24T23:00:00Z"}
        case "release":
            ask = {"run": run, "hold": True, "estimate_cost": 1}
            return {"run": run, "hold": who.send("check", **ask).json.get("hold") or runner.do("check", **ask)["hold"]}
        case "start":
            return {"run": fresh("root")}
        case "start:child":
            return {"run": fresh("child"), "parent": run}
        case "start:labelled_child":
            return {"run": fresh("child"), "parent": run, "label": {"kind": "review"}}
        case "start:child_with_part":
            return {"run": fresh("child"), "parent": run, "repo": "web"}
        case "ship":
            return {"run": run, "repo": ["web"]}
        case "plan":
            return {"run": run, "tasks": 3}
        case "progress":
            runner.do("plan", run=run, tasks=3)
            return {"run": run, "done": 1}
        case "attest":
            return {"run": run, "name": "tests", "result": "pass"}
        case "spend:resolves" | "spend:resolves_total":
            seq = runner.do("spend", run=run, unknown_cost=True)["seq"]
            return {"run": run, "cost": 1, "resolves": seq, "total_of": "s" if case.endswith("total") else None}
        case "raise":
            return {"run": run, "cost": 99, "reason": "more"}
        case "correct":
            return {"run": run, "seq": runner.do("spend", run=run, cost=9)["seq"], "cost": 1, "reason": "a typo"}
        case "reprice":
            return {"model": "our-model", "reason": "a wrong price"}
        case "approve":
            return {"run": run, "rule": "DEPLOY"}
        case "cap_list" | "token_list":
            return {}
        case "allowance":
            return {"run": run}
        case "cap_ask" | "cap_grant" | "cap_decline":
            admin.do("cap_set", name="own", cost=9999, per="month", each="user", reason="a test")  # it ends all asks
            ask = {"name": "own", "reason": "a test"}
            return ask if case == "cap_ask" else {"ask": admin.make("member").do("cap_ask", **ask)["seq"]}
        case "freeze":
            return {"run": run, "reason": "a test"}
        case "unfreeze":
            admin.do("freeze", run=run, reason="a test")
            return {"run": run, "reason": "a test"}
        case "cap_set":
            return {"name": "table", "cost": 5, "per": "day", "repo": "none", "reason": "a test"}
        case "cap_extend" | "cap_remove":
            admin.do("cap_set", **fields_for("cap_set", who, run, runner, admin))
            return {"name": "table", "reason": "a test"} | ({"cost": 1} if case == "cap_extend" else {})
        case "token_create":
            return {"name": fresh("token"), "role": "auditor"}
        case "token_create:agent":
            return {"name": fresh("token"), "role": "agent", "run": run}
        case "token_renew":
            return {"name": runner.make("agent", run=run).name, "expires": "1h"}
        case "token_revoke":
            return {"name": admin.make("auditor").name}
        case "token_revoke:user":
            return {"user": admin.make("member").name}
        case "token_label":
            return {"user": admin.make("member").name, "label": {"team": "search"}}
        case "token_revoke:agent":
            return {"name": runner.make("agent", run=run).name}


def position(admin):
    return admin.http("GET", "/v2/log/position").json


def test_every_op_and_route_is_in_the_tables(sqlite_store, project):
    routes = make_app(service := Service(sqlite_store, project)).routes
    service.backend.close()
    assert {case for case in rows(COMMANDS_TABLE) if ":" not in case} == set(OPS)
    assert set(rows(ROUTES_TABLE)) | RETIRED | WAYS_IN_AND_OUT == {
        route.path for route in routes if route.path.startswith(("/v1", "/v2"))
    }


# Only /v2/submit carries a file, and only /v1/commands takes what is not a run's command.
DOORS = [
    (case, door)
    for case in rows(COMMANDS_TABLE)
    for door, takes in {"send": case != "read", "submit": case.partition(":")[0] in COMMANDS}.items()
    if takes
]


@pytest.mark.parametrize(("case", "door"), DOORS)
def test_a_command(admin, case, door):
    got = {}
    for cell, who, run, runner in cells(Team(admin)):
        fields, before = fields_for(case, who, run, runner, admin), position(admin)
        if case == "read":
            fields["files"] = None, None, [[{"host": "laptop", "path": "/s.jsonl"}, []]]
        reply = getattr(who, door)(case.partition(":")[0], **fields)
        assert reply.status == 200 or (reply.status, position(admin)) == (403, before), (cell, reply)
        got[cell] = reply.status == 200
    assert got == expected(rows(COMMANDS_TABLE)[case])


def call(path, who, run, admin):
    """The reply, and what it shows if the route let the token at that run."""
    match path:
        case "/v1/commands":
            return who.send("status", run=run), b'"limits"'
        case "/v2/submit":
            return who.submit("check", run=run), b"ALLOW"
        case "/v2/summary":
            return who.http("POST", path, json.dumps({"op": "check", "run": run})), b'"lineage"'
        case "/v2/activity":
            return who.http("GET", path, run=run), b'"start"'
        case "/v2/latest":  # whose tree it names is tested with `status --latest`
            return who.http("GET", path), b'"tree"'
        case "/v2/apis":
            return who.http("GET", path), b'"apis"'
        case "/v2/whoami":
            return who.http("GET", path), who.name.encode()
        case "/v2/traces":
            look = {"host": "laptop", "path": "/s.jsonl", "gaps": [{"kind": "k", "subject": run, "text": "cut"}]}
            admin.submit("read", run=run, transcript="s.jsonl", files=(None, None, [[look, []]]))
            return who.http("POST", path, json.dumps({"gaps": [["k", run]]})), f'"{run}"'.encode()
        case "/v2/news":
            look = [{"host": "laptop", "path": "/s.jsonl"}, []]
            return who.http("POST", path, json.dumps({"run": run, "look": look})), b'"has_news"'
        case "/v2/report":
            return who.http("POST", path, json.dumps({"type": "runs", "as_json": True})), f'"{run}\\"'.encode()
        case "/v1/import":
            bundle = b"".join(row[3] + b"\n" for row in admin.http("GET", "/v2/log/stream", name=f"tree:{run}").rows)
            return who.http("POST", path, bundle), b'"trees"'
        case "/v2/log/stream":
            return who.http("GET", path, name=f"tree:{run}"), b"run.started"
        case "/v2/log/streams":
            return who.http("GET", path, prefix="tree:"), f'"{run}"'.encode()
        case "/v2/log/after":
            return who.http("GET", path, position=max(position(admin) - 10, 0)), f'"{run}"'.encode()
        case "/v2/log/position":
            return who.http("GET", path), b"%d" % position(admin)


@pytest.mark.parametrize("path", rows(ROUTES_TABLE))
def test_a_route(team, path):
    got = {}
    for cell, who, run, _ in cells(team):
        reply, sign = call(path, who, run, team.admin)
        assert reply.status in (200, 403), (cell, reply)
        got[cell] = sign in reply.body
    assert got == expected(rows(ROUTES_TABLE)[path])


@pytest.mark.parametrize("path", rows(ROUTES_TABLE))
def test_a_route_needs_a_token_that_holds(team, path):
    team.admin.do("token_revoke", name=(revoked := team.admin.make("admin")).name)
    for secret in None, revoked.secret, team.admin.secret[:-4] + "AAAA":
        assert call(path, Bearer(team.admin.service, "", secret), team.run, team.admin)[0].status == 401
    team.admin.do("token_list")
