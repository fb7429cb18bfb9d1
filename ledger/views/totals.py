"""Costs that may include unknowns, and their sums."""

from collections.abc import Collection
from dataclasses import dataclass
from decimal import Decimal
from math import ceil
from typing import NamedTuple

from ledger.common.money import ZERO, at_most_of


class Unknown(NamedTuple):
    """One unknown cost, told from others by the first two fields. `margin` is the most that it can add."""

    of: str
    number: int
    margin: Decimal | None


UNREAD = Unknown("", 0, None)  # what a history that cannot be read adds


@dataclass(frozen=True)
class Total:
    """A cost that may include unknowns. It is a type of its own so that no format can show it as a plain number.

    An unknown may be in several rows, and counts once in their sum.
    """

    at_least: Decimal = ZERO
    unknowns: frozenset[Unknown] = frozenset()

    @property
    def known(self) -> bool:
        return not self.unknowns

    @property
    def at_most(self) -> Decimal | None:
        return at_most_of(self.at_least, (unknown.margin for unknown in self.unknowns))

    def __add__(self, other: "Total") -> "Total":
        return Total(self.at_least + other.at_least, self.unknowns | other.unknowns)


def total_between(at_least: Decimal, at_most: Decimal | None, of: str) -> Total:
    """For a cost of which only the ends are at hand. `of` tells its unknown from others."""
    margin = None if at_most is None else at_most - at_least
    return Total(at_least, frozenset([] if margin == 0 else [Unknown(of, 0, margin)]))


def summed(costs: Collection[Total]) -> Total:
    unknowns = frozenset(unknown for cost in costs for unknown in cost.unknowns)
    return Total(sum((cost.at_least for cost in costs), ZERO), unknowns)


def unknown_if(unread: object) -> Total:
    return Total(unknowns=frozenset([UNREAD] if unread else []))


@dataclass(frozen=True)
class Share:
    """How much of a limit is used: from `percent` to `at_most`."""

    percent: int
    known: bool
    at_most: int | None


def share(used: Total, limit: Decimal | int | None) -> Share | None:
    if not limit:
        return None
    percent, most = int(used.at_least * 100 / limit), used.at_most
    if most is None:
        return Share(percent, False, None)
    return Share(percent, used.known, percent if most == used.at_least else ceil(most * 100 / limit))


def part_of(part: Total, rest: Total) -> Share | None:
    """Its share of the two together. `None` if that could be anything."""
    low, high, most_else = part.at_least, part.at_most, rest.at_most
    percent = int(low * 100 / (low + most_else)) if low and most_else is not None else 0
    if part.known and rest.known:
        return Share(percent, True, percent) if low or most_else else None
    most = 100 if high is None else ceil(high * 100 / (high + rest.at_least)) if high else 0
    return None if (percent, most) == (0, 100) else Share(percent, False, most)
