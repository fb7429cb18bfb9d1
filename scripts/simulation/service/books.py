"""The bill, and what people have allowed. It says what must hold between them and the ledger, and imports no runtab.

Money is in billionths of a dollar. Whatever gives money counts from when it is asked for, and whatever takes money
away from when it is answered.
"""

from collections import Counter
from dataclasses import dataclass, field
from decimal import Decimal
from math import inf
from typing import Any

from scripts.simulation.caps_model import period_at


@dataclass
class Tree:
    name: str
    user: str
    team: str
    limit: int
    bill: int = 0


@dataclass
class Amount:
    """A charge, or an extension of a cap. The ledger dates it at some moment between `earliest` and `latest`."""

    tree: Tree
    amount: int
    earliest: float
    latest: float = inf


@dataclass
class Cap:
    cost: int
    per: str
    timezone: str
    team: str | None
    each_user: bool
    since: float = inf
    extensions: list[Amount] = field(default_factory=list)

    def covers(self, tree: Tree) -> bool:
        return self.team in (None, tree.team)

    def value_of(self, tree: Tree) -> str | None:
        return tree.user if self.each_user else None

    def period(self, at: float) -> range:
        return period_at(self.per, self.timezone, int(at))

    def sums(self, amounts: list[Amount], value: str | None, period: range) -> tuple[int, int]:
        """What surely counts in that allowance and period, and what may."""
        surely = maybe = 0
        for each in amounts:
            may_count = each.latest >= period.start and each.earliest < period.stop
            if may_count and self.covers(each.tree) and self.value_of(each.tree) == value:
                surely += each.amount * (period.start <= each.earliest and each.latest < period.stop)
                maybe += each.amount
        return surely, maybe


class Books:
    def __init__(self) -> None:
        self.trees: list[Tree] = []
        self.caps: dict[str, Cap] = {}
        self.charges: list[Amount] = []
        self.by_run: Counter[str] = Counter()
        self.by_call: Counter[str] = Counter()
        self.stopped: dict[str, float] = {}  # since when each token is revoked, team frozen or tree closed
        self.fullest = {"limit": 0.0, "cap": 0.0}

    def charge(self, run: str, charge: Amount) -> None:
        tree = charge.tree
        self.charges.append(charge)
        self.by_run[run] += charge.amount
        tree.bill += charge.amount
        self._require_under("limit", tree.name, tree.bill, tree.limit)

    def require_allowed(self, charge: Amount, token: str) -> None:
        """Of a model call that has just reached the provider."""
        tree = charge.tree
        for name in token, tree.team, tree.name:
            assert self.stopped.get(name, inf) > charge.earliest, f"a call was made after {name} was stopped"
        for name, cap in self.caps.items() if charge.amount else ():
            period, value = cap.period(charge.latest), cap.value_of(tree)
            if cap.covers(tree) and charge.earliest > max(cap.since, period.start):
                amount = cap.cost + cap.sums(cap.extensions, value, period)[1]
                self._require_under("cap", name, cap.sums(self.charges, value, period)[0], amount)

    def _require_under(self, kind: str, name: str, bill: int, amount: int) -> None:
        assert bill <= amount, f"the bill of ${dollars(bill)} is past the {kind} of {name}, ${dollars(amount)}"
        self.fullest[kind] = max(self.fullest[kind], bill / amount)


def require_within(what: str, cost: dict[str, Any], least: int, most: int) -> None:
    """The bill was between `least` and `most` when the ledger gave that `cost`. It may lack only what is held."""
    said = f"{what}: the ledger has {cost}, and the bill is ${dollars(least)}"
    said += f" to ${dollars(most)}" * (most != least)
    assert nanos(cost["at_least"]) <= most, f"too high for {said}"
    top = cost["at_least"] if cost["known"] else cost["at_most"]
    assert top is not None, f"no upper end, though no hold had a guess, for {said}"
    assert least <= nanos(top) + nanos(cost.get("held", 0)), f"too low for {said}"


def nanos(amount: str | Decimal | int) -> int:
    return int(Decimal(amount).scaleb(9))


def dollars(amount: int) -> str:
    return f"{Decimal(amount).scaleb(-9):f}"
