"""Where the gateway of `exec` sends calls and with which keys, and what the command gets in their place."""

import re
from collections.abc import Mapping
from typing import NamedTuple, Self

from ledger.common.errors import InvalidInput
from ledger.config.settings import GatewaySettings, UpstreamSettings
from ledger.gateway.upstreams import DEFAULTS

SECRET_VARIABLE = "RUNTAB_GATEWAY_SECRET"
STAND_IN_KEY = "runtab-gateway"  # always the same, since Claude Code asks its user about each new key
BEARER_VARIABLE = "ANTHROPIC_AUTH_TOKEN"
CHATGPT = "https://chatgpt.com/backend-api/codex"


class _Usual(NamedTuple):
    """The variables that a provider's clients read, the strongest first."""

    url_variables: tuple[str, ...]
    key_variables: tuple[str, ...]
    version: str = ""  # with which its clients' base URL ends


_USUAL = {
    "anthropic": _Usual(("ANTHROPIC_BASE_URL",), (BEARER_VARIABLE, "ANTHROPIC_API_KEY")),
    "openai": _Usual(("OPENAI_BASE_URL", "OPENAI_API_BASE"), ("OPENAI_API_KEY", "CODEX_API_KEY"), "/v1"),
    "gemini": _Usual(("GOOGLE_GEMINI_BASE_URL",), ("GEMINI_API_KEY", "GOOGLE_API_KEY")),
}


class Provider(NamedTuple):
    url: str
    is_chosen: bool  # the user named the URL
    key: str | None
    key_variable: str | None


class Providers(dict[str, Provider]):
    @classmethod
    def found_in(cls, environment: Mapping[str, str], settings: GatewaySettings) -> Self:
        return cls({name: _find(name, getattr(settings, name), environment) for name in _USUAL})

    @property
    def variables(self) -> set[str]:
        usual = {name for each in _USUAL.values() for name in (*each.url_variables, *each.key_variables)}
        return usual | {each.key_variable for each in self.values() if each.key_variable}

    def with_chatgpt(self) -> Self:
        """OpenAI serves a subscription at another address than its API."""
        openai = self["openai"]
        return self if openai.is_chosen else type(self)(self | {"openai": openai._replace(url=CHATGPT)})

    def without_keys(self, environment: Mapping[str, str]) -> dict[str, str]:
        """A variable that held a key, under whatever name, holds the stand-in."""
        named = {name for each in _USUAL.values() for name in each.key_variables}
        keys = {environment.get(name, "").strip() for name in named} | {each.key for each in self.values()}
        return {name: STAND_IN_KEY if value.strip() in keys - {""} else value for name, value in environment.items()}

    def stand_ins(self, base: str) -> dict[str, str]:
        """Where the gateway has no key, the command gets none, and so uses its own sign-in."""
        variables: dict[str, str] = {}
        for name, usual in _USUAL.items():
            variables |= dict.fromkeys(usual.url_variables, f"{base}/{name}{usual.version}")
            if self[name].key and self[name].key_variable != BEARER_VARIABLE:
                variables[f"{name.upper()}_API_KEY"] = STAND_IN_KEY
        return variables


def _find(provider: str, settings: UpstreamSettings, environment: Mapping[str, str]) -> Provider:
    def first(*names: str) -> str | None:
        return next((name for name in names if environment.get(name, "").strip()), None)

    usual, default, url = _USUAL[provider], DEFAULTS[provider].url, settings.url
    if variable := first(*usual.url_variables):
        try:
            url = UpstreamSettings(url=environment[variable].strip()).url
        except ValueError:
            raise InvalidInput(f"{variable} should look like {default}{usual.version}, with no password") from None
    key_variable = first(settings.key_env) if settings.key_env else first(*usual.key_variables)
    if settings.key_env and not key_variable and (other := first(*usual.key_variables)):
        raise InvalidInput(f"the settings' gateway takes its key from {settings.key_env}, but only {other} is set")
    key = environment[key_variable].strip() if key_variable else None
    if key and not re.fullmatch(r"[ -~]+", key):
        raise InvalidInput(f"{key_variable} has a character that no key has, such as a line break")
    return Provider(url or default, bool(url), key, key_variable)
