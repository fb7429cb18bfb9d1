"""What `exec` knows about the `claude` command: how to hook it, cap it, and find what it cost."""

import glob
import json
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from pathlib import Path
from uuid import uuid4

import msgspec

from ledger.common.money import CENT
from ledger.runners import claude_settings
from ledger.runners.claude_arguments import Arguments
from ledger.transcripts.claude_lines import Result

_LONGEST_RESULT = 16 * 1024 * 1024
_WRAPPERS = ("timeout", "env", "nice", "ionice", "nohup", "time", "stdbuf", "caffeinate")  # same machine, same files


def claude_at(argv: list[str]) -> int | None:
    """Where the word `claude` is, if that is the program which this command runs."""
    names = [Path(word).name for word in (argv if Path(argv[0]).name in _WRAPPERS else argv[:1])]
    return names.index("claude") if "claude" in names else None


class ClaudeCommand:
    def __init__(self, argv: list[str], money_left: Decimal | None) -> None:
        words = (claude_at(argv) or 0) + 1
        program, self._args = argv[:words], Arguments(argv[words:])
        self._tail = b""
        self.prints = self._args.has("--print")
        self.can_ask = not self.prints or self._args.has("--permission-prompt-tool")
        self.runs_hooks = not self._args.has("--bare", "--safe-mode")
        self.session = self._args.value("--session-id")
        self.capped = False
        added = [*self._session_option(), *self._hook_option(), *self._budget_option(money_left)]
        self.argv = [*program, *added, *self._args.words]

    def _session_option(self) -> list[str]:
        """Knowing the session's id finds its transcript, even where no hook runs."""
        if self.session:
            return []
        if self._args.has("--resume", "--continue", "--from-pr") and not self._args.has("--fork-session"):
            self.session = self._args.value("--resume")
            return []
        self.session = str(uuid4())
        return ["--session-id", self.session]

    def _hook_option(self) -> list[str]:
        installed = claude_settings.installed_in(Path.cwd()) and not self._args.has("--setting-sources")
        if installed or not self.runs_hooks:
            return []
        own = self._args.take("--settings") or "{}"
        if own.lstrip().startswith("{"):
            settings = claude_settings.parse_settings(own, "the value of --settings")
        else:
            settings = claude_settings.read_settings(Path(own).resolve(strict=True))
        return ["--settings", json.dumps(claude_settings.with_hook(settings, claude_settings.own_program()))]

    def _budget_option(self, left: Decimal | None) -> list[str]:
        if left is None or not self.prints:
            return []
        with suppress(InvalidOperation):
            if Decimal(self._args.value("--max-budget-usd") or "Infinity") < left:
                return []  # the user's own cap is the lower one
        self._args.take("--max-budget-usd")
        self.capped = True
        return ["--max-budget-usd", f"{left or CENT:f}"]

    def printed(self, output: bytes) -> None:
        self._tail = (self._tail + output)[-_LONGEST_RESULT:]

    @property
    def result(self) -> Result | None:
        """The last result in the JSON that it printed."""
        if self._args.value("--output-format") not in ("json", "stream-json"):
            return None
        for text in [self._tail, *reversed(self._tail.split(b"\n"))]:
            with suppress(msgspec.MsgspecError, ValueError, IndexError):
                value = msgspec.json.decode(text)
                return msgspec.convert(value[-1] if isinstance(value, list) else value, Result)
        return None

    @property
    def hit_the_cap(self) -> bool:
        result = self.result
        return self.capped and (result.subtype == "error_max_budget_usd" if result else b"USD budget" in self._tail)

    def transcript(self, session: str | None) -> str | None:
        projects = claude_settings.config_folder() / "projects"
        found = glob.glob(f"*/{glob.escape(session)}.jsonl", root_dir=projects) if session else []
        return str(projects / found[0]) if found else None
