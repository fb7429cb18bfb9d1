"""The commands that append: one for each command model."""

from collections.abc import Iterator
from typing import Any

import click

from ledger.api.engine import Engine
from ledger.budget import commands as c
from ledger.budget.answers import Decision, Receipt, Spent
from ledger.budget.calls import with_remedy
from ledger.budget.events import Head
from ledger.budget.remedies import remedies
from ledger.budget.story import counted, tell
from ledger.cli.common import command, open_engine, reply, run_argument
from ledger.cli.options import build, options_from
from ledger.errors import EXIT_STATUS
from ledger.money import cost_text, dollars


def execute(request: c.Command) -> None:
    engine = open_engine()
    receipt = engine.execute(request)
    if isinstance(receipt, Decision):
        reply(receipt, decision_lines(engine, receipt, explain=isinstance(request, c.Check) and request.explain))
        click.get_current_context().exit(EXIT_STATUS[receipt.decision])
    reply(receipt, _receipt_lines(engine, request, receipt))


def decision_lines(engine: Engine, decision: Decision, *, explain: bool = False) -> Iterator[str]:
    grace = ", under the grace" if decision.grace and decision.allowed else ""
    yield f"{decision.decision}: {decision.message}{grace}{_repeat(decision)}"
    if decision.hold:
        yield f"  hold {decision.hold}"
    for hit in decision.hits:
        if explain or hit.mode == "shadow" or hit.verdict != decision.decision:
            yield f"  {hit.rule_id} {hit.verdict}{' (shadow)' if hit.mode == 'shadow' else ''}: {hit.message}"
        for path, value in hit.values.items() if explain else ():
            yield f"    {path} = {value if isinstance(value, str) else str(value).lower().replace('none', 'null')}"
    if not decision.allowed and (steps := remedies(engine.tree(decision.run), engine.clock())):
        yield from ["To go on:", *(f"  {step}" for step in steps)]


def _receipt_lines(engine: Engine, request: c.Command, receipt: Receipt) -> Iterator[str]:
    tree = engine.tree(receipt.run)
    for record, _, _ in engine.log.lines(tree.name, after=receipt.seq - 1):
        if record.seq == receipt.seq:
            yield f"{receipt.run}: {tell(record.data)} [seq {record.seq}]{_repeat(receipt)}"
        elif isinstance(record.data, Head):
            break
        else:
            yield f"  {tell(record.data)}"
    if isinstance(request, c.Attest) and tree.unattested:
        yield f"  landing still needs: {', '.join(tree.unattested)}"
    if isinstance(receipt, Spent):
        yield from (f"  {remedy}" for reason in receipt.unknown if (remedy := with_remedy(reason)) != reason)
        total = cost_text(tree.at_least, tree.cost_is_known(engine.clock()))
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
