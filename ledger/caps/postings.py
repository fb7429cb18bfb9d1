"""What a tree's events add to the caps that cover it."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import UTC, datetime
from decimal import Decimal

from ledger.budget import events as e
from ledger.budget.state import Tree
from ledger.caps.accounts import Accounts, Held, Posting, covering

POSTED = e.CheckDecided, e.SpendRecorded, e.TranscriptRead, e.HoldReleased


def posting_for(record: e.Record[e.Event], tree: Tree) -> Posting:
    """`tree` is as the event left it. A check is posted even if it holds nothing, which fixes what it saw."""
    event, touched = record.data, None
    if type(event) is e.CheckDecided:
        touched = event.hold or event.command.renew
    elif type(event) is e.SpendRecorded or type(event) is e.HoldReleased:
        touched = event.command.hold
    holds = {touched: _held(tree, touched)} if touched else {}
    return Posting(tree.name, record.seq, Spending([record]).by_time(), holds, _unknown_at(tree))


def opening_posting(tree: Tree, spending: "Spending") -> Posting:
    """All of a tree's history at once, for a cap that is set or counted again."""
    holds = {hold: _held(tree, hold) for hold in tree.holds}
    return Posting(tree.name, tree.seq, spending.by_time(), holds, _unknown_at(tree))


def opened(accounts: Accounts, owner: e.Owner, posting: Posting, now: datetime) -> Accounts:
    under = covering(accounts, owner)
    return accounts | {name: accounts[name].posted(value, posting, now) for name, value in under.items()}


class Spending:
    """What events spent that no other tree had counted, by quarter hour: every time zone's day begins on one."""

    def __init__(self, records: Iterable[e.Record[e.Event]] = ()) -> None:
        self._sums: defaultdict[int, Decimal] = defaultdict(Decimal)
        for record in records:
            self.add(record)

    def add(self, record: e.Record[e.Event]) -> None:
        for charge in e.charges_of(record):
            if charge.at and (net := charge.net):
                self._sums[int(charge.at.timestamp()) // 900] += net

    def by_time(self) -> tuple[tuple[datetime, Decimal], ...]:
        return tuple((datetime.fromtimestamp(quarter * 900, UTC), amount) for quarter, amount in self._sums.items())


def _held(tree: Tree, hold_id: str) -> Held | None:
    hold = tree.holds.get(hold_id)
    return Held(hold.amount, hold.expires - tree.skew) if hold else None


def _unknown_at(tree: Tree) -> datetime | None:
    """Expired holds are left out, since a cap sees those for itself."""
    flags = [*tree.unknown_spends, *tree.transcript_flags()]
    if not flags:
        return None
    now = tree.at - tree.skew
    latest = max((flag.extent and flag.extent.last) or now for flag in flags)
    return min(latest, now).astimezone(UTC)
