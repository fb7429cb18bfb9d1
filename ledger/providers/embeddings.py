"""Read the usage of an answer that is mostly vectors."""

import re

from ledger.providers.meter import AnswerTally, Meter
from ledger.providers.usage import Json

_EDGE = 4096
_USAGE = re.compile(rb'"usage(?:Metadata)?"\s*:\s*\{(?:[^{}]|\{[^{}]*\})*\}')
_MODEL = re.compile(rb'"model"\s*:\s*"[^"\\]*"')


class EmbeddingsTally(AnswerTally):
    def take(self, event: Json) -> None:
        self.response = dict(event)
        self.is_whole = self.is_finished = True


class EmbeddingsMeter(Meter):
    """The vectors can run to hundreds of megabytes, so it keeps only what is before and after them."""

    _head = _tail = b""
    _depth = 0

    def feed(self, chunk: bytes) -> None:
        self._head += chunk[: _EDGE - len(self._head)]
        self._tail = (self._tail + chunk[-_EDGE:])[-_EDGE:]
        self._depth += chunk.count(b"{") - chunk.count(b"}")  # no string in this answer has a brace
        if not self._depth and b"}" in chunk:
            found = (field.search(self._tail) or field.search(self._head) for field in (_USAGE, _MODEL))
            super().feed(b"{" + b",".join(field[0] for field in found if field) + b"}")
