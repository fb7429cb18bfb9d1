"""Codex."""

from typing import TYPE_CHECKING

from ledger.agents.agent import Agent, GatewayMatching
from ledger.agents.codex.home import HOME_VARIABLE, transcript_folders
from ledger.rules.budget.call_ids import thread_of

if TYPE_CHECKING:
    from ledger.agents.command import AgentCommand
    from ledger.transcripts.reader import Format


def _format() -> "Format":
    from ledger.agents.codex.transcript import FORMAT

    return FORMAT


def _command() -> type["AgentCommand"]:
    from ledger.agents.codex.command import CodexCommand

    return CodexCommand


AGENT = Agent(
    name="codex",
    title="Codex",
    home_variable=HOME_VARIABLE,
    folders=transcript_folders,
    format=_format,
    command=_command,
    is_parent=lambda environment: bool(environment.get("CODEX_THREAD_ID")),
    not_transcripts=("history.jsonl", "session_index.jsonl"),
    matching=GatewayMatching(
        by_counts=True,
        logs_searches_early=True,
        session_names=lambda session: {session.id, *map(thread_of, session.calls)},
    ),
)
