"""`runtab token`, and how tokens end."""

from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from ledger.client.client import Client
from ledger.common.errors import Unauthorized
from ledger.rules.access.tokens import CreateToken, RenewToken
from ledger.rules.budget.commands import Check
from ledger.rules.caps.commands import ExtendCap, GrantAsk, LiftFreeze
from ledger.service.service import Service
from tests.support.commands import runtab
from tests.support.team import Bearer, fresh


def holds(bearer):
    return {200: True, 401: False}[bearer.http("GET", "/v2/log/position").status]


def test_tokens_on_the_store_itself(store):
    made = runtab("token create ci --role runner --label team=pay --repo api --expires 30d")
    assert (made.out.startswith("rt_"), made.out.count("\n"), "runner, repo api, team=pay" in made.err) == (
        True,
        1,
        True,
    )
    assert "already exists" in runtab("token create ci --role admin", status=1).err
    (listed,) = runtab("token list --json").json["tokens"]
    assert datetime.fromisoformat(listed["expires"]) - datetime.fromisoformat(listed["created"]) == timedelta(days=30)
    assert not listed.keys() & {"token", "hash"}
    assert runtab("token list").out.splitlines()[1].split()[:2] == ["ci", "runner"]
    runtab("token revoke ci")
    assert "There are no tokens" in runtab("token list").out
    assert "there is no token" in runtab("token revoke ci", status=1).err


def test_tokens_through_the_service(team):
    made = team.runner.cli("token create job --role agent --json --run", team.run).json
    agent = Bearer(team.admin.service, made["name"], made["token"])
    assert (agent.name, holds(agent)) == (f"{team.runner.name}/job", True)
    assert agent.name in team.admin.cli("token list").out
    team.runner.cli("token revoke", agent.name)
    assert "revoked" in agent.cli("check", team.run, status=1).err


@pytest.mark.parametrize(
    "options",
    [
        "t --role boss",
        "t --role agent",
        "t --role runner --run r",
        "t --role runner --stage verify",
        "t --role agent --run r --label a=b",
        "t --role admin --repo api",
        "t --role admin --expires 30",
        "t --role admin --expires 0d",
        "ci/t --role admin",
    ],
)
def test_a_token_that_makes_no_sense_is_refused(options):
    runtab(f"token create {options}", status=2)
    assert not Path(".runtab/ledger.db").exists()


def test_no_secret_is_kept_logged_or_exported(team):
    team.admin.cli("export --all --output all.jsonl")
    assert b"token.created" in Path("all.jsonl").read_bytes()
    files = [Path("all.jsonl"), *filter(Path.is_file, Path(team.admin.service.store).parent.rglob("*"))]
    kept = b"".join(path.read_bytes() for path in files)
    assert team.runner.name.encode() in kept
    assert team.runner.secret.partition(".")[2].encode() not in kept


def test_a_secret_is_good_for_one_name_only(team):
    spliced = f"{team.admin.secret.partition('.')[0]}.{team.agent.secret.partition('.')[2]}"
    assert not holds(Bearer(team.admin.service, "", spliced))


@pytest.mark.parametrize("role", ["runner", "approver", "auditor", "admin"])
def test_a_runner_makes_only_agent_tokens(team, role):
    assert team.runner.send("token_create", name="t", role=role).status == 403


def test_a_runner_makes_no_token_for_a_run_that_another_may_start_later(team):
    assert team.runner.send("token_create", name="t", role="agent", run=fresh("later")).status == 403


def test_a_runner_makes_no_token_whose_name_is_too_long_to_revoke(team):
    assert team.runner.send("token_create", name="t" * 200, role="agent", run=team.run).status == 400


def test_a_runner_cannot_revoke_the_agent_of_a_runner_with_a_longer_name(team):
    longer = team.admin.make("runner", name=f"{team.runner.name}x")
    assert team.runner.send("token_revoke", name=longer.make("agent", run=longer.start()).name).status == 403


def test_a_runners_agents_end_with_it_and_do_not_return_with_its_name(team):
    team.admin.do("token_revoke", name=team.runner.name)
    assert (holds(team.runner), holds(team.agent)) == (False, False)
    successor = team.admin.make("runner", name=team.runner.name)
    assert (holds(team.runner), holds(team.agent)) == (False, False)
    assert successor.do("check", run=team.run)["decision"] == "ALLOW"
    assert team.agent.name not in [token["name"] for token in team.admin.do("token_list")["tokens"]]


def test_a_token_expires(admin):
    client = Client(admin.service.store, clock=lambda: datetime.now(UTC) - timedelta(hours=2))
    made = [client.ask(CreateToken(name=fresh("t"), role="auditor", expires=lasts)) for lasts in ("119m", "3h")]
    client.close()
    assert [holds(Bearer(admin.service, each.name, each.token)) for each in made] == [False, True]


def test_an_agents_token_is_renewed_after_it_expired_but_not_after_it_was_revoked(team):
    earlier = Client(team.admin.service.store, clock=lambda: datetime.now(UTC) - timedelta(hours=2))
    earlier.ask(RenewToken(name=team.agent.name, expires="1h"))
    earlier.close()
    assert not holds(team.agent)
    team.runner.do("token_renew", name=team.agent.name, expires="1h")
    assert holds(team.agent)
    assert team.agent.send("token_renew", name=team.agent.name, expires="9d").status == 403
    team.runner.do("token_revoke", name=team.agent.name)
    for name in team.agent.name, team.runner.name:
        assert "no agent's token" in team.admin.send("token_renew", name=name, expires="1h").json["error"]
    assert not holds(team.agent)


def test_an_agents_token_expires_no_later_than_its_runners(admin):
    runner = admin.make("runner", expires="1h")
    agent = runner.make("agent", run=runner.start(), expires="30d")
    ends = {token["name"]: token["expires"] for token in admin.do("token_list")["tokens"]}
    assert ends[agent.name] == ends[runner.name] == runner.do("token_renew", name=agent.name, expires="9d")["expires"]


@pytest.mark.parametrize("asked", [Check(run="r"), CreateToken(name="heir", role="admin")], ids=lambda asked: asked.op)
def test_a_request_that_was_let_in_before_a_revocation_is_refused(store, project, asked):
    runtab("start r")
    service = Service(store, project)
    who = service.authenticate(runtab("token create boss --role admin").out.strip(), "127.0.0.1")
    runtab("token revoke boss")
    with pytest.raises(Unauthorized):
        service.ask(asked, who)
    service.backend.close()


@pytest.mark.parametrize(
    "command",
    [LiftFreeze(reason="go on"), GrantAsk(ask=1), ExtendCap(name="all", cost=1, reason="more")],
    ids=lambda each: each.op,
)
def test_a_token_that_is_revoked_while_it_waits_for_the_lock_gives_nothing(sqlite_store, project, monkeypatch, command):
    secret = runtab("token create boss --role approver").out.strip()
    runtab("freeze --reason runaway")
    service = Service(sqlite_store, project)
    who, write_lock = service.authenticate(secret, ""), service.log.write_lock
    monkeypatch.setattr(service.log, "write_lock", lambda **how: (runtab("token revoke boss"), write_lock(**how))[1])
    with pytest.raises(Unauthorized):
        service.ask(command, who)
