"""A second opinion on caps, written from their description. It imports nothing of runtab's."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from datetime import datetime
from fractions import Fraction
from functools import lru_cache
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

from scripts.simulation.model import HOLD_SECONDS, Model, require

DAY = 86_400
PERIOD_NAMES = {"hour": "%Y-%m-%d %H", "day": "%Y-%m-%d", "week": "%G-%V", "month": "%Y-%m"}


class Allowance(NamedTuple):
    name: str
    value: str | None
    amount: Fraction
    at_least: Fraction
    held: Fraction
    reserved: Fraction
    resets: int
    begins: int
    known: bool
    at_most: Fraction | float


class Cap:
    def __init__(
        self, name: str, cost: str, per: str, timezone: str, label: dict[str, str], repo: str | None, each: str | None
    ) -> None:
        self.name, self.cost, self.per, self.timezone = name, Fraction(cost), per, timezone
        self.labels, self.repo, self.each = label, repo, each
        self.trees: dict[str | None, list[Model]] = defaultdict(list)
        self.spent: dict[tuple[str | None, range], Fraction] = defaultdict(Fraction)
        self.extended: dict[tuple[str | None, range], Fraction] = defaultdict(Fraction)

    def covers(self, tree: Model) -> bool:
        return self.labels.items() <= tree.labels.items() and self.repo in (None, tree.repo)

    def value_of(self, tree: Model) -> str | None:
        labels = {f"label:{name}": value for name, value in tree.labels.items()}
        return (labels | {"user": tree.user, "repo": tree.repo}).get(self.each or "")

    def period(self, at: int) -> range:
        return period_at(self.per, self.timezone, at)

    def admit(self, tree: Model) -> None:
        if self.covers(tree):
            self.trees[self.value_of(tree)].append(tree)
            for at, amount in tree.charges:
                self.count(tree, at, amount)

    def count(self, tree: Model, at: int, amount: Fraction) -> None:
        self.spent[self.value_of(tree), self.period(at)] += amount

    def allowance(self, value: str | None, now: int) -> Allowance:
        period = self.period(now)
        trees = [tree for tree in self.trees[value] if tree.now + HOLD_SECONDS >= period.start]
        held = sum((tree.held_at(now) for tree in trees if tree.now + HOLD_SECONDS > now), Fraction())
        unknowns = [unknown for tree in trees for unknown in tree.unknowns(now) if unknown.at in period]
        amount, at_least = self.cost + self.extended[value, period], self.spent[value, period]
        reserved, at_most = sum(each.reserved for each in unknowns), sum((each.margin for each in unknowns), at_least)
        figures = amount, at_least, held, Fraction(reserved)
        return Allowance(self.name, value, *figures, period.stop, period.start, not unknowns, at_most)

    def allowances(self, now: int) -> list[Allowance]:
        return [self.allowance(value, now) for value in dict.fromkeys([None, *self.trees])]


class Caps:
    """What the trees of one store share. A command is a method that takes the options of the real one."""

    def __init__(self) -> None:
        self.by_name: dict[str, Cap] = {}
        self.trees: list[Model] = []
        self.calls: set[str] = set()
        self.freezes: list[tuple[str | None, dict[str, str], str | None]] = []  # a run, labels and a user
        self.price = Fraction()  # of a token of the model that the settings price

    def admit(self, tree: Model) -> None:
        self.trees.append(tree)
        for cap in self.by_name.values():
            cap.admit(tree)

    def charge(self, tree: Model, at: int, amount: Fraction, call: str | None = None) -> None:
        """A call belongs to the tree that read it first."""
        if call not in self.calls:
            self.calls |= {call} if call else set()
            tree.charges.append((at, amount))
            for cap in self.covering(tree):
                cap.count(tree, at, amount)

    def covering(self, tree: Model) -> list[Cap]:
        return [cap for _, cap in sorted(self.by_name.items()) if cap.covers(tree)]

    def allowances(self, tree: Model) -> list[Allowance]:
        return [cap.allowance(cap.value_of(tree), tree.now) for cap in self.covering(tree)]

    def is_frozen(self, tree: Model) -> bool:
        return any(
            run in (None, *tree.part_of) and user in (None, tree.user) and label.items() <= labels.items()
            for run, label, user in self.freezes
            for labels in tree.labels_of.values()
        )

    def apply(self, now: int, op: str, reason: str, **options: Any) -> Any:
        return getattr(self, f"_{op}")(now, **options)

    def _cap_set(self, now: int, name: str, **options: Any) -> int:
        """How many trees it covers."""
        cap = self.by_name[name] = Cap(name, **options)
        for tree in self.trees:
            cap.admit(tree)
        return sum(map(len, cap.trees.values()))

    def _cap_extend(self, now: int, name: str, cost: str, value: str | None) -> None:
        require(name in self.by_name)
        cap = self.by_name[name]
        require(cap.each != "user" if value is None else cap.each)
        cap.trees.setdefault(value, [])
        cap.extended[value, cap.period(now)] += Fraction(cost)

    def _cap_remove(self, now: int, name: str) -> None:
        require(self.by_name.pop(name, None))

    def _freeze(self, now: int, run: str | None, label: dict[str, str], user: str | None) -> None:
        require(run is None or any(run in tree.part_of for tree in self.trees))
        if (run, label, user) not in self.freezes:
            self.freezes.append((run, label, user))

    def _unfreeze(self, now: int, run: str | None, label: dict[str, str], user: str | None) -> None:
        require((run, label, user) in self.freezes)
        self.freezes.remove((run, label, user))


def period_at(per: str, timezone: str, at: int) -> range:
    return _period(per, timezone, at - at % 900)  # every zone's hours begin on a quarter of an hour


@lru_cache(maxsize=100_000)
def _period(per: str, timezone: str, at: int) -> range:
    """The seconds at which a wall calendar shows the same period. They are searched for, and not calculated."""

    def name(second: int) -> str:
        return datetime.fromtimestamp(second, ZoneInfo(timezone)).strftime(PERIOD_NAMES[per])

    around = range(at - 32 * DAY, at + 32 * DAY, 900)
    return range(around[bisect_left(around, name(at), key=name)], around[bisect_right(around, name(at), key=name)])
