"""What `exec` knows about the `gemini` command. Its stats have the retries and side calls that its chats leave out."""

import glob
import os
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from decimal import Decimal
from difflib import get_close_matches
from pathlib import Path
from typing import Any
from uuid import uuid4

from msgspec import Struct, ValidationError, convert

from ledger.agents.command import AgentCommand, AnswerPart, Credentials, Spend
from ledger.agents.excess import excess, spend_of
from ledger.agents.gateway import GatewayAccess, NoteFormat, Rollout, bypass, settings_text
from ledger.agents.gemini.home import config_folder
from ledger.agents.gemini.tasks import ChatTasks, why_no_list
from ledger.agents.gemini.transcript import WEB_TOOLS
from ledger.common.errors import InvalidInput
from ledger.common.text import path_as_text
from ledger.config.upstreams import STAND_IN_KEY, Upstream
from ledger.providers.google.usage import tokens_of, unexplained
from ledger.providers.usage import Count, Id, Unreadable
from ledger.rules.budget.calls import ObservedCall, Tokens
from ledger.system.environment import is_on
from ledger.transcripts.parser import Session
from ledger.views.activity import Activity, StatedCall

_SEARCH = "google_web_search"
_KEY_AUTH, _VERTEX_AUTH = "gemini-api-key", "vertex-ai"
_WITH_A_KEY = None, _KEY_AUTH, _VERTEX_AUTH


class _Counts(Struct):
    prompt: Count
    cached: Count
    candidates: Count
    thoughts: Count
    tool: Count
    total: Count = 0


class _Requests(Struct, rename="camel"):
    total_requests: Count


class _Model(Struct):
    """As `-o json` gives it."""

    tokens: _Counts
    api: _Requests

    def used(self) -> Tokens:
        n = self.tokens
        return tokens_of(n.prompt, n.cached, n.tool, n.candidates, n.thoughts)


class _StreamedModel(Struct):
    """As `-o stream-json` gives it. Only the total has the thoughts."""

    input_tokens: Count
    cached: Count
    output_tokens: Count
    total_tokens: Count

    def used(self) -> Tokens:
        thoughts = max(0, self.total_tokens - self.input_tokens - self.output_tokens)
        return tokens_of(self.input_tokens, self.cached, 0, self.output_tokens, thoughts)


def _note(text: str) -> object:
    """A turn of its own, since one that answers tool calls may hold nothing else."""
    return {"role": "user", "parts": [{"text": text}]}


class GeminiCommand(AgentCommand):
    program = "gemini"
    to_allow_more = "gemini --allowed-tools 'run_shell_command(make)'"
    api = "gemini"
    bypass_variables = "GOOGLE_GENAI_USE_VERTEXAI", "GOOGLE_GENAI_USE_ENTERPRISE"
    # Its calls that do not stream are side calls, such as the choice of a model.
    note_format = NoteFormat(
        re.compile(r"/(gemini|vertex)/.*:streamGenerateContent"), "contents", _note, instructions="systemInstruction"
    )

    def __init__(self, argv: list[str], money_left: Decimal | None = None, named: Sequence[str] = ()) -> None:
        super().__init__(argv, money_left, named)
        self._format = self._option("-o", "--output-format")
        self.prints = self._format in ("json", "stream-json")
        self._started = f"{datetime.now(UTC):%FT%T.%f}"[:-3]  # as the chats write it
        self._session: str | None = None
        self._stats: Any = None
        self._searches = 0
        self._tasks: ChatTasks | None = None

    @classmethod
    def prompted(cls, argv: list[str], prompt: str, *, edits: bool) -> list[str]:
        given = cls(argv[:-1] if argv[-1] in ("-p", "--prompt") else argv)
        added = [] if given._format else ["--output-format", "json"]
        if not (given._option("--approval-mode", "--approval-mode") or {"-y", "--yolo"} & {*given.words}):
            added += ["--approval-mode", "auto_edit" if edits else "default"]
        return [*given.argv, *added, "-p", prompt]

    @staticmethod
    def reply_in(event: dict[str, Any]) -> AnswerPart | None:
        match event:
            case {"status": "error"}:
                return AnswerPart("")
            case {"response": str(text)}:
                return AnswerPart("" if event.get("error") else text)
            case {"type": "message", "role": "assistant", "content": str(text)}:
                return AnswerPart(text, is_piece=True)
        return None

    @staticmethod
    def credentials(environment: Mapping[str, str]) -> Credentials:
        home = config_folder(environment)
        return Credentials((home / "oauth_creds.json").exists(), [settings_text(home / ".env")])

    def own_variables(self) -> dict[str, str]:
        """The sign-in that its settings choose is stronger than the variables."""
        users, projects = map(_sign_in, self._settings_files())
        if (chosen := projects or users) == _KEY_AUTH:
            return dict.fromkeys(self.bypass_variables, "")
        return {self.bypass_variables[0]: "true"} if chosen == _VERTEX_AUTH else {}

    def api_in_use(self) -> str:
        variables = self.environment | self.own_variables()
        return "vertex" if any(is_on(variables.get(name)) for name in self.bypass_variables) else self.api

    def check_upstream(self, upstream: Upstream) -> None:
        """It heeds its base URL only with a key. A variable overrides the user's sign-in, but not a project's."""
        users, projects = self._settings_files()
        if (chosen := _sign_in(projects)) not in _WITH_A_KEY and projects != users:
            raise bypass(f"{projects} signs Gemini CLI in with {chosen}")
        if (chosen := _sign_in(users)) not in _WITH_A_KEY and not upstream.is_ready:
            raise InvalidInput(f"Gemini CLI's sign-in, {chosen}, goes around the gateway; set GEMINI_API_KEY")

    def _settings_files(self) -> tuple[Path, Path]:
        return config_folder(self.environment).absolute() / "settings.json", Path.cwd() / ".gemini" / "settings.json"

    @staticmethod
    def rollout(url: str, key_command: Sequence[str]) -> Rollout:
        """It can run no command for its key, so a function gets the key each time that it starts."""
        variables = [
            f"GOOGLE_GEMINI_BASE_URL={shlex.quote(f'{url}/gemini')}",
            f"GEMINI_CLI_AUTH_OVERRIDE={_KEY_AUTH}",
            f'GEMINI_API_KEY="$({shlex.join(key_command)})"',
        ]
        call = " \\\n  ".join([*variables, 'command gemini "$@"'])
        return Rollout("the shell's profile", f"gemini() {{\n  {call}\n}}")

    def behind(self, gateway: GatewayAccess, upstream: Upstream) -> tuple[list[str], dict[str, str]]:
        """With a key for Vertex, it looks for no credentials, and leaves the project to the gateway."""
        if upstream.api.cloud:
            return self.argv, {"GEMINI_CLI_AUTH_OVERRIDE": _VERTEX_AUTH, "GOOGLE_API_KEY": STAND_IN_KEY}
        return self.argv, {"GEMINI_CLI_AUTH_OVERRIDE": _KEY_AUTH}

    def follow_tasks(self, file: Path) -> str | None:
        why_not = why_no_list(self.words, self._option("-m", "--model"), self.environment)
        # Kept apart from the session that its output names: without the stats, the chat is not the whole cost.
        chosen = self._option("--session-id", "--session-id")
        if not chosen and self._format != "stream-json":
            if any(word.startswith(("-r", "--resume", "--session-file")) for word in self.words):
                why_not = why_not or "a resumed Gemini CLI shows it only with -o stream-json"
            else:
                chosen = str(uuid4())
                self.argv = [*self.launcher, "--session-id", chosen, *self.words]
        self._tasks = ChatTasks(file, lambda: self._chats(chosen or self._session, ".jsonl"), self._started)
        return why_not

    def ended(self) -> None:
        super().ended()
        if self._tasks:
            self._tasks.end()

    def take(self, event: dict[str, Any]) -> None:
        self._session = convert(event.get("session_id", self._session), Id | None)
        self._stats = event.get("stats", self._stats)
        match event:
            case {"type": "tool_use", "tool_name": name} if name == _SEARCH:
                self._searches += 1
            case {"stats": {"tools": {"byName": dict(tools)}}} if _SEARCH in tools:
                self._searches = convert(convert(tools[_SEARCH], dict[str, Any]).get("success"), Count)

    def transcripts(self) -> list[str]:
        return self._chats(self._session, ".json*")

    def _chats(self, session: str | None, suffix: str) -> list[str]:
        if not session:
            return []
        home = config_folder(self.environment)
        return self._find(home, "tmp/*/chats", f"session-*-{glob.escape(session[:8])}{suffix}")

    def unrecorded(self, done: Activity, sessions: list[Session]) -> Iterator[Spend]:
        if self._stats is None:
            return
        try:
            models = self._models()
            used = {name: model.used() for name, model in models.items()}
        except (ValidationError, Unreadable):
            yield {"unknown_cost": True}
            return
        calls = {call_id: call for session in sessions for call_id, call in session.calls.items()}
        # The stats of a resumed session start from zero.
        new = {call_id: call for call_id, call in calls.items() if call.at >= self._started}
        # If the gateway has all that the chat has, then it also has the side calls. Otherwise its calls are another's.
        ours = [call for call in done.settled if call.session in ("", self._session) and call.model.startswith("gem")]
        is_through = bool(ours) and new.keys() <= {*done.paired, *(call.id for call in done.stated)}
        recorded = _by_model(ours if is_through else new.values(), list(models))
        unseen = {name: excess(tokens, *recorded[name]) for name, tokens in used.items()}
        searches = self._searches - sum(call.tokens.web_searches for call in ours if is_through)
        if searches > 0 and unseen and (not is_through or any(map(any, unseen.values()))):
            # The stats do not say which model searched. A search is a call that the chat leaves out.
            searcher = max(unseen, key=lambda name: unseen[name].total)
            unseen[searcher] = unseen[searcher]._replace(web_searches=searches)
        for name, model in models.items():
            if any(unseen[name]):
                is_one_call = isinstance(model, _Model) and model.api.total_requests - len(recorded[name]) == 1
                is_short = isinstance(model, _Model) and unexplained(model.tokens.total, used[name]) > 0
                yield spend_of(ObservedCall(name, "", unseen[name]), is_one_call=is_one_call, is_complete=not is_short)
        if len(new) == len(calls) and any(map(any, unseen.values())):
            yield from self._web_gaps_paid(done)

    def _models(self) -> dict[str, _Model | _StreamedModel]:
        models = convert(convert(self._stats, dict[str, Any]).get("models"), dict[Id, Any])
        if self._format == "json":
            return {name: convert(model, _Model) for name, model in models.items()}
        return {name: convert(model, _StreamedModel) for name, model in models.items()}

    def _web_gaps_paid(self, done: Activity) -> Iterator[Spend]:
        """A chat shows that it leaves out the calls of its web tools. If it has no other gap, it is now complete."""
        paths = {path_as_text(os.path.realpath(path)) for path in self.transcripts()}
        for chat in done.incomplete:
            if chat.path in paths and not chat.lacks_prices and set(chat.kinds) == {WEB_TOOLS}:
                yield {"cost": 0, "total_of": self._session, "resolves": chat.flagged_at}


def _sign_in(settings: Path) -> str | None:
    text = settings_text(settings)  # JSON with comments
    found = re.search(r'^(?!\s*//).*"selectedType"\s*:\s*"([\w-]+)"', text, re.MULTILINE)
    return found[1] if found else None


def _by_model(calls: Iterable[ObservedCall | StatedCall], models: list[str]) -> dict[str, list[Tokens]]:
    """A chat names the model that was asked for, and the stats the version that answered."""
    grouped: dict[str, list[Tokens]] = {name: [] for name in models}
    for call in calls if models else ():
        versions = [name for name in models if name.startswith(call.model)]
        grouped[get_close_matches(call.model, versions or models, n=1, cutoff=0)[0]].append(call.tokens)
    return grouped
