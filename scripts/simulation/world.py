"""The real store on a fake clock, under processes that crash and retry, with the model beside it."""

import shutil
from collections import Counter
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from fractions import Fraction
from math import inf
from random import Random
from typing import Any

from ledger import Refused
from ledger.audit.replay import replay, stored_histories
from ledger.budget.commands import COMMANDS
from ledger.common.models import validate
from ledger.engine.client import Client
from projections.projector import Projector
from scripts.simulation import runner
from scripts.simulation.model import Model, Refusal

EPOCH = datetime(2026, 12, 1, tzinfo=UTC)
TREES_AT_ONCE = 4


class Crash(BaseException):
    pass


class World:
    def __init__(self, seed: int, store: str) -> None:
        self.chance, self.store, self.now = Random(seed), store, 0
        self.engines = [self._process() for _ in range(3)]
        self.live: list[Model] = []
        self.totals: dict[str, Fraction] = {}
        self.seen: Counter[str] = Counter()
        self.last: runner.Options = {}

    def step(self, number: int) -> None:
        chance = self.chance
        self.now += chance.choice([0, 1, 1, 5, 20, 60, 60, -30, chance.choice([0, 0, 0, 900, 3600])])
        if len(self.live) < TREES_AT_ONCE:
            start = runner.first_command(chance, f"tree{number}")
            self._send({"op": "start", **start}, number)
            self.live.append(tree := Model(self.now, **start))
            self.seen["trees"] += 1
        else:
            tree = chance.choice(self.live)
            if tree.is_attached and chance.random() < 0.1:
                runner.write_transcript(chance, tree)
            self._compare_answers(tree, runner.next_command(chance, tree), number)
        self._compare_status(tree)
        self.totals[tree.root] = tree.at_least
        if chance.random() < (0.1 if tree.state == "closed" else 0.002):
            self.live.remove(tree)
            self.seen["graces"] += bool(tree.ceilings)

    def audit(self) -> None:
        log = self._process().log
        audit = replay(stored_histories(log, log.heads()))
        same("replay's findings", audit.findings, [])
        rows = Projector(log).read(lambda db: db.execute("SELECT tree, at_least_nanos FROM trees").fetchall())
        same("the projected totals", {tree: Fraction(nanos, 10**9) for tree, nanos in rows}, self.totals)
        self.seen["events"] = audit.events

    def _compare_answers(self, tree: Model, command: runner.Options, number: int) -> None:
        receipt = self._send(command, number)
        try:
            expected = tree.apply(self.now, receipt and receipt.seq, **command)
        except Refusal:
            self.seen["refusals"] += 1
            return same("the answer to a command that must be refused", receipt, None)
        same("whether it was accepted", receipt is not None, True)
        if expected:
            same("the decision", (receipt.decision, receipt.rules, receipt.grace), expected)
            self.seen["allowed" if receipt.allowed else "blocked"] += 1

    def _compare_status(self, tree: Model) -> None:
        now, self.now = self.now, tree.now  # the model stands as of its last event
        status = self.chance.choice(self.engines).status(tree.root)
        self.now = now
        cost, used = status.cost, dict(status.used) | {"cost": status.cost.counted}
        same("the state", status.state, tree.state)
        same("the limits", _capped(status.limits), tree.limits)
        same("the ceilings", status.grace and _capped(status.grace.ceilings), tree.ceilings)
        same("what is used", used, tree.used | {"minutes": round(tree.seconds / 60, 4)})
        same("the cost", (cost.known, cost.at_least, cost.held), (tree.known, tree.at_least, tree.held))
        parts = [(part.repo, part.spec, part.tasks, part.done) for part in tree.parts]
        same("the parts", [(part.repo, part.spec, part.tasks, part.done) for part in status.parts], parts)

    def _send(self, options: runner.Options, number: int) -> Any:
        """The answer, or `None` for a refusal. At times the first try dies, before its commit or after."""
        self.last = options
        fields = {key: value for key, value in options.items() if key != "op" and value is not None}
        command = validate(COMMANDS[options["op"]], fields | {"key": str(number)})
        place, first = self.chance.randrange(len(self.engines)), None
        with suppress(Refused):
            if self.chance.random() < 0.02:
                first = self._crash(place, command)
            receipt = self.engines[place].execute(command)
            same("whether it is a repeat", receipt.repeat, first is not None)
            if first is not None:
                same("the retry's answer", receipt, first.model_copy(update={"repeat": True}))
            return receipt
        same("the first answer to a command whose retry was refused", first, None)
        return None

    def _crash(self, place: int, command: Any) -> Any:
        dying, self.engines[place] = self.engines[place], self._process()
        insert = dying.log.insert

        def insert_some_and_die(rows: list[Any]) -> None:
            insert(rows[: self.chance.randint(1, len(rows))])
            raise Crash

        self.seen["crashes"] += 1
        if self.chance.random() < 0.1:
            shutil.rmtree(dying.log.side_folder, ignore_errors=True)
        if self.chance.random() < 0.5:
            dying.log.insert = insert_some_and_die
        try:
            return dying.execute(command)
        except Crash:
            return None
        finally:
            dying.log.database.close()

    def _process(self) -> Client:
        return Client(self.store, clock=lambda: EPOCH + timedelta(seconds=self.now))


def same(what: str, ours: object, expected: object) -> None:
    if ours != expected:
        raise AssertionError(f"{what}: runtab has {ours}, and the model {expected}")


def _capped(limits: Any) -> dict[str, Any]:
    return {name: inf if value is None else Fraction(value) for name, value in limits}
