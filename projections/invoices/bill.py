"""How several exports make one bill."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import date
from decimal import Decimal
from typing import NamedTuple

from ledger.common.errors import InvalidInput
from ledger.common.money import ZERO, dollars
from ledger.providers.bills import DAY, BillLine, Export


class Bill(NamedTuple):
    provider: str
    days: frozenset[date]
    lines: Sequence[BillLine]
    notes: Sequence[str]


def bills_of(exports: Sequence[Export]) -> list[Bill]:
    """One for each provider."""
    providers = sorted({export.provider for export in exports})
    return [_bill(name, [export for export in exports if export.provider == name]) for name in providers]


def _bill(provider: str, exports: Sequence[Export]) -> Bill:
    days = frozenset(day for export in exports for day in export.days)
    versions: defaultdict[date, defaultdict[int, list[BillLine]]] = defaultdict(lambda: defaultdict(list))
    for number, export in enumerate(exports):
        if export.has_more and (following := max(export.days) + DAY) not in days:
            raise InvalidInput(
                f"{export.source}: a page is missing: it says has_more, and no file covers {following}; "
                "fetch its next_page, and name all the pages"
            )
        for line in export.lines:
            versions[line.day][number].append(line)
    if not versions:
        raise InvalidInput(f"{exports[0].source}: there is no money in it: none of its days has an amount")
    lines, notes = [], []
    for day, found in sorted(versions.items()):
        kept, said = _once(day, [(exports[number].source, part) for number, part in found.items()])
        lines += kept
        notes += said
    return Bill(provider, days, lines, notes)


def _once(day: date, versions: list[tuple[str, list[BillLine]]]) -> tuple[list[BillLine], list[str]]:
    """Exports of other accounts add up. Otherwise the fullest counts, since one made during the day has only part."""
    (first, kept), *others = sorted(versions, key=lambda one: (_by_model(one[1]), _sum(one[1])), reverse=True)
    notes = []
    for source, lines in others:
        ours, theirs = ({line.account for line in part} for part in (kept, lines))
        if "" not in ours | theirs and ours.isdisjoint(theirs):
            kept = kept + lines
        elif not _includes(kept, lines):
            raise InvalidInput(f"{first} and {source} disagree about {day}; export that day again, in one file")
        elif not _includes(lines, kept):
            less, more = dollars(_sum(lines), exact=True), dollars(_sum(kept), exact=True)
            notes.append(f"{source} has only {less} for {day}, so it was taken for a part of the {more} in {first}.")
    return kept, notes


def _includes(whole: list[BillLine], part: list[BillLine]) -> bool:
    by_model = _by_model(whole) and _by_model(part)
    room: defaultdict[str | None, Decimal] = defaultdict(Decimal)
    for sign, lines in ((1, whole), (-1, part)):
        for line in lines:
            room[line.item if by_model and line.model else None] += sign * line.amount + line.rounding
    return min(room.values()) >= 0


def _by_model(lines: Iterable[BillLine]) -> bool:
    return all(line.model or line.fee for line in lines)


def _sum(lines: Iterable[BillLine]) -> Decimal:
    return sum((line.amount for line in lines), ZERO)
