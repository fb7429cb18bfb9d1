"""`runtab freeze` and `runtab unfreeze`."""

from collections.abc import Iterator
from typing import Any, cast

import click

from ledger.cli.common import command, open_client, reply
from ledger.cli.options import build, options_from
from ledger.rules.caps.commands import FreezeCommand, LiftFreeze, SetFreeze
from ledger.views.caps import FreezeReceipt, freeze_lines


@command("freeze", help=SetFreeze.__doc__)
@click.argument("run", required=False)
@options_from(SetFreeze)
def freeze(**options: Any) -> None:
    _give(build(SetFreeze, options))


@command("unfreeze", help=LiftFreeze.__doc__)
@click.argument("run", required=False)
@options_from(LiftFreeze)
def unfreeze(**options: Any) -> None:
    _give(build(LiftFreeze, options))


def _give(request: FreezeCommand) -> None:
    receipt = cast(FreezeReceipt, open_client().ask(request))
    reply(receipt, _lines(request, receipt))


def _lines(request: FreezeCommand, receipt: FreezeReceipt) -> Iterator[str]:
    if receipt.repeat:
        yield "A repeat: nothing was appended."
    elif isinstance(request, SetFreeze):
        yield "No check or gateway call that this covers is allowed from now on. Calls under way will finish."
    else:
        yield f"Lifted the freeze on {receipt.freeze.scope}."
    yield from freeze_lines(receipt.freezes) if receipt.freezes else ["Nothing is frozen now."]


COMMANDS = [freeze, unfreeze]
