"""`runtab reprice`."""

from typing import Any, cast

import click

from ledger.cli.common import command, open_client, reply
from ledger.cli.options import build, options_from
from ledger.common.calendar import moment, zone_named
from ledger.rules.budget.commands import Reprice
from ledger.views.answers import Repriced
from ledger.views.correction_text import repriced_notes, repriced_table


@command("reprice")
@click.option("--since", metavar="TIME", help="From this date or ISO time, or from so long ago: 90m, 12h, 7d.")
@click.option("--until", metavar="TIME", help="Up to this time, or to the end of this date.")
@click.option("--timezone", metavar="ZONE", help="For those dates, such as Europe/Paris. Default: this machine's.")
@options_from(Reprice, ["model", "reason", "dry_run", "by"])
def reprice(since: str | None, until: str | None, timezone: str | None, **options: Any) -> None:
    """Price a model's recorded calls again from today's settings, also those that had no price.

    A cost that was stated or corrected stays as it is. It is safe to repeat.

    \b
      runtab reprice --model our-model --since 2026-12-01 --reason "the price was wrong" --dry-run
    """
    client, zone = open_client(), zone_named(timezone)
    now = client.now()
    times = {"since": moment(since, now, zone), "until": moment(until, now, zone, end_of_day=True)}
    made = cast(Repriced, client.ask(asked := build(Reprice, options | times)))
    table = [*repriced_table(made).lines(), ""] if made.runs else []
    trial = ["Nothing was recorded. Leave out --dry-run to record it."] if made.dry_run and made.runs else []
    reply(made, [*table, *repriced_notes(made, asked.model), *trial])


COMMANDS = [reprice]
