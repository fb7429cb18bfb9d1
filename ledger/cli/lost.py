"""`runtab lost`."""

from typing import Any

import click

from ledger.cli.common import command, open_client, reply
from ledger.cli.options import build, options_from
from ledger.engine.statement import StateLoss


@command("lost", help=StateLoss.__doc__)
@click.option("--run", metavar="RUN", help=StateLoss.model_fields["run"].description)
@options_from(StateLoss)
def lost(**options: Any) -> None:
    stated = open_client().state_loss(build(StateLoss, options))
    under = f", and counted under {', '.join(stated.caps)}" if stated.caps else ""
    reply(stated, [f"The loss is on record as run {stated.run}{under}."])


COMMANDS = [lost]
