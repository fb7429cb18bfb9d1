"""Approvals that a person was asked for. Claude Code reports no answer, but a tool that ran was given a Yes.

This is consulted after every tool call, so it imports next to nothing.
"""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from ledger.system.cache import file_name
from ledger.system.environment import state_folder


def remember(event: dict[str, Any], rules: list[str]) -> None:
    with suppress(OSError):  # then the question comes again
        _path(event).parent.mkdir(parents=True, exist_ok=True)
        _path(event).write_text(json.dumps([event["tool_use_id"], rules]))


def answered(event: dict[str, Any]) -> list[str]:
    """The rules that were asked about before this tool call."""
    with suppress(OSError, ValueError):
        call, rules = json.loads(_path(event).read_text())
        if call == event.get("tool_use_id"):
            return list(rules)
    return []


def _path(event: dict[str, Any]) -> Path:
    """A file for each agent, which holds its latest question."""
    return state_folder() / "questions" / file_name(f"{event.get('session_id')}\n{event.get('agent_id')}")
