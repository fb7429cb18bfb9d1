"""What runtab's own client and the service send each other, besides lines of JSON."""

from collections.abc import Iterable
from typing import Any

import msgspec
from eventsourcing.persistence import Notification, StoredEvent

from ledger.common import errors
from ledger.common.models import MOST_COUNT
from ledger.common.money import MOST
from ledger.engine.boundary import Files, Overtaken
from ledger.store.log import text_of
from ledger.transcripts.parser import Session

LARGEST_SUBMISSION = 32 * 1024 * 1024
TIME_HEADER, INSIDE_AGENT_HEADER = "Runtab-Time", "Runtab-Inside-Agent"

# A kind comes before those that it is a special case of.
STATUSES: dict[type[errors.RuntabError], int] = {
    errors.TooLarge: 413,
    errors.InvalidInput: 400,
    errors.Unauthorized: 401,
    errors.Forbidden: 403,
    Overtaken: 412,
    errors.Busy: 423,
    errors.Refused: 409,
    errors.StoreError: 503,
}


class Submitted(msgspec.Struct):
    command: msgspec.Raw
    files: Files
    host: str


class Result(msgspec.Struct):
    status: int
    answer: msgspec.Raw


def status_of(error: errors.RuntabError) -> int:
    return next((status for kind, status in STATUSES.items() if isinstance(error, kind)), 500)


def error_of(status: int, message: str) -> errors.RuntabError:
    return next((kind for kind, own in STATUSES.items() if own == status), errors.StoreError)(message)


def encode(value: object) -> bytes:
    return msgspec.json.encode(value, enc_hook=lambda model: model.model_dump(mode="json", exclude_defaults=True))


def submission_in(body: bytes) -> list[Submitted]:
    try:
        submitted = msgspec.json.decode(body, type=list[Submitted], dec_hook=_model)
    except (msgspec.MsgspecError, ValueError, RecursionError) as error:
        raise errors.InvalidInput(f"the submission is not in runtab's form: {error}") from None
    if not all(_is_sane(session) for each in submitted for seen in each.files.transcripts for session in seen.sessions):
        raise errors.InvalidInput("a transcript's count or total is out of range")
    return submitted


def _model(kind: Any, data: Any) -> Any:
    return kind.model_validate(data)


def _is_sane(session: Session) -> bool:
    counts = [n for call in session.calls.values() for n in (*call.tokens, *(call.details or {}).values())]
    total_is_sane = session.total is None or (session.total.is_finite() and 0 <= session.total <= MOST)
    return total_is_sane and all(0 <= count <= MOST_COUNT for count in counts)


def encode_rows(rows: Iterable[StoredEvent]) -> bytes:
    return msgspec.msgpack.encode(
        [(row.originator_id, row.originator_version, row.topic, text_of(row), getattr(row, "id", 0)) for row in rows]
    )


def rows_in(body: bytes) -> list[Notification]:
    return [
        Notification(originator_id=stream, originator_version=version, topic=topic, state=state, id=position)
        for stream, version, topic, state, position in msgspec.msgpack.decode(body)
    ]
