"""Every total that each allowance has had. A check that is not posted must have seen one of them."""

from array import array
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable
from datetime import date
from decimal import Decimal

from ledger.rules.budget.events import Event
from ledger.rules.caps import events as e
from ledger.rules.caps.accounts import SHARED, Accounts, Allowance

_WIDTH = 8  # bytes of a digest


class _Totals:
    """Those of one allowance in one period, each from a seq of the caps' history on. A ledger may have millions."""

    def __init__(self) -> None:
        self.seqs, self.digests = array("q", [0]), bytearray(_digest(Allowance()))


class PastTotals:
    def __init__(self) -> None:
        self._totals: defaultdict[tuple[str, str, date], _Totals] = defaultdict(_Totals)

    def take(self, seq: int, event: Event, before: Accounts, after: Accounts) -> None:
        for name, value in _touched(event):
            old, new = before[name].periods if name in before else {}, after[name].periods if name in after else {}
            for period in old.keys() | new.keys():
                was, now = old.get(period, {}), new.get(period, {})
                # A period that is no longer kept is lost for every value.
                for each in was.keys() | now.keys() if value is None or period not in new else [value]:
                    if was.get(each) is not now.get(each):
                        totals = self._totals[name, each, period]
                        totals.seqs.append(seq)
                        totals.digests += _digest(now.get(each, Allowance()))

    def had(self, name: str, value: str, period: date, seen: Allowance, first: int, last: int) -> bool:
        """Whether it stood so after any of the caps' events from `first` to `last`."""
        totals = self._totals.get((name, value, period)) or _Totals()
        start, end = bisect_right(totals.seqs, first) - 1, bisect_right(totals.seqs, last)
        return totals.digests.find(_digest(seen), start * _WIDTH, end * _WIDTH) >= 0


def _touched(event: Event) -> Iterable[tuple[str, str | None]]:
    """The allowances that it may change. `None` is all of a cap's."""
    match event:
        case e.CapPosted():
            return (event.under | event.waived).items()
        case e.CapExtended(command=command):
            return [(command.name, command.value or SHARED)]
        case e.CapRemoved(command=command):
            return [(command.name, None)]
        case e.OpeningEvent():
            return [(name, None) for name in event.opening]
    return ()


def _digest(allowance: Allowance) -> bytes:
    # By way of text, because numbers that differ can be chosen to have the same hash.
    figures = map(Decimal.normalize, (allowance.at_least, allowance.extended))
    return hash(" ".join(map(str, figures))).to_bytes(_WIDTH, signed=True)
