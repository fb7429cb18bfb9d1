"""The commands that append: one for each command model."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import click

from ledger.budget import commands as c
from ledger.budget.events import CommandEvent
from ledger.cli.common import command, open_client, reply, run_argument, warn
from ledger.cli.options import build, options_from
from ledger.common.errors import EXIT_STATUS
from ledger.common.money import cost_text, dollars
from ledger.engine.client import Client
from ledger.runners import markers
from ledger.views.advice import how_to_price, remedies
from ledger.views.answers import Decision, Receipt, Spent
from ledger.views.descriptions import counted, describe


def execute(request: c.Command) -> None:
    client = open_client()
    with starting(client, request.run) if isinstance(request, c.Start) else nullcontext():
        receipt = client.execute(request)
    if isinstance(receipt, Decision):
        reply(receipt, decision_lines(client, receipt, explain=isinstance(request, c.Check) and request.explain))
        click.get_current_context().exit(EXIT_STATUS[receipt.decision])
    reply(receipt, _receipt_lines(client, request, receipt))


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
        if explain or hit.mode == "shadow" or hit.verdict != decision.decision:
            yield f"  {hit.rule_id} {hit.verdict}{' (shadow)' if hit.mode == 'shadow' else ''}: {hit.message}"
        for path, value in hit.values.items() if explain else ():
            yield f"    {path} = {value if isinstance(value, str) else str(value).lower().replace('none', 'null')}"
    if not decision.allowed and (steps := remedies(client.tree(decision.run), client.now())):
        yield from ["To go on:", *(f"  {step}" for step in steps)]


def _receipt_lines(client: Client, request: c.Command, receipt: Receipt) -> Iterator[str]:
    tree = client.tree(receipt.run)
    for record, _, _ in client.log.lines(tree.name, after=receipt.seq - 1):
        if record.seq == receipt.seq:
            yield f"{receipt.run}: {describe(record.data)} [seq {record.seq}]{_repeat(receipt)}"
        elif isinstance(record.data, CommandEvent):
            break
        else:
            yield f"  {describe(record.data)}"
    if isinstance(request, c.Attest) and tree.unattested:
        yield f"  landing still needs: {', '.join(tree.unattested)}"
    if isinstance(receipt, Spent):
        unpriced = [flag.unpriced for flag in tree.flags(client.now()) if flag.reason in receipt.unknown]
        yield from (f"  {how_to_price(name)}" for name in dict.fromkeys(unpriced) if name)
        total = cost_text(tree.at_least, tree.cost_is_known(client.now()))
        limit = f" of {dollars(tree.limits.cost)}" if tree.limits.cost else ""
        yield f"  in all: {total}{limit}" + (f", {counted(tree.tokens, 'token')}" if tree.tokens else "")


def _repeat(receipt: Receipt) -> str:
    return " (a repeat: nothing was appended)" if receipt.repeat else ""


def _command_for(model: type[c.Command]) -> click.Command:
    @command(model.op, help=model.__doc__)
    @run_argument
    @options_from(model)
    def run(**options: Any) -> None:
        execute(build(model, options))

    return run


COMMANDS = [_command_for(model) for model in c.COMMANDS.values() if model is not c.ApplyPolicy]
