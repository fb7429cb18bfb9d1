"""Where a gateway sends its calls and with which key, and what the command of `exec` gets in its place."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Self
from urllib.parse import urlsplit

from ledger.common.errors import InvalidInput
from ledger.config.settings import GatewaySettings, NamedUpstreamSettings, UpstreamSettings
from ledger.providers.account import Account
from ledger.providers.hosts import FREE, is_relay, provider_at
from ledger.providers.keys import KEY_VARIABLES
from ledger.providers.provider import Api
from ledger.providers.registry import APIS
from ledger.system.environment import is_on

SECRET_VARIABLE = "RUNTAB_GATEWAY_SECRET"
URL_VARIABLE = "RUNTAB_GATEWAY_URL"  # under which each upstream has its name
STAND_IN_KEY = "runtab-gateway"  # always the same, since Claude Code asks its user about each new key


@dataclass(frozen=True)
class Upstream:
    api: Api
    url: str
    key: str | None = field(default=None, repr=False)
    key_variable: str | None = None
    is_chosen: bool = False  # the user named the URL
    is_bearer_token: bool = False  # the key is one, and not an API key
    provider: str = ""  # who bills its calls; left out, it is told from the API or the URL
    passes_sign_in: bool = True  # a client's own, if there is no key
    needs_key: bool = True
    account: Account | None = None  # at a cloud
    signs: bool = False  # the account does, wherever the key does not serve

    def __post_init__(self) -> None:
        if self.provider == FREE and not is_relay(host := provider_at(self.url)):
            raise InvalidInput(f"`provider: free` is for your own machines, but {self.url} is billed by {host}")
        object.__setattr__(self, "provider", self.provider or self.api.billed_by or provider_at(self.url))

    @property
    def is_ready(self) -> bool:
        return bool(self.key) or self.signs or not self.needs_key

    def require_library(self) -> None:
        """Raises `NoCredentials` if it has no key, and what would sign for it is not installed."""
        if self.account and self.signs and not self.key:
            self.account.require_library()

    def resolved(self, path: str) -> str:
        return self.account.resolved(path) if self.account else path

    def at_its_cloud(self, variables: Mapping[str, str], *, may_sign: bool = True) -> Self:
        """With its account, if it is a cloud's."""
        if not self.api.cloud:
            return self
        account = self.api.cloud.account()(self.url if self.is_chosen else None, variables, has_key=bool(self.key))
        return replace(self, url=account.url, account=account, signs=may_sign and account.library is not None)

    def key_header(self) -> tuple[str, str]:
        name = "authorization" if self.is_bearer_token else self.api.key_header
        return name, f"Bearer {self.key}" if name == "authorization" else f"{self.key}"


def address(api: Api, base: str, path: str) -> str:
    """Where clients end a base URL with the version, its own path takes that place. Otherwise the version follows."""
    base = base.rstrip("/")
    if api.url_version and urlsplit(base).path:
        return base + path.removeprefix(api.url_version)
    return base.removesuffix("/v1") + path


class Upstreams(dict[str, Upstream]):
    """By the name of its API, or by its name in the settings."""

    @classmethod
    def found_in(cls, environment: Mapping[str, str], settings: GatewaySettings) -> Self:
        """For `exec`: by the variables that the command would have read, and then by the settings. No cloud's."""
        named = {name: _named(own, environment) for name, own in settings.upstreams.items()}
        apis = (api for api in APIS.values() if not api.cloud)
        usual = {api.name: found_upstream(api, settings.of(api), environment, named.values()) for api in apis}
        return cls(usual | named)

    @classmethod
    def as_set(cls, environment: Mapping[str, str], settings: GatewaySettings) -> Self:
        """For the service, where only the settings choose a URL or a variable."""
        found = cls()
        for name, api in APIS.items():
            own = settings.of(api)
            variable = own.key_env or api.key_variables[0]
            url, key = own.url or api.url, _key(environment, variable)
            needs_key = bool(own.key_env) or own.provider != FREE
            found[name] = Upstream(
                api, url, key, variable, bool(own.url), provider=own.provider or "", needs_key=needs_key
            )
            if own.url:
                found[name] = found[name].at_its_cloud(environment, may_sign=not own.key_env)
            elif api.cloud:  # a machine in a cloud has credentials that nobody meant for agents
                found[name] = replace(found[name], key=None, needs_key=True)
        found.update({name: _named(own, environment) for name, own in settings.upstreams.items()})
        return cls({name: replace(each, passes_sign_in=False) for name, each in found.items()})

    @property
    def variables(self) -> set[str]:
        urls = {name for each in self.values() for name in each.api.url_variables}
        urls |= {name for each in self.values() if each.account for name in each.account.secret_variables}
        return urls | {*KEY_VARIABLES} | {each.key_variable for each in self.values() if each.key_variable}

    def with_subscription(self, name: str) -> Self:
        own = self[name]
        url = own.url if own.is_chosen else own.api.subscription_url or own.url
        return type(self)(self | {name: replace(own, url=url)})

    def without_keys(self, environment: Mapping[str, str]) -> dict[str, str]:
        """A variable that held a key, under whatever name, holds the stand-in."""
        names = (name for each in self.values() for name in (each.api.bearer_variable, *each.api.key_variables))
        keys = {environment.get(name, "").strip() for name in names if name} | {each.key for each in self.values()}
        return {name: STAND_IN_KEY if value.strip() in keys - {""} else value for name, value in environment.items()}

    def stand_ins(self, base: str, environment: Mapping[str, str]) -> dict[str, str]:
        """Where the gateway has no key, the command gets none, and so uses its own sign-in."""
        variables, named = {URL_VARIABLE: base}, dict[str, str]()
        for name, each in self.items():
            served_at = f"{base}/{name}{each.api.url_version}"
            if name not in APIS:
                named |= {variable: served_at for variable, value in environment.items() if _same(value, each.url)}
                continue
            variables |= dict.fromkeys(each.api.url_variables, served_at)
            if each.key and not each.is_bearer_token:
                variables[each.api.key_variables[0]] = STAND_IN_KEY
            if (cloud := each.api.cloud) and cloud.unsigned:
                variables[cloud.unsigned] = "1"
            if cloud and cloud.host_variable:  # a client takes only one of that and a URL
                variables[cloud.host_variable] = ""
        return named | variables


def _same(url: str, other: str) -> bool:
    return url.strip().rstrip("/") == other.rstrip("/")


def _named(settings: NamedUpstreamSettings, environment: Mapping[str, str]) -> Upstream:
    api, variable = APIS[settings.api], settings.key_env
    key = _key(environment, variable) if variable else None
    found = Upstream(api, settings.url, key, variable, True, provider=settings.provider or "", needs_key=bool(variable))
    return found.at_its_cloud(environment, may_sign=not variable)


def found_upstream(
    api: Api, settings: UpstreamSettings, environment: Mapping[str, str], named: Iterable[Upstream] = ()
) -> Upstream:
    def first(*names: str | None) -> str | None:
        return next((name for name in names if name and environment.get(name, "").strip()), None)

    url = settings.url
    if variable := first(*api.url_variables):
        try:
            url = UpstreamSettings(url=environment[variable].strip()).url
        except ValueError:
            example = api.url + api.url_version
            raise InvalidInput(f"{variable} should look like {example}, with no password") from None
        for each in named:
            if each.api is api and each.is_ready and _same(environment[variable], each.url):
                return each
    # The settings' provider is that of their own URL, and a variable may have chosen another.
    provider = settings.provider if not settings.url or _same(url or "", settings.url) else None
    # A client that signs nothing is set up for another gateway, which signs for it and takes Anthropic's token.
    is_relayed = bool(url and api.cloud and api.cloud.unsigned and is_on(environment.get(api.cloud.unsigned)))
    bearer = APIS["anthropic"].bearer_variable if is_relayed else api.bearer_variable
    usual = first(bearer, *api.key_variables)
    variable = first(settings.key_env) if settings.key_env else usual
    if usual and not variable:
        raise InvalidInput(f"the settings' gateway takes its key from {settings.key_env}, but only {usual} is set")
    key = _key(environment, variable) if variable else None
    is_bearer_token = variable is not None and variable == bearer
    found = Upstream(api, url or api.url, key, variable, bool(url), is_bearer_token, provider or "")
    return found.at_its_cloud(environment, may_sign=not (is_relayed or settings.key_env))


def _key(environment: Mapping[str, str], variable: str) -> str | None:
    if not re.fullmatch(r"[ -~]*", key := environment.get(variable, "").strip()):
        raise InvalidInput(f"{variable} has a character that no key has, such as a line break")
    return key or None
