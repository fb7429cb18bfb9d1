"""Claude Code."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from ledger.agents.agent import Agent
from ledger.agents.claude.home import HOME_VARIABLE, transcript_folders

if TYPE_CHECKING:
    from ledger.agents.command import AgentCommand
    from ledger.rules.budget.quota import QuotaReadings
    from ledger.transcripts.reader import Format


def _format() -> "Format":
    from ledger.agents.claude.transcript import FORMAT

    return FORMAT


def _command() -> type["AgentCommand"]:
    from ledger.agents.claude.command import ClaudeCommand

    return ClaudeCommand


def _quota(given: object) -> "QuotaReadings":
    from ledger.agents.claude.quota import in_status_line

    return in_status_line(given)


def _is_parent(environment: Mapping[str, str]) -> bool:
    # MCP servers get only CLAUDECODE. So do a person's terminals in an editor, but with the extension's port.
    is_marked = environment.get("CLAUDECODE") and not environment.get("CLAUDE_CODE_SSE_PORT")
    return bool(is_marked or environment.get("CLAUDE_CODE_CHILD_SESSION"))


AGENT = Agent(
    name="claude-code",
    title="Claude Code",
    home_variable=HOME_VARIABLE,
    folders=transcript_folders,
    format=_format,
    command=_command,
    is_parent=_is_parent,
    not_transcripts=("journal.jsonl", "history.jsonl"),
    largest_prompt=1_000_000,
    quota_in_status_line=_quota,
)
