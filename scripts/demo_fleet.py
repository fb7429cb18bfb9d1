"""A made-up fleet for the demo: three teams, four weeks of runs, and a few that wait for a person now.

It writes to RUNTAB_STORE, and prints an admin's token.
"""

import random
from datetime import UTC, datetime, timedelta
from pathlib import Path

from ledger import Ledger
from ledger.client.client import Client
from ledger.engine.boundary import Caller
from ledger.engine.tokens import token_for, tokens_for
from ledger.rules.access.tokens import CreateToken

PEOPLE = {"ada": "payments", "shop-ci": "payments", "ben": "search", "chen": "search", "eva": "mobile"}
REPOS = {"payments": "shop", "search": "index", "mobile": "app"}
JOBS = ["fix-flaky-tests", "upgrade-deps", "add-retries", "migrate-schema", "speed-up-ci", "remove-old-flags"]
MODELS = ["claude-opus-5-6", "claude-opus-5-6", "claude-sonnet-4-5", "claude-haiku-4-5", "gpt-5"]
REASONS = ["two tasks left, and the tests pass", "nearly there", "the change is larger than planned"]
POLICY = """
rules:
  - rule_id: DEPLOY
    message: a deploy needs a person
    verdict: REQUIRE_APPROVAL
    when: {field: context.tool, equals: deploy}
"""

chance, today = random.Random(1), datetime.now(UTC)
now = today - timedelta(days=28)


def person(name, role, **options):
    """A ledger as the service would see this person's commands, on the demo's clock."""
    client, ledger = Client(clock=lambda: now), Ledger()
    secret = client.ask(CreateToken(name=name, role=role, **options)).token
    client._who = Caller(name, "demo", token_for(tokens_for(client.log, [secret], now), secret))
    ledger._client = client
    return ledger


ledgers = {name: person(name, "runner", label={"team": team}, repo=REPOS[team]) for name, team in PEOPLE.items()}
lead, on_call = person("lee", "admin"), person("dana", "approver")
numbers = iter(range(101, 1000))


def start(user, tasks, **options):
    run = ledgers[user].start(f"{chance.choice(JOBS)}-{next(numbers)}", require=["review"], **options)
    run.plan(tasks, tasks + 3)
    return run


def call(run, unit, model, size=1):
    global now
    now += timedelta(seconds=chance.randrange(60, 240))
    tokens = int(size * chance.randrange(150_000, 600_000))
    run.spend(model=model, input_tokens=tokens, output_tokens=tokens // 12, cache_read_tokens=tokens * 3, unit=unit)


def work(run, tasks, model, size=1):
    for done in range(1, tasks + 1):
        if not run.check():
            more = int(run.status().cost.at_least) + 15
            on_call.run(run.name).raise_limits(cost=more, reason=chance.choice(REASONS))
            run.check()
        call(run, "work", model, size)
        run.progress(done)


def review(run):
    run.check("verify")
    call(run, "review", "claude-sonnet-4-5")
    run.attest("review", "pass")


def use_up(run):
    while run.check():
        call(run, "work", "claude-opus-5-6")


lead.cap_set("company", cost=2500, per="month", reason="this year's budget")
lead.cap_set("teams", cost=400, per="week", each="label:team", reason="a fair share for each team")
lead.cap_set("daily", cost=150, per="day", each="user", reason="a stop for runaways")

for days_ago in range(28, 0, -1):
    now = today - timedelta(days=days_ago)
    for _ in range(chance.randint(2, 5) if now.weekday() < 5 else 1):
        tasks = chance.randint(3, 8)
        run = start(chance.choice(list(PEOPLE)), tasks)
        work(run, tasks, chance.choice(MODELS))
        review(run)
        run.close(chance.choices(["landed", "abandoned"], [9, 1])[0])

now = today - timedelta(hours=3)
reviewed = start("shop-ci", 5)
work(reviewed, 5, "claude-opus-5-6")
review(reviewed)
use_up(reviewed)

stuck = start("ben", 8)
work(stuck, 2, "claude-opus-5-6")
use_up(stuck)

Path("policy.yaml").write_text(POLICY)
deploying = start("chen", 3, policy="policy.yaml")
work(deploying, 3, "gpt-5")
review(deploying)
deploying.check("land", tool="deploy")

# A small cap of its own, which this run uses up.
lead.cap_set("prototypes", cost=8, per="month", repo="prototype", reason="enough to try an idea")
use_up(person("finn", "runner", label={"team": "mobile"}, repo="prototype").start("try-dark-mode"))

now = today - timedelta(minutes=13)
running = start("ada", 6)
work(running, 2, "claude-sonnet-4-5")
call(running, "work", "house-model-1")  # it has no price, so the cost is unknown

print(Client().ask(CreateToken(name="you", role="admin")).token)
