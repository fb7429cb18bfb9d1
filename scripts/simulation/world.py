"""Sends each command to runtab and to the model, and compares what they say."""

from collections import Counter
from datetime import UTC, datetime
from fractions import Fraction
from math import inf
from pathlib import Path
from random import Random
from typing import Any

from ledger.audit.replay import replay, stored_histories
from ledger.rules.budget.commands import Reprice
from projections.projector import Projector
from scripts.simulation import admin, runner
from scripts.simulation.caps_model import DAY, Allowance, Caps
from scripts.simulation.model import Model, Refusal
from scripts.simulation.processes import USERS, Processes, same

# Each is shortly before a month or a year ends, or before the clocks change in some of the caps' zones.
FIRST_DAYS = [(2026, 12, 30), (2027, 3, 27), (2027, 3, 13), (2027, 9, 4), (2027, 10, 30), (2028, 2, 27)]
THEIR_ZONES = ["UTC", "Europe/Paris", "America/Havana", "America/Santiago", "Europe/Paris", "UTC"]
TREES_AT_ONCE = 4
ZERO = Fraction()


class World:
    def __init__(self, seed: int, store: str) -> None:
        self.chance, self.now = Random(seed), int(datetime(*FIRST_DAYS[seed % len(FIRST_DAYS)], tzinfo=UTC).timestamp())
        self.processes = Processes(self.chance, store, self.now, self._count_crash)
        self.latest = self.now
        self.live: list[Model] = []
        self.caps = Caps()
        self.seen: Counter[str] = Counter()
        self.odd_days: set[tuple[int, int]] = set()
        self.last: runner.Options = {}
        self._set_price()
        self._change_cap(USERS[0], admin.first_cap(THEIR_ZONES[seed % len(FIRST_DAYS)]), -1)

    def step(self, number: int) -> None:
        chance, user = self.chance, self.chance.choice(USERS)
        self._let_time_pass()
        if len(self.live) < TREES_AT_ONCE:
            tree = self._start(user, number)
        elif chance.random() < 3 / (1000 + number):  # it reads every tree, so it grows rarer
            return self._reprice(user)
        elif admin.freeze_is_due(chance, self.caps):
            return self._change_freeze(user, admin.next_freeze(chance, self.caps, chance.choice(self.live)), number)
        elif admin.is_due(chance, tree := chance.choice(self.live)):
            return self._change_cap(user, admin.next_command(chance, self.caps, tree, number), number)
        else:
            if tree.is_attached and chance.random() < 0.1:
                runner.write_transcript(chance, tree)
            self._compare_answers(user, tree, runner.next_command(chance, tree), number)
        self._compare_status(tree)
        if chance.random() < 0.02:
            self._compare_list()
        if chance.random() < (0.1 if tree.state == "closed" else 0.002):
            self.live.remove(tree)
            self.seen["graces"] += bool(tree.ceilings)

    def audit(self) -> None:
        log = self.processes.start("auditor").log
        audit = replay(stored_histories(log, log.heads()))
        same("replay's findings", audit.findings, [])
        same("the figures that replay took as stated", audit.stated, 0)
        rows = Projector(log).read(lambda db: db.execute("SELECT tree, at_least_nanos FROM trees").fetchall())
        totals = {tree.root: tree.at_least for tree in self.caps.trees}
        same("the projected totals", {tree: Fraction(nanos, 10**9) for tree, nanos in rows}, totals)
        self.seen["events"], self.seen["days not of 24 hours"] = audit.events, len(self.odd_days)
        self.seen["calls read again"] = sum(tree.calls_read for tree in self.caps.trees) - len(self.caps.calls)

    def _let_time_pass(self) -> None:
        """At times it goes back. When a period is about to end, it often stops at the very edge."""
        chance = self.chance
        step = chance.choice([0, 1, 1, 5, 20, 60, 60, -30, chance.choice([0, 0, 0, 900, 3600])])
        for cap in self.caps.by_name.values():
            left = cap.period(self.now).stop - self.now
            if 1 < left < step and chance.random() < 0.7:
                step = left - chance.choice([0, 1, 1])
        self.now = self.processes.now = self.now + step
        self.latest = max(self.latest, self.now)

    def _start(self, user: str, number: int) -> Model:
        start = runner.first_command(self.chance, number)
        self._send(user, {"op": "start", **start}, number)
        tree = Model(self.caps, self.now, user, **start)
        if self.live and self.chance.random() < 0.5:
            runner.resume_session(max(self.live, key=lambda other: len(other.calls)), tree)
        self.live.append(tree)
        self.seen["trees"] += 1
        return tree

    def _set_price(self) -> None:
        price = self.chance.choice([1, 2, 5, 10])
        self.caps.price = Fraction(price, 10**6)
        (folder := Path(".runtab")).mkdir(exist_ok=True)
        (folder / "settings.yaml").write_text(f"prices: {{{runner.OUR_MODEL}: {{input: {price}, output: 1}}}}")

    def _reprice(self, user: str) -> None:
        self._set_price()
        self.last = {"op": "reprice"}
        made: Any = self.processes.clients[user].ask(Reprice(model=runner.OUR_MODEL, reason="a new price"))
        due = [tree for tree in self.caps.trees if tree.mispriced]
        same("what was repriced", {run.run: run.calls for run in made.runs}, {t.root: len(t.mispriced) for t in due})
        for tree in due:
            self.seen["calls repriced"] += len(tree.mispriced)
            tree.apply(self.now, None, "reprice")
        for tree in due:
            self._compare_status(tree)
        self._compare_list()

    def _change_cap(self, user: str, command: runner.Options, number: int) -> None:
        receipt = self._send(user, command, number)
        try:
            runs = self.caps.apply(self.now, **command)
        except Refusal:
            return self._compare_refusal(receipt)
        same("whether it was accepted", receipt is not None, True)
        same("how many runs it covers", receipt.runs, runs)
        self.seen["cap changes"] += 1
        self._compare_list()

    def _change_freeze(self, user: str, command: runner.Options, number: int) -> None:
        receipt = self._send(user, command, number)
        try:
            self.caps.apply(self.now, **command)
        except Refusal:
            return self._compare_refusal(receipt)
        same("whether it was accepted", receipt is not None, True)
        in_force = [(freeze.run, freeze.labels, freeze.user) for freeze in receipt.freezes]
        same("the freezes", sorted(in_force, key=repr), sorted(self.caps.freezes, key=repr))
        self.seen[f"{command['op']}s"] += 1

    def _compare_answers(self, user: str, tree: Model, command: runner.Options, number: int) -> None:
        receipt = self._send(user, command, number)
        try:
            expected = tree.apply(self.now, receipt and receipt.seq, **command)
        except Refusal:
            return self._compare_refusal(receipt)
        same("whether it was accepted", receipt is not None, True)
        self.seen["corrections"] += command["op"] == "correct"
        if expected:
            if tree.state != "closed":
                same("the balances", [_balance(cap) for cap in receipt.caps], [cap[:7] for cap in tree.balances_seen])
            same("the decision", (receipt.decision, receipt.rules, receipt.grace), expected)
            self.seen["allowed" if receipt.allowed else "blocked"] += 1
            self.seen.update(f"by {rule}" for rule in receipt.rules if rule.startswith(("CAP", "FRZ")))

    def _compare_refusal(self, receipt: Any) -> None:
        same("the answer to a command that must be refused", receipt, None)
        self.seen["refusals"] += 1

    def _compare_status(self, tree: Model) -> None:
        self.processes.now = tree.now  # the model stands as of its last event
        status = self.processes.any().status(tree.root)
        self.processes.now = self.now
        cost, used = status.cost, dict(status.used) | {"cost": status.cost.counted}
        same("the state", status.state, tree.state)
        same("whether it is frozen", status.freeze is not None, self.caps.is_frozen(tree))
        same("the limits", _capped(status.limits), tree.limits)
        same("the ceilings", status.grace and _capped(status.grace.ceilings), tree.ceilings)
        same("what is used", used, tree.used | {"minutes": round(tree.seconds / 60, 4)})
        same("the cost", (cost.known, cost.at_least, cost.held), (tree.known, tree.at_least, tree.held))
        same("its range", (_most(cost.at_most), cost.reserved), (tree.at_most, tree.reserved))
        self.seen["ranges"] += tree.at_least < tree.at_most < inf
        self.seen["with money reserved"] += tree.reserved > 0
        parts = [(part.repo, part.spec, part.tasks, part.done) for part in tree.parts]
        same("the parts", [(part.repo, part.spec, part.tasks, part.done) for part in status.parts], parts)
        if tree.now >= self.now:  # after a refusal, that event may be long past
            allowances = self.caps.allowances(tree)
            self._compare_allowances("its caps", [_allowance(cap) for cap in status.caps], allowances)
            days = [(cap.begins, cap.resets) for cap in allowances if cap.resets - cap.begins < 2 * DAY]
            self.odd_days.update(day for day in days if day[1] - day[0] != DAY)

    def _compare_list(self) -> None:
        """An allowance that nothing has touched need not be listed, but every cap must be."""
        listed = [_allowance(cap) for cap in self.processes.any().caps().caps]
        same("the caps listed", {row.name for row in listed}, self.caps.by_name.keys())
        expected = [self.caps.by_name[row.name].allowance(row.value, self.now) for row in listed]
        self._compare_allowances("the list", listed, expected)
        for cap in self.caps.by_name.values():
            left_out = [row for row in cap.allowances(self.now) if row not in expected]
            untouched = [_sure(row._replace(amount=cap.cost, at_least=ZERO, held=ZERO)) for row in left_out]
            self._compare_allowances("what is not listed", untouched, left_out)

    def _compare_allowances(self, what: str, *sides: list[Allowance]) -> None:
        """A clock that goes back into a period that has ended must find its sums, but need not find its doubts."""
        same(what, *([_sure(row) if row.resets <= self.latest else row for row in rows] for rows in sides))

    def _send(self, user: str, options: runner.Options, number: int) -> Any:
        self.last = options
        return self.processes.send(user, options, key=str(number))

    def _count_crash(self, op: str) -> None:
        self.seen["crashes"] += 1
        self.seen["crashes of cap commands"] += op.startswith("cap_")


def _capped(limits: Any) -> dict[str, Any]:
    return {name: _most(value) for name, value in limits}


def _most(amount: Any) -> Fraction | float:
    return inf if amount is None else Fraction(amount)


def _sure(row: Allowance) -> Allowance:
    return row._replace(known=True, at_most=row.at_least, reserved=ZERO)


def _balance(cap: Any) -> tuple[Any, ...]:
    figures = map(Fraction, (cap.amount, cap.at_least, cap.held, cap.reserved))
    return cap.name, cap.value, *figures, int(cap.resets.timestamp())


def _allowance(cap: Any) -> Allowance:
    return Allowance._make((*_balance(cap), int(cap.from_.timestamp()), cap.known, _most(cap.at_most)))
