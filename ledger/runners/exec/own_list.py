"""Under `exec`, turn on and follow the task list of the agent that the command runs."""

import sys
from decimal import Decimal
from pathlib import Path

from ledger.agents.claude.arguments import Arguments
from ledger.agents.claude.command import ClaudeCommand
from ledger.agents.claude.tasks import SWITCH
from ledger.agents.codex.command import CodexCommand
from ledger.agents.codex.tasks import CodexWithTasks
from ledger.agents.command import AgentCommand
from ledger.agents.gemini.command import GeminiCommand
from ledger.agents.gemini.tasks import GeminiWithTasks
from ledger.agents.task_list import list_file
from ledger.runners.exec.job import Job


def command_for(job: Job, kind: type[AgentCommand], argv: list[str], money_left: Decimal | None) -> AgentCommand:
    """Only work has a list: a reviewer's own tasks are not the run's."""
    file = list_file(job.tree(), job.run) if job.check.stage == "work" and not job.keyless else None
    if not file:
        return kind(argv, money_left, job.transcripts)
    agent, why_not = _with_list(kind, argv, money_left, job.transcripts, file)
    if why_not and argv is job.argv:  # not again when it is resumed
        print(f"runtab: the agent's task list cannot be followed: {why_not}", file=sys.stderr)
        print("runtab: without a list, the limits stay as they are; --plan PATH follows a file", file=sys.stderr)
    return agent


def _with_list(
    kind: type[AgentCommand], argv: list[str], money_left: Decimal | None, named: tuple[str, ...], file: Path
) -> tuple[AgentCommand, str | None]:
    if kind is ClaudeCommand:  # its hook writes the file
        switch = ["env", f"{SWITCH}=1"]
        claude = ClaudeCommand(argv if argv[:2] == switch else [*switch, *argv], money_left, named)
        return claude, _why_no_list(claude)
    if kind in (CodexCommand, GeminiCommand):
        agent = CodexWithTasks(argv, named, file) if kind is CodexCommand else GeminiWithTasks(argv, named, file)
        return agent, agent.why_no_list
    return kind(argv, money_left, named), "the command is not claude, codex or gemini"


def _why_no_list(claude: ClaudeCommand) -> str | None:
    if not claude.runs_hooks:
        return "Claude Code runs no hooks with --bare or --safe-mode"
    args, words = Arguments(claude.words), " ".join(claude.words)
    is_named = "TaskCreate" in words or "TodoWrite" in words
    if args.value("--tools") not in (None, "default") and not is_named:
        return "--tools leaves out TaskCreate and TaskUpdate"
    denied = args.value("--disallowedTools") or args.value("--disallowed-tools") or ""
    return "--disallowedTools takes it away" if "TaskCreate" in denied or "TaskUpdate" in denied else None
