"""What runtab's own client and the service send each other, besides lines of JSON."""

from collections.abc import Iterable
from typing import Any, TypeVar

import msgspec

from ledger.common import errors
from ledger.engine.boundary import Details, Files, Head, NotNeeded, Observation, Overtaken
from ledger.engine.requests import require_few_values
from ledger.engine.sent import require_sound
from ledger.rules.access.people import PersonsRole
from ledger.rules.access.quotas import MOST_TRANSCRIPTS
from ledger.store.log import Notification, StoredEvent, text_of

T = TypeVar("T")

LARGEST_SUBMISSION = 32 * 1024 * 1024
MOST_VALUES, MOST_NESTED = 5_000_000, 800_000  # more than that many bytes of calls have
MOST_COMMANDS = 2000  # in one submission, which holds the write lock
LARGEST_READING = 1024 * 1024
TIME_HEADER, INSIDE_AGENT_HEADER = "Runtab-Time", "Runtab-Inside-Agent"

# A kind comes before those that it is a special case of.
STATUSES: dict[type[errors.RuntabError], int] = {
    errors.TooLarge: 413,
    errors.InvalidInput: 400,
    errors.Unauthorized: 401,
    errors.Forbidden: 403,
    Overtaken: 412,
    NotNeeded: 304,
    errors.Busy: 423,
    errors.Refused: 409,
    errors.StoreError: 503,
}


class Submitted(msgspec.Struct):
    command: msgspec.Raw
    files: Files
    host: str
    head: Head | None = None
    if_needed: bool = False
    wants_summary: bool = False


class Offered(msgspec.Struct):
    run: str
    look: Observation


class LoginCode(msgspec.Struct):
    code: str
    verifier: str
    role: PersonsRole


class Result(msgspec.Struct):
    status: int
    answer: msgspec.Raw
    head: Head | None = None
    details: Details | None = None


def status_of(error: errors.RuntabError) -> int:
    return next((status for kind, status in STATUSES.items() if isinstance(error, kind)), 500)


def error_of(status: int, message: str) -> errors.RuntabError:
    return next((kind for kind, own in STATUSES.items() if own == status), errors.StoreError)(message)


def encode(value: object) -> bytes:
    return msgspec.json.encode(value, enc_hook=lambda model: model.model_dump(mode="json", exclude_defaults=True))


def decode(body: bytes, kind: type[T]) -> T:
    """An answer of the service, less any fields that a newer release has added."""
    return msgspec.json.decode(body, type=kind, dec_hook=_known_fields)


def _known_fields(kind: Any, data: Any) -> Any:
    return kind.model_validate({name: value for name, value in data.items() if name in kind.model_fields})


def sent_in(body: bytes, kind: type[T]) -> T:
    require_few_values(body, MOST_VALUES, MOST_NESTED)
    try:
        return msgspec.json.decode(body, type=kind, dec_hook=_model)
    except (msgspec.MsgspecError, ValueError, ArithmeticError, RecursionError) as error:
        if isinstance(error.__cause__, errors.TooLarge):
            raise error.__cause__ from None
        raise errors.InvalidInput(f"the submission is not in runtab's form: {str(error)[:1000]}") from None


def offered_in(body: bytes) -> Offered:
    offered = sent_in(body, Offered)
    require_sound("", Files(transcripts=[offered.look]))
    return offered


def submission_in(body: bytes) -> list[Submitted]:
    submitted = sent_in(body, list[Submitted])
    if len(submitted) > MOST_COMMANDS:
        raise errors.TooLarge(f"a submission has at most {MOST_COMMANDS:,} commands")
    if sum(len(each.files.transcripts) for each in submitted) > MOST_TRANSCRIPTS:
        raise errors.TooLarge(f"a submission has at most {MOST_TRANSCRIPTS:,} transcripts")
    if sum(each.files.policy is not None for each in submitted) > 1:  # each is slow to lint
        raise errors.TooLarge("a submission has at most one policy")
    for each in submitted:
        require_sound(each.host, each.files)
    return submitted


def _model(kind: Any, data: Any) -> Any:
    """A plan's counts, or a reading without its calls. Each wrong value in one would be described."""
    if len(text := msgspec.json.encode(data)) > LARGEST_READING:
        raise errors.TooLarge(f"a transcript's path and gaps are at most {LARGEST_READING // 1024:,} KiB in all")
    require_few_values(text, 50_000, 10_000)
    return kind.model_validate(data)


def encode_rows(rows: Iterable[StoredEvent]) -> bytes:
    return msgspec.msgpack.encode(
        [(row.originator_id, row.originator_version, row.topic, text_of(row), getattr(row, "id", 0)) for row in rows]
    )


def rows_in(body: bytes) -> list[Notification]:
    return [
        Notification(originator_id=stream, originator_version=version, topic=topic, state=state, id=position)
        for stream, version, topic, state, position in msgspec.msgpack.decode(body)
    ]
