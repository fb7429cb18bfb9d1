"""Any sequence of commands keeps the ledger's invariants, and every way of reading it agrees."""

import tempfile
from contextlib import suppress
from decimal import Decimal
from pathlib import Path
from unittest.mock import patch

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

from ledger import Ledger, Refused
from ledger.audit.replay import replay, stored_histories
from ledger.rules.budget.limits import LIMITS, is_higher
from ledger.store import repository
from projections.projector import Projector, digest, load_tree
from tests.support.clock import Clock
from tests.support.stored import stored_log, stored_tree
from tests.support.transcripts import answer, cost_state, grow, session

money = st.sampled_from(["0", "0.000000001", "0.4", "3", "14.6"])
runs = st.sampled_from(["r", "r", "a", "b"])
part = st.fixed_dictionaries({}, optional={"repo": st.sampled_from("xy"), "spec": st.sampled_from("12")})
small = st.integers(0, 3)


class Machine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder, self.clock = Path(tempfile.mkdtemp(dir=".")).absolute(), Clock()
        self.store = self.folder / "ledger.db"
        with patch("ledger.engine.local.Repository", self.keep_repository):
            self.ledger = Ledger(self.store, clock=self.clock)
        self.transcript = session(answer("first", dollars=1), path=self.folder / "s.jsonl")
        self.ledger.start("r", require=["review"], steps=5)
        self.before = self.trees.tree_of("r")

    def keep_repository(self, log):
        self.trees = repository.Repository(log)  # what the writer remembers is the thing under test
        return self.trees

    def send(self, run, method, *words, **options):
        with suppress(Refused):
            getattr(self.ledger.run(run), method)(*words, **options)

    @rule(name=runs, parent=runs, part=part)
    def start(self, name, parent, part):
        with suppress(Refused):
            self.ledger.start(name, parent=parent, **part)

    @rule(run=runs, repo=st.sampled_from("xy"))
    def ship(self, run, repo):
        self.send(run, "ship", [repo])

    @rule(run=runs, tasks=st.sampled_from([0, 0, 1, 9]), criteria=small, done=small, part=part)
    def plan(self, run, tasks, criteria, done, part):
        self.send(run, "plan", tasks, criteria, **part)
        self.send(run, "progress", done, **part)

    @rule(run=runs, cost=st.none() | money, steps=small, key=st.none() | st.sampled_from("kl"))
    def spend(self, run, cost, steps, key):
        self.send(run, "spend", cost, unknown_cost=cost is None, steps=steps, key=key)

    @rule(run=runs, stage=st.sampled_from(["work", "verify", "verify", "land"]), estimate=st.none() | money)
    def check(self, run, stage, estimate):
        self.send(run, "check", stage, estimate_cost=estimate, hold=estimate is not None, count="step")

    @rule(cost=st.none() | money)
    def settle(self, cost):
        for hold in self.ledger.run("r").status().holds[:1]:
            self.send("r", "spend", cost, hold=hold.hold) if cost else self.send("r", "release", hold.hold)

    @rule(cost=money)
    def resolve(self, cost):
        for flag in self.ledger.run("r").status().cost.unknown[:1]:
            self.send("r", "spend", cost, resolves=flag.seq)

    @rule(limit=st.sampled_from(LIMITS), to=st.integers(0, 200))
    def raise_limit(self, limit, to):
        self.send("r", "raise_limits", reason="why not", **{limit: to})

    @rule(run=runs, call=small, dollars=small, change=st.sampled_from(["grow", "shrink", "cut", "unpriced", "total"]))
    def read(self, run, call, dollars, change):
        line = answer(str(call), dollars=dollars, model="x" if change == "unpriced" else "claude-haiku-4-5")
        line = {"cut": "{cut", "total": cost_state(dollars * 3)}.get(change, line)
        (session if change == "shrink" else grow)(line, path=self.transcript)
        self.send(run, "read", self.transcript)

    @rule(minutes=st.sampled_from([-5, 1, 20, 200]), then=st.sampled_from(["status"] * 5 + ["pause"] * 3 + ["close"]))
    def wait(self, minutes, then):
        self.clock.wait(minutes=minutes)
        self.send("r", then)

    @invariant()
    def nothing_falls_and_the_grace_never_changes(self):
        before, now = self.before, self.trees.tree_of("r")
        assert not any(map(is_higher, before.limits, now.limits))
        assert now.at_least >= now.counted >= before.counted and now.at_least >= before.at_least
        assert now.at >= before.at and now.running_time(now.at) >= before.running_time(before.at)
        assert before.grace in (None, now.grace)
        self.before = now

    @invariant()
    def a_new_process_and_the_projections_see_the_live_state(self):
        live = self.trees.tree_of("r")
        assert stored_tree("r", self.store) == live
        assert Projector(stored_log(self.store)).read(lambda db: load_tree(db, "r")) == live

    def teardown(self):
        log, live = stored_log(self.store), self.trees.tree_of("r")
        assert [line.record.type for line in log.lines("r")].count("grace.granted") <= 1
        assert self.trees.until("r", lambda _: True) == live
        assert not replay(stored_histories(log, {"r": None})).findings
        projector = Projector(log)
        assert projector.read(digest) == projector.read(digest, afresh=True) == projector.read(digest, afresh=True)
        (nanos,) = projector.read(lambda db: db.execute("SELECT total(at_least_nanos) FROM spends").fetchone())
        assert Decimal(nanos).scaleb(-9) == live.at_least
        self.ledger.close()


def test_live_state_snapshots_replay_and_projections_agree(monkeypatch):
    monkeypatch.setattr(repository, "SNAPSHOT_AFTER_BYTES", 1000)
    run_state_machine_as_test(Machine, settings=settings(max_examples=50, stateful_step_count=40))
    assert list(Path().glob("*/ledger.db-cache/snapshots/*"))
