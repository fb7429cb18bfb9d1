"""What agents and runners can learn of trees that are not theirs."""

import json

import pytest

from tests.support.commands import runtab
from tests.support.team import fresh


@pytest.fixture(params=["agent", "runner"])
def who(request, team):
    return getattr(team, request.param)


def test_the_log_shows_only_its_own_tree(team, who):
    child, their_child = team.agent.start(parent=team.run), team.rival.start(parent=team.theirs)
    assert list(who.http("GET", "/v2/log/streams", prefix="tree:").json) == [team.run]
    assert set(who.http("GET", "/v2/log/streams", prefix="run:").json) == {team.run, child}
    assert {row[0] for row in who.http("GET", "/v2/log/after").rows} == {f"tree:{team.run}"}
    for name in f"tree:{team.theirs}", f"run:{team.theirs}", f"run:{their_child}":
        assert who.http("GET", "/v2/log/stream", name=name, desc=1).status == 403


def test_the_caps_history_names_every_tree_and_so_is_hidden(team, who):
    team.admin.do("cap_set", name=fresh("cap"), cost=5, per="day", repo="none", reason="a test")
    assert team.auditor.http("GET", "/v2/log/stream", name="tree: caps").rows
    assert who.http("GET", "/v2/log/stream", name="tree: caps").status == 403


def test_a_status_shows_only_its_own_allowance(team, who):
    team.admin.do("cap_set", name=(cap := fresh("cap")), cost=5000, per="day", each="user", reason="a test")
    team.rival.do("spend", run=team.theirs, cost=1)
    shown = who.do("status", run=team.run)["caps"]
    team.admin.do("cap_remove", name=cap, reason="a test")
    assert [each["value"] for each in shown if each["name"] == cap] == [team.runner.name]


@pytest.mark.parametrize("prefix", ["token:", "key:", "call:", "", "t", "%", "TREE:"])
def test_not_even_an_admin_reads_the_other_streams(admin, prefix):
    assert admin.http("GET", "/v2/log/streams", prefix=prefix).status == 403
    assert admin.http("GET", "/v2/log/stream", name=f"{prefix}boss").status == 403


def test_the_feed_has_histories_and_nothing_else(team):
    rows = team.auditor.http("GET", "/v2/log/after", limit=5000).rows
    assert {row[0].partition(":")[0] for row in rows} == {"tree"}


def test_no_error_suggests_anothers_run_or_names_the_store(team, who):
    team.rival.do("start", run=(secret := fresh("takeover-of-acme")))
    near = secret.replace("acme", "acne")
    errors = [
        *(who.send(op, run=near).json["error"] for op in ("status", "check", "close")),
        who.send("status", run=near, at=1).json["error"],
        who.send("start", run=fresh("child"), parent=near).json["error"],
        who.send("token_create", name="t", role="agent", run=near).json["error"],
        *(who.cli(command, near, status=1).err for command in ("history", "replay", "check")),
    ]
    assert [error for error in errors if "acme" in error or "served.db" in error] == []


def test_an_auditor_gets_a_suggestion_but_not_the_stores_name(team):
    error = team.auditor.send("status", run=f"{team.theirs}x").json["error"]
    assert (team.theirs in error.replace(f"{team.theirs}x", ""), "served.db" in error) == (True, False)


def test_an_error_tells_nothing_of_the_state_of_anothers_tree(team, who):
    def errors():
        asked = [("status", {"at": 99}), ("release", {"hold": "h2"}), ("pause", {}), ("spend", {"cost": 1, "key": "k"})]
        return [who.send(op, run=team.theirs, **fields) for op, fields in asked]

    before = errors()
    team.rival.do("check", run=team.theirs, hold=True, estimate_cost=1, key="k")
    team.rival.do("close", run=team.theirs)
    assert errors() == before
    assert {reply.status for reply in before} == {403}


def test_a_runners_reports_have_only_its_own_runs(team):
    team.auditor.cli("runs")  # which fills a cache on the same machine
    shown = team.runner.cli("runs --json").out
    assert (f'"{team.run}"' in shown, f'"{team.theirs}"' in shown) == (True, False)


def test_a_token_does_not_own_the_runs_of_a_user_with_its_name(team):
    runtab("start", run := fresh("run"), "--store", team.admin.service.store)
    namesake = team.admin.make("runner", name=team.admin.events(run)[0]["writer"].rpartition("@")[0])
    assert namesake.send("status", run=run).status == 403


def test_each_command_of_a_batch_is_judged_by_itself(team):
    runs = team.run, team.theirs, team.run
    batch = [{"command": {"op": "spend", "run": run, "cost": 1}, "files": [], "host": "laptop"} for run in runs]
    assert [each["status"] for each in team.agent.http("POST", "/v2/submit", json.dumps(batch)).json] == [200, 403, 200]
