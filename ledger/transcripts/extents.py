"""Which models and days a session's gaps could belong to, so that they leave the other rows of a report known."""

from datetime import UTC, datetime

from ledger.budget.calls import ObservedCall
from ledger.budget.events import Extent
from ledger.transcripts.parser import Session


def extent_of(session: Session) -> Extent:
    """What the calls do not show is left open."""
    calls = session.calls.values()
    models = {call.model for call in calls}
    named = () if "unknown" in models else tuple(sorted(models))
    try:
        return Extent(named, min(map(_time, calls)), max(map(_time, calls)))
    except (ValueError, OverflowError):
        return Extent(named)


def _time(call: ObservedCall) -> datetime:
    at = datetime.fromisoformat(call.at)
    return at.astimezone(UTC) if at.tzinfo else at.replace(tzinfo=UTC)
