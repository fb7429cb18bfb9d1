"""Naming a gap, so that it is the same gap only for as long as the same things are missing."""

from collections.abc import Iterable, Sequence
from hashlib import sha256

from ledger.rules.budget.gaps import Gap

MOST_GAPS = 50


def gap_in(file: str, kind: str, problem: str, of: Iterable[object] = ()) -> Gap:
    """`of` is all that the gap stands for, such as the ids of calls. With one more, a resolved gap is raised again."""
    name, text = (each.encode(errors="replace").decode() for each in (file, problem))
    return Gap(kind, f"{name} {_digest(of)}", f"{name}: {text}")


def file_of(gap: Gap) -> str:
    """The name that `gap_in` was given."""
    return gap.subject.rpartition(" ")[0]


def shortened(gaps: Sequence[Gap]) -> tuple[Gap, ...]:
    """As many as an event should hold."""
    if not (rest := gaps[MOST_GAPS:]) or [gap.kind for gap in rest] == ["more"]:
        return tuple(gaps)
    more = Gap("more", _digest((gap.kind, gap.subject) for gap in rest), f"and {len(rest)} more gaps")
    return *gaps[:MOST_GAPS], more


def _digest(things: Iterable[object]) -> str:
    return sha256(ascii(sorted(map(str, things))).encode()).hexdigest()[:16]
