"""Point a command at the gateway: by the usual variables, and by what each agent needs beyond them."""

import json
import os
import re
import tomllib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from ledger.agents.claude import settings as claude_settings
from ledger.agents.claude.arguments import Arguments
from ledger.agents.command import AgentCommand
from ledger.common.errors import InvalidInput
from ledger.config.upstreams import SECRET_VARIABLE, Upstreams
from ledger.gateway.forwarding import TOKEN_HEADER
from ledger.system.files import read_text

_CLOUDS = "BEDROCK", "VERTEX", "FOUNDRY", "MANTLE", "ANTHROPIC_AWS", "ANTHROPIC_GOOGLE_CLOUD"
_BYPASSES = {
    "claude": (*(f"CLAUDE_CODE_USE_{cloud}" for cloud in _CLOUDS), "ANTHROPIC_UNIX_SOCKET"),
    "gemini": ("GOOGLE_GENAI_USE_VERTEXAI", "GOOGLE_GENAI_USE_ENTERPRISE"),
}
_GEMINI_KEY_AUTH = "gemini-api-key"
_PROVIDER_OF = {"claude": "anthropic", "codex": "openai", "gemini": "gemini"}
_NO_PROXY = "no_proxy", "NO_PROXY"  # clients differ in which they read first
LOOPBACK = "127.0.0.1"


class Door(NamedTuple):
    """`folder` is private, and lasts as long as the gateway. Nothing secret goes in an argument, which `ps` shows."""

    origin: str
    secret: str
    folder: Path


class Pointer:
    """For a command of which nothing is known. Making one refuses a command that would go around the gateway."""

    def __init__(self, agent: AgentCommand, providers: Upstreams) -> None:
        self.agent, self.providers = agent, providers
        for word in agent.wrapper_words:
            if (name := word.partition("=")[0]) in (*providers.variables, *_NO_PROXY):
                raise InvalidInput(f"with --gateway, set {name} before `runtab exec`, not inside the command")
        self._require_no_bypass(agent.environment, "the environment")
        self._inspect()

    def pointed(self, door: Door, environment: Mapping[str, str]) -> tuple[list[str], dict[str, str]]:
        return self._argv(door), self.providers.without_keys(environment) | self._variables(door) | _direct(environment)

    @property
    def keeps_its_key(self) -> bool:
        """Whether the gateway has a key that the command would otherwise have used."""
        own = _PROVIDER_OF.get(self.agent.program)
        return any(provider.key for name, provider in self.providers.items() if own in (name, None))

    def _inspect(self) -> None:
        """Look at the agent's own settings."""

    def _argv(self, door: Door) -> list[str]:
        return self.agent.argv

    def _variables(self, door: Door) -> dict[str, str]:
        return self.providers.stand_ins(f"{door.origin}/{door.secret}") | {SECRET_VARIABLE: door.secret}

    def _require_no_bypass(self, variables: Mapping[str, object], where: str) -> None:
        # An unknown command may start any of the agents.
        program = self.agent.program
        for name in _BYPASSES.get(program, ()) if program else [name for each in _BYPASSES.values() for name in each]:
            if str(variables.get(name) or "").strip().lower() not in ("", "0", "false", "no", "off"):
                raise _bypass(f"{name} is set in {where}")

    def _home(self) -> Path:
        return Path(self.agent.environment.get("HOME") or Path.home())


class _Claude(Pointer):
    """An `env` block in its settings beats its environment, and one in `--settings` beats both."""

    def _inspect(self) -> None:
        self._args = Arguments(self.agent.argv[len(self.agent.launcher) :])
        self._settings = claude_settings.given_settings(self._args.take("--settings"))
        env: dict[str, Any] = {}
        folder = Path(self.agent.environment.get("CLAUDE_CONFIG_DIR") or self._home() / ".claude")
        files = [
            folder / "settings.json",
            *(claude_settings.settings_path(s, Path.cwd()) for s in ("project", "local")),
        ]
        for path in files:
            with suppress(InvalidInput):  # Claude Code skips such a file too
                env |= _section(claude_settings.read_settings(path), "env")
        env |= _section(self._settings, "env")
        self._env = env
        self._require_no_bypass(env, "Claude Code's settings")
        if env.get("ANTHROPIC_BASE_URL") and not self.providers["anthropic"].is_chosen:
            # Its key or sign-in is meant for that address, and must not go to the default one.
            raise _unknown_upstream("Claude Code's settings have their own ANTHROPIC_BASE_URL", "ANTHROPIC_BASE_URL")

    def _argv(self, door: Door) -> list[str]:
        ours = {name: value for name, value in self._variables(door).items() if name.startswith("ANTHROPIC_")}
        ours |= _direct(self.agent.environment | self._env)
        path = door.folder / "claude-settings.json"
        path.write_text(json.dumps(self._settings | {"env": _section(self._settings, "env") | ours}))
        return [*self.agent.launcher, "--settings", str(path), *self._args.words]


class _Codex(Pointer):
    """It ignores OPENAI_BASE_URL, and prints the URL of a refused call. So its provider has the secret in a header."""

    def _inspect(self) -> None:
        words, home = self.agent.words, Path(self.agent.environment.get("CODEX_HOME") or self._home() / ".codex")
        self._options = words[: words.index("--")] if "--" in words else words
        if "--oss" in self._options:
            raise _bypass("Codex has --oss")
        config: dict[str, Any] = {}
        with suppress(tomllib.TOMLDecodeError):  # Codex will say so itself
            config = tomllib.loads(_text(home / "config.toml"))
        given = [found for word in self._options if (found := _CODEX_OVERRIDE.match(word))]
        config |= {found["name"]: found["value"].strip("\"' ") for found in given}
        name = config.get("model_provider", "openai")
        if name == "amazon-bedrock":
            raise _bypass("Codex's model_provider is amazon-bedrock")
        if (name != "openai" or config.get("openai_base_url")) and not self.providers["openai"].is_chosen:
            raise _unknown_upstream("Codex is set to use a provider of its own", "OPENAI_BASE_URL")
        if not self.providers["openai"].key and re.search(r'"access_token"\s*:\s*"', _text(home / "auth.json")):
            self.providers = self.providers.with_subscription("openai")

    def _argv(self, door: Door) -> list[str]:
        sign_in = 'env_key="OPENAI_API_KEY"' if self.providers["openai"].key else "requires_openai_auth=true"
        provider = (
            f'name="runtab",base_url="{door.origin}/openai/v1",wire_api="responses",{sign_in},'
            f'env_http_headers={{{TOKEN_HEADER}="{SECRET_VARIABLE}"}}'
        )
        # The last value wins, so ours come after the user's.
        ours = ["-c", 'model_provider="runtab"', "-c", f"model_providers.runtab={{{provider}}}"]
        return [*self.agent.launcher, *self._options, *ours, *self.agent.words[len(self._options) :]]


_CODEX_OVERRIDE = re.compile(r"(-c=?|--config=)?(?P<name>model_provider|openai_base_url)\s*=(?P<value>.*)")


class _Gemini(Pointer):
    """It heeds its base URL only if it signs in with a key. A variable overrides the user's choice, not a project's."""

    def _inspect(self) -> None:
        home = Path(self.agent.environment.get("GEMINI_CLI_HOME") or self._home())
        users, projects = (folder.absolute() / ".gemini" / "settings.json" for folder in (home, Path.cwd()))
        for path in users, projects:
            found = re.search(r'^(?!\s*//).*"selectedType"\s*:\s*"([\w-]+)"', _text(path), re.MULTILINE)  # has comments
            if not found or found[1] == _GEMINI_KEY_AUTH:
                continue
            if path != users or found[1] == "vertex-ai":
                raise _bypass(f"{path} signs Gemini CLI in with {found[1]}")
            if not self.providers["gemini"].key:
                raise InvalidInput(f"Gemini CLI's sign-in, {found[1]}, goes around the gateway; set GEMINI_API_KEY")

    def _variables(self, door: Door) -> dict[str, str]:
        return super()._variables(door) | {"GEMINI_CLI_AUTH_OVERRIDE": _GEMINI_KEY_AUTH}


def pointer_for(agent: AgentCommand, providers: Upstreams) -> Pointer:
    if os.environ.get(SECRET_VARIABLE):
        raise InvalidInput("this is already behind a gateway, and a second would count each call again; drop --gateway")
    return {"claude": _Claude, "codex": _Codex, "gemini": _Gemini}.get(agent.program, Pointer)(agent, providers)


def _direct(variables: Mapping[str, object]) -> dict[str, str]:
    """Keeps a proxy from getting the prompts and the secret. Always set, as a command may load a proxy later."""
    entries = [entry for name in _NO_PROXY for entry in str(variables.get(name) or "").replace(",", " ").split()]
    return dict.fromkeys(_NO_PROXY, "*" if set(entries) == {"*"} else ",".join(dict.fromkeys([*entries, LOOPBACK])))


def _bypass(cause: str) -> InvalidInput:
    return InvalidInput(f"{cause}, so the calls would go around the gateway; change that, or leave out --gateway")


def _unknown_upstream(cause: str, variable: str) -> InvalidInput:
    return InvalidInput(f"{cause}; set {variable} for `runtab exec`, so that the gateway sends the calls there")


def _section(settings: Mapping[str, Any], name: str) -> dict[str, Any]:
    return section if isinstance(section := settings.get(name), dict) else {}


def _text(path: Path) -> str:
    return read_text(path, claude_settings.LARGEST_SETTINGS) if path.is_file() else ""
