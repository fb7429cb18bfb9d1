"""The clouds that a command of `exec --gateway` is set up for. The gateway knows of no other."""

import sys
from collections.abc import Iterator, Mapping

from ledger.agents.command import AgentCommand
from ledger.agents.gateway import require_unset, unknown_upstream
from ledger.agents.registry import command_types
from ledger.common.errors import InvalidInput
from ledger.config.settings import GatewaySettings
from ledger.config.upstreams import STAND_IN_KEY, Upstream, Upstreams, found_upstream
from ledger.providers.account import NoCredentials
from ledger.providers.provider import Api, Cloud
from ledger.providers.registry import APIS
from ledger.system.environment import is_on


def clouds_of(agent: AgentCommand, settings: GatewaySettings) -> Iterator[tuple[str, Upstream]]:
    """One that is half set up is refused if the command would use it, and otherwise left out."""
    own = agent.own_variables()
    for api in APIS.values():
        if not (cloud := api.cloud):
            continue
        switched = {name for name in cloud.switches if is_on((agent.environment | own).get(name))}
        if switched or settings.of(api).url or any(map(agent.environment.get, api.url_variables)):
            try:
                yield api.name, _upstream(api, cloud, settings, agent.environment, own)
            except (InvalidInput, NoCredentials) as error:
                if heeded := sorted(switched & _heeded(agent)):
                    raise InvalidInput(f"{heeded[0]} is set, and {error}") from None
                if not switched:
                    print(f"runtab: the gateway does not serve {api.name}: {error}", file=sys.stderr)


def require_served(agent: AgentCommand, upstreams: Upstreams) -> None:
    served = {name for each in APIS.values() if each.cloud and each.name in upstreams for name in each.cloud.switches}
    others = sorted(_heeded(agent) - served)
    require_unset(others, agent.own_variables(), "the agent's settings")
    require_unset(others, agent.environment | agent.own_variables(), "the environment")


def without_credentials(agent: AgentCommand, upstreams: Upstreams, environment: Mapping[str, str]) -> dict[str, str]:
    """Those that the gateway signs with. An unknown program keeps them, since its library may not start without.

    A stand-in fails plainly, where no value at all would lead a tool on to another account.
    """
    accounts = (each.account for each in upstreams.values() if each.account and each.signs and agent.program)
    return {name: STAND_IN_KEY for account in accounts for name in account.secret_variables if name in environment}


def _heeded(agent: AgentCommand) -> set[str]:
    kinds = [type(agent)] if agent.program else command_types()  # an unknown command may start any of the agents
    return {name for kind in kinds for name in kind.bypass_variables}


def _upstream(
    api: Api, cloud: Cloud, settings: GatewaySettings, environment: Mapping[str, str], own: Mapping[str, str]
) -> Upstream:
    """An agent can write its own settings, so they may not choose the host to which the credentials go."""
    addresses = [name for name in (*api.url_variables, cloud.host_variable) if name]
    is_chosen = settings.of(api).url or any(map(environment.get, addresses))
    if not is_chosen and (name := next(filter(own.get, addresses), None)):
        raise unknown_upstream(f"the agent's settings have their own {name}", name)
    variables = {**environment, **{name: value for name, value in own.items() if name not in addresses}}
    upstream = found_upstream(api, settings.of(api), variables)
    upstream.require_library()
    return upstream
