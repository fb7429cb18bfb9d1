"""The bounds on what a client says that it read. They lie well beyond anything that runtab's own client sends."""

from collections.abc import Iterable
from decimal import Decimal

from ledger.common.errors import InvalidInput, TooLarge
from ledger.common.models import LONGEST_NAME, LONGEST_TEXT, MOST_COUNT
from ledger.common.money import MOST
from ledger.engine.boundary import Files
from ledger.rules.budget.calls import Extent, ObservedCall
from ledger.rules.budget.events import Reading
from ledger.transcripts.parser import Session

MOST_GAPS = 1000
MOST_MODELS = 1000
MOST_DETAILS = 100
LONGEST_ID = 1000  # a call's may be made of several of an agent's


def require_sound(host: str, files: Files) -> None:
    _require_short("a host's name", [host], LONGEST_NAME)
    _require_counts([files.read_as_of])
    _require_short("a machine's id", [(files.cursor and files.cursor.machine) or ""], LONGEST_NAME)
    for reading, sessions, *_ in files.transcripts:
        _require_sound_reading(reading)
        for session in sessions:
            _require_sound_session(session)
        if len({(call.model, call.mode) for session in sessions for call in _calls_in(session)}) > MOST_MODELS:
            raise TooLarge(f"a transcript names at most {MOST_MODELS:,} models")


def _require_sound_reading(reading: Reading) -> None:
    _require_short(
        "the name of a host or user", [reading.host, reading.machine or "", reading.user or ""], LONGEST_NAME
    )
    _require_short("a transcript's path", [reading.path], LONGEST_TEXT)
    if not reading.path.strip() or "\0" in reading.host + reading.path + (reading.user or "") + (reading.machine or ""):
        raise InvalidInput("a transcript needs a path, and its path, host and user have no NUL")
    if max(len(reading.gaps), len(reading.extents)) > MOST_GAPS:
        raise TooLarge(f"a transcript has at most {MOST_GAPS:,} gaps")
    _require_short("a gap", reading.extents, LONGEST_TEXT)
    for gap in reading.gaps:
        _require_short("a gap", (gap.kind, gap.subject, gap.text), LONGEST_TEXT)
        _require_amount(gap.margin)
    for extent in reading.extents.values():
        _require_sound_extent(extent)


def _require_sound_extent(extent: Extent) -> None:
    _require_short("a model's name", extent.models, LONGEST_ID)
    times = [at for at in (extent.first, extent.last) if at]
    if not all(at.tzinfo and 2000 <= at.year < 9000 for at in times) or times != sorted(times):
        raise InvalidInput("a gap's times have an offset, lie in the years 2000 to 8999, and come in order")


def _require_sound_session(session: Session) -> None:
    calls, what = _calls_in(session), "an id, model or tier in a transcript"
    _require_short(what, [session.id, session.own_id or "", *session.calls, *session.after_total], LONGEST_ID)
    _require_short(what, (name for call in calls for name in (call.model, call.mode)), LONGEST_ID)
    _require_counts(count for call in calls for count in call.tokens)
    _require_amount(session.total)
    _require_counts(gap.calls for gap in session.fillable)
    if len(session.fillable) > MOST_GAPS:
        raise TooLarge(f"a session has at most {MOST_GAPS:,} gaps")
    for details in filter(None, (call.details for call in calls)):
        if len(details) > MOST_DETAILS:
            raise TooLarge(f"a call has at most {MOST_DETAILS} kinds of token")
        _require_short("a kind of token", details, LONGEST_NAME)
        _require_counts(details.values())


def _calls_in(session: Session) -> list[ObservedCall]:
    return [*session.calls.values(), *session.unanswered.values(), *session.unsplit.values()]


def _require_short(what: str, texts: Iterable[str], most: int) -> None:
    if max(map(len, texts), default=0) > most:
        raise TooLarge(f"{what} is at most {most:,} characters")


def _require_counts(counts: Iterable[int]) -> None:
    if not all(0 <= count <= MOST_COUNT for count in counts):
        raise InvalidInput("a transcript's count is out of range")


def _require_amount(amount: Decimal | None) -> None:
    """An amount is stored with all its digits, so one like 1e-999999 is large."""
    if amount is None:
        return
    if not (amount.is_finite() and 0 <= amount <= MOST and abs(amount.adjusted()) < 400 and len(str(amount)) < 100):
        raise InvalidInput("a transcript's total or margin is out of range")
