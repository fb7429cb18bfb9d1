"""Claude Code: the blocks of a message, and the fewest tokens that could have written them."""

from collections.abc import Iterator
from typing import Any

from msgspec import Raw, Struct
from msgspec.json import Decoder

CHARACTERS_PER_TOKEN = 8  # about twice what prose and code have, so that a true count is never doubted
_FILLED_IN_BY_THE_CLIENT = ("ExitPlanMode",)  # its input is logged with the plan, which an earlier call wrote


class Block(Struct):
    id: str | None = None
    name: str | None = None
    tool_use_id: str | None = None
    content: Raw = Raw()
    text: Any = None
    thinking: Any = None
    input: Any = None


_BLOCKS = Decoder(list[Block] | str | None)


def blocks(content: bytes) -> list[Block]:
    found = _BLOCKS.decode(content or b"null")
    return [Block(text=found)] if isinstance(found, str) else found or []


def fewest_tokens(content: bytes) -> set[int]:
    """For each block that the model wrote. A set, so that a block which is logged twice counts once."""
    written = ([b.text, b.thinking, b.input] for b in blocks(content) if b.name not in _FILLED_IN_BY_THE_CLIENT)
    return {sum(map(_length, _texts(each))) // CHARACTERS_PER_TOKEN for each in written} - {0}


def _length(text: str) -> int:
    # One token can hold a long indent or a ruled line.
    for filler in ("  ", "\t\t", "\n\n", "--", "==", "**", "##", "__", "..", "──", "══"):
        text = text.replace(filler, "")
    return len(text)


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | dict):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _texts(part)
