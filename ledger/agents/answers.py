"""An agent's last answer, from its plain text or from any of its JSON outputs."""

from collections.abc import Iterator
from contextlib import suppress

import msgspec

from ledger.agents.registry import command_types

_BAD_JSON = msgspec.MsgspecError, ValueError, RecursionError


def last_answer(printed: str) -> str:
    """It is empty if the agent ended with an error, or in the middle of its answer."""
    answer, is_open, kinds = None, False, command_types()
    for event in _events(printed.strip()):
        replies = (reply for kind in kinds if (reply := kind.reply_in(event)))
        reply = min(replies, key=lambda reply: bool(reply.text or reply.is_piece), default=None)  # an error prevails
        if reply:
            answer = (answer or "") + reply.text if is_open and reply.is_piece else reply.text
        is_open = bool(reply and reply.is_piece)
    return printed if answer is None else answer


def _events(text: str) -> Iterator[dict[str, object]]:
    """None, unless the text ends with JSON: a plain answer may quote some."""
    lines = text.split("\n")
    start = max(f"\n{text}".rfind("\n{\n"), 0)  # one document, laid out over many lines
    values = [_decoded(line) for line in lines] if _decoded(lines[-1]) else [_decoded(text[start:])]
    for value in values:
        yield from (event for event in (value if isinstance(value, list) else [value]) if isinstance(event, dict))


def _decoded(text: str) -> object:
    with suppress(*_BAD_JSON):
        return value if isinstance(value := msgspec.json.decode(text), dict | list) else None
    return None
