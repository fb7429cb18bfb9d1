"""Hold ids, and the memory of released holds.

A released hold may still be billed, however much later. A bit for each keeps that memory small in a long history.
"""

from ledger.budget.state import Tree
from ledger.common.errors import Refused


def hold_id(seq: int) -> str:
    return f"h{seq}"


def require_unsettled(tree: Tree, hold: str) -> None:
    if hold not in tree.holds and not int.from_bytes(tree.released) >> _seq(hold) & 1:
        raise Refused(f"{tree.name!r} has no hold {hold!r}, or it is already settled; `spend` needs no hold")


def released_after(tree: Tree, hold: str, *, released: bool) -> bytes:
    bits, bit = int.from_bytes(tree.released), 1 << _seq(hold)
    bits = bits | bit if released else bits & ~bit
    return bits.to_bytes((bits.bit_length() + 7) // 8)


def _seq(hold: str) -> int:
    """0, which no event has, for anything that is not a hold's id."""
    digits = hold[1:]
    return int(digits) if digits.isdecimal() and hold_id(int(digits)) == hold else 0
