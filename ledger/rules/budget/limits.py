"""The six limits, and the arithmetic that moves them: the formula, the sum of the parts, the grace."""

from collections.abc import Iterable, Mapping
from datetime import timedelta
from decimal import Decimal
from math import ceil
from typing import Annotated, Any, Literal, NamedTuple

from ledger.common.models import KEYED, Model
from ledger.common.money import round_up

Limit = Literal["cost", "minutes", "invocations", "reruns", "steps", "tokens"]
LIMITS: tuple[Limit, ...] = ("cost", "minutes", "invocations", "reruns", "steps", "tokens")
Amount = Decimal | int
MINUTE = timedelta(minutes=1)


class Limits(NamedTuple):
    """A value for each limit, in the order in which they are checked. `None` is uncapped."""

    cost: Decimal | None = None
    minutes: int | None = None
    invocations: int | None = None
    reruns: int | None = None
    steps: int | None = None
    tokens: int | None = None

    def named(self) -> dict[Limit, Amount | None]:
        return dict(zip(LIMITS, self, strict=True))

    def replacing(self, values: Mapping[Limit, Any]) -> "Limits":
        """These limits with some replaced. A value of 0 is uncapped."""
        return Limits._make((values[name] or None) if name in values else old for name, old in self.named().items())


class Growth(NamedTuple):
    """What a plan earns of one limit."""

    base: Decimal
    per_task: Decimal
    per_criterion: Decimal


FLOORS = Limits(cost=Decimal(15), minutes=180, invocations=60, reruns=6)
FORMULA: dict[Limit, Growth] = {
    "cost": Growth(Decimal(10), Decimal("1.5"), Decimal("0.5")),
    "minutes": Growth(Decimal(60), Decimal(15), Decimal(5)),
    "invocations": Growth(Decimal(20), Decimal(5), Decimal(1)),
}
GRACE_SHARE = Decimal("0.2")
LEAST_GRACE: dict[Limit, int] = {"cost": 3, "minutes": 30, "invocations": 10}


class BudgetSettings(Model):
    """How a tree's parts set its limits. Fixed at the root's start."""

    floors: Annotated[Limits, KEYED]
    most: Annotated[Limits, KEYED]
    formula: dict[Limit, Annotated[Growth, KEYED]]
    chosen: tuple[Limit, ...] = ()  # the limits whose `most` a person gave

    def with_most_cost(self, cost: Decimal, *, within_own: bool) -> "BudgetSettings":
        most = self.most.replacing({"cost": cost})
        chosen = tuple(dict.fromkeys(("cost", *self.chosen)))
        return self.model_copy(update={"most": lower(most, self.most) if within_own else most, "chosen": chosen})

    def for_first_use(self) -> "BudgetSettings":
        """Nobody sized such a run, and it may sit idle: it has the most money, and all the time that it likes."""
        untimed: dict[Limit, Amount] = {"minutes": 0, "invocations": 0}
        floors = self.floors.replacing(untimed)._replace(cost=self.most.cost)
        return self.model_copy(update={"floors": floors, "most": self.most.replacing(untimed)})

    def planned(self, part: Limits, tasks: int, criteria: int) -> Limits:
        """A part's limits after a plan: raised to the formula, never lowered."""
        had = part.named()
        earned = {
            name: _in_unit(name, base + per_task * tasks + per_criterion * criteria)
            for name, (base, per_task, per_criterion) in self.formula.items()
        }
        return part.replacing({name: new for name, new in earned.items() if is_higher(new, had[name])})

    def total(self, parts: Iterable[Limits]) -> Limits:
        """The sum of the parts, held to `budget_max`."""
        sums = (None if None in column else sum(column) for column in zip(*parts, strict=True))
        return Limits._make(most if is_higher(sum_, most) else sum_ for sum_, most in zip(sums, self.most, strict=True))


def is_higher(new: Amount | None, old: Amount | None) -> bool:
    """Uncapped is highest."""
    return old is not None and (new is None or new > old)


def higher(one: Limits, other: Limits) -> Limits:
    return Limits._make(a if is_higher(a, b) else b for a, b in zip(one, other, strict=True))


def lower(one: Limits, other: Limits) -> Limits:
    return Limits._make(b if is_higher(a, b) else a for a, b in zip(one, other, strict=True))


def grace_ceilings(limits: Limits) -> Limits:
    return Limits._make(
        None if limit is None else _in_unit(name, limit + max(limit * GRACE_SHARE, Decimal(LEAST_GRACE.get(name, 0))))
        for name, limit in limits.named().items()
    )


def _in_unit(name: Limit, amount: Decimal) -> Amount:
    return round_up(amount) if name == "cost" else ceil(amount)
