"""`status` and `history`."""

import json
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import click
from click.core import ParameterSource

from ledger.cli.common import command, open_client, reply, run_argument, wants_json
from ledger.cli.options import build, options_from
from ledger.cli.status_text import one_line, status_lines
from ledger.client.client import Client
from ledger.common.errors import InvalidInput, NoLedger, Refused, RuntabError
from ledger.rules.budget.commands import StatusQuery
from ledger.rules.budget.events import CommandEvent
from ledger.store.lines import Line
from ledger.system.environment import enter_project
from ledger.views.descriptions import describe
from ledger.views.interventions import INTERVENTIONS
from ledger.views.who import who_gave, who_text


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
    query = build(StatusQuery, options | {"run": _latest(client)} if latest else options)
    view = client.status(query.run, query.at)
    reply(view, status_lines(view))


def _latest(client: Client) -> str:
    from projections.projector import Projector

    newest = "SELECT tree FROM timeline WHERE seq = 1 ORDER BY at DESC, rowid DESC LIMIT 1"
    if row := Projector(client.log).read(lambda db: db.execute(newest).fetchone()):
        return str(row[0])
    raise Refused("there is no run yet; `runtab start` makes one")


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


@command("history")
@run_argument
@click.option("--explain", is_flag=True, help="Give exact costs, and the shadow rules that each check matched.")
def history(run: str, explain: bool) -> None:
    """Tell the story of the run's tree, one event a line."""
    client = open_client()
    lines = client.log.lines(client.root_of(run))
    if wants_json():  # the stored bytes, streamed: a history may not fit in memory
        sys.stdout.buffer.write(b'{"ok":true,"events":[')
        sys.stdout.buffer.writelines(b",\n"[not number :] + line.text for number, line in enumerate(lines))
        sys.stdout.buffer.write(b"\n]}\n")
    else:
        reply(None, _story(lines, explain))


def _story(lines: Iterator[Line], explain: bool) -> Iterator[str]:
    for record, _, _ in lines:
        event, subject, by = record.data, " ", ""
        if isinstance(event, CommandEvent):
            subject = record.run
            if event.command.by or record.role or isinstance(event, INTERVENTIONS):
                by = f" (by {who_text(*who_gave(record, event.command))})"
        told = describe(event, explain=explain)
        yield f"{record.seq:>4}  {record.at.astimezone():%Y-%m-%d %H:%M:%S}  {subject} {told}{by}"


COMMANDS = [status, history]
