"""Approvals that a person was asked for. Claude Code reports no answer, but a tool that ran was given a Yes.

This is consulted after every tool call, so it imports next to nothing.
"""

import json
from typing import Any

from ledger.system.environment import state_folder
from ledger.system.side_files import SideFiles


def remember(event: dict[str, Any], rules: list[str]) -> None:
    _questions().put(_agent(event), json.dumps([event["tool_use_id"], rules]).encode())


def answered(event: dict[str, Any]) -> list[str]:
    """The rules that were asked about before this tool call."""
    call, rules = json.loads(_questions().get(_agent(event)) or "[null, []]")
    return list(rules) if call == event.get("tool_use_id") else []


def _questions() -> SideFiles:
    """Each agent's latest. If one is lost, it is asked again."""
    return SideFiles(state_folder() / "questions", days=7)


def _agent(event: dict[str, Any]) -> str:
    return f"{event.get('session_id')}\n{event.get('agent_id')}"
