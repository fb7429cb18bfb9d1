"""Cut an answer into its JSON documents as the bytes arrive, keeping no more than one of them."""

import re
from collections.abc import Iterable, Iterator, Sequence

_OUTSIDE_A_STRING = re.compile(rb'["{}]')
_INSIDE_A_STRING = re.compile(rb'(?:[^"\\]++|\\.)*+', re.DOTALL)


class Events:
    """Server-sent events. It gives the data of the first, and of those that have one of the marks."""

    def __init__(self, marks: Sequence[re.Pattern[bytes]], running_count: bytes) -> None:
        self.pending = bytearray()
        self._marks, self._running_count = marks, running_count
        self._any_marks = (*marks, re.compile(re.escape(running_count))) if running_count else marks
        self._began = False

    def split(self, chunk: bytes) -> Iterable[bytes]:
        """Most chunks of a stream are whole events with nothing to read, so those take the shortest way."""
        if self._began and not self.pending and chunk.endswith((b"\n\n", b"\r\n\r\n")):
            for mark in self._any_marks:
                if mark.search(chunk):
                    break
            else:
                return ()
        return self._marked(chunk)

    def _marked(self, chunk: bytes) -> Iterator[bytes]:
        searched = max(0, len(self.pending) - 1)
        self.pending += chunk.replace(b"\r", b"")
        if (end := self.pending.rfind(b"\n\n", searched)) < 0:
            return
        text = b"\n\n" + self.pending[: end + 2]
        del self.pending[: end + 2]
        places = [found.start() for mark in self._marks for found in mark.finditer(text)]
        if self._running_count:
            places.append(text.rfind(self._running_count))
        if not self._began:
            places.append(text.find(b"data:"))
            self._began = places[-1] >= 0
        done = 0
        for place in sorted(places):
            if place >= done:
                start, done = text.rfind(b"\n\n", 0, place), text.find(b"\n\n", place)
                yield b"\n".join(line[5:] for line in text[start:done].split(b"\n") if line.startswith(b"data:"))


class Objects:
    """The objects of a JSON array that is still being written, or a single object."""

    def __init__(self) -> None:
        self.pending = bytearray()
        self._place = self._depth = 0
        self._in_string = False

    def split(self, chunk: bytes) -> Iterator[bytes]:
        text = self.pending
        text += chunk
        while token := self._next_brace():
            if token == b"{" and not self._depth:
                del text[: self._place - 1]
                self._place = 1
            self._depth += 1 if token == b"{" else -1
            if not self._depth:
                yield bytes(text[: self._place])
                del text[: self._place]
                self._place = 0

    def _next_brace(self) -> bytes | None:
        text = self.pending
        while True:
            if self._in_string:
                inside = _INSIDE_A_STRING.match(text, self._place)
                assert inside  # it matches the empty string too
                self._place = inside.end()
                if not text.startswith(b'"', self._place):
                    return None
                self._place, self._in_string = self._place + 1, False
            if not (token := _OUTSIDE_A_STRING.search(text, self._place)):
                self._place = len(text)
                return None
            self._place, self._in_string = token.end(), token[0] == b'"'
            if not self._in_string:
                return bytes(token[0])
