"""Gemini CLI."""

from typing import TYPE_CHECKING

from ledger.agents.agent import Agent, GatewayMatching
from ledger.agents.gemini.home import HOME_VARIABLE, transcript_folders

if TYPE_CHECKING:
    from ledger.agents.command import AgentCommand
    from ledger.transcripts.reader import Format


def _format() -> "Format":
    from ledger.agents.gemini.transcript import FORMAT

    return FORMAT


def _command() -> type["AgentCommand"]:
    from ledger.agents.gemini.command import GeminiCommand

    return GeminiCommand


AGENT = Agent(
    name="gemini",
    title="Gemini CLI",
    home_variable=HOME_VARIABLE,
    folders=transcript_folders,
    format=_format,
    command=_command,
    is_parent=lambda environment: bool(environment.get("GEMINI_CLI")),
    transcripts_within="*/chats",  # beside them it keeps the output of tools, which may be any kind of file
    other_transcripts=("session-*.json",),
    matching=GatewayMatching(by_counts=True, session_names=lambda session: {session.id, ""}),  # it names no session
)
