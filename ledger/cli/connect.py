"""`runtab connect` and `disconnect`."""

import json
import os
from pathlib import Path

import click

from ledger.agents.claude import connection, settings
from ledger.agents.claude.command import ClaudeCommand
from ledger.agents.gateway import Rollout
from ledger.agents.registry import command_types
from ledger.cli.common import json_option, reply, warn
from ledger.cli.login import signed_in
from ledger.client.login import service_url
from ledger.common.errors import InvalidInput
from ledger.system.environment import own_program

_AGENTS = {kind.program: kind for kind in command_types()}


@click.command("connect")
@click.argument("agent", type=click.Choice(list(_AGENTS)))
@click.option("--print", "prints", is_flag=True, help="Change nothing, and print the settings to roll out.")
@click.option("--url", help="With --print, the service's URL. Default: the one that you are signed in to.")
@click.option(
    "--gateway/--hook",
    default=None,
    help="How Claude Code is connected. Default: the hook if it is signed in to a subscription, else the gateway.",
)
@json_option
def connect(agent: str, prints: bool, url: str | None, gateway: bool | None) -> None:
    """Point Claude Code at the service that you are signed in to. For Codex and Gemini CLI, print their settings."""
    kind, prints = _AGENTS[agent], prints or _AGENTS[agent] is not ClaudeCommand
    if gateway is False and kind is not ClaudeCommand:
        raise InvalidInput("the hook is for Claude Code only")
    if url and not prints:
        raise InvalidInput("--url goes with --print; to connect to a service, first run `runtab login URL`")
    url, path = service_url(url) if url else signed_in().url, _users_settings()
    if prints and gateway is False:
        hook = settings.with_denials(settings.with_hook({}, "runtab"))
        return _print(Rollout(connection.ROLL_OUT_IN, json.dumps(hook, indent=2)))
    if prints:
        return _print(kind.rollout(url, ["runtab", "key", url]))
    if gateway or (gateway is None and not kind.credentials(os.environ).is_signed_in):
        connection.connect(path, signed_in(), [own_program(), "key", url], kind.bypass_variables)
        how, lines = "gateway", [f"Claude Code now calls the gateway at {url}, from its next start. Changed {path}."]
    else:
        connection.connect_hook(path)
        how, lines = "hook", [f"Claude Code now reports to {url} through the hook. Changed {path}."]
        if gateway is None:
            lines.append("It is signed in, so it keeps its subscription. To use the gateway instead, add --gateway.")
        others = (other for other in settings.installed_in(Path.cwd()) if other != path)
        lines += [f"The hook is also in {other}; uninstall that, or each step may count twice." for other in others]
    reply({"ok": True, "through": how, "url": url, "path": str(path)}, lines)


@click.command("disconnect")
@click.argument("agent", type=click.Choice([ClaudeCommand.program]), required=False)
@json_option
def disconnect(agent: str | None) -> None:
    """Put back the settings of Claude Code that `runtab connect` changed."""
    changed = connection.disconnect(path := _users_settings())
    said = f"Claude Code is disconnected. Changed {path}." if changed else f"`runtab connect` has not changed {path}."
    reply({"ok": True, "path": str(path), "changed": changed}, [said])


def _users_settings() -> Path:
    return settings.settings_path("user", Path.cwd())


def _print(rollout: Rollout) -> None:
    warn(f"Put this in {rollout.where}. Each person then runs `runtab login` once.")
    reply({"ok": True, "where": rollout.where, "settings": rollout.text}, rollout.text.splitlines())


COMMANDS = [connect, disconnect]
