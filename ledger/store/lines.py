"""An event as stored: one line of JSON that ends in its own hash.

A line is serialised once. Those bytes are hashed, stored and exported, and never made again from a parsed event.
"""

import json
from datetime import datetime
from functools import cache
from hashlib import sha256
from typing import Any, NamedTuple

from pydantic import ValidationError

from ledger.common.errors import Damaged, TooNew
from ledger.common.models import problems
from ledger.rules.access import events as _access  # noqa: F401  (for its part of EVENTS)
from ledger.rules.budget.events import EVENTS, SCHEMA_VERSION, Event, Record
from ledger.rules.budget.versions import CURRENT
from ledger.rules.caps import events as _caps  # noqa: F401

NO_HASH = "0" * 64
_HASH_MEMBER = b',"hash":"%b"}'
_TAIL = len(_HASH_MEMBER % NO_HASH.encode())
_TYPE_AT = len(b'{"type":"')


class Line(NamedTuple):
    record: "Record[Event]"  # quoted, or importing this would build a model that nothing uses
    hash: str
    text: bytes


class Stamp(NamedTuple):
    """What all the events of one command share."""

    run: str
    at: datetime
    writer: str
    clock: datetime | None = None
    role: str | None = None
    inside_agent: bool = False


def seal(event: Event, tree: str, seq: int, stamp: Stamp, prev: str) -> Line:
    model = _record_model(event.type)
    record = model(
        type=event.type,
        schema_version=SCHEMA_VERSION,
        rules_version=CURRENT.version,
        tree=tree,
        run=stamp.run,
        seq=seq,
        at=stamp.at,
        clock=stamp.clock,
        writer=stamp.writer,
        role=stamp.role,
        inside_agent=stamp.inside_agent,
        data=event,
        prev=prev,
    )
    body = model.__pydantic_serializer__.to_json(record, exclude_defaults=True)
    digest = sha256(body).hexdigest()
    return Line(record, digest, body[:-1] + _HASH_MEMBER % digest.encode())


def stated_hash(text: bytes) -> str:
    return text[-66:-2].decode("latin-1")


def unseal(text: bytes) -> Line:
    body = text[:-_TAIL] + b"}"
    digest = sha256(body).hexdigest()
    if text[-_TAIL:] != _HASH_MEMBER % digest.encode():
        raise Damaged("its bytes do not match its hash")
    kind = text[_TYPE_AT : text.find(b'"', _TYPE_AT)].decode("latin-1")
    try:
        record = _record_model(kind).__pydantic_validator__.validate_json(body)
    except (KeyError, ValidationError) as error:
        raise _why_unreadable(body, error) from None
    if record.type != kind:
        raise Damaged("it has two types")
    if record.rules_version > CURRENT.version:
        raise TooNew(f"an event was decided by version {record.rules_version} of the rules")
    return Line(record, digest, text)


@cache
def _record_model(kind: str) -> Any:
    return Record.__class_getitem__(EVENTS[kind])


def _why_unreadable(body: bytes, error: Exception) -> Damaged | TooNew:
    try:
        fields = json.loads(body)
        kind, version = str(fields["type"]), fields["schema_version"]
    except (ValueError, KeyError, TypeError, RecursionError):
        return Damaged("it is not an event")
    if version != SCHEMA_VERSION:
        return TooNew(f"an event has schema version {version!r}")
    if kind not in EVENTS:
        return TooNew(f"an event has the type {kind!r}")
    if not isinstance(error, ValidationError):
        return Damaged("it does not begin with its type")
    if all(problem["type"] in ("extra_forbidden", "unexpected_keyword_argument") for problem in error.errors()):
        return TooNew(f"an event has the field {error.errors()[0]['loc'][-1]!r}")
    return Damaged(f"it is not a valid {kind}: {problems(error)[0][1]}")
