"""What `exec` knows about the `codex` command. With `--json`, it names its thread and prints that thread's usage."""

import glob
import json
import re
import sys
import tomllib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from pathlib import Path
from typing import Any

from msgspec import Struct, ValidationError, convert

from ledger.agents.codex.format import CodexUsage
from ledger.agents.codex.home import config_folder
from ledger.agents.codex.lines import CodexParser
from ledger.agents.codex.quota import in_rollout
from ledger.agents.codex.transcript import FORMAT
from ledger.agents.command import AgentCommand, AnswerPart, Credentials, Spend
from ledger.agents.excess import excess, spend_of
from ledger.agents.gateway import GatewayAccess, NoteFormat, Rollout, bypass, settings_text, unknown_upstream
from ledger.agents.task_list import TaskList
from ledger.common.text import plain
from ledger.config.upstreams import Upstream
from ledger.providers.usage import Id
from ledger.rules.budget.calls import ObservedCall, Tokens
from ledger.transcripts.parser import Session
from ledger.transcripts.reader import TranscriptReader
from ledger.views.activity import Activity

_CHOOSE_A_SANDBOX = {"--full-auto", "--approve-for-me", "--yolo", "--dangerously-bypass-approvals-and-sandbox"}
_OVERRIDE = re.compile(r"(-c=?|--config=)?(?P<name>model_provider|openai_base_url)\s*=(?P<value>.*)")


class _CodexTodo(Struct):
    text: str
    completed: bool


def _note(text: str) -> object:
    return {"type": "message", "role": "developer", "content": [{"type": "input_text", "text": text}]}


class CodexCommand(AgentCommand):
    program = "codex"
    to_allow_more = "codex --sandbox danger-full-access"
    api = "openai"
    note_format = NoteFormat(re.compile(r"/openai/v1/responses"), "input", _note, thread_header="thread-id")

    def __init__(self, argv: list[str], money_left: Decimal | None = None, named: Sequence[str] = ()) -> None:
        super().__init__(argv, money_left, named)
        self.prints = "--json" in self.words or "--experimental-json" in self.words
        self._thread: str | None = None
        self._usage: Any = None
        self._task_file: Path | None = None
        self._retells, self._answer = False, ""

    @classmethod
    def prompted(cls, argv: list[str], prompt: str, *, edits: bool) -> list[str]:
        given = cls(argv[:-1] if argv[-1] == "--" else argv)
        words = given.words if {"exec", "e"} & {*given.words} else ["exec", *given.words]
        added = [flag for flag in ("--json", "--skip-git-repo-check") if flag not in words]
        if not (given._option("-s", "--sandbox") or _CHOOSE_A_SANDBOX & {*words}):
            added += ["--sandbox", "workspace-write" if edits else "read-only"]
        return [*given.launcher, *words, *added, "--", prompt]

    @staticmethod
    def reply_in(event: dict[str, Any]) -> AnswerPart | None:
        match event:
            case {"type": "turn.failed"}:
                return AnswerPart("")
            case {"type": "item.completed", "item": {"type": "agent_message", "text": str(text)}}:
                return AnswerPart(text)
        return None

    @staticmethod
    def credentials(environment: Mapping[str, str]) -> Credentials:
        return Credentials((config_folder(environment) / "auth.json").exists())

    def check_upstream(self, upstream: Upstream) -> None:
        home, options = config_folder(self.environment), self._options()
        if "--oss" in options:
            raise bypass("Codex has --oss")
        config: dict[str, Any] = {}
        with suppress(tomllib.TOMLDecodeError):  # Codex will say so itself
            config = tomllib.loads(settings_text(home / "config.toml"))
        given = [found for word in options if (found := _OVERRIDE.match(word))]
        config |= {found["name"]: found["value"].strip("\"' ") for found in given}
        name = config.get("model_provider", "openai")
        if name == "amazon-bedrock":
            raise bypass("Codex's model_provider is amazon-bedrock")
        if (name != "openai" or config.get("openai_base_url")) and not upstream.is_chosen:
            raise unknown_upstream("Codex is set to use a provider of its own", "OPENAI_BASE_URL")

    def has_a_subscription(self) -> bool:
        return bool(re.search(r'"access_token"\s*:\s*"', settings_text(config_folder(self.environment) / "auth.json")))

    @staticmethod
    def rollout(url: str, key_command: Sequence[str]) -> Rollout:
        lines = [
            'model_provider = "runtab"',
            'model_providers.runtab.name = "runtab"',
            f"model_providers.runtab.base_url = {json.dumps(f'{url}/openai/v1')}",
            'model_providers.runtab.wire_api = "responses"',
            f"model_providers.runtab.auth.command = {json.dumps(key_command[0])}",
            f"model_providers.runtab.auth.args = {json.dumps(key_command[1:])}",
        ]
        return Rollout("~/.codex/config.toml, at the top", "\n".join(lines))

    def behind(self, gateway: GatewayAccess, upstream: Upstream) -> tuple[list[str], dict[str, str]]:
        """It ignores OPENAI_BASE_URL, and prints the URL of a refused call. So the secret goes in a header."""
        sign_in = 'env_key="OPENAI_API_KEY"' if upstream.key else "requires_openai_auth=true"
        provider = (
            f'name="runtab",base_url="{gateway.origin}/openai/v1",wire_api="responses",{sign_in},'
            f'env_http_headers={{{gateway.secret_header}="{gateway.secret_variable}"}}'
        )
        ours = ["-c", 'model_provider="runtab"', "-c", f"model_providers.runtab={{{provider}}}"]
        return [*self.launcher, *self._words_with(ours)], {}

    def follow_tasks(self, file: Path) -> str | None:
        """It takes `--json`. A user who did not ask for that gets progress on standard error, and the last answer."""
        if not {"exec", "e"} & {*self._options()}:
            return "only `codex exec` shows its task list"
        self._task_file = file
        self._print_events("-c", "tools.update_plan.enabled=true")
        return None

    def show_quota(self) -> str | None:
        """Its rollout has it, and its events name the rollout."""
        if not {"exec", "e"} & {*self._options()}:
            return "only `codex exec` shows it; try --gateway"
        self._print_events()
        return None

    def look_for_quota(self) -> None:
        for path in self.transcripts():
            self.quota = in_rollout(path) or self.quota

    def _print_events(self, *options: str) -> None:
        self.words = self._words_with([*options, *["--json"] * (not self.prints)])
        self._retells, self.prints = self._retells or not self.prints, True
        self.argv = [*self.launcher, *self.words]

    def _options(self) -> list[str]:
        return self.words[: self.words.index("--")] if "--" in self.words else self.words

    def _words_with(self, ours: list[str]) -> list[str]:
        """The last value wins, so ours come after the user's."""
        return [*self._options(), *ours, *self.words[len(self._options()) :]]

    def take(self, event: dict[str, Any]) -> None:
        match event:
            case {"type": "thread.started", "thread_id": thread}:
                self._thread = convert(thread, Id)
            case {"type": "turn.completed", "usage": usage}:
                self._usage = usage
            case {"item": {"type": "todo_list", "items": items}} if self._task_file:
                todos = [(todo.text, todo.completed) for todo in convert(items, list[_CodexTodo])]
                TaskList(self._task_file, self._thread or "").replace_or_warn(todos)
        if self._retells:
            self._retell(event)

    def relay(self, output: bytes) -> None:
        if self._retells:
            self.printed(output)
        else:
            super().relay(output)

    def _retell(self, event: dict[str, Any]) -> None:
        match event:
            case {"type": "item.completed", "item": {"type": "agent_message", "text": str(text)}}:
                self._answer = text + "\n"
                _show(text)
            case {"type": "item.started", "item": {"command": str(command)}}:
                _show(f"$ {command}")
            case {"type": "error", "message": str(text)} | {"type": "turn.failed", "error": {"message": str(text)}}:
                _show(f"ERROR: {text}")
            case {"type": "turn.completed"}:
                self._unsent += self._answer.encode()

    def transcripts(self) -> list[str]:
        if not self._thread:
            return []
        home = config_folder(self.environment)
        return self._find(home, "sessions/*/*/*", f"rollout-*-{glob.escape(self._thread)}.jsonl")[:1]

    def unrecorded(self, done: Activity, sessions: list[Session]) -> Iterator[Spend]:
        if self._usage is None:
            return
        try:
            reported = convert(self._usage, CodexUsage).tokens()
        except (ValidationError, ValueError):
            yield {"unknown_cost": True}
            return
        ours = [call.tokens for call in done.settled if call.session == self._thread]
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


def _show(text: str) -> None:
    print(*map(plain, text.splitlines()), sep="\n", file=sys.stderr)
