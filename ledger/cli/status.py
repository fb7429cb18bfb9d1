"""`runtab status`."""

import json
import os
import sys
from contextlib import suppress
from typing import Any

import click
from click.core import ParameterSource

from ledger.agents.registry import AGENTS
from ledger.cli.common import command, open_client, price_list_lines, reply
from ledger.cli.options import build, options_from
from ledger.common.errors import InvalidInput, RuntabError
from ledger.common.models import LONGEST_NAME
from ledger.rules.access.tokens import name_in
from ledger.rules.budget.commands import Quota, StatusQuery
from ledger.system.environment import enter_project
from ledger.views.allowance import allowance_line, allowance_lines
from ledger.views.status_text import status_lines


@command("status", help=f"{StatusQuery.__doc__} With no run, show a member their own allowance.")
@click.argument("run", envvar="RUNTAB_RUN", required=False)
@options_from(StatusQuery)
@click.option("--line", is_flag=True, help="One line, for Claude Code's status line, which names the session itself.")
@click.option("--latest", is_flag=True, help="The tree that started last, such as the session that you just opened.")
def status(line: bool, latest: bool, **options: Any) -> None:
    if latest and (line or click.get_current_context().get_parameter_source("run") is ParameterSource.COMMANDLINE):
        raise InvalidInput(f"give --latest or {'--line' if line else 'a run'}, not both")
    if line:
        return _status_line(options["run"])
    client = open_client()
    if not (options["run"] or latest):
        if not (client.is_remote and not options["at"] and (own := client.allowances()).member):
            raise InvalidInput("name a run, set RUNTAB_RUN or use --latest; `runtab runs` lists them")
        return reply(own, allowance_lines(own))
    query = build(StatusQuery, options | {"run": client.latest()} if latest else options)
    view = client.status(query.run, query.at)
    reply(view, [*status_lines(view), *price_list_lines((flag.reason for flag in view.cost.unknown), client)])


def _status_line(run: str | None) -> None:
    """Never fails: the line is all that the user sees."""
    session = None
    if not sys.stdin.isatty() and (run is None or _is_for_claude_code()):
        with suppress(ValueError, TypeError, KeyError, AttributeError, OSError):
            session = json.loads(sys.stdin.buffer.read(1024**2))
            run, workspace = run or str(session["session_id"]), session.get("workspace", {})
            enter_project(workspace.get("project_dir") or workspace.get("current_dir") or session["cwd"])
    try:
        client = open_client(*_gateway_in_use())
        run = run if run and len(run) <= LONGEST_NAME else None
        if run and (seen := [each for agent in AGENTS for each in agent.quota_in_status_line(session)]):
            with suppress(RuntabError, ValueError):  # it may have no run yet
                client.submit([Quota.of(run, each) for each in seen], if_needed=True)
        text = allowance_line(client.allowances(run))
    except RuntabError as error:
        text = f"runtab: {error}"
    reply({"ok": True, "line": text}, [text])


def _is_for_claude_code() -> bool:
    """Under `exec`, the run is in the environment. A script that names its run may have an input that never ends."""
    is_named = click.get_current_context().get_parameter_source("run") is ParameterSource.COMMANDLINE
    return not is_named and "CLAUDE_PROJECT_DIR" in os.environ


def _gateway_in_use() -> tuple[str, ...]:
    """For someone who has set up nothing but the gateway: its service, and the key that Claude Code sends there."""
    url = os.environ.get("ANTHROPIC_BASE_URL", "").rstrip("/")
    key = os.environ.get("ANTHROPIC_AUTH_TOKEN") or os.environ.get("ANTHROPIC_API_KEY") or ""
    is_ours = url.startswith(("http://", "https://")) and url.endswith("/anthropic") and name_in(key)
    return (url.removesuffix("/anthropic"), key) if is_ours and not os.environ.get("RUNTAB_STORE") else ()


COMMANDS = [status]
