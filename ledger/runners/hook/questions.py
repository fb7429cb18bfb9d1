"""Approvals that a person was asked for. Claude Code reports no answer, but a tool that ran was given a Yes.

This is consulted after every tool call, so it imports next to nothing.
"""

import json

from ledger.agents.claude.hook_protocol import HookEvent
from ledger.system.environment import state_folder
from ledger.system.side_files import SideFiles


def remember(event: HookEvent, rules: list[str]) -> None:
    _questions().put(_agent(event), json.dumps([event.tool_call, rules]).encode())


def answered(event: HookEvent) -> list[str]:
    """The rules that were asked about before this tool call."""
    call, rules = json.loads(_questions().get(_agent(event)) or "[null, []]")
    return list(rules) if call == event.tool_call else []


def _questions() -> SideFiles:
    """Each agent's latest. If one is lost, it is asked again."""
    return SideFiles(state_folder() / "questions", days=7)


def _agent(event: HookEvent) -> str:
    return f"{event.session}\n{event.subagent}"
