"""The caps' history is replayed first. Each tree's replay must then fit its postings, openings and freezes."""

from array import array
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from typing import NamedTuple, cast

from ledger.audit.chain import Chain, ChainHead
from ledger.audit.past_totals import PastTotals
from ledger.rules.budget.balances import Balances
from ledger.rules.budget.events import CheckDecided, Event, Record
from ledger.rules.budget.freeze import Freeze, Freezes
from ledger.rules.budget.state import Tree
from ledger.rules.budget.versions import VERSIONS
from ledger.rules.caps import events as e
from ledger.rules.caps.accounts import SHARED, Accounts, Allowance, balances_of, covering
from ledger.rules.caps.asks import Asker, command_of, decide_answer, decide_ask
from ledger.rules.caps.commands import DeclineAsk, GrantAsk
from ledger.rules.caps.decide import CapInputs, Recount, carried, counts, decide, posted
from ledger.rules.caps.evolve import evolve
from ledger.rules.caps.freezes import decide_freeze, evolve_freezes, freeze_over
from ledger.rules.caps.openings import LOOKS_BACK, Opening, opening_of
from ledger.rules.caps.postings import NetSpend, is_posted

_WRONG_BALANCES = "the caps' balances that it records are not those that the spends give"


class _Counting:
    """It changed the caps or the freezes, or counted again. An opening is decided again after the trees' replay."""

    def __init__(
        self, record: Record[Event], event: e.OpeningEvent, before: Accounts, after: Accounts, freezes: Freezes
    ) -> None:
        self.seq, self.at, self.event, self.in_force = record.seq, record.at, event, after
        self.freezes = freezes
        self.unposted = event.unposted if isinstance(event, e.CapsRecounted) else {}
        self._command = event.command if isinstance(event, e.CapEvent) else Recount(self.unposted)
        self._before, self._rules = before, VERSIONS[record.rules_version]
        self._counts, self._openings = counts(before, self._command), list[Opening]()
        self.unseen = set(event.heads)

    def add(self, name: str, opening: Opening) -> None:
        self.unseen.discard(name)
        if self._counts(opening.owner) and not isinstance(self.event, e.FreezeEvent):
            self._openings.append(opening)

    @property
    def adds_up(self) -> bool:
        if isinstance(self.event, e.FreezeEvent):  # it opens nothing
            return True
        count = CapInputs(self.event.heads, self._openings)
        with suppress(Exception):  # a forged posting can fail in any way
            return decide(self._before, self._command, self.at, count, self._rules) == self.event
        return False


class _Stated(NamedTuple):
    """Hashes of a posting and of the balances before it: a ledger may have millions."""

    seq: int
    caps_seq: int
    posting: int
    balances: int


class CapsReplay(Chain):
    def __init__(self, mark: ChainHead | None = None) -> None:
        super().__init__(e.CAPS, mark)
        self.countings: list[_Counting] = []
        self.stated: defaultdict[str, array[int]] = defaultdict(lambda: array("q"))
        self.totals = PastTotals()
        self._accounts: Accounts = {}
        self._freezes: Freezes = ()

    def apply(self, record: Record[Event], text: bytes) -> None:
        event, before, at = record.data, self._accounts, record.at
        carry = carried(before, self._freezes, record.seq, at)
        if (type(event) is e.CapsCarried) != (carry is not None):
            self.find(record.seq, f"balances are carried forward at every {e.CARRY_EVERY}th event, and only there")
        if type(event) is e.CapPosted:
            # Only a check records balances, and it spends nothing.
            seen = () if event.posting.spent else balances_of(before, event.under, at)
            digests = _digest(event, at), _balances_digest(seen)
            self.stated[event.posting.tree].extend((event.posting.seq, record.seq, *digests))
        elif type(event) is e.CapsCarried and carry and event != carry:
            self.find(
                record.seq,
                "the balances that it carries forward are not the sum of the postings"
                if event.freezes == carry.freezes
                else "the freezes that it carries forward are not those in force",
            )
        elif isinstance(event, e.FreezeEvent):
            if event != decide_freeze(self._freezes, event.command, at, record.writer, event.heads):
                self.find(record.seq, f"it is not what the rules make of that {event.command.op}")
            self.use_key(record, event.command.key)
        elif command := command_of(event):
            if isinstance(event, e.CapAsked):
                asker = Asker(event.owner, record.seq, record.inside_agent)
                again: Event = decide_ask(before, event.command, at, asker)
            else:
                again = decide_answer(before, cast(GrantAsk | DeclineAsk, command), at)
            if again != event:
                self.find(record.seq, "it is not what the rules make of that ask")
            self.use_key(record, command.key)
        elif isinstance(event, e.CapEvent):
            decide(before, event.command, at, CapInputs())  # raises if the rules refuse it
            self.use_key(record, event.command.key)
        self._accounts, self._freezes = evolve(before, event, at), evolve_freezes(self._freezes, event)
        self.totals.take(record.seq, event, before, self._accounts)
        if isinstance(event, e.OpeningEvent):
            earlier = self.countings[-1].event.heads if self.countings else {}
            if any(event.heads.get(tree, 0) < seq for tree, seq in earlier.items()):
                self.find(record.seq, "it has a tree at an earlier seq than a count before it")
            self.countings.append(_Counting(record, event, before, self._accounts, self._freezes))

    def add_tree(self, name: str, openings: dict[int, Opening]) -> None:
        self.stated.pop(name, None)
        for number, opening in openings.items():
            self.countings[number].add(name, opening)

    def conclude(self) -> None:
        """Once every tree has been replayed."""
        for tree in self.stated if self.whole else ():
            self.find(self.seq, f"it has postings of {tree!r}, but that tree is missing")
        for count in self.countings if self.whole else ():
            if count.unseen:
                self.find(count.seq, f"it counts events of {min(count.unseen)!r} that are missing or damaged")
            elif not count.adds_up:
                self.find(count.seq, "its opening balance is not what the trees had spent and held")


class TreePostings:
    """Follows one tree's replay. Each method yields the problems that it finds."""

    def __init__(self, caps: CapsReplay, name: str) -> None:
        self._name, self._countings = name, list(caps.countings) if caps.whole else []
        self._stated = map(_Stated._make, zip(*[iter(caps.stated.get(name, ()))] * len(_Stated._fields), strict=True))
        self._due = next(self._stated, None) if caps.whole else None
        self._totals, self._caps_last = caps.totals, caps.seq
        self._caps_seen = 0  # the last of the caps' events that the tree is known to have followed
        self._in_force: Accounts = {}
        self._freezes: Freezes = ()
        self._tree: Tree | None = None
        self._spending = NetSpend(named_since=min((count.at - LOOKS_BACK for count in self._countings), default=None))
        self._in_all = len(self._countings)
        self.openings: dict[int, Opening] = {}  # by the number of the count
        self.taken_as_stated = 0

    def take(self, record: Record[Event], tree: Tree) -> Iterator[str]:
        countings, seq, before, self._tree = self._countings, record.seq, self._tree, tree
        while countings and countings[0].event.heads.get(self._name, 0) < seq:
            passed = countings.pop(0)
            self._in_force, self._freezes = passed.in_force, passed.freezes
            self._caps_seen = max(self._caps_seen, passed.seq)
        imported = bool(countings) and countings[0].unposted.get(self._name, seq) < seq
        if before and type(record.data) is CheckDecided and (self._freezes or record.data.freeze):
            yield from self._compare_freeze(record.data, None if imported else freeze_over(self._freezes, before))
        if not (countings or self._in_force):  # no cap to compare with, now or later
            self.taken_as_stated += len(_balances_seen(record.data) or ())
            return
        if before and is_posted(record.data):
            if imported or not (under := covering(self._in_force, tree.owner)):
                self.taken_as_stated += len(_balances_seen(record.data) or ())
            elif expected := posted(self._in_force, record, before, tree):
                yield from self._compare(record, expected)
            elif not self._could_have_seen(_balances_seen(record.data) or (), under, record.when):
                yield _WRONG_BALANCES
        if countings:
            self._spending.add(record)
        for number, count in enumerate(countings, self._in_all - len(countings)):
            if count.event.heads.get(self._name) != seq:
                break
            earlier = self.openings.get(number - 1)  # most trees stand still from one count to the next
            self.openings[number] = (
                earlier if earlier and earlier.posting.seq == seq else opening_of(tree, self._spending)
            )

    def finish(self) -> Iterator[str]:
        if self._due:
            yield f"the caps have a posting for seq {self._due.seq}, which this history does not give"

    def _compare_freeze(self, check: CheckDecided, expected: Freeze | None) -> Iterator[str]:
        """The tree's own replay shows that a check which saw a freeze was blocked."""
        if expected is None:  # the tree may have been frozen in another ledger
            self.taken_as_stated += check.freeze is not None
        elif check.freeze != expected:
            yield f"it was made while {expected.scope} was frozen, but does not record that freeze"

    def _compare(self, record: Record[Event], expected: e.CapPosted) -> Iterator[str]:
        balances = _balances_seen(record.data)
        if self._due is None or self._due.seq != record.seq:
            yield f"it is under cap {min(expected.under)!r}, but was left out of it"
            return
        stated, self._due = self._due, next(self._stated, None)
        self._caps_seen = stated.caps_seq
        if stated.posting != _digest(expected, record.when):
            yield "what was posted to its caps is not what it spent or held"
        if balances is not None and stated.balances != _balances_digest(balances):
            yield _WRONG_BALANCES

    def _could_have_seen(self, balances: Balances, under: dict[str, str], at: datetime) -> bool:
        """A check that is not posted came between its tree's postings. What was held did not bear on it."""
        if [(balance.name, balance.value or SHARED) for balance in balances] != sorted(under.items()):
            return False
        last = self._due.caps_seq - 1 if self._due else self._caps_last
        for balance in balances:
            cap = self._in_force[balance.name].cap
            period, seen = cap.period_of(at), Allowance(balance.at_least, balance.amount - cap.cost)
            had = self._totals.had(balance.name, under[balance.name], period, seen, self._caps_seen, last)
            if not had or balance.resets != cap.bounds(period)[1]:
                return False
        return True


def _balances_seen(event: Event) -> Balances | None:
    return (event.inputs or ()) if type(event) is CheckDecided else None


def _digest(event: e.CapPosted, at: datetime) -> int:
    posting, under = event.posting, (sorted(event.under.items()), sorted(event.waived.items()))
    # By way of text, because numbers that differ can be chosen to have the same hash.
    spent = [(time.timestamp(), amount.normalize()) for time, amount in posting.spent]
    holds = [
        (name, h and (h.amount.normalize(), *(t and t.timestamp() for t in (h.expires, h.made)), h.bounded, h.reserves))
        for name, h in posting.holds.items()
    ]
    unknown_at = posting.unknown_at and posting.unknown_at.timestamp()
    return hash(repr((spent, holds, unknown_at, under, at.timestamp())))


def _balances_digest(balances: Balances) -> int:
    figures = [
        (b.name, b.value, b.resets.timestamp(), *map(Decimal.normalize, (b.amount, b.at_least, b.held, b.reserved)))
        for b in balances
    ]
    return hash(repr(figures))
