"""Calls that a transcript shows while the gateway is still relaying them.

The gateway later adds only the rest of such a call. So the part that a client reports must count just as the gateway's
would: on the day of the hold, and with nothing else standing in for it.
"""

from collections.abc import Iterable
from datetime import datetime

from ledger.rules.budget.call_ids import CallId
from ledger.rules.budget.calls import Call
from ledger.rules.budget.state import CLOCK_TOLERANCE, Hold, Tree


def under_way(tree: Tree, calls: Iterable[Call], now: datetime) -> dict[CallId, datetime]:
    """The calls that an open hold could be for, each with the time of the latest such hold."""
    holds = [hold for hold in tree.holds.live.values() if hold.reserves and not hold.has_expired(now)]
    found = {}
    for call in calls if holds else ():
        if made := [hold.made - tree.skew for hold in holds if _could_be_for(tree, hold, call)]:
            found[call.id] = max(made)
    return found


def shown_to(tree: Tree, hold: Hold, calls: Iterable[Call]) -> frozenset[str]:
    return hold.shown | {call.id for call in calls if _could_be_for(tree, hold, call)}


def _could_be_for(tree: Tree, hold: Hold, call: Call) -> bool:
    if call.id in tree.calls.entries:
        return call.id in hold.shown
    return bool(call.tokens.total) and (call.at is None or call.at >= hold.made - tree.skew - CLOCK_TOLERANCE)
