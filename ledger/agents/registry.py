"""The agents that runtab knows. To add one, write its package and list its record here."""

import os
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING

from ledger.agents import claude, codex, gemini
from ledger.agents.agent import GatewayMatching

if TYPE_CHECKING:
    from ledger.agents.command import AgentCommand
    from ledger.transcripts.reader import Formats

AGENTS = [claude.AGENT, codex.AGENT, gemini.AGENT]


def formats() -> "Formats":
    """The last agent is asked first, since Claude Code's parser would take many a line that is not its own."""
    return {agent.title: agent.format() for agent in reversed(AGENTS)}


def matching_of(name: str) -> GatewayMatching:
    return next((agent.matching for agent in AGENTS if agent.name == name), GatewayMatching())


def largest_prompt_of(name: str) -> int | None:
    return next((agent.largest_prompt for agent in AGENTS if agent.name == name), None)


def is_transcript(file_name: str) -> bool:
    if file_name.endswith(".jsonl"):
        return not any(file_name in agent.not_transcripts for agent in AGENTS)
    return any(fnmatchcase(file_name, pattern) for agent in AGENTS for pattern in agent.other_transcripts)


def command_types() -> list[type["AgentCommand"]]:
    return [agent.command() for agent in AGENTS]


def command_type(argv: list[str]) -> type["AgentCommand"]:
    """That of the agent which the command runs, or else the one for a command of which nothing is known."""
    from ledger.agents.command import AgentCommand

    return next((kind for kind in command_types() if kind.place_in(argv) is not None), AgentCommand)


def inside_agent() -> bool:
    """Whether an agent started this process. What `exec` sets is no sign of that: a loop script has it too."""
    return any(agent.is_parent(os.environ) for agent in AGENTS)
