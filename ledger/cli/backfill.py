"""`runtab backfill`."""

import sys
from collections.abc import Iterator
from pathlib import Path

import click

from ledger.cli.common import command, open_client, reply
from ledger.cli.cost import nothing_found, paths_argument
from ledger.client.backfill import Backfill, Backfilled
from ledger.metering.scan import folders_in_use, scan
from ledger.rules.budget.commands import Start, parse
from ledger.views.descriptions import counted

_RESULTS = "added", "updated", "skipped"


@command("backfill")
@paths_argument
@click.option("--label", metavar="NAME=VALUE", multiple=True, help="A label for the new runs. Repeatable.")
def backfill(paths: tuple[Path, ...], label: tuple[str, ...]) -> None:
    """Record each past session that the ledger lacks as a closed run. Safe to repeat.

    Reads the agents' usual folders, or the transcripts and folders that you name.

    \b
      runtab backfill --label team=payments
      runtab report --by label:project
    """
    labels = parse(Start, {"run": "backfill", "label": label}).label
    found = scan(paths or folders_in_use())
    work = Backfill(open_client(), found, labels)
    with click.progressbar(work.families, label="Recording", file=sys.stderr, hidden=not sys.stderr.isatty()) as ids:
        outcomes = [work.record(session_id) for session_id in ids]
    left_out = work.left_out()
    runs = {result: [each.run for each in outcomes if each.result == result] for result in _RESULTS}
    unknown = [{"run": each.run, "reason": reason} for each in outcomes for reason in each.unknown]
    answer = {"added": runs["added"], "updated": runs["updated"], "skipped": len(runs["skipped"])}
    lines = _lines(runs, outcomes, left_out) if outcomes or left_out else nothing_found(paths)
    reply({"ok": not left_out} | answer | {"unknown": unknown, "not_recorded": left_out}, lines)
    if left_out:
        click.get_current_context().exit(1)


def _lines(runs: dict[str, list[str]], outcomes: list[Backfilled], left_out: list[str]) -> Iterator[str]:
    added, updated, skipped = (len(runs[result]) for result in _RESULTS)
    yield f"Added {counted(added, 'session')}, updated {updated}, and skipped {skipped} that the ledger already had."
    if unknown := [f"  {each.run}: {reason}" for each in outcomes for reason in each.unknown]:
        yield from ["", "These runs have an unknown cost:", *unknown]
    if left_out:
        yield from ["", "Not recorded:", *(f"  {gap}" for gap in left_out)]
    if added or updated:
        yield from ["", "See them with `runtab report --by month` or `runtab report --by label:project`."]


COMMANDS = [backfill]
