"""How large an agent or a runner may make a tree."""

import json
from collections import Counter

from ledger.common.errors import Refused
from ledger.engine.boundary import Caller, Files, Observation, Request
from ledger.engine.wire import MOST_COMMANDS
from ledger.rules.access import quotas
from ledger.rules.access.tokens import CreateToken
from ledger.rules.budget import commands as c
from ledger.rules.budget.events import Reading
from ledger.service.service import Service
from ledger.transcripts.gaps import MOST_GAPS
from tests.support.team import fresh


def statuses(who, commands):
    sent = [{"command": command, "files": [], "host": "laptop"} for command in commands]
    batches = (json.dumps(sent[n : n + MOST_COMMANDS]) for n in range(0, len(sent), MOST_COMMANDS))
    return Counter(result["status"] for batch in batches for result in who.http("POST", "/v2/submit", batch).json)


def test_holds_count_until_they_are_settled_and_stop_only_their_own_token(team):
    empty = {"op": "check", "run": team.run, "hold": True, "estimate_cost": 0}
    asked = [empty, {"op": "check", "run": team.run, "lease_seconds": 1}] * (quotas.MOST_HOLDS // 2 + 1)
    assert statuses(team.agent, asked) == {200: quotas.MOST_HOLDS, 409: 2}
    assert statuses(team.runner, [empty]) == {200: 1}
    team.agent.do("release", run=team.run, hold="h2")
    assert statuses(team.agent, [empty, empty]) == {200: 1, 409: 1}


def test_a_tree_that_is_full_of_unknown_costs_does_no_more_work_but_records_what_is_known(team):
    held = team.agent.do("check", run=team.run, hold=True, estimate_cost=1)["hold"]

    def read(path):
        seen = [{"host": "laptop", "path": path, "gaps": list(map(str, range(MOST_GAPS)))}, []]
        return team.agent.submit("read", [None, None, [seen]], run=team.run, transcript=path)

    *fit, refused = [read(f"/{n}") for n in range(quotas.MOST_UNKNOWNS // MOST_GAPS + 1)]
    assert ({reply.status for reply in fit}, refused.status) == ({200}, 409)
    assert team.agent.send("spend", run=team.run, unknown_cost=True).status == 409
    assert "5,000 unknown costs" in team.agent.send("check", run=team.run).json["error"]
    team.agent.do("spend", run=team.run, cost=1)
    team.agent.do("spend", run=team.run, unknown_cost=True, hold=held)
    team.approver.do("spend", run=team.run, cost=0, resolves=fit[0].json["seq"])
    assert team.agent.do("check", run=team.run)["decision"] == "ALLOW"


def test_mandatory_checks(team):
    team.agent.start(parent=team.run, require=list(map(str, range(quotas.MOST_CHECKS))))
    assert team.agent.send("start", run=fresh("child"), parent=team.run, require=["more"]).status == 409
    attested = [team.runner.send("attest", run=team.run, name=name, result="pass") for name in ("0", "more")]
    assert [reply.status for reply in attested] == [200, 409]


def test_parts(team):
    team.runner.do("ship", run=team.run, repo=list(map(str, range(quotas.MOST_PARTS - 1))))
    assert team.runner.send("ship", run=team.run, repo=["more"]).status == 409
    assert team.runner.send("plan", run=team.run, repo="more", spec="s", tasks=1).status == 409
    team.runner.do("plan", run=team.run, repo="0", tasks=1)
    team.admin.do("ship", run=team.run, repo=["more"])


def test_runs_and_transcripts(sqlite_store, monkeypatch, project):
    """In this process, where the limits can be made small."""

    monkeypatch.setattr(quotas, "MOST_RUNS", 2)
    monkeypatch.setattr(quotas, "MOST_TRANSCRIPTS", 2)
    service = Service(sqlite_store, project)

    who = service.authenticate(service.ask(CreateToken(name="ci", role="runner"), Caller("ann", "h")).token, "")

    def is_recorded(command):
        seen = [Observation(Reading(host="h", path=command.transcript), [])] if isinstance(command, c.Read) else []
        return not isinstance(service.backend.submit([Request(command, who, Files(transcripts=seen))])[0], Refused)

    starts = [c.Start(run="r"), c.Start(run="a", parent="r"), c.Start(run="b", parent="r")]
    assert list(map(is_recorded, starts)) == [True, True, False]
    assert [is_recorded(c.Read(run="r", transcript=path)) for path in "abca"] == [True, True, False, True]
    assert not is_recorded(c.Check(run="r"))
    service.backend.close()
