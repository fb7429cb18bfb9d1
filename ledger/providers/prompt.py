"""A prompt as digests, to tell whether it goes on from one that the provider has counted.

It compares bytes, and not decoded values, which the provider might read otherwise.
"""

import re
from collections.abc import Iterable
from hashlib import sha256

import msgspec

from ledger.providers.fields import may_mention

# A provider may leave these out of one call's count, and bill them in the next.
_SOMETIMES_READ = b'thinking"', b'"reasoning', b'"thought"', b"think>", b'"defer_loading"'
_SIGNATURE = re.compile(rb'"thought_?[sS]ignature"\s*:\s*"(?:[^"\\]++|\\.)*+"')
_MARK = rb'"cache_control": ?\{[\w\s":,]{0,100}\}'
_MARKS = re.compile(rb", ?%b|%b, ?" % (_MARK, _MARK))
_ONE_BLOCK = re.compile(rb'(\{"role": ?"\w+", ?"content": ?)\[\{"type": ?"text", ?"text": ?(?=")')
_VALUE = msgspec.json.Decoder(msgspec.Raw)


class Prompt:
    """`settings` is all else that the count may depend on, such as the model and the tools."""

    def __init__(self, settings: Iterable[bytes], messages: list[bytes]) -> None:
        self.messages = messages
        self.mark_bytes = 0
        # Of the settings with no message, with the first, with the first two, and so on.
        self.digests = [sha256(b"".join(map(self._digest_of, settings))).digest()]
        for message in messages:
            self.digests.append(sha256(self.digests[-1] + self._digest_of(message)).digest())

    def _digest_of(self, text: bytes) -> bytes:
        """Clients move their cache marks at every call, and put a text into a block to mark it."""
        if text.rfind(b'"cache_control"') >= 0:
            self.mark_bytes += len(text) - len(text := _MARKS.sub(b"", text))
        if text.endswith(b'"}]}') and (head := _ONE_BLOCK.match(text)) and _is_one_value(only := text[head.end() : -3]):
            text = head[1] + only + b"}"
        return sha256(text).digest()


def sometimes_read(items: Iterable[bytes]) -> int:
    """The bytes of earlier thinking, and of tools that are loaded on demand."""
    return sum(
        len(item) if may_mention(item, *_SOMETIMES_READ) else sum(map(len, _SIGNATURE.findall(item))) for item in items
    )


def _is_one_value(text: bytes) -> bool:
    try:
        _VALUE.decode(text)
    except ValueError:
        return False
    return True
