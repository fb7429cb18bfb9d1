"""Sample histories, made through the public API on a clock that the caller moves."""

import random

from tests.support.commands import write
from tests.support.transcripts import answer, cost_state, session

POLICY = """
rules:
  - rule_id: DEPLOY
    message: a deploy needs a person
    verdict: REQUIRE_APPROVAL
    when: {field: context.tool, equals: deploy}
"""


def every_event_type(ledger, clock, name="night"):
    root = ledger.start(name, spec="128", repo="app", require=["review"], label={"team": "core"}, by="cron", key="go")
    child = ledger.start(f"{name}/api", parent=name)
    plan = write("plan.md", "- [x] one\n- [x] two\n# Criteria\n" + "- [ ] holds\n" * 14)
    transcript = session(answer("a", dollars=9), answer("b", model="mystery", input_tokens=5), cost_state(9.5))
    for step in [
        lambda: root.ship(["app", "api"]),
        lambda: root.plan(file=plan),
        lambda: child.plan(1, repo="api", spec="129"),
        lambda: root.policy_apply(write("policy.yaml", POLICY)),
        lambda: root.check(tool="deploy", count="invocation"),
        lambda: root.approve("DEPLOY", by="ada"),
        lambda: child.release(child.check(estimate_cost=2, hold=True).hold),
        lambda: child.spend("12.50", unit="work", hold=child.check(estimate_cost=9, hold=True, count="step").hold),
        lambda: child.spend(model="claude-haiku-4-5", input_tokens=1_000_000, output_tokens=100, unit="work"),
        lambda: root.read(transcript, unit="plan"),
        lambda: root.spend("0.25", resolves=root.status().cost.unknown[0].seq),
        lambda: root.spend(12, unit="work", key="bill"),
        lambda: root.check(),
        lambda: root.progress(file=plan),
        lambda: child.progress(1, repo="api"),
        lambda: root.check("verify"),
        lambda: root.spend(unknown_cost=True, unit="review"),
        lambda: root.attest("review", "pass"),
        lambda: root.pause(),
        lambda: root.raise_limits(cost=45, reruns=0, reason="reviewed; let it land", by="ada"),
        lambda: root.check("land"),
        lambda: root.close("landed"),
    ]:
        clock.wait(minutes=3, microseconds=250)
        step()
    return root


def long_run(ledger, clock, events, name="long"):
    """It keeps reaching its limit, and is raised each time."""
    chance, run = random.Random(1), ledger.start(name, cost=events // 100, minutes=0)
    seq = run.plan(12, 5).seq
    while seq < events:
        clock.wait(seconds=chance.expovariate(1 / 8))
        unit = chance.choice(["work", "work", "tests", "review"])
        if not run.check(unit=unit):
            clock.wait(minutes=20)
            run.raise_limits(cost=run.status().limits.cost + events // 100, reason="still making progress", by="ada")
        seq = run.spend(f"{chance.expovariate(12):.4f}", unit=unit, model=chance.choice(["opus", "haiku"])).seq
        if seq % (events // 3) < 2:
            flag = run.spend(unknown_cost=True).seq
            clock.wait(minutes=30)
            run.spend(2, resolves=flag)
    return run


def fleet(ledger, clock, runs):
    """By number: 1 of each 10 is out of money, 2 needed the grace, 3 went silent, 4 has an unknown cost."""
    chance = random.Random(2)
    for number in range(runs):
        clock.wait(minutes=3)
        fate, labels = number % 10, {"team": ["core", "web", "data"][number % 3]}
        run = ledger.start(f"spec-{100 + number}", spec=str(100 + number), repo=labels["team"], label=labels)
        tasks = run.plan(chance.randint(1, 12), chance.randint(0, 15)).tasks
        limit = run.status().limits.cost
        run.spend(limit + 1 if fate in (1, 2) else f"{float(limit) * chance.uniform(0.1, 0.9):.2f}", unit="work")
        if fate == 4:
            run.spend(unknown_cost=True, unit="review")
        run.progress(tasks - (fate in (1, 3)))
        if run.check("verify") and fate != 3:
            run.close("landed")
    clock.wait(hours=1)
