"""`runtab history`."""

import sys
from collections.abc import Iterator

import click

from ledger.cli.common import command, open_client, reply, run_argument, wants_json
from ledger.rules.budget.events import CommandEvent
from ledger.store.lines import Line
from ledger.views.descriptions import describe
from ledger.views.interventions import INTERVENTIONS
from ledger.views.who import who_gave, who_text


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
        told = describe(event, in_full=True, explain=explain)
        yield f"{record.seq:>4}  {record.at.astimezone():%Y-%m-%d %H:%M:%S}  {subject} {told}{by}"


COMMANDS = [history]
