"""Disposable files. One that is missing, damaged or written by other code is simply not there."""

import os
from contextlib import suppress
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any, TypeVar
from zlib import crc32

import msgspec

from ledger.system.files import replacing

T = TypeVar("T")
_DOORS = "api", "cli", "gateway", "runners", "service"  # they cache nothing of their own making


def file_name(key: str) -> str:
    return sha256(key.encode(errors="surrogateescape")).hexdigest()[:32]


def fingerprint(value: object) -> str:
    return sha256(msgspec.msgpack.encode(value)).hexdigest()


def load(path: Path, kind: type[T]) -> T | None:
    try:
        return decode(path.read_bytes(), kind)
    except OSError:
        return None


def save(path: Path, value: object) -> None:
    with suppress(OSError, UnicodeError), replacing(path, durable=False) as file:
        file.write(encode(value))


def encode(value: object, stamp: int | None = None) -> bytes:
    """`stamp` is for a value that depends on less code than `code_stamp` covers."""
    body = msgspec.json.encode(value, enc_hook=_model_to_json)
    return _checksum(body, stamp) + body


def decode(data: bytes, kind: type[T], stamp: int | None = None) -> T | None:
    body = memoryview(data)[8:]
    if data[:8] != _checksum(body, stamp):
        return None
    return msgspec.json.decode(body, type=kind, dec_hook=_model_from_json)


def _model_to_json(model: Any) -> Any:
    return model.model_dump(mode="json")


def _model_from_json(kind: Any, data: Any) -> Any:
    return kind.model_validate(data)


def _checksum(body: bytes | memoryview, stamp: int | None) -> bytes:
    return b"%08x" % crc32(body, code_stamp() if stamp is None else stamp)


@cache
def code_stamp() -> int:
    """Changes with the code whose results are cached, so nobody has to remember to bump a version."""
    checksum, root = 0, os.path.dirname(os.path.dirname(__file__))
    for folder, within, names in os.walk(root):
        within[:] = sorted(set(within).difference(["__pycache__"], _DOORS if folder == root else ()))
        for name in sorted(names) if folder != root else ():
            if name.endswith((".py", ".yaml")):
                with open(f"{folder}/{name}", "rb", buffering=0) as source:
                    checksum = crc32(source.read(), checksum)
    return checksum
