"""Commands that a role may give, with options that would get it more than the role allows."""

import pytest

from tests.support.commands import runtab, write
from tests.support.team import Team, fresh
from tests.support.transcripts import answer, session

RULE = "rules: [{rule_id: %s, message: mine, verdict: BLOCK, when: {field: context.tool, equals: rm}}]"


def capped(admin):
    """A team whose runner is under a cap of $5 a day, and the cap's name."""
    name = fresh("team")
    admin.do("cap_set", name=name, cost=5, per="day", label={"team": name}, reason="a test")
    return Team(admin, label={"team": name}, repo="api"), name


@pytest.mark.parametrize(
    "adds", [{"label": {"team": "x"}}, {"repo": "web"}, {"spec": "s"}, {"cost": 0}, {"policy": "p.yaml"}], ids=str
)
def test_an_agents_child_adds_nothing(team, adds):
    assert team.agent.send("start", run=fresh("child"), parent=team.run, **adds).status == 403


def test_a_child_is_in_its_agents_tree_and_takes_no_limits_from_a_runner(team):
    child = team.agent.start(parent=team.run)
    team.agent.do("spend", run=child, cost=2)
    assert team.agent.do("status", run=team.run)["used"]["cost"] == "2.00"
    assert team.runner.send("start", run=fresh("child"), parent=team.run, cost=0).status == 409


def test_an_agent_cannot_start_the_run_that_its_token_names(admin):
    agent = admin.make("agent", run=(run := fresh("later")))
    assert agent.send("start", run=run).status == 403
    assert agent.send("start", run=run, parent=admin.start()).status == 403


def test_a_runners_labels_and_repo_are_its_tokens(admin):
    runner = admin.make("runner", label={"team": "frozen"}, repo="api")
    run = runner.start(label={"team": "free"}, repo="web")
    child = runner.start(parent=run, label={"team": "free"})
    assert [runner.do("check", run=name)["rules"] for name in (run, child)] == [["FROZEN"], ["FROZEN"]]
    assert runner.do("status", run=run)["parts"][0]["repo"] == "api"


def test_caps_go_by_the_token_alone(admin):
    team, name = capped(admin)
    admin.do("cap_set", name=(by_repo := fresh("cap")), cost=5, per="day", repo=by_repo, reason="a test")
    dodger, guest = team.runner.start(label={"team": "x"}), team.rival.start(label={"team": name}, repo=by_repo)
    assert [cap["name"] for cap in admin.do("status", run=dodger)["caps"]] == [name]
    assert admin.do("status", run=guest)["caps"] == []


def test_no_plan_ship_or_part_passes_budget_max(team):
    team.runner.do("plan", run=team.run, tasks=1_000_000, criteria=1_000_000)
    team.runner.do("ship", run=team.run, repo=[f"repo-{n}" for n in range(50)])
    team.runner.start(parent=team.run, spec="more")
    assert team.runner.do("status", run=team.run)["limits"]["cost"] == "250.00"


@pytest.mark.parametrize(
    ("limit", "status"),
    [
        ("cost=0", 403),
        ("cost=250.01", 403),
        ("cost=250", 200),
        ("steps=0", 403),
        ("steps=5001", 403),
        ("minutes=0", 200),
    ],
)
def test_a_runner_starts_within_budget_max(team, limit, status):
    assert team.runner.send("start", run=fresh("run"), **dict([limit.split("=")])).status == status


def test_an_approver_may_raise_past_budget_max_and_is_named_whoever_it_claims_to_be(team):
    team.approver.do("raise", run=team.run, cost=900, reason="a big job", by="lead")
    assert team.agent.do("status", run=team.run)["limits"]["cost"] == "900.00"
    last = team.auditor.events(team.run)[-1]
    assert (last["writer"], last["role"]) == (team.approver.name, "approver")


def test_a_runners_policy_adds_to_the_servers(team):
    team.runner.cli("start", run := fresh("run"), "--policy", write("p.yaml", RULE % "MINE"))
    assert [team.runner.do("check", run=run, tool=tool)["rules"] for tool in ("rm", "deploy")] == [["MINE"], ["DEPLOY"]]
    team.auditor.cli("replay", run)


@pytest.mark.parametrize("text", [RULE % "DEPLOY", RULE % "AG-BUD-003", "rules: [{rule_id: DEPLOY, mode: shadow}]"])
def test_a_runners_policy_changes_no_rule(team, text):
    assert team.runner.submit("start", [None, text], run=fresh("run"), policy="p.yaml").status == 403


def test_a_clients_own_settings_policy_and_prices_count_for_nothing(team):
    write(".runtab/policy.yaml", "rules: [{rule_id: AG-BUD-003, mode: shadow}]")
    write(
        ".runtab/settings.yaml",
        "{budget: {cost: 999}, budget_max: {cost: 999}, prices: {house-model: {input: 0, output: 0}}}",
    )
    team.runner.cli("start", run := fresh("run"))
    team.runner.cli("spend", run, "--model", "house-model", "--input-tokens", 100_000)
    team.runner.cli("read", run, "--transcript", session(answer(fresh("msg"), model="house-model", dollars=0.2)))
    status = team.runner.do("status", run=run)
    assert (status["used"]["cost"], status["limits"]["cost"]) == ("3.00", "15.00")
    assert team.runner.do("check", run=run, estimate_cost=50)["decision"] == "BLOCK"


def test_prices_and_totals_in_a_reading_are_not_taken(team):
    call = {"id": "c", "session": "s", "model": "house-model", "tokens": [1_000_000], "price": ["0"]}
    reading = {"host": "laptop", "path": "/s.jsonl", "calls": [call], "totals": {"s": "7"}}
    assert team.agent.submit("read", [None, None, [[reading, []]]], run=team.run, transcript="/s.jsonl").status == 200
    assert team.auditor.events(team.run)[-1]["data"]["given"] == {"host": "laptop", "path": "/s.jsonl"}


def test_a_file_sent_with_a_command_that_takes_none_is_ignored(team):
    plan = {"tasks": 1000, "criteria": 0, "done": 1000}
    assert team.agent.submit("spend", [plan], run=team.run, cost=1).json["cost"] == "1.00"
    assert team.agent.submit("start", [plan], run=fresh("child"), parent=team.run).status == 200
    assert team.agent.do("status", run=team.run)["limits"]["cost"] == "15.00"


@pytest.mark.parametrize(
    "asked", ["read transcript", "plan file", "progress file", "policy_apply policy", "start policy"]
)
def test_the_server_opens_no_path(team, asked):
    op, option = asked.split()
    path = write("plan.md", "- [ ] a task").absolute()
    reply = team.admin.send(op, run=fresh("run") if op == "start" else team.run, **{option: str(path)})
    assert (reply.status, "opens no path" in reply.json["error"]) == (400, True)


def test_the_server_does_not_read_a_transcript_that_is_attached_on_its_own_machine(team):
    team.agent.cli("read", team.run, "--transcript", session(first := answer(fresh("msg"), dollars=1)))
    session(first, answer(fresh("msg"), dollars=2))
    team.agent.do("check", run=team.run)
    assert team.agent.do("status", run=team.run)["used"]["cost"] == "1.00"


def test_an_agents_total_neither_lowers_a_cost_nor_makes_it_known(team):
    team.runner.do("spend", run=team.run, cost=9, total_of=(name := fresh("session")))
    team.runner.do("spend", run=team.run, unknown_cost=True)
    team.agent.do("spend", run=team.run, cost=0, total_of=name)
    cost = team.agent.do("status", run=team.run)["cost"]
    assert (cost["known"], cost["at_least"]) == (False, "9.00")


@pytest.mark.parametrize("role", ["agent", "runner"])
@pytest.mark.parametrize("total_of", [False, True])
def test_a_spend_dated_in_the_past_counts_against_todays_cap(admin, role, total_of):
    team, _ = capped(admin)
    who = getattr(team, role)
    who.do("spend", run=team.run, cost=6, at="2020-01-01T00:00:00Z", total_of=fresh("s") if total_of else None)
    assert who.do("check", run=team.run)["rules"] == ["CAP-001"]


@pytest.mark.parametrize(("stage", "decision"), [(None, "BLOCK"), ("verify", "ALLOW")])
def test_only_its_tokens_stage_gets_an_agent_the_grace(team, stage, decision):
    team.runner.do("plan", run=team.run, tasks=1)
    team.runner.do("progress", run=team.run, done=1)
    team.runner.do("spend", run=team.run, cost=15)
    agent = team.runner.make("agent", run=team.run, stage=stage)
    assert [agent.do("check", run=team.run, stage=asked)["decision"] for asked in ("verify", "work")] == [decision] * 2


@pytest.mark.parametrize("holder", ["runner", "sibling", "gateway"])
def test_an_agent_leaves_anothers_hold_alone(team, holder):
    maker = {"runner": team.runner, "sibling": team.runner.make("agent", run=team.run), "gateway": team.admin}[holder]
    hold = maker.do("check", run=team.run, lease_seconds=600, runner=holder)["hold"]
    assert team.agent.send("release", run=team.run, hold=hold).status == 403
    assert team.agent.send("spend", run=team.run, hold=hold, cost=0).status == 403
    assert team.agent.send("check", run=team.run, renew=hold, lease_seconds=9999).status == 403
    assert team.runner.send("release", run=team.run, hold=hold).status == (403 if holder == "gateway" else 200)


def test_an_approver_settles_no_hold_while_it_resolves(team):
    hold = team.agent.do("check", run=team.run, hold=True, estimate_cost=1)["hold"]
    seq = team.agent.do("spend", run=team.run, unknown_cost=True)["seq"]
    assert team.approver.send("spend", run=team.run, cost=0, resolves=seq, hold=hold).status == 403


def test_anothers_key_gets_none_of_its_answer(team):
    for first, second, op, fields in [
        (team.approver, team.agent, "raise", {"run": team.run, "cost": 99, "reason": "more"}),
        (team.runner, team.agent, "check", {"run": team.run, "hold": True, "estimate_cost": 1}),
        (team.rival, team.runner, "start", {"run": fresh("run")}),
        (team.rival, team.runner, "spend", {"run": team.theirs, "cost": 1}),
        (team.admin, team.approver, "cap_set", {"name": "k", "cost": 1, "per": "day", "repo": "no", "reason": "r"}),
    ]:
        first.do(op, key=(key := fresh("key")), **fields)
        assert second.send(op, key=key, **fields).status == 403
        assert first.do(op, key=key, **fields)["repeat"]


def test_a_spend_that_is_retried_under_a_new_token_counts_once(team):
    for agent in team.agent, team.runner.make("agent", run=team.run):
        agent.do("spend", run=team.run, cost=1, key="job-1")
    assert team.agent.do("status", run=team.run)["used"]["cost"] == "1.00"


def test_a_runner_cannot_import_a_tree_with_limits_of_its_own_making(team, sqlite_store, ledger):
    ledger.start(run := fresh("run"), cost=0)
    runtab("export", run, "--output", "bundle.jsonl")
    assert "may not import" in team.runner.cli("import bundle.jsonl", status=1).err
    team.admin.cli("import bundle.jsonl")
    assert team.runner.send("check", run=run).status == 403


def test_a_runner_can_backfill(team):
    name = fresh("session")
    team.runner.cli("backfill", session(answer(fresh("msg"), dollars=300, session_id=name), path=f"t/{name}.jsonl"))
    assert team.runner.do("status", run=f"backfill/{name}")["used"]["cost"] == "300.00"
