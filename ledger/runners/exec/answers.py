"""An agent's last answer, from its plain text or from any of its JSON outputs."""

from collections.abc import Iterator
from contextlib import suppress

import msgspec

_BAD_JSON = msgspec.MsgspecError, ValueError, RecursionError


def last_answer(printed: str) -> str:
    """It is empty if the agent ended with an error, or in the middle of its answer."""
    answer, is_open = None, False
    for event in _events(printed.strip()):
        match event:
            case {"is_error": True} | {"status": "error"} | {"type": "turn.failed"} | {"stop_reason": "max_tokens"}:
                answer = ""
            case {"type": "result", "result": str(text)}:  # Claude Code
                answer = text
            case {"type": "item.completed", "item": {"type": "agent_message", "text": str(text)}}:  # Codex
                answer = text
            case {"response": str(text)}:  # Gemini CLI
                answer = "" if event.get("error") else text
            case {"type": "message", "role": "assistant", "content": str(text)}:  # which streams it in pieces
                answer, is_open = (answer or "") + text if is_open else text, True
                continue
        is_open = False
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
