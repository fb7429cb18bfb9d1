"""Which models and days a session's gaps could belong to, so that they leave the other rows of a report known."""

from collections.abc import Collection

from ledger.metering.unrecorded import time_of
from ledger.rules.budget.calls import Extent, ObservedCall
from ledger.transcripts.parser import Session


def extent_of(session: Session) -> Extent:
    return extent_of_calls(session.calls.values())


def extent_of_calls(calls: Collection[ObservedCall]) -> Extent:
    """What the calls do not show is left open."""
    models = {call.model for call in calls}
    named = () if "unknown" in models else tuple(sorted(models))
    times = [at for call in calls if (at := time_of(call))]
    return Extent(named, min(times), max(times)) if times and len(times) == len(calls) else Extent(named)


def joined(one: Extent, other: Extent) -> Extent:
    """The extent of two parts of a session. What either leaves open stays open."""
    models = tuple(sorted({*one.models, *other.models})) if one.models and other.models else ()
    if one.first and one.last and other.first and other.last:
        return Extent(models, min(one.first, other.first), max(one.last, other.last))
    return Extent(models)
