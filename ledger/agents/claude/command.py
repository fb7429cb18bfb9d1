"""What `exec` knows about the `claude` command: how to hook it, cap it, and find what it cost."""

import glob
import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from pathlib import Path
from typing import Any
from uuid import uuid4

import msgspec

from ledger.agents.claude import settings as claude_settings
from ledger.agents.claude.arguments import Arguments
from ledger.agents.claude.denials import has_denials, may_raise, with_denials
from ledger.agents.claude.home import config_folder
from ledger.agents.claude.totals import Result
from ledger.agents.command import AgentCommand, Spend
from ledger.common.money import CENT
from ledger.rules.budget.calls import Call
from ledger.rules.budget.state import Tree
from ledger.transcripts.parser import Session

GO_ON = "You were paused by a budget check, which now allows you to go on. Continue from where you stopped."
_CHOOSE_A_SESSION = ("--session-id", "--resume", "--continue", "--from-pr", "--fork-session")


class ClaudeCommand(AgentCommand):
    program = "claude"
    to_allow_more = "claude --allowedTools 'Bash(make *)' 'Bash(git *)'"

    def __init__(self, argv: list[str], money_left: Decimal | None = None, named: Sequence[str] = ()) -> None:
        super().__init__(argv, money_left, named)
        self._args = Arguments(self.words)
        self._results: dict[str, Result] = {}  # the last of each session: `/clear` begins another
        self.prints = self._args.has("--print")
        self.can_ask = not self.prints or self._args.has("--permission-prompt-tool")
        self.runs_hooks = not self._args.has("--bare", "--safe-mode")
        self.session = self._args.value("--session-id")
        self.cannot_wait = self._why_not_resumable() if self.prints else None
        self.resumes = self.prints and not self.cannot_wait
        self.streams = not self.resumes or self._args.value("--output-format") == "stream-json"
        self.capped = False
        added = [*self._session_option(), *self._settings_option(), *self._budget_option(money_left)]
        self.argv = [*self.launcher, *added, *self._args.words]

    @classmethod
    def prompted(cls, argv: list[str], prompt: str, *, edits: bool) -> list[str]:
        argv = argv[:-1] if argv[-1] == "--" else argv
        given = Arguments(argv[(cls.place_in(argv) or 0) + 1 :])
        added = [] if given.has("--print") else ["-p"]
        added += [] if given.has("--output-format") else ["--output-format", "json"]  # which has its total cost
        if not given.has("--permission-mode", "--dangerously-skip-permissions"):
            added += ["--permission-mode", "acceptEdits" if edits else "dontAsk"]
        return [*argv, *added, "--", prompt]  # a list of tools would take the prompt for one more

    def _why_not_resumable(self) -> str | None:
        if self._args.value("--input-format") == "stream-json":
            return "--input-format stream-json"
        return "--no-session-persistence" if self._args.has("--no-session-persistence") else None

    def resumed(self, spent: Decimal, transcripts: Iterable[str]) -> list[str] | None:
        # With --continue and plain output, only the transcript that the hook has read names the session.
        read = {Path(path).stem for path in transcripts if "subagents" not in Path(path).parts}
        session = next(reversed(self._results), self.session) or (read.pop() if len(read) == 1 else None)
        if not session:
            return None
        args, budget = Arguments(self.words[self.words[:1] == [GO_ON] :]), []
        if own := args.value("--max-budget-usd"):  # the user's own cap is for all the launches together
            with suppress(InvalidOperation):
                budget = ["--max-budget-usd", f"{max(Decimal(own) - spent, CENT):f}"]
        args.replace((*_CHOOSE_A_SESSION, "--max-budget-usd"), "--print")
        # claude takes the first prompt that it is given, and ignores the user's, which the session already has.
        return [*self.launcher, GO_ON, "--resume", session, *budget, *args.words]

    def _session_option(self) -> list[str]:
        """Knowing the session's id finds its transcript, even where no hook runs."""
        if self.session:
            return []
        if self._args.has("--resume", "--continue", "--from-pr") and not self._args.has("--fork-session"):
            self.session = self._args.value("--resume")
            return []
        self.session = str(uuid4())
        return ["--session-id", self.session]

    def _settings_option(self) -> list[str]:
        """The hook and the denials, where the settings files do not supply them."""
        reads_files = self.runs_hooks and not self._args.has("--setting-sources")
        installed = claude_settings.installed_in(Path.cwd()) if reads_files else []
        needs_hook = self.runs_hooks and not installed
        needs_denials = not (may_raise() or any(has_denials(claude_settings.read_settings(at)) for at in installed))
        if not (needs_hook or needs_denials):
            return []
        settings = claude_settings.given_settings(self._args.take("--settings"))
        if needs_hook:
            settings = claude_settings.with_hook(settings, claude_settings.own_program())
        return ["--settings", json.dumps(with_denials(settings) if needs_denials else settings)]

    def _budget_option(self, left: Decimal | None) -> list[str]:
        if left is None or not self.prints:
            return []
        with suppress(InvalidOperation):
            if Decimal(self._args.value("--max-budget-usd") or "Infinity") < left:
                return []  # the user's own cap is the lower one
        self._args.take("--max-budget-usd")
        self.capped = True
        return ["--max-budget-usd", f"{left or CENT:f}"]

    def take(self, event: dict[str, Any]) -> None:
        if self._args.value("--output-format") in ("json", "stream-json"):  # otherwise it is the model's own text
            result = msgspec.convert(event, Result)
            self._results[result.session_id] = result

    @property
    def hit_the_cap(self) -> bool:
        endings = [result.subtype for result in self._results.values()]
        return self.capped and ("error_max_budget_usd" in endings if endings else b"USD budget" in self._tail)

    def transcripts(self) -> list[str]:
        sessions = dict.fromkeys([self.session, *self._results])
        return [path for session in sessions if session and (path := self._transcript(session))]

    def unrecorded(self, tree: Tree, settled: list[Call], sessions: list[Session]) -> Iterator[Spend]:
        for session, result in list(self._results.items()):
            if result.total is None:
                continue
            path = self._transcript(session)
            # A fork's total includes its parent's calls, and so belongs to the account that those are in.
            account = next((found.id for found in sessions if found.own_id == session), session) if path else None
            # With --no-session-persistence, the hook has flagged a file that never came. The result makes up for it.
            unwritten = [] if path else [t for t in tree.transcripts.values() if session in t.path and t.gaps]
            # The gateway knows a fork only by its own id.
            total = result.total - (tree.calls.cost_of(session) if account not in (None, session) else 0)
            if unwritten or not account or total > tree.calls.cost_of(account):
                resolves = unwritten[0].flagged_at if unwritten else None
                yield {"cost": total, "total_of": account or session, "resolves": resolves}

    def _transcript(self, session: str) -> str | None:
        return next(
            iter(self._find(config_folder(self.environment), "projects/*", f"{glob.escape(session)}.jsonl")), None
        )
