"""Hold ids, and the memory of released holds.

A released hold may still be billed, however much later. A bit for each keeps that memory small in a long history.
"""

from ledger.common.errors import Refused
from ledger.rules.budget.state import Tree


def hold_id(seq: int, era: str = "") -> str:
    """After a restore, seqs come round again. The `era` keeps the new holds apart from those that were lost."""
    return f"h{seq}-{era}" if era else f"h{seq}"


def era_in(hold: str) -> str:
    return hold.partition("-")[2]


def require_unsettled(tree: Tree, hold: str) -> None:
    if hold not in tree.holds and not int.from_bytes(tree.released) >> seq_of(hold) & 1:
        raise Refused(f"{tree.name!r} has no hold {hold!r}, or it is already settled; `spend` needs no hold")


def released_after(tree: Tree, hold: str, *, released: bool) -> bytes:
    bits, bit = int.from_bytes(tree.released), 1 << seq_of(hold)
    bits = bits | bit if released else bits & ~bit
    return bits.to_bytes((bits.bit_length() + 7) // 8)


def seq_of(hold: str) -> int:
    """0, which no event has, for anything that is not a hold's id."""
    digits = hold.partition("-")[0][1:]
    return int(digits) if digits.isdecimal() and hold_id(int(digits), era_in(hold)) == hold else 0
