"""Who makes a call, and in which project, as an agent's request tells it."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import PureWindowsPath

from ledger.providers.usage import Options, name_of

_SESSION_HEADERS = "x-claude-code-session-id", "session-id", "session_id"
# As Claude Code and Codex tell their models, inside a JSON string.
_FOLDER = re.compile(rb'(?:Primary working directory: |"CWD: |<cwd>)((?:[^"\\<]|\\[^n]){1,4096})')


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


def project_in(body: bytes) -> str | None:
    """The name of the folder that an agent works in."""
    with suppress(ValueError):
        if found := _FOLDER.search(body):
            folder = PureWindowsPath(json.loads(b'"%s"' % found[1]))  # which takes both kinds of slash
            return name_of(folder.name.strip())
    return None


def _codex_name(headers: Mapping[str, str]) -> str | None:
    with suppress(ValueError, RecursionError):
        match json.loads(headers.get("x-codex-turn-metadata", "")):
            case {"agent_name": str(path)} if path != "/root":
                return path.rpartition("/")[2]
    return None
