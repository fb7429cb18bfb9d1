"""A JSON object in a request, read without decoding its large values and changed without rewriting them.

Parsers disagree on a key that is repeated or in another case. Such an object is refused, so that the provider cannot
read another model or cap than the gateway did. No message quotes a value, which could be part of a prompt.
"""

import re
from collections.abc import Mapping
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import msgspec

from ledger.common.errors import InvalidInput

MOST_FIELDS = 1000
MOST_VALUES = 500_000  # decoded, even an empty array takes 64 bytes
_MEMBERS = msgspec.json.Decoder(dict[str, msgspec.Raw])
_KEY = re.compile(rb'\s*+[{,]\s*+"(?:[^"\\]++|\\.)*+"\s*+:\s*+')
_END = re.compile(rb"\s*+\{?\s*+\}\s*+")
_STRING = re.compile(rb'"[^"]*+"')
_SURROGATE = re.compile(rb"\\u[dD][89a-fA-F][0-9a-fA-F]{2}")
_ESCAPED_LETTER = re.compile(rb"\\u00(?:3[0-9]|[46][1-9a-fA-F]|[57][0-9aA]|5[fF])")


class _Member(NamedTuple):
    spelling: str
    start: int
    end: int


class Fields:
    """Names are given in snake_case. With `camel`, as in Google's APIs, the request may use camelCase too."""

    def __init__(self, text: bytes, what: str = "the request", *, camel: bool = False) -> None:
        self.text, self._camel = text, camel
        self._members: dict[str, _Member] = {}
        try:
            text, members = _members_of(text)
        except ValueError:
            raise InvalidInput(f"{what} must be a JSON object, in UTF-8 with no byte order mark") from None
        self._readable = text
        if len(members) > MOST_FIELDS:
            raise InvalidInput(f"{what} has more than {MOST_FIELDS} fields")
        # The decoder keeps one of each key. If stepping over those does not reach the end, there were more.
        end = 0
        for name, value in members.items():
            key = _KEY.match(text, end)
            if not key or not text.startswith(memoryview(value), key.end()):
                break
            end = key.end() + len(value)
            self._members[self._folded(name)] = _Member(name, key.end(), end)
        if len(self._members) < len(members) or not _END.fullmatch(text, end):
            raise InvalidInput(f"{what} has a field twice, or in two spellings")

    def has(self, name: str) -> bool:
        return self._given(name) is not None

    def get(self, name: str, kind: Any, default: Any = None) -> Any:
        if (member := self._given(name)) is None:
            return default
        try:
            return _decoder(kind).decode(memoryview(self._readable)[member.start : member.end])
        except ValueError:
            raise InvalidInput(f"{member.spelling} in the request is not of the type that the API takes") from None

    def number(self, name: str, least: int = 1, most: int = 10**9) -> int | None:
        value: int | None = self.get(name, int)
        if value is not None and not least <= value <= most:
            raise InvalidInput(f"{name} in the request must be from {least} to {most:,}")
        return value

    def part(self, name: str) -> "Fields":
        member = self._given(name)
        return Fields(self.text[member.start : member.end] if member else b"{}", name, camel=self._camel)

    def parts(self, name: str) -> list["Fields"]:
        if len(values := self.get(name, list[msgspec.Raw], [])) > MOST_FIELDS:
            raise InvalidInput(f"{name} in the request has more than {MOST_FIELDS} items")
        return [Fields(bytes(each), name, camel=self._camel) for each in values]

    def items(self, name: str) -> list[bytes]:
        """The text of each. A value that is no array is one item."""
        if (member := self._given(name)) is None:
            return []
        if not self.text.startswith(b"[", member.start):
            return [self.text[member.start : member.end]]
        items, end = [], member.start
        for each in self.get(name, list[msgspec.Raw]):  # these may differ from the text, in half characters
            start = self._readable.index(memoryview(each)[:1], end + 1)
            items.append(self.text[start : (end := start + len(each))])
        return items

    def without(self, *names: str) -> list[bytes]:
        """The text of each other field, with its name."""
        left_out = set(map(self._folded, names))
        kept = (member for name, member in self._members.items() if name not in left_out)
        return [msgspec.json.encode(spelling) + b":" + self.text[start:end] for spelling, start, end in kept]

    def mentions(self, name: str | None, *words: bytes) -> bool:
        """Whether that field, or else any, may have one of these in it. Much quicker than decoding it."""
        if (member := self._given(name) if name else _Member("", 0, len(self.text))) is None:
            return False
        if any(self.text.rfind(word, member.start, member.end) >= 0 for word in words):  # quicker than find
            return True
        return self._has_escaped_letters and any(word in self._plainly(member) for word in words)

    def changed(self, values: Mapping[str, object]) -> msgspec.Raw:
        """The same text, but for these values."""
        edits, added = [], []
        for name, value in values.items():
            if member := self._member(name):
                edits.append((member.start, member.end, msgspec.json.encode(value)))
            else:
                added.append(msgspec.json.encode({_camel(name) if self._camel else name: value})[1:-1])
        if added:
            end = self.text.rindex(b"}")
            edits.append((end, end, b",".join([b"", *added] if self._members else added)))
        pieces: list[bytes | memoryview] = []
        text, done = memoryview(self.text), 0
        for start, end, new in sorted(edits):
            pieces += text[done:start], new
            done = end
        return msgspec.Raw(b"".join([*pieces, text[done:]]))

    @cached_property
    def _has_escaped_letters(self) -> bool:
        return self.text.rfind(b"\\u00") >= 0 and _ESCAPED_LETTER.search(self.text) is not None

    def _plainly(self, member: _Member) -> bytes:
        return _ESCAPED_LETTER.sub(lambda escape: bytes([int(escape[0][2:], 16)]), self.text[member.start : member.end])

    def _given(self, name: str) -> _Member | None:
        member = self._member(name)
        return None if member is None or self.text.startswith(b"null", member.start) else member

    def _member(self, name: str) -> _Member | None:
        member = self._members.get(self._folded(name))
        if member and member.spelling != name and not (self._camel and member.spelling == _camel(name)):
            raise InvalidInput(f"{name} is misspelt in the request")
        return member

    def _folded(self, name: str) -> str:
        return name.casefold().replace("_", "") if self._camel else name.casefold()


def may_mention(text: bytes, *words: bytes) -> bool:
    return any(text.rfind(word) >= 0 for word in words) or _ESCAPED_LETTER.search(text) is not None


def require_few_values(text: bytes) -> None:
    """It decodes none. Each value follows a comma, a bracket or a brace that is outside a string."""
    if len(text) <= MOST_VALUES or _value_marks(text) <= MOST_VALUES:
        return
    plain = text.replace(b"\\\\", b"").replace(b'\\"', b"")
    has_too_many_strings = plain.count(b'"') > 4 * MOST_VALUES  # a key and its value have four quotes
    if has_too_many_strings or _value_marks(_STRING.sub(b"", plain)) > MOST_VALUES:
        raise InvalidInput(f"the request has more than {MOST_VALUES:,} JSON values")


def _value_marks(text: bytes) -> int:
    return sum(map(text.count, b",[{"))


def _members_of(text: bytes) -> tuple[bytes, dict[str, msgspec.Raw]]:
    """JavaScript cuts strings in the middle of a character. Those are read as another of the same length."""
    try:
        return text, _MEMBERS.decode(text)
    except ValueError:
        readable = _SURROGATE.sub(rb"\\ufffd", text)
        return readable, _MEMBERS.decode(readable)


@lru_cache
def _decoder(kind: Any) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(kind, strict=kind is not int)  # providers take "5" and 5.0 for a number


@lru_cache
def _camel(name: str) -> str:
    return re.sub(r"_(.)", lambda letter: letter[1].upper(), name)
