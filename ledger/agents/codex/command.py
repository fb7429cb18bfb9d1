"""What `exec` knows about the `codex` command. With `--json`, it names its thread and prints that thread's usage."""

import glob
from collections import Counter
from collections.abc import Iterator, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any

from msgspec import ValidationError, convert

from ledger.agents.codex.format import Usage
from ledger.agents.codex.home import config_folder
from ledger.agents.codex.lines import CodexParser
from ledger.agents.codex.transcript import FORMAT
from ledger.agents.command import AgentCommand, Spend
from ledger.agents.excess import excess, spend_of
from ledger.rules.budget.calls import Call, ObservedCall, Tokens
from ledger.rules.budget.state import Tree
from ledger.transcripts.parser import Id, Session
from ledger.transcripts.reader import TranscriptReader

_CHOOSE_A_SANDBOX = {"--full-auto", "--approve-for-me", "--yolo", "--dangerously-bypass-approvals-and-sandbox"}


class CodexCommand(AgentCommand):
    program = "codex"
    to_allow_more = "codex --sandbox danger-full-access"

    def __init__(self, argv: list[str], money_left: Decimal | None = None, named: Sequence[str] = ()) -> None:
        super().__init__(argv, money_left, named)
        self.prints = "--json" in self.words or "--experimental-json" in self.words
        self._thread: str | None = None
        self._usage: Any = None

    @classmethod
    def prompted(cls, argv: list[str], prompt: str, *, edits: bool) -> list[str]:
        given = cls(argv[:-1] if argv[-1] == "--" else argv)
        words = given.words if {"exec", "e"} & {*given.words} else ["exec", *given.words]
        added = [flag for flag in ("--json", "--skip-git-repo-check") if flag not in words]
        if not (given._option("-s", "--sandbox") or _CHOOSE_A_SANDBOX & {*words}):
            added += ["--sandbox", "workspace-write" if edits else "read-only"]
        return [*given.launcher, *words, *added, "--", prompt]

    def take(self, event: dict[str, Any]) -> None:
        match event:
            case {"type": "thread.started", "thread_id": thread}:
                self._thread = convert(thread, Id)
            case {"type": "turn.completed", "usage": usage}:
                self._usage = usage

    def transcripts(self) -> list[str]:
        if not self._thread:
            return []
        home = config_folder(self.environment)
        return self._find(home, "sessions/*/*/*", f"rollout-*-{glob.escape(self._thread)}.jsonl")[:1]

    def unrecorded(self, tree: Tree, settled: list[Call], sessions: list[Session]) -> Iterator[Spend]:
        if self._usage is None:
            return
        try:
            reported = convert(self._usage, Usage).tokens()
        except (ValidationError, ValueError):
            yield {"unknown_cost": True}
            return
        ours = [call.tokens for call in settled if call.session == self._thread]
        if rollout := self._rollout():
            # Both are running totals, which have a resumed thread's earlier turns and a fork's inherited ones.
            logged = Counter(event.call.tokens for event in rollout.counted)
            unlogged = Counter(tokens._replace(web_searches=0) for tokens in ours) - logged
            if any(unseen := excess(reported, rollout.total or Tokens(), *unlogged.elements())):
                yield spend_of(ObservedCall(rollout.model, "", unseen, rollout.mode))
        elif ours and not any(excess(reported, *ours)):
            return
        elif (model := self._option("-m", "--model")) and "fork" not in self.words:
            # The usage does not give the service tier, and leaves out subagents and compactions.
            yield spend_of(ObservedCall(model, "", excess(reported, *ours)), is_complete=False)
        else:
            yield {"unknown_cost": True}

    def _rollout(self) -> CodexParser | None:
        paths = self.transcripts()
        return TranscriptReader({"Codex": FORMAT}).parse_as(CodexParser, Path(paths[0])) if paths else None
