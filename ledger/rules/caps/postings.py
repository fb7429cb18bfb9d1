"""What a tree's events add to the caps that cover it."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import UTC, datetime
from decimal import Decimal

from ledger.common.calendar import comparable
from ledger.common.money import ZERO
from ledger.rules.budget import events as e
from ledger.rules.budget.calls import Charge
from ledger.rules.budget.state import Flag, Tree
from ledger.rules.caps.accounts import Held, Posting

_POSTED = e.CheckDecided, e.SpendRecorded, e.TranscriptRead, e.CostCorrected, e.HoldReleased


def is_posted(event: e.Event) -> bool:
    """Whether it is of a kind that can concern a cap."""
    return type(event) in _POSTED or (type(event) is e.RunClosed and bool(event.expired))


def only_looks(event: e.Event, posting: Posting) -> bool:
    """A check that changes no cap, and that what others hold cannot stop. Any other is posted, to fix what it saw."""
    is_plain = type(event) is e.CheckDecided and event.command.known_estimate is None
    return is_plain and not (posting.holds or posting.unknown_at)


def posting_for(record: e.Record[e.Event], before: Tree, tree: Tree) -> Posting:
    """`tree` is as the event left it."""
    holds = {hold: _held(tree, hold) for hold in _touched(record.data) if hold}
    if before.unknown_spends is not tree.unknown_spends or before.transcripts is not tree.transcripts:
        old, new = _ranges(before), _ranges(tree)
        holds |= {key: new.get(key) for key in old | new if old.get(key) != new.get(key)}
    return Posting(tree.name, record.seq, NetSpend([record]).by_time(), holds, _unknown_at(tree))


def opening_posting(tree: Tree, spending: "NetSpend") -> Posting:
    """All of a tree's history at once, for a cap that is set or counted again."""
    holds = {hold: _held(tree, hold) for hold in tree.holds} | _ranges(tree)
    return Posting(tree.name, tree.seq, spending.by_time(), holds, _unknown_at(tree))


class NetSpend:
    """What events spent that no other tree had counted, by quarter hour: every time zone's day begins on one.

    `named` has the charges from `named_since` on that another tree could have too, each with its recording's time.
    """

    def __init__(self, records: Iterable[e.Record[e.Event]] = (), named_since: datetime | None = None) -> None:
        self.named: list[tuple[datetime, Charge]] = []
        self._named_since = named_since
        self._sums: defaultdict[int, Decimal] = defaultdict(Decimal)
        for record in records:
            self.add(record)

    def add(self, record: e.Record[e.Event]) -> None:
        for charge in e.charges_of(record):
            if charge.at and (net := charge.net):
                self._sums[int(charge.at.timestamp()) // 900] += net
                if charge.call and self._named_since and charge.at >= self._named_since:
                    self.named.append((record.when, charge))

    def by_time(self) -> tuple[tuple[datetime, Decimal], ...]:
        return tuple((datetime.fromtimestamp(quarter * 900, UTC), amount) for quarter, amount in self._sums.items())


def _touched(event: e.Event) -> tuple[str | None, ...]:
    if type(event) is e.CheckDecided:
        return (event.hold or event.command.renew,)
    if type(event) is e.SpendRecorded or type(event) is e.HoldReleased:
        return (event.command.hold,)
    return event.expired if type(event) is e.RunClosed else ()


def _held(tree: Tree, hold_id: str) -> Held | None:
    if (hold := tree.holds.get(hold_id)) is None:
        return None
    made = hold.made - tree.skew if hold.reserves else None
    return Held(hold.amount, hold.expires - tree.skew, made, hold.bounded, hold.reserves)


def _ranges(tree: Tree) -> dict[str, Held]:
    """The unknown costs that are bounded or reserved, each as a hold that has expired."""
    flags = {f"u{flag.seq}": flag for flag in tree.unknown_spends}
    for transcript in map(tree.transcripts.__getitem__, tree.incomplete):
        flags |= {f"t{transcript.attached_at}.{n}": flag for n, flag in enumerate(transcript.flags())}
    return {
        key: Held(flag.reserved or flag.margin or ZERO, None, _time_of(flag, tree), bounded, bool(flag.reserved))
        for key, flag in flags.items()
        if (bounded := flag.margin is not None) or flag.reserved
    }


def _unknown_at(tree: Tree) -> datetime | None:
    """Expired holds are left out, since a cap sees those for itself."""
    flags = [*tree.unknown_spends, *tree.transcript_flags()]
    return max([_time_of(flag, tree) for flag in flags if flag.margin is None], default=None)


def _time_of(flag: Flag, tree: Tree) -> datetime:
    now = tree.at - tree.skew
    return min(comparable((flag.extent and flag.extent.last) or now), now).astimezone(UTC)
