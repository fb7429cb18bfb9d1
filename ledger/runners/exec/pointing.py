"""Point a command at the gateway, and tell whether it could have gone around."""

import os
from collections.abc import Mapping
from pathlib import Path

from ledger.agents.command import AgentCommand
from ledger.agents.gateway import NO_PROXY, GatewayAccess, require_unset, settings_text, without_proxy
from ledger.agents.registry import command_types
from ledger.common.errors import InvalidInput, RuntabError
from ledger.config.upstreams import SECRET_VARIABLE, STAND_IN_KEY, Upstreams
from ledger.gateway.forwarding import TOKEN_HEADER
from ledger.providers.keys import may_have_a_key, may_name_a_key


def upstreams_for(agent: AgentCommand, upstreams: Upstreams) -> Upstreams:
    """Where its calls go. Refuses a command that would go around the gateway."""
    if os.environ.get(SECRET_VARIABLE):
        raise InvalidInput("this is already behind a gateway, and a second would count each call again; drop --gateway")
    for word in agent.wrapper_words:
        if (name := word.partition("=")[0]) in (*upstreams.variables, *NO_PROXY):
            raise InvalidInput(f"with --gateway, set {name} before `runtab exec`, not inside the command")
    for kind in [type(agent)] if agent.program else command_types():  # an unknown command may start any of the agents
        require_unset(kind.bypass_variables, agent.environment, "the environment")
    if upstream := upstreams.get(agent.provider):
        agent.check_upstream(upstream)
        if not upstream.key and agent.has_a_subscription():
            return upstreams.with_subscription(agent.provider)
    return upstreams


def pointed(
    agent: AgentCommand, upstreams: Upstreams, environment: Mapping[str, str], origin: str, secret: str, folder: Path
) -> tuple[list[str], dict[str, str]]:
    """The command and its environment."""
    usual = upstreams.stand_ins(f"{origin}/{secret}") | {SECRET_VARIABLE: secret}
    gateway = GatewayAccess(origin, usual, SECRET_VARIABLE, TOKEN_HEADER, folder)
    argv, own = agent.behind(gateway, upstreams[agent.provider]) if agent.provider else (agent.argv, {})
    return argv, upstreams.without_keys(environment) | usual | own | without_proxy(environment)


def is_the_only_way(agent: AgentCommand, upstreams: Upstreams, environment: Mapping[str, str]) -> bool:
    """Whether the gateway has the key that the pointed command would have used, and the command has no other."""
    keeps_its_key = any(upstream.key for name, upstream in upstreams.items() if agent.provider in (name, ""))
    given = dict(environment) | dict(word.split("=", 1) for word in agent.wrapper_words if "=" in word)
    try:
        return keeps_its_key and not _has_a_key_or_sign_in(given)
    except (OSError, RuntabError):  # it may have
        return False


def _has_a_key_or_sign_in(environment: Mapping[str, str]) -> bool:
    given = {name: value for name, value in environment.items() if value.strip() not in ("", STAND_IN_KEY)}
    if any(may_name_a_key(name) or may_have_a_key(f"{name}={value}") for name, value in given.items()):
        return True
    found = [kind.credentials(environment) for kind in command_types()]
    texts = [settings_text(Path(".env")), *(text for each in found for text in each.settings)]
    return any(each.is_signed_in for each in found) or any(map(may_name_a_key, texts))
