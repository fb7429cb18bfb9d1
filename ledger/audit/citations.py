"""Where a tree says that another has already counted a call, the other's history must show it."""

from array import array
from collections.abc import Collection, Iterator

from ledger.rules.budget.events import Event, Record
from ledger.rules.budget.repeats import Claim, claims_cited, claims_made


class Citations:
    def __init__(self) -> None:
        self._made = array("q")  # only hashes: a ledger may have millions of calls
        self._cited: dict[int, tuple[str, int, str]] = {}

    def take(self, record: Record[Event]) -> None:
        self._made.extend(_digest(*made) for made in claims_made(record.tree, record.data))
        for call, claim in claims_cited(record.data).items():
            self._cited[_digest(call, claim)] = record.tree, record.seq, claim.tree

    def add(self, later: "Citations") -> None:
        self._made += later._made
        self._cited |= later._cited

    def places(self) -> set[tuple[str, int, str]]:
        """Each one's tree and seq, and the tree that it names."""
        return set(self._cited.values())

    def false_ones(self, replayed: Collection[str]) -> Iterator[tuple[str, int, str]]:
        """As in `places`."""
        unproven = dict(self._cited)
        for made in self._made if unproven else ():
            unproven.pop(made, None)
        yield from dict.fromkeys(place for place in unproven.values() if place[2] in replayed)

    def taken_as_stated(self, replayed: Collection[str]) -> int:
        return sum(other not in replayed for _, _, other in self._cited.values())


def _digest(call: str, claim: Claim) -> int:
    # By way of text, because numbers that differ can be chosen to have the same hash.
    return hash((call, claim.tree, str(claim.amount.normalize())))
