"""`runtab cap …`."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any

import click

from ledger.cli.common import command, open_client, reply, warn
from ledger.cli.options import build, options_from
from ledger.common.money import ZERO, at_most_of, dollars
from ledger.rules.caps.commands import CapCommand, ExtendCap, ListCaps, RemoveCap, SetCap
from ledger.views.cap_text import cap_lines, extension_lines, scope
from ledger.views.caps import CapReceipt
from ledger.views.descriptions import counted

name_argument = click.argument("name")


def _options(model: type[CapCommand], *own: str) -> list[str]:
    return [name for name in model.model_fields if name not in ("name", *own)]


@command("set", help=SetCap.__doc__)
@name_argument
@options_from(SetCap, _options(SetCap, "reason"))
@click.option("--reason", metavar="TEXT", help="Why, for the record. Required, except with --dry-run.")
@click.option("--dry-run", is_flag=True, help="Set nothing, and show which past runs the cap would have stopped.")
def set_cap(dry_run: bool, **options: Any) -> None:
    if dry_run:
        from ledger.cli.cap_trial import show_trial

        trial = build(SetCap, options | {"reason": "a dry run"})
        return show_trial(open_client(), trial)
    request, client = build(SetCap, options), open_client()
    receipt = client.execute(request)
    reply(receipt, _set_lines(request, receipt, client.now()))
    if not receipt.runs and not receipt.repeat:
        wanted = scope(receipt.caps[0])
        why = f"no run was started with {wanted}. Check the spelling" if wanted else "this ledger has none yet"
        warn(f"runtab: warning: cap {request.name} covers no run: {why}.")


@command("extend", help=ExtendCap.__doc__)
@name_argument
@options_from(ExtendCap, _options(ExtendCap))
def extend(**options: Any) -> None:
    request, client = build(ExtendCap, options), open_client()
    receipt = client.execute(request)
    extended = [cap for cap in receipt.caps if cap.value == request.value]
    headline = _headline(receipt, f"extended by {dollars(request.cost)} for this period")
    reply(receipt, [headline, *cap_lines(extended, client.now(), "  ")])
    if any(cap.each and cap.known and not (cap.at_least or cap.held) for cap in extended):
        warn("runtab: warning: nothing has been spent from that allowance in this period. Check --value.")


@command("remove", help=RemoveCap.__doc__)
@name_argument
@options_from(RemoveCap, _options(RemoveCap))
def remove(**options: Any) -> None:
    receipt = open_client().execute(build(RemoveCap, options))
    reply(receipt, [_headline(receipt, "removed")])


@command("list", help=ListCaps.__doc__)
@click.argument("name", required=False)
def list_caps(**options: Any) -> None:
    client = open_client()
    listed = client.caps(build(ListCaps, options).name)
    lines = [*cap_lines(listed.caps, client.now()), *extension_lines(listed.caps)]
    reply(listed, lines or ["There are no caps. `runtab cap set` sets one."])


def _set_lines(request: SetCap, receipt: CapReceipt, now: datetime) -> Iterator[str]:
    each = f" for each {request.each.removeprefix('label:')}" if request.each else ""
    yield _headline(receipt, f"set to {dollars(request.cost)} a {request.per}{each}")
    if receipt.runs and not receipt.repeat:
        at_least = sum((cap.at_least for cap in receipt.caps), ZERO)
        spent = dollars(at_least, at_most_of(ZERO, (cap.at_most for cap in receipt.caps)))
        period = "today" if request.per == "day" else f"this {request.per}"
        yield f"  It covers {counted(receipt.runs, 'run')}. Spent {period}: {spent}."
        yield from cap_lines(receipt.caps, now, "  ")


def _headline(receipt: CapReceipt, what: str) -> str:
    return f"cap {receipt.name}: {what}" + (" (a repeat: nothing was appended)" if receipt.repeat else "")


cap = click.Group(
    "cap", [set_cap, extend, remove, list_caps], help="Bound what many runs spend together in a day, week or month."
)
COMMANDS = [cap]
