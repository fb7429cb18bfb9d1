"""The gateway in a real `runtab serve`, where the API key is an agent's token."""

import gzip
import json
import os
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from decimal import Decimal

import pytest

from tests.support import transcripts
from tests.support.commands import spawn
from tests.support.gateway import KEY_HEADERS, KEYS, chat, gateway_before, gemini, messages
from tests.support.service import served
from tests.support.team import Team, admin_of

SONNET, PROMPT = "claude-sonnet-4-6", "a private prompt"
MESSAGE = messages(PROMPT, 128_000, stream=True, model=SONNET)
CALLS = MESSAGE, chat(PROMPT), gemini(PROMPT, model="gemini-2.5-flash")


@pytest.fixture
def service(project, providers):
    with gateway_before(providers, str(project / "served.db")) as running:
        yield running


@pytest.fixture
def team(service):
    return Team(admin_of(service))


def call(bearer, asked=MESSAGE, **headers):
    return bearer.service.call(bearer.secret, asked, headers)


def under_way(pool, providers, bearer):
    """A call that has begun to answer, and what lets it finish."""
    twist = providers.next_call(stall_after=2)
    answer = pool.submit(call, bearer)
    assert twist.stalled.wait(60)

    def finish():
        twist.resume.set()
        return answer.result(60)

    return finish


def settled(team, run=None):
    """The tree's cost, once no hold stands."""
    for _ in range(600):
        if not (status := team.admin.do("status", run=run or team.run))["holds"]:
            assert status["cost"]["known"]
            return Decimal(status["cost"]["at_least"])
        time.sleep(0.05)
    pytest.fail(f"a hold still stands: {status}")


def test_a_token_is_the_key_and_the_real_keys_stay_on_the_server(service, team, providers):
    for each in CALLS:
        answer, sent = call(team.agent, each), providers.requests[-1]
        assert (answer.status, answer.body) == (200, sent.answer)
        assert sent.headers[KEY_HEADERS[each.provider]].removeprefix("Bearer ") == KEYS[each.provider]
        assert team.agent.secret not in f"{sent.path}{sent.headers}"
    assert settled(team) == providers.bill > 0
    events = team.admin.events(team.run)
    assert {(event["writer"], event["role"]) for event in events[1:]} == {(team.agent.name, "agent")}
    service.stop()
    log = service.output.read_text()
    assert f"{team.agent.name} POST /gemini/{{path:path}} 200" in log
    for private in *KEYS.values(), PROMPT, team.agent.secret:
        assert private not in log + json.dumps(events)


def test_only_an_agents_token_that_holds_is_a_key(team, providers):
    early = team.admin.make("agent", run="not-yet")
    team.runner.do("token_revoke", name=team.agent.name)
    answers = [call(bearer) for bearer in (team.agent, team.runner, team.auditor, team.admin, early)]
    assert [answer.status for answer in answers[:4]] == [401] * 4
    assert "agent's token" in answers[1].json["error"]["message"]
    assert answers[4].status == 402 and "there is no run 'not-yet'" in answers[4].json["error"]["message"]
    assert providers.requests == []


@pytest.mark.parametrize("path", ["/anthropic/v1/messages", "/anthropic/v1/models", "/anthropic/v1/files"])
def test_a_token_that_has_been_used_is_no_key_once_it_is_revoked(service, team, providers, path):
    assert call(team.agent).status == 200
    team.runner.do("token_revoke", name=team.agent.name)
    body = MESSAGE.body if path.endswith("messages") else None
    assert service.request(path, team.agent.secret, body=body).status == 401
    assert len(providers.requests) == 1


def test_a_provider_with_no_key_on_the_server_is_refused_and_never_gets_the_token(service, team, providers):
    with served(service.store, env=os.environ | {"MOCK_OPENAI": " "}) as keyless:
        for each in CALLS:
            headers = {KEY_HEADERS[each.provider]: team.agent.secret, "x-runtab-token": team.agent.secret}
            answer = keyless.request(each.path, body=each.body, headers=headers)
            assert answer.status == 403 and f"MOCK_{each.provider.upper()}" in answer.json["error"]["message"]
        assert keyless.request("/openai/v1/models", team.agent.secret).status == 403
        ours, usual = (each.request("/openai/v1/models", team.runner.secret) for each in (keyless, service))
        assert (ours.status, ours.body, ours.headers["x-should-retry"]) == (401, usual.body, "false")
    assert providers.requests == [] and len(team.admin.events(team.run)) == 1


def test_a_small_body_that_unpacks_to_a_huge_one_is_refused_and_a_closed_runs_is_not_read(team, providers):
    def packed(arrays):
        body = gzip.compress(b'{"model":"%b","messages":["source"%b]}' % (SONNET.encode(), b",[]" * arrays))
        answer = call(team.agent, MESSAGE._replace(body=body), **{"content-encoding": "gzip"})
        return f"{answer.status} {answer.json['error']['message']}"

    assert packed(20_000_000).startswith("413 runtab: a compressed request may expand at most 100 times")
    assert packed(1_000_000).startswith("400 runtab: the request has more than 500,000 JSON values")
    team.runner.do("close", run=team.run)
    assert packed(20_000_000).startswith("402 runtab: the run is closed")
    assert providers.requests == []


def test_a_key_that_no_header_could_carry_stops_the_start(service):
    ran = spawn("serve --port 0 --store", service.store, env=os.environ | {"MOCK_GEMINI": "dummy\nkey"}, status=2)
    assert "MOCK_GEMINI has a character" in ran.err and "dummy" not in ran.err


def test_the_tokens_stage_decides_who_gets_the_grace(team, providers):
    team.runner.do("plan", run=team.run, tasks=1)
    team.runner.do("progress", run=team.run, done=1)
    team.runner.do("spend", run=team.run, cost=15)
    assert call(team.agent).status == 402
    assert call(team.runner.make("agent", run=team.run, stage="verify")).status == 200
    assert settled(team) == 15 + providers.bill


def test_the_same_token_cannot_touch_or_imitate_the_gateways_holds(team, providers):
    with ThreadPoolExecutor() as pool:
        finish = under_way(pool, providers, team.agent)
        hold = team.agent.do("status", run=team.run)["holds"][0]["hold"]
        attempts = [
            ("spend", {"hold": hold, "cost": 0}),
            ("spend", {"hold": hold, "cost": 0, "so_far": True}),
            ("release", {"hold": hold}),
            ("check", {"renew": hold, "lease_seconds": 1}),
        ]
        statuses = {
            send(op, run=team.run, **fields).status
            for send in (team.agent.send, team.agent.submit, team.runner.send)
            for op, fields in attempts
        }
        imitation = team.agent.send("check", run=team.run, runner="gateway", hold=True, estimate_cost=1)
        assert finish().status == 200
    assert statuses == {403} and imitation.status == 403
    assert settled(team) == providers.bill


@pytest.mark.parametrize("ending", ["revoked", "its runner revoked", "expired"])
def test_a_call_is_settled_though_its_token_ends_meanwhile(team, providers, ending):
    agent = team.runner.make("agent", run=team.run, expires="15s" if ending == "expired" else "1h")
    with ThreadPoolExecutor() as pool:
        finish = under_way(pool, providers, agent)
        if ending != "expired":
            team.admin.do("token_revoke", name=agent.name if ending == "revoked" else team.runner.name)
        while agent.send("status", run=team.run).status != 401:
            time.sleep(0.2)
        assert finish().body == providers.calls[0].answer
    assert settled(team) == providers.bill
    assert team.admin.events(team.run)[-1]["writer"] == agent.name
    assert call(agent).status == 401 and len(providers.calls) == 1


def test_sigterm_lets_a_call_finish_and_settles_it(service, team, providers):
    with ThreadPoolExecutor() as pool:
        finish = under_way(pool, providers, team.agent)
        service.process.terminate()
        with pytest.raises(ConnectionError):
            while service.request("/healthz"):
                time.sleep(0.05)
        assert finish().body == providers.calls[0].answer
    assert service.process.wait(60) == 0
    service.start()
    assert settled(team) == providers.bill


def test_no_report_made_first_makes_a_call_cheaper(team, providers):
    providers.input_tokens, now = 1000, datetime.now(UTC).isoformat()
    same = {"model": SONNET, "input_tokens": 1000, "output_tokens": 2000}

    def as_transcript(agent, run, call_id, model):
        line = transcripts.answer(call_id, model=model, at=now, input_tokens=1000, output_tokens=2000)
        agent.cli("read", run, "--transcript", transcripts.session(line, path=f"{run}/s.jsonl"))

    def under_every_id(agent, run, call_id):
        for each in call_id, *(f"{call_id}#h{seq}" for seq in range(10, 16)):
            agent.do("spend", run=run, call_id=each, cost=0, **same)

    reports = {
        "its id, free": lambda agent, run, call_id: agent.do("spend", run=run, call_id=call_id, cost=0, **same),
        "the ids that it could be moved to": under_every_id,
        "its id, with no tokens": lambda agent, run, call_id: agent.do("spend", run=run, call_id=call_id, cost="0.001"),
        "a session's total": lambda agent, run, _: agent.do("spend", run=run, total_of="s", cost=1),
        "a cheaper model": lambda agent, run, call_id: as_transcript(agent, run, call_id, "claude-haiku-4-5"),
        "another tree": lambda agent, run, call_id: team.rival.do("spend", run=team.theirs, call_id=call_id, **same),
    }
    short = {}
    for number, (name, report) in enumerate(reports.items(), 1):
        agent = team.runner.make("agent", run=(run := team.runner.start()))
        report(agent, run, f"msg_{number}")
        before = settled(team, run) if name != "a cheaper model" else 0  # a transcript's sight is the same call
        assert call(agent, **{"x-claude-code-session-id": "s"}).status == 200
        if (added := settled(team, run) - before) < providers.calls[-1].cost:
            short[name] = added
    assert short == {}


def test_the_page_report_and_history_show_what_was_shortened_or_refused(service, team, providers):
    providers.output_tokens = 128_000
    agent = team.runner.make("agent", run=(run := team.runner.start(cost=1)))
    assert service.call_until_refused(agent.secret, MESSAGE).status == 402
    report = team.runner.cli("report", run, "--json").json
    refused, *_, shortened = report["limited_calls"]
    assert (refused["call"], refused["allowed"], bool(refused["why"])) == ("refused", None, True)
    assert (shortened["call"], shortened["allowed"]) == ("shortened", "1.00") and Decimal(shortened["could_cost"]) > 1
    history = team.runner.cli("history", run).out
    assert "holding $1.00 as h2 (the gateway shortened" in history and "(the gateway refused the call)" in history
    page = service.request(f"/run?name={run}", team.runner.secret).body.decode()
    assert "Calls shortened or refused" in page and ">shortened<" in page and ">refused<" in page


def test_what_a_call_has_cost_so_far_is_in_the_history_and_not_the_timeline(team):
    hold = team.agent.do("check", run=team.run, hold=True, estimate_cost=1)["hold"]
    team.agent.do("spend", run=team.run, hold=hold, cost="0.25", so_far=True)
    assert f"spent $0.25, so far under hold {hold}" in team.runner.cli("history", team.run).out
    assert [row["seq"] for row in team.runner.cli("report", team.run, "--json").json["timeline"]] == [1]


def test_a_runners_own_exec_gateway_works_over_the_service(service, team, providers):
    script = (
        "import os, sys, urllib.request as u\n"
        "headers = {'x-api-key': os.environ['ANTHROPIC_API_KEY']}\n"
        "u.urlopen(u.Request(os.environ['ANTHROPIC_BASE_URL'] + '/v1/messages', sys.argv[1].encode(), headers)).read()"
    )
    env = os.environ | {"RUNTAB_STORE": service.url, "RUNTAB_TOKEN": team.runner.secret}
    env |= {"MOCK_ANTHROPIC": "dummy", "ANTHROPIC_API_KEY": "dummy", "ANTHROPIC_BASE_URL": providers.url}
    spawn(f"exec {team.run} --gateway -- python -c", script, json.dumps(MESSAGE.body), env=env)
    assert settled(team) == providers.bill > 0
