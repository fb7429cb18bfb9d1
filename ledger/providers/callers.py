"""Who makes a call, as an agent's headers tell it."""

import json
from collections.abc import Mapping
from contextlib import suppress

from ledger.providers.usage import Options, name_of

_SESSION_HEADERS = "x-claude-code-session-id", "session-id", "session_id"


def caller_in(headers: Mapping[str, str]) -> Options:
    """As the options of a spend."""
    session = next(filter(None, (name_of(headers.get(name)) for name in _SESSION_HEADERS)), None)
    subagent, kind = headers.get("x-claude-code-agent-id"), headers.get("x-claude-code-agent-type")
    if purpose := headers.get("x-openai-subagent"):
        subagent, kind = headers.get("thread-id"), _codex_name(headers) or purpose
    elif not subagent:
        kind = None
    found = {"session": session, "subagent": name_of(subagent), "agent_type": name_of(kind)}
    return {option: value for option, value in found.items() if value}


def _codex_name(headers: Mapping[str, str]) -> str | None:
    with suppress(ValueError, RecursionError):
        match json.loads(headers.get("x-codex-turn-metadata", "")):
            case {"agent_name": str(path)} if path != "/root":
                return path.rpartition("/")[2]
    return None
