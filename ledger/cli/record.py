"""The commands that append: one for each command model."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from datetime import timedelta
from typing import Any

import click

from ledger.cli.common import command, open_client, reply, run_argument, warn
from ledger.cli.options import build, options_from
from ledger.client.client import Client
from ledger.client.waiting import Waiter, seconds_of
from ledger.common.errors import EXIT_STATUS
from ledger.common.money import dollars
from ledger.rules.budget import commands as c
from ledger.rules.budget.events import CommandEvent
from ledger.runners import markers
from ledger.views.advice import how_to_price, remedies, situation
from ledger.views.answers import Counted, Decision, Receipt, Spent
from ledger.views.descriptions import amount_text, counted, describe
from ledger.views.plan_notes import limit_notes, most_cost_note

wait_option = click.option(
    "--wait",
    metavar="DURATION",
    default="0",
    callback=lambda context, option, text: seconds_of(text),
    help="If it is not allowed, wait this long for a raise, an approval, an extension or a new period: 30m, 8h, 2d.",
)


def execute(request: c.Command, wait: float = 0) -> None:
    client = open_client()
    with starting(client, request.run) if isinstance(request, c.Start) else nullcontext():
        receipt = waiter(client, wait).check(request) if isinstance(request, c.Check) else client.execute(request)
    if isinstance(receipt, Decision):
        reply(receipt, decision_lines(client, receipt, explain=isinstance(request, c.Check) and request.explain))
        click.get_current_context().exit(EXIT_STATUS[receipt.decision])
    reply(receipt, _receipt_lines(client, request, receipt))


def waiter(client: Client, seconds: float) -> Waiter:
    def announce(decision: Decision) -> None:
        until = (client.now() + timedelta(seconds=waiting.seconds_left)).astimezone().isoformat(" ", "minutes")
        warn(*(f"runtab: {line}" for line in [*decision_lines(client, decision), f"waiting, until {until} at most"]))

    waiting = Waiter(client, seconds, announce)
    return waiting


@contextmanager
def starting(client: Client, run: str) -> Iterator[None]:
    """Around the start of a run: says so if an earlier ledger has vanished, and leaves a marker of this one."""
    warning = markers.loss_warning(client, run)
    yield
    markers.remember(client, run)
    if warning:
        warn(warning)


def decision_lines(client: Client, decision: Decision, *, explain: bool = False) -> Iterator[str]:
    grace = ", under the grace" if decision.grace and decision.allowed else ""
    yield f"{decision.decision}: {decision.message}{grace}{_repeat(decision)}"
    if decision.hold:
        yield f"  hold {decision.hold}"
    for hit in decision.hits:
        if explain or (hit.mode == "enforce" and hit.verdict != decision.decision):
            yield f"  {hit.rule_id} {hit.verdict}{' (shadow)' if hit.mode == 'shadow' else ''}: {hit.message}"
        for path, value in hit.values.items() if explain else ():
            yield f"    {path} = {value if isinstance(value, str) else str(value).lower().replace('none', 'null')}"
    if decision.allowed:
        return
    if steps := remedies(client.tree(decision.run), client.now(), client.balances(decision.run)):
        yield from ["To go on:", *(f"  {step}" for step in steps)]


def _receipt_lines(client: Client, request: c.Command, receipt: Receipt) -> Iterator[str]:
    tree, follows = client.tree(receipt.run), isinstance(request, c.Start) and request.plan
    for record, _, _ in client.log.lines(tree.name, after=receipt.seq - 1):
        if record.seq == receipt.seq:
            yield f"{receipt.run}: {describe(record.data)} [seq {record.seq}]{_repeat(receipt)}"
        elif isinstance(record.data, CommandEvent) and not (follows and record.seq == receipt.seq + 1):
            break
        else:
            yield f"  {describe(record.data)}"
    if follows or (isinstance(request, c.Start) and request.max_cost is not None):
        yield from (f"  {note}" for note in (*limit_notes(tree), most_cost_note(tree)))
    if isinstance(receipt, Counted):
        yield from (f"  {note}" for note in receipt.notes)
    if isinstance(request, c.Raise | c.Approve) and tree.stopped_by:
        yield f"  {situation(tree, client.now(), client.balances(receipt.run)).words}"
    if isinstance(request, c.Attest) and tree.unattested:
        yield f"  landing still needs: {', '.join(tree.unattested)}"
    if isinstance(receipt, Spent):
        unpriced = [flag.unpriced for flag in tree.flags(client.now()) if flag.reason in receipt.unknown]
        yield from (f"  {how_to_price(name)}" for name in dict.fromkeys(unpriced) if name)
        total = dollars(tree.at_least, tree.at_most(client.now()))
        limit = f" of {amount_text(tree.limits.cost)}" if tree.limits.cost else ""
        yield f"  in all: {total}{limit}" + (f", {counted(tree.tokens, 'token')}" if tree.tokens else "")


def _repeat(receipt: Receipt) -> str:
    return " (a repeat: nothing was appended)" if receipt.repeat else ""


def _command_for(model: type[c.Command]) -> click.Command:
    def run(wait: float = 0, **options: Any) -> None:
        execute(build(model, options), wait)

    with_options = options_from(model)(wait_option(run) if model is c.Check else run)
    return command(model.op, help=model.__doc__)(run_argument(with_options))


COMMANDS = [_command_for(model) for model in c.COMMANDS.values() if model is not c.ApplyPolicy]
