"""US dollars as `Decimal`, exact to 10⁻⁹ and rounded up beyond that."""

import re
from collections.abc import Iterable
from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal
from types import EllipsisType

ZERO = Decimal(0)
CENT = Decimal("0.01")
NANO = Decimal("1e-9")
MOST = Decimal(10**9)
_NO_CENTS = Decimal("0.00")

# The API computes under this context, so that a host program's own precision cannot round an amount.
EXACT = Context(prec=60, rounding=ROUND_CEILING)

_NUMBER = re.compile(r"(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,4})?|[1-9]\d{0,2}(,\d{3})+(\.\d*)?", re.ASCII)
# What `round_up` gives, below `MOST`. Nearly every amount is spelt so already, and each event has several.
_SPELT = re.compile(r"\d{1,9}\.\d\d(?:\d{0,6}[1-9])?", re.ASCII)


def round_up(amount: Decimal) -> Decimal:
    """The amount in its one spelling: at least two decimals, at most nine, and no other trailing zero."""
    cents = EXACT.quantize(amount, CENT)
    return cents if cents == amount else EXACT.add(EXACT.normalize(EXACT.quantize(amount, NANO)), _NO_CENTS)


def parse_money(value: object) -> Decimal:
    """An amount as people and programs give it: `12.5`, `"12.50"` or `"$1,200"`."""
    if _SPELT.fullmatch(text := str(value)):
        return Decimal(text)
    text = text.strip().removeprefix("$").lstrip()
    if len(text) > 100 or not _NUMBER.fullmatch(text):
        raise ValueError(f"expected dollars, 0 or more, such as 12.50; got {str(value)[:40]!r}")
    amount = Decimal(text.replace(",", ""))
    if amount > MOST:
        raise ValueError(f"an amount is at most ${MOST:,}")
    return round_up(amount)


def format_money(amount: Decimal) -> str:
    """For programs. It loses no digit: a rate may have more than nine decimals, and replay needs them all."""
    if _SPELT.fullmatch(text := str(amount)):
        return text
    return f"{spelt if (spelt := round_up(amount)) == amount else amount:f}"


def at_most_of(at_least: Decimal, margins: Iterable[Decimal | None]) -> Decimal | None:
    """The top of a total's range. A margin is how much more an unknown cost may be, or `None` if nothing bounds it."""
    for margin in margins:
        if margin is None:
            return None
        at_least = EXACT.add(at_least, margin)
    return at_least


def dollars(at_least: Decimal, at_most: Decimal | EllipsisType | None = ..., *, exact: bool = False) -> str:
    """An amount or a range, for people. One that includes an unknown never looks like a plain number.

    An amount is rounded down to the cent and a range outward, but what is under a cent never reads as nothing.
    """
    is_one_amount = at_most is ... or at_most == at_least
    if is_one_amount and not exact and 0 < at_least < CENT:
        return "<$0.01"
    low = _with_sign(at_least if exact else at_least.quantize(CENT, ROUND_FLOOR, EXACT) or at_least)
    if is_one_amount:
        return low
    if not isinstance(at_most, Decimal):
        return f"unknown (at least {low})"
    return f"between {low} and {_with_sign(at_most if exact else EXACT.quantize(at_most, CENT))}"


def _with_sign(amount: Decimal) -> str:
    return f"{'-' if amount < 0 else ''}${round_up(amount.copy_abs()):,f}"
