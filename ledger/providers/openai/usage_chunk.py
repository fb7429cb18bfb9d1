"""The last chunk of a Chat stream, where only the gateway asked for it.

It has no choices, so it would break every program that reads `chunk.choices[0]`.
"""

import re

LARGEST = 2**16  # a longer event is not that chunk, and is not kept waiting
_EVENT_END = re.compile(rb"(?<=\n\n)|(?<=\n\r\n)")
_MARKS = re.compile(rb'"choices"\s*:\s*\[\s*\]'), re.compile(rb'"usage"\s*:\s*\{')


class WithoutUsageChunk:
    def __init__(self) -> None:
        self._pending = b""

    def __call__(self, data: bytes) -> bytes:
        """What to pass on now. Give it nothing to get the rest."""
        *events, self._pending = _EVENT_END.split(self._pending + data)
        kept = b"".join(event for event in events if not all(mark.search(event) for mark in _MARKS))
        if not data or len(self._pending) > LARGEST:
            kept, self._pending = kept + self._pending, b""
        return kept
