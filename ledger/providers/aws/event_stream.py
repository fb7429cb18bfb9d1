"""Bedrock's binary stream. It is read here, so that whoever has an API key needs no botocore."""

import json
import struct
from base64 import b64decode
from collections.abc import Iterator
from zlib import crc32

from ledger.providers.meter import LARGEST_EVENT, AnswerTally, Meter, PriceOptions
from ledger.providers.usage import Options

_PRELUDE = struct.Struct(">III")  # the frame's length, that of its headers, and a checksum of those two
_CHECKSUM = 4
_SIZES = 0, 0, 1, 2, 4, 8, None, None, 8, 16  # of a header's value, by its kind; `None` if it states its own


class EventStreamMeter(Meter):
    """Each frame has one event of the Messages API. After a frame that is damaged, the cost is unknown."""

    def __init__(self, tally: AnswerTally, asked: PriceOptions, caller: Options) -> None:
        super().__init__(tally, asked, caller)
        self._pending = bytearray()
        self._is_binary: bool | None = None

    def feed(self, chunk: bytes) -> None:
        if self._is_binary is None and chunk:
            self._is_binary = chunk[0] <= LARGEST_EVENT >> 24  # the first byte of a length, and of no text
        if not self._is_binary:
            return super().feed(chunk)
        if self._missed:
            return
        self._pending += chunk
        try:
            for headers, payload in _whole_frames(self._pending):
                super().feed(b"data: %b\n\n" % _event(headers, payload).replace(b"\n", b" "))
        except (ValueError, LookupError, TypeError, RecursionError):
            self._missed = True


def _whole_frames(pending: bytearray) -> Iterator[tuple[dict[bytes, bytes], bytes]]:
    """Takes them out of `pending`."""
    while len(pending) >= _PRELUDE.size:
        length, of_headers, checksum = _PRELUDE.unpack_from(pending)
        body = _PRELUDE.size + of_headers
        if checksum != crc32(pending[:8]) or not body + _CHECKSUM <= length <= LARGEST_EVENT:
            raise ValueError("the frame's lengths are damaged")
        if len(pending) < length:
            return
        frame, checksum = bytes(pending[: length - _CHECKSUM]), int.from_bytes(pending[length - _CHECKSUM : length])
        del pending[:length]
        if checksum != crc32(frame):
            raise ValueError("the frame is damaged")
        yield dict(_headers(frame[_PRELUDE.size : body])), frame[body:]


def _headers(text: bytes) -> Iterator[tuple[bytes, bytes]]:
    place = 0
    while place < len(text):
        end = place + 1 + text[place]
        name, size, start = text[place + 1 : end], _SIZES[text[end]], end + 1
        if size is None:
            size, start = int.from_bytes(text[start : start + 2]), start + 2
        yield name, text[start : (place := start + size)]


def _event(headers: dict[bytes, bytes], payload: bytes) -> bytes:
    if error := headers.get(b":exception-type") or headers.get(b":error-code"):
        return json.dumps({"type": "error", "error": {"type": error.decode()}}).encode()
    return b64decode(json.loads(payload)["bytes"]) if headers.get(b":event-type") == b"chunk" else b'{"type":"ping"}'
