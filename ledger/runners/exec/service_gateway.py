"""A command that has no provider's key pays through the service's gateway, with its agent's token as the key."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from ledger.agents.command import AgentCommand
from ledger.agents.gateway import GatewayAccess
from ledger.client.client import Client
from ledger.common.errors import InvalidInput
from ledger.config.settings import load_settings
from ledger.config.upstreams import STAND_IN_KEY, Upstreams
from ledger.providers.keys import may_name_a_key
from ledger.providers.registry import APIS
from ledger.rules.budget.commands import GATEWAY
from ledger.runners.exec.credentials import VARIABLE, has_a_key_or_sign_in
from ledger.runners.exec.job import Job, Stop
from ledger.system.environment import is_on


def is_connected_to(client: Client, agent: AgentCommand) -> bool:
    """Then it calls that service's gateway already, whatever key the shell has."""
    return agent.connected_to() == client.address and not _is_at_a_cloud(agent)


def upstreams_at_the_service(job: Job, agent: AgentCommand, secret: str) -> Upstreams:
    """None if the command has a way of its own to pay, or the service has no key that it could use."""
    try:
        own = Upstreams.found_in(agent.environment, load_settings(job.client.project, only="gateway").gateway)
        wanted = {name: each for name, each in own.items() if agent.api in (name, "")}
        is_connected = is_connected_to(job.client, agent)
        has_own = any(each.key or each.is_chosen for each in wanted.values()) or _pays_by_itself(agent)
        if job.free or (has_own and not is_connected):
            return Upstreams()
        served = Upstreams({name: replace(wanted[name], key=secret) for name in job.client.apis() if name in wanted})
        if agent.api in served and not is_connected:
            agent.check_upstream(served[agent.api])
    except (InvalidInput, OSError):  # it is set up for something else
        return Upstreams()
    return served


@contextmanager
def pointed_at_the_service(
    address: str, agent: AgentCommand, upstreams: Upstreams, environment: Mapping[str, str]
) -> Iterator[tuple[list[str], dict[str, str]]]:
    """The command and its environment."""
    from ledger.gateway.forwarding import TOKEN_HEADER

    given = upstreams.stand_ins(address, environment)
    usual = {name: environment[VARIABLE] if value == STAND_IN_KEY else value for name, value in given.items()}
    with TemporaryDirectory(prefix="runtab-") as folder:
        gateway = GatewayAccess(address, usual, VARIABLE, TOKEN_HEADER, Path(folder))
        argv, own = agent.behind(gateway, upstreams[agent.api]) if agent.api else (agent.argv, {})
        yield argv, {**environment, **usual, **own}


def stop_at_the_service(job: Job, since: int, exit_status: int) -> Stop | None:
    """Of a command that has ended. One that got past a refusal and succeeded was not stopped."""
    done = job.client.activity(job.run, since, GATEWAY)
    last = next((each for each in reversed(done.refusals) if not each.check.unpriced), None)
    if last and (exit_status or last.decision.seq > done.allowed):
        return Stop(last.check.model_copy(update={"least_while_busy": None, "whole_only": False}), last.decision)
    return None


def _pays_by_itself(agent: AgentCommand) -> bool:
    variables = {name: value for name, value in (agent.environment | agent.own_variables()).items() if value.strip()}
    if not agent.api:
        switches = (name for api in APIS.values() if api.cloud for name in api.cloud.switches)
        return has_a_key_or_sign_in(variables) or any(is_on(variables.get(name)) for name in switches)
    its_own = (name for name in variables if any(word in name.upper() for word in APIS[agent.api].key_words))
    found = agent.credentials(variables)
    return _is_at_a_cloud(agent) or found.is_signed_in or any(map(may_name_a_key, [*its_own, *found.settings]))


def _is_at_a_cloud(agent: AgentCommand) -> bool:
    variables = agent.environment | agent.own_variables()
    return any(is_on(variables.get(name)) for name in agent.bypass_variables)
