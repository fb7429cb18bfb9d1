"""What `exec` knows about the `claude` command: how to hook it, cap it, redirect it, and find what it cost."""

import glob
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from itertools import starmap
from pathlib import Path
from typing import Any
from uuid import uuid4

import msgspec

from ledger.agents.claude import settings as claude_settings
from ledger.agents.claude.arguments import Arguments
from ledger.agents.claude.connection import HELPER, ROLL_OUT_IN, gateway_settings, service_in
from ledger.agents.claude.home import config_folder, state_file
from ledger.agents.claude.quota import in_event
from ledger.agents.claude.settings import has_denials, has_status_line, may_raise, with_denials
from ledger.agents.claude.tasks import SWITCH
from ledger.agents.claude.totals import ResultLine
from ledger.agents.command import AgentCommand, AnswerPart, Credentials, Spend
from ledger.agents.gateway import (
    GatewayAccess,
    Rollout,
    settings_text,
    unknown_upstream,
    without_proxy,
)
from ledger.common.errors import InvalidInput
from ledger.common.money import CENT
from ledger.config.upstreams import Upstream
from ledger.providers.hosts import has_makers_price
from ledger.system.environment import own_program
from ledger.transcripts.parser import Session
from ledger.views.activity import Activity
from ledger.views.quota_text import ONLY_STATUS_LINE

GO_ON = "You were paused by a budget check, which now allows you to go on. Continue from where you stopped."
_CHOOSE_A_SESSION = ("--session-id", "--resume", "--continue", "--from-pr", "--fork-session")
_READ_BY_IT = "ANTHROPIC_", "CLAUDE_", "AWS_"
_CLOUDS = "BEDROCK", "VERTEX", "FOUNDRY", "MANTLE", "ANTHROPIC_AWS", "ANTHROPIC_GOOGLE_CLOUD"


class ClaudeCommand(AgentCommand):
    program = "claude"
    to_allow_more = "claude --allowedTools 'Bash(make *)' 'Bash(git *)'"
    cap_option = "--max-budget-usd"
    api = "anthropic"
    bypass_variables = (*(f"CLAUDE_CODE_USE_{cloud}" for cloud in _CLOUDS), "ANTHROPIC_UNIX_SOCKET")
    heeds_base_url = True

    def __init__(self, argv: list[str], money_left: Decimal | None = None, named: Sequence[str] = ()) -> None:
        super().__init__(argv, money_left, named)
        self._args = Arguments(self.words)
        self._results: dict[str, ResultLine] = {}  # the last of each session: `/clear` begins another
        self.prints = self._args.has("--print")
        self.can_ask = not self.prints or self._args.has("--permission-prompt-tool")
        self.runs_hooks = not self._args.has("--bare", "--safe-mode")
        self.session = self._args.value("--session-id")
        self.cannot_wait = self._why_not_resumable() if self.prints else None
        self.resumes = self.prints and not self.cannot_wait
        self.streams = not self.resumes or self._args.value("--output-format") == "stream-json"
        self.capped = False
        self._retells_as: str | None = None  # the format that the user asked for, if we asked for another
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

    @staticmethod
    def reply_in(event: dict[str, Any]) -> AnswerPart | None:
        match event:
            case {"is_error": True} | {"stop_reason": "max_tokens"}:
                return AnswerPart("")
            case {"type": "result", "result": str(text)}:
                return AnswerPart(text)
        return None

    @staticmethod
    def credentials(environment: Mapping[str, str]) -> Credentials:
        texts = [settings_text(path) for path in (state_file(environment), *_settings_files(environment))]
        # The state file names a sign-in that a keychain holds, and notes that its user has approved the stand-in key.
        is_signed_in = (config_folder(environment) / ".credentials.json").exists() or "oauthAccount" in "".join(texts)
        return Credentials(is_signed_in, [text.replace("customApiKeyResponses", "") for text in texts])

    @staticmethod
    def rollout(url: str, key_command: Sequence[str]) -> Rollout:
        return Rollout(ROLL_OUT_IN, json.dumps(gateway_settings(url, key_command), indent=2))

    def own_variables(self) -> dict[str, str]:
        return {name: str(value or "") for name, value in self._env_in_settings().items()}

    def connected_to(self) -> str | None:
        return service_in(self._settings())

    def check_upstream(self, upstream: Upstream) -> None:
        if url := self.connected_to():
            raise InvalidInput(
                f"Claude Code is connected to the gateway at {url}, which cannot count this run; "
                f"keep the run there too, with --store {url}, or run `runtab disconnect`"
            )
        if self._env_in_settings().get("ANTHROPIC_BASE_URL") and not upstream.is_chosen:
            # Its key or sign-in is meant for that address, and must not go to the default one.
            raise unknown_upstream("Claude Code's settings have their own ANTHROPIC_BASE_URL", "ANTHROPIC_BASE_URL")

    def behind(self, gateway: GatewayAccess, upstream: Upstream) -> tuple[list[str], dict[str, str]]:
        """An `env` block in its settings beats its environment, and one in `--settings` beats both."""
        args = Arguments(self.argv[len(self.launcher) :])
        settings = claude_settings.given_settings(args.take("--settings"))
        ours = {name: value for name, value in gateway.variables.items() if name.startswith(_READ_BY_IT)}
        ours |= without_proxy(self.environment | self._env_in_settings())
        if self.connected_to():  # the person's key would charge the calls to another run
            settings |= {HELPER: f"printenv {gateway.secret_variable}"}
        path = gateway.folder / "claude-settings.json"
        path.write_text(json.dumps(settings | {"env": claude_settings.env_in(settings) | ours}))
        return [*self.launcher, "--settings", str(path), *args.words], {}

    def _env_in_settings(self) -> dict[str, Any]:
        return claude_settings.env_in(self._settings())

    def _settings(self) -> dict[str, Any]:
        given = claude_settings.given_settings(Arguments(self.argv[len(self.launcher) :]).value("--settings"))
        layers = []
        for path in _settings_files(self.environment):
            with suppress(InvalidInput):  # Claude Code skips such a file too
                layers.append(claude_settings.read_settings(path))
        merged: dict[str, Any] = {}
        for layer in (*layers, given):
            merged |= layer | {"env": claude_settings.env_in(merged) | claude_settings.env_in(layer)}
        return merged

    def follow_tasks(self, file: Path) -> str | None:
        """Its hook writes the file."""
        if self.launcher[:2] != (switch := ["env", f"{SWITCH}=1"]):
            self.argv, self.launcher = [*switch, *self.argv], [*switch, *self.launcher]
        if not self.runs_hooks:
            return "Claude Code runs no hooks with --bare or --safe-mode"
        args, words = Arguments(self.words), " ".join(self.words)
        is_named = "TaskCreate" in words or "TodoWrite" in words
        if args.value("--tools") not in (None, "default") and not is_named:
            return "--tools leaves out TaskCreate and TaskUpdate"
        denied = args.value("--disallowedTools") or args.value("--disallowed-tools") or ""
        return "--disallowedTools takes it away" if "TaskCreate" in denied or "TaskUpdate" in denied else None

    def show_quota(self) -> str | None:
        """Only its stream of events has it. A user who asked for another format gets the result in that."""
        if not self.prints:
            return None if has_status_line(self.environment) else ONLY_STATUS_LINE
        if (asked := self._args.value("--output-format") or "text") == "stream-json":
            return None
        if self._args.has("--verbose", "--json-schema"):
            return "with --verbose or --json-schema, it needs --gateway or --output-format stream-json"
        args, self._retells_as = Arguments(self.argv[len(self.launcher) :]), asked
        args.take("--output-format")
        self.argv = [*self.launcher, "--output-format", "stream-json", "--verbose", *args.words]
        return None

    def relay(self, output: bytes) -> None:
        if self._retells_as:
            self.printed(output)
        else:
            super().relay(output)

    def _retell(self, result: dict[str, Any]) -> None:
        text = json.dumps(result, separators=(",", ":"))
        if self._retells_as == "text":
            text = str(result.get("result", f"Error: {'; '.join(map(str, result.get('errors', ())))}"))
        self._unsent[:] = text.removesuffix("\n").encode(errors="replace") + b"\n"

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
            settings = claude_settings.with_hook(settings, own_program())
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
        if not self._retells_as and self._args.value("--output-format") not in ("json", "stream-json"):
            return  # it is the model's own text
        self.quota = in_event(event) or self.quota
        if self._retells_as and event.get("type") == "result":
            self._retell(event)
        result = msgspec.convert(event, ResultLine)
        self._results[result.session_id] = result

    @property
    def hit_the_cap(self) -> bool:
        endings = [result.subtype for result in self._results.values()]
        return self.capped and ("error_max_budget_usd" in endings if endings else b"USD budget" in self._tail)

    def transcripts(self) -> list[str]:
        sessions = dict.fromkeys([self.session, *self._results])
        return [path for session in sessions if session and (path := self._transcript(session))]

    def unrecorded(self, done: Activity, sessions: list[Session]) -> Iterator[Spend]:
        for session, result in list(self._results.items()):
            if result.total is None:
                continue
            path = self._transcript(session)
            # A fork's total includes its parent's calls, and so belongs to the account that those are in.
            account = next((found.id for found in sessions if found.own_id == session), session) if path else None
            # With --no-session-persistence, the hook has flagged a file that never came. The result makes up for it.
            unwritten = [] if path else [each for each in done.incomplete if session in each.path]
            # The gateway knows a fork only by its own id.
            total = result.total - (done.cost_of(session) if account not in (None, session) else 0)
            if not all(starmap(has_makers_price, done.providers.get(session, {}).items())):
                total = done.cost_of(account or session)  # its own is at prices that nobody charged
            if unwritten or not account or total > done.cost_of(account):
                resolves = unwritten[0].flagged_at if unwritten else None
                yield {"cost": total, "total_of": account or session, "resolves": resolves}

    def _transcript(self, session: str) -> str | None:
        return next(
            iter(self._find(config_folder(self.environment), "projects/*", f"{glob.escape(session)}.jsonl")), None
        )


def _settings_files(environment: Mapping[str, str]) -> list[Path]:
    """Weakest first."""
    return [claude_settings.settings_path(scope, Path.cwd(), environment) for scope in reversed(claude_settings.SCOPES)]
