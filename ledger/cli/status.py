"""`runtab status`."""

import json
import sys
from contextlib import suppress
from typing import Any

import click
from click.core import ParameterSource

from ledger.cli.common import command, open_client, price_list_lines, reply
from ledger.cli.options import build, options_from
from ledger.common.errors import InvalidInput, NoLedger, Refused, RuntabError
from ledger.rules.budget.commands import StatusQuery
from ledger.system.environment import enter_project
from ledger.views.status_text import one_line, status_lines


@command("status", help=StatusQuery.__doc__)
@click.argument("run", envvar="RUNTAB_RUN", required=False)
@options_from(StatusQuery)
@click.option("--line", is_flag=True, help="One line, for Claude Code's status line, which names the session itself.")
@click.option("--latest", is_flag=True, help="The tree that started last, such as the session that you just opened.")
def status(line: bool, latest: bool, **options: Any) -> None:
    if latest and (line or click.get_current_context().get_parameter_source("run") is ParameterSource.COMMANDLINE):
        raise InvalidInput(f"give --latest or {'--line' if line else 'a run'}, not both")
    if line:
        return _status_line(options["run"])
    if not (options["run"] or latest):
        raise InvalidInput("name a run, set RUNTAB_RUN or use --latest; `runtab runs` lists them")
    client = open_client()
    query = build(StatusQuery, options | {"run": client.latest()} if latest else options)
    view = client.status(query.run, query.at)
    reply(view, [*status_lines(view), *price_list_lines((flag.reason for flag in view.cost.unknown), client)])


def _status_line(run: str | None) -> None:
    """Never fails: the line is all that the user sees."""
    if run is None and not sys.stdin.isatty():
        with suppress(ValueError, TypeError, KeyError, AttributeError, OSError):
            session = json.loads(sys.stdin.buffer.read(1024**2))
            run, workspace = str(session["session_id"]), session.get("workspace", {})
            enter_project(workspace.get("project_dir") or workspace.get("current_dir") or session["cwd"])
    text = "runtab: no run yet"
    try:
        with suppress(NoLedger, Refused):  # to a token, the runs of others are not there
            text = one_line(open_client().status(run)) if run else text
    except RuntabError as error:
        text = f"runtab: {error}"
    reply({"ok": True, "line": text}, [text])


COMMANDS = [status]
