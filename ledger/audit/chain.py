"""One history's hashes and order, whatever its events mean."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from msgspec import Struct

from ledger.common.errors import Damaged, TooNew
from ledger.rules.budget.events import Event, Record
from ledger.store.lines import NO_HASH, Line, stated_hash, unseal
from ledger.views.interventions import Intervention, intervention

MOST_FINDINGS_A_TREE = 100
_PAGE_BYTES = 256 * 1024


class Finding(NamedTuple):
    run: str
    seq: int
    problem: str


class ChainHead(NamedTuple):
    """A tree's history up to an event."""

    seq: int
    hash: str


class RawEvent(Struct, frozen=True, gc=False):
    """An event's bytes, and from a store, the columns beside them."""

    text: bytes
    seq: int | None = None
    type: str | None = None


class Chain(ABC):
    def __init__(self, name: str, mark: ChainHead | None) -> None:
        self.name, self.mark, self.seq, self.hash = name, mark, 0, NO_HASH
        self.findings: list[Finding] = []
        self.interventions: list[Intervention] = []
        self.whole = True  # once an event is lost, later decisions cannot be checked; later hashes still can
        self._keys: set[int] = set()

    @abstractmethod
    def apply(self, record: Record[Event], text: bytes) -> None:
        """Check the event against those before it."""

    def find(self, seq: int, problem: str) -> None:
        if len(self.findings) < MOST_FINDINGS_A_TREE:
            self.findings.append(Finding(self.name, seq, problem))

    def follow(self, history: Iterable[RawEvent]) -> Iterator[int]:
        """Takes a page at a time, and yields how many events it had.

        Parsing them all before deciding any keeps each step's code in the processor's caches, and saves an eighth.
        """
        for page in _pages(history):
            for stored, line in zip(page, list(map(_unsealed, page)), strict=True):
                self._take(stored, line)
            yield len(page)

    def _take(self, stored: RawEvent, line: Line | str) -> None:
        if isinstance(line, str):
            self.seq, self.hash = stored.seq or self.seq + 1, stated_hash(stored.text)
            return self._lose(line)
        record, digest, _ = line
        before, prev = self.seq, self.hash
        self.seq, self.hash = record.seq, digest
        if record.seq != before + 1:
            self._lose(f"it comes after seq {before}: events were removed, inserted or reordered")
        elif record.prev != prev:
            self._lose("it does not name the hash of the event before it")
        elif record.tree != self.name or (stored.type and (stored.seq, stored.type) != (record.seq, record.type)):
            self._lose("it is stored under another tree, seq or type than its own")
        elif self.whole:
            try:
                self.apply(record, stored.text)
                if made := intervention(record):
                    self.interventions.append(made)
            except Exception as error:  # a forged event can fail in any way, and the audit must go on
                self._lose(f"it cannot be applied: {error}")
        if self.mark and self.mark.seq == record.seq and self.mark.hash != digest:
            self.find(record.seq, "it differs from the checkpoint: history up to here was rewritten")

    def finish(self) -> None:
        if self.mark and self.seq < self.mark.seq:
            self.find(self.seq + 1, f"the checkpoint has {self.mark.seq} events, but the history ends at {self.seq}")

    def use_key(self, record: Record[Event], key: str | None) -> None:
        if key:
            if (digest := hash((record.run, key))) in self._keys:
                self.find(record.seq, f"its key {key!r} was already used")
            self._keys.add(digest)

    def _lose(self, problem: str) -> None:
        self.find(self.seq, problem)
        self.whole = False


def _pages(history: Iterable[RawEvent]) -> Iterator[list[RawEvent]]:
    page, size = [], 0
    for stored in history:
        page.append(stored)
        if (size := size + len(stored.text)) >= _PAGE_BYTES:
            yield page
            page, size = [], 0
    yield page


def _unsealed(stored: RawEvent) -> Line | str:
    """Or else what is wrong with it."""
    try:
        return unseal(stored.text)
    except (Damaged, TooNew) as error:
        return str(error)
