"""A hold does not outlast the token that made it."""

from datetime import datetime

import pytest

from tests.roles.test_side_doors import capped


def hold(who, run, **options):
    return who.do("check", run=run, hold=True, estimate_cost=1, **options)["hold"]


def holds(team, run=None):
    return {each["hold"]: each for each in team.admin.do("status", run=run or team.run)["holds"]}


@pytest.mark.parametrize(("role", "longest"), [("agent", 3600), ("runner", 86_400)])
def test_the_longest_hold(team, role, longest):
    who = getattr(team, role)
    refused = who.send("check", run=team.run, hold=True, estimate_cost=1, hold_seconds=longest + 1)
    assert (refused.status, f"{longest:,} seconds" in refused.json["error"], holds(team)) == (403, True, {})
    assert hold(who, team.run, hold_seconds=longest)
    assert who.do("check", run=team.run, lease_seconds=7 * 86_400)["hold"]


def test_a_hold_ends_by_its_tokens_expiry_even_if_it_is_renewed(team):
    agent = team.runner.make("agent", run=team.run, expires="10m")
    (token,) = [each for each in team.admin.do("token_list")["tokens"] if each["name"] == agent.name]
    held = hold(agent, team.run, key="check")
    expires = holds(team)[held]["expires"]
    assert 0 <= (datetime.fromisoformat(token["expires"]) - datetime.fromisoformat(expires)).total_seconds() <= 1
    team.runner.do("token_renew", name=agent.name, expires="5m")
    assert hold(agent, team.run, key="check") == held
    for _ in range(2):
        agent.do("spend", run=team.run, hold=held, so_far=True, cost="0.25", key="spend")
    assert holds(team)[held]["expires"] == expires
    assert agent.do("status", run=team.run)["used"]["cost"] == "0.25"


def test_revoking_an_agents_token_frees_the_cap_that_it_held(admin):
    team, cap = capped(admin)
    team.agent.do("check", run=team.agent.start(parent=team.run), hold=True, estimate_cost=5)
    other = team.runner.start()
    assert team.runner.do("check", run=other, estimate_cost=1)["decision"] == "BLOCK"
    team.runner.do("token_revoke", name=team.agent.name)
    assert team.runner.do("check", run=other, estimate_cost=1)["decision"] == "ALLOW"
    cost = admin.do("status", run=team.run)["cost"]
    assert (cost["known"], cost["held"], "revoked" in cost["unknown"][0]["reason"]) == (False, "0.00", True)
    admin.do("cap_remove", name=cap, reason="done")
    admin.cli("replay", team.run)


def test_revoking_ends_no_lease_and_no_hold_of_another(team):
    kept = {hold(team.runner, team.run), team.agent.do("check", run=team.run, lease_seconds=60)["hold"]}
    hold(team.agent, team.run)
    team.runner.do("token_revoke", name=team.agent.name)
    assert holds(team).keys() == kept


def test_revoking_a_runners_token_ends_its_agents_holds_too(team):
    second = team.runner.start()
    hold(team.agent, team.run), hold(team.runner, second)
    in_flight, theirs = hold(team.runner, second, runner="gateway"), hold(team.rival, team.theirs)
    team.admin.do("token_revoke", name=team.runner.name)
    assert [[*holds(team, run)] for run in (team.run, second, team.theirs)] == [[], [in_flight], [theirs]]


@pytest.mark.parametrize("role", ["approver", "admin"])
@pytest.mark.parametrize("runner", [None, "gateway"])
def test_people_may_free_any_hold(team, role, runner):
    getattr(team, role).do("release", run=team.run, hold=hold(team.runner, team.run, runner=runner))
    assert holds(team) == {}
