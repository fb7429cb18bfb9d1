"""A member's key at the gateway of a real service: sessions, jobs and customers."""

import json
import os
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path

import pytest

from ledger.providers.callers import project_in
from tests.support import transcripts
from tests.support.commands import runtab, spawn
from tests.support.docs import block
from tests.support.gateway import gateway_before, messages
from tests.support.needs import program
from tests.support.team import admin_of

SONNET = "claude-sonnet-4-6"
MESSAGE = messages(cap=2000, model=SONNET)  # about three cents


@pytest.fixture
def store(request):
    return request.getfixturevalue(f"{getattr(request, 'param', 'sqlite')}_store")


@pytest.fixture
def admin(store, providers):
    with gateway_before(providers, store, budget_max={"cost": 40}) as running:
        yield admin_of(running)


@pytest.fixture
def ana(admin):
    return admin.make("member", "ana", label={"team": "payments"})


def call(bearer, asked=MESSAGE, session=None, **ours):
    headers = {f"x-runtab-{name}": value for name, value in ours.items()}
    return bearer.service.call(
        bearer.secret, asked, headers | ({"x-claude-code-session-id": session} if session else {})
    )


def refusal(answer):
    return answer.status, answer.json["error"]["message"]


def runs(bearer):
    return sorted(bearer.http("GET", "/v2/log/streams", prefix="tree:").json.keys() - {" access", " caps"})


def settled(bearer, run):
    for _ in range(1200):
        if not (status := bearer.do("status", run=run))["holds"]:
            return status
        time.sleep(0.05)
    pytest.fail(f"a hold still stands: {status}")


def cost(bearer, run):
    return Decimal(settled(bearer, run)["cost"]["at_least"])


def labels(bearer, run):
    return bearer.events(run)[0]["data"]["command"]["label"]


def daily_cap(admin, name, **options):
    """Its day is far from its end."""
    zone = f"Etc/GMT{datetime.now(UTC).hour - 12:+}"
    admin.do("cap_set", name=name, per="day", timezone=zone, reason="a test", **options)


def laptop(bearer):
    return os.environ | {"RUNTAB_STORE": bearer.service.url, "RUNTAB_TOKEN": bearer.secret}


def test_each_session_is_a_run_of_its_user_and_other_calls_share_the_days(admin, ana, providers):
    phone = admin.make("member", "ana-phone", user="ana", label={"team": "payments"})
    assert ana.service.request("/anthropic/v1/models", ana.secret).status == 200 and runs(ana) == []
    for bearer, session in (ana, "s1"), (phone, "s1"), (ana, "s2"), (ana, None):
        assert call(bearer, session=session, labels="project=web, team=other").status == 200
    day, *sessions = runs(phone)
    assert sessions == ["s1", "s2"] and day.startswith("ana-web-20")
    assert cost(ana, "s1") == 2 * cost(ana, "s2") == 2 * cost(ana, day) == providers.bill / 2
    status = ana.do("status", run="s1")
    assert [status["limits"][name] for name in ("cost", "minutes", "invocations")] == ["40.00", None, None]
    assert labels(ana, "s1") == {"team": "payments", "project": "web"}
    assert [(cap["name"], cap["value"], cap["amount"]) for cap in status["caps"]] == [("member-daily", "ana", "40.00")]
    assert not any(name.lower().startswith("x-runtab") for sent in providers.requests for name in sent.headers)


def test_a_session_goes_on_in_a_new_run_if_its_own_is_closed_or_the_name_is_anothers(admin, ana, providers):
    bob = admin.make("member", "bob")
    assert call(ana, session="s").status == call(bob, session="s").status == 200
    settled(ana, "s")
    ana.do("close", run="s")
    assert call(ana, session="s").status == call(ana, session="s").status == 200
    assert (runs(ana), runs(bob)) == (["s", "s.3"], ["s.2"])
    assert cost(ana, "s.3") == 2 * cost(ana, "s") == 2 * cost(bob, "s.2")


@pytest.mark.parametrize("store", ["sqlite", "postgres"], indirect=True)
def test_racing_first_calls_start_one_job_that_no_other_member_reaches(admin, ana, providers):
    bob = admin.make("member", "bob")
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda bearer: call(bearer, run="job", cost="5").status, [ana, bob] * 4))
    assert answers in ([200, 403] * 4, [403, 200] * 4)
    assert len(providers.calls) == 4 and cost(admin, "job") == providers.bill
    assert admin.do("status", run="job")["limits"]["cost"] == "5.00"


def test_headers_that_cannot_be_honoured_are_refused_before_any_call(admin, providers):
    app = admin.make("member", "app", may_label=["customer"])
    first = {"run": "job", "cost": "2", "labels": "customer=Müller%2C Inc".encode()}
    assert call(app, **first).status == call(app, run="job").status == 200
    assert labels(app, "job") == {"customer": "Müller, Inc"}
    admin.do("raise", run="job", cost=3, reason="more")
    assert call(app, **first).status == 200
    for headers, status, words in [
        ({"run": "new"}, 403, "must have the label customer=VALUE"),
        ({}, 403, "must have the label customer=VALUE"),
        ({"run": "new", "cost": "41", "labels": "customer=a"}, 403, "cost up to 40"),
        ({"run": "new", "cost": "0", "labels": "customer=a"}, 400, "must be more than 0"),
        ({"run": "new", "cost": "lots", "labels": "customer=a"}, 400, "x-runtab-cost"),
        ({"cost": "1", "labels": "customer=a"}, 400, "that x-runtab-run names"),
        ({"run": "", "labels": "customer=a"}, 400, "x-runtab-run"),
        ({"run": "new", "labels": "customer"}, 400, "NAME=VALUE"),
        ({"run": "new", "labels": "customer="}, 400, "x-runtab-labels"),
        ({"run": "new", "labels": "customer=a,customer=b"}, 400, "each name once"),
        ({"run": "job", "labels": "customer=b"}, 400, "was not started with customer=b"),
        ({"run": "job", "cost": "1"}, 400, "was started with a limit of $2.00"),
    ]:
        got, message = refusal(call(app, **headers))
        assert got == status and words in message, (headers, message)
    assert refusal(call(app.make("agent", run="job"), cost="1"))[0] == 400
    app.do("close", run="job")
    assert refusal(call(app, run="job"))[0] == 402
    assert len(providers.calls) == 3 and runs(app) == ["job"]


def test_a_member_cannot_end_the_hold_of_its_own_call(ana, providers):
    twist = providers.next_call(stall_after=2)
    with ThreadPoolExecutor(1) as pool:
        answer = pool.submit(call, ana, messages(model=SONNET, stream=True), run="job")
        assert twist.stalled.wait(60)
        (hold,) = (each["hold"] for each in ana.do("status", run="job")["holds"])
        for bearer in ana, ana.make("agent", "gateway", run="job"):
            assert bearer.send("release", run="job", hold=hold).status == 403
            assert bearer.send("spend", run="job", hold=hold, cost=0).status == 403
        twist.resume.set()
        assert answer.result(60).status == 200
    assert cost(ana, "job") == providers.bill


def test_reprice_goes_by_what_the_gateway_saw_and_not_by_a_members_word_on_the_same_call(admin, ana, providers):
    assert call(ana, run="job").status == 200
    settled(ana, "job")
    seen = ana.events("job")[-1]["data"]["command"]
    same = {name: value for name, value in seen.items() if name.endswith(("_tokens", "call_id"))}
    ana.do("spend", run="job", model="claude-haiku-4-5", **same)
    settings = Path(".runtab/settings.yaml")
    settings.write_text(json.dumps(json.loads(settings.read_text()) | {"discounts": {"anthropic": 50}}))
    for model, share in ("claude-haiku-4-5", 1), (SONNET, Decimal("0.5")):
        admin.do("reprice", model=model, reason="a discount")
        assert cost(ana, "job") == providers.bill * share


def test_a_session_leaves_a_run_that_bears_a_new_label_but_is_not_under_its_cap(admin, providers):
    bob = admin.make("member", "bob")
    bob.do("start", run="s", label={"team": "payments"})
    daily_cap(admin, "payments", cost=5, label={"team": "payments"})
    admin.do("token_label", user="bob", label={"team": "payments"})
    assert call(bob, session="s").status == 200
    assert cost(bob, "s.2") == Decimal(admin.do("cap_list", name="payments")["caps"][0]["at_least"]) == providers.bill


def test_200_jobs_of_20_customers_on_one_key_stay_within_their_limits_and_caps(admin, providers, store):
    """Each job calls until it is refused. Small customers' jobs meet their limits, and large ones' meet the cap."""
    app, cap = admin.make("member", "app", may_label=["customer"]), Decimal("0.6")
    daily_cap(admin, "customers", cost=str(cap), each="label:customer")
    jobs = {f"job-{n}": (f"c{n % 20}", Decimal("0.04" if n % 2 else "0.1")) for n in range(200)}

    def work(job):
        customer, limit = jobs[job]
        headers = {"x-runtab-run": job, "x-runtab-cost": str(limit), "x-runtab-labels": f"customer={customer}"}
        return refusal(app.service.call_until_refused(app.secret, messages(job, 2000, model=SONNET), headers))

    with ThreadPoolExecutor(16) as pool:
        ends = dict(zip(jobs, pool.map(work, jobs), strict=True))
    by_job, by_customer = Counter(), Counter()
    for billed in providers.calls:
        by_job[job := billed.json["messages"][0]["content"]] += billed.cost
        by_customer[jobs[job][0]] += billed.cost
    for job, (_, limit) in jobs.items():
        assert ends[job][0] == 402 and cost(app, job) == by_job[job] <= limit
        assert limit == Decimal("0.1") or (by_job[job] > Decimal("0.03") and "cap " not in ends[job][1])
    assert len(by_customer) == 20 and max(by_customer.values()) <= cap
    assert all(by_customer[f"c{n}"] > cap - Decimal("0.03") for n in range(0, 20, 2))
    listed = admin.do("cap_list", name="customers")["caps"]
    assert {each["value"]: Decimal(each["at_least"]) for each in listed} == by_customer
    runtab("replay --store", store)


def test_the_guides_recipe(admin, providers):
    def shell(containing):
        script = block("docs/guide/jobs.md", containing)
        return subprocess.check_output(["sh", "-ec", script], env=laptop(admin), text=True)

    key = shell("token create").split()[0]
    env = os.environ | {"ANTHROPIC_BASE_URL": f"{admin.service.url}/anthropic", "ANTHROPIC_API_KEY": key}
    program = [sys.executable, "-c", block("docs/guide/jobs.md", "import anthropic")]
    assert subprocess.check_output(program, env=env, text=True) == "finished\n"
    assert cost(admin, "ticket-4711") == providers.bill
    assert "acme" in shell("cap extend").partition("cap customers")[0]
    admin.do("spend", run="ticket-4711", cost="0.50")
    assert subprocess.check_output(program, env=env, text=True).startswith("A colleague")


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("CWD: /home/ana/café\nDate: today", "café"),
        ("Primary working directory: C:\\new\\shop\n - Is a git repository", "shop"),
        ("<cwd>/srv/web</cwd>", "web"),
        ("CWD: /", None),
        ("hello", None),
    ],
)
def test_a_project_is_the_folder_that_the_agent_names(text, name):
    assert project_in(json.dumps({"text": text}).encode()) == name


def test_a_resumed_session_goes_on_under_the_hook_and_counts_nothing_twice(admin, ana):
    daily_cap(admin, "people", cost=30, each="user")
    now = datetime.now(UTC).isoformat()
    path = transcripts.session(transcripts.answer("msg_1", dollars=16, at=now))

    def hook(name):
        event = {"hook_event_name": name, "session_id": "s", "transcript_path": str(path)}
        return json.loads(spawn("hook", stdin=json.dumps(event), env=laptop(ana)).out or "{}")

    assert "continue" not in hook("PreToolUse")
    ana.do("close", run="s")
    assert "decision" not in hook("UserPromptSubmit")
    transcripts.grow(transcripts.answer("msg_2", dollars=2, at=now))
    hook("Stop")
    assert call(ana, session="s").status == 200
    assert runs(ana) == ["s", "s.2"] and cost(ana, "s") == 16
    (cap,) = settled(ana, "s.2")["caps"]
    assert 18 < Decimal(cap["at_least"]) < Decimal("18.1")


@pytest.mark.parametrize("has_hook", [True, False])
def test_a_session_of_claude_code_is_one_run_that_pays_for_each_call_once(ana, providers, project, has_hook):
    providers.turns = 3
    env = laptop(ana) | {"ANTHROPIC_BASE_URL": f"{ana.service.url}/anthropic", "ANTHROPIC_API_KEY": ana.secret}
    env |= {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}
    if has_hook:
        spawn("hook install --scope project", env=env)
    command = [program("claude"), "-p", "go", "--allowedTools", "Bash(echo *)", "--output-format", "json"]
    ran = subprocess.run(command, env=env, stdin=subprocess.DEVNULL, capture_output=True, timeout=240, check=True)
    session = json.loads(ran.stdout)["session_id"]
    assert runs(ana) == [session]
    status = settled(ana, session)
    assert len(providers.calls) >= 3 and cost(ana, session) == providers.bill
    assert status["used"]["steps"] == 2 * has_hook
    assert labels(ana, session) == {"team": "payments", "project": project.name}


def test_a_session_that_the_hook_halted_at_the_default_bound_goes_on_after_a_grant(admin, ana):
    if f"{(now := datetime.now(UTC)):%H:%M}" >= "23:55":
        pytest.skip("the default bound is about to reset")
    path = transcripts.session()

    def hook(name):
        event = {"hook_event_name": name, "session_id": "s", "transcript_path": str(path)}
        return json.loads(spawn("hook", stdin=json.dumps(event), env=laptop(ana)).out or "{}")

    hook("UserPromptSubmit")
    limit = int(Decimal(ana.do("status", run="s")["limits"]["cost"]))
    transcripts.grow(transcripts.answer("msg_1", dollars=limit, at=now.isoformat()))
    said = hook("PreToolUse")["systemMessage"]
    assert "runtab cap ask" in said and "/clear" not in said
    admin.do("cap_grant", ask=ana.do("cap_ask", reason="a migration")["seq"])
    assert "decision" not in hook("UserPromptSubmit") and "continue" not in hook("PreToolUse")


def test_what_a_restore_lost_of_a_members_counts_under_their_caps(admin, ana):
    store = admin.service.store
    ana.do("start", run="first")
    assert runtab("lost --cost 1 --user ana --reason restored --json --store", store).json["caps"] == ["member-daily"]
    daily_cap(admin, "team", cost=30, label={"team": "payments"})
    assert runtab("lost --cost 1 --user ana --reason restored --json --store", store).json["caps"] == ["team"]
    runtab("replay --store", store)


def test_exec_runs_under_a_members_key_and_its_daily_cap(ana):
    spawn("exec night --cost 3 --free -- true", env=laptop(ana))
    status = ana.do("status", run="night")
    assert status["limits"]["cost"] == "3.00" and [cap["name"] for cap in status["caps"]] == ["member-daily"]
