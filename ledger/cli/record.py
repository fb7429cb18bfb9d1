"""The commands that append: one for each command model."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from datetime import timedelta
from typing import Any

import click

from ledger.cli.common import command, open_client, price_list_lines, reply, run_argument, warn
from ledger.cli.options import build, options_from
from ledger.client.client import Client, Told
from ledger.client.waiting import Waiter, seconds_of
from ledger.common.errors import EXIT_STATUS
from ledger.rules.budget import commands as c
from ledger.rules.policy.rules import NO_ROOM, OVERRUN
from ledger.runners import markers
from ledger.views.advice import how_to_price, repricing, resolution, steps_heading
from ledger.views.answers import Corrected, Counted, Decision, Receipt, Spent
from ledger.views.correction_text import corrected_notes
from ledger.views.descriptions import counted
from ledger.views.quota_text import NOT_SEEN_YET
from ledger.views.summary import Summary

wait_option = click.option(
    "--wait",
    metavar="DURATION",
    default="0",
    callback=lambda context, option, text: seconds_of(text),
    help="If it is not allowed, wait this long for a raise, an approval, an extension or a reset: 30m, 8h, 2d.",
)


def execute(request: c.Command, wait: float = 0) -> None:
    client = open_client()
    if isinstance(request, c.Check):
        waiting = waiter(client, wait)
        decision = waiting.check(request)
        reply(decision, decision_lines(decision, waiting.found, explain=request.explain))
        click.get_current_context().exit(EXIT_STATUS[decision.decision])
    with starting(client, request.run) if isinstance(request, c.Start) else nullcontext():
        told = client.tell(request)
    unknown = told.receipt.unknown if isinstance(told.receipt, Spent) else ()
    reply(told.receipt, [*_receipt_lines(request, told), *price_list_lines(unknown, client)])


def waiter(client: Client, seconds: float) -> Waiter:
    def announce(decision: Decision) -> None:
        until = (client.now() + timedelta(seconds=waiting.seconds_left)).astimezone().isoformat(" ", "minutes")
        lines = *decision_lines(decision, waiting.found), f"waiting, until {until} at most"
        warn(*(f"runtab: {line}" for line in lines))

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


def decision_lines(decision: Decision, tree: Summary | None, *, explain: bool = False) -> Iterator[str]:
    grace = ", under the grace" if decision.grace and decision.allowed else ""
    yield f"{decision.decision}: {decision.words}{grace}{_repeat(decision)}"
    if decision.hold:
        yield f"  hold {decision.hold}"
    for hit in decision.hits:
        if explain:
            yield f"  {hit.rule_id} {hit.verdict}{' (shadow)' if hit.mode == 'shadow' else ''}: {hit.message}"
        elif hit.mode == "enforce" and (hit.verdict != decision.decision or hit.rule_id in (OVERRUN, NO_ROOM)):
            yield f"  {'' if hit.verdict == decision.decision else 'also needs approval: '}{hit.message}"
        for path, value in hit.values.items() if explain else ():
            yield f"    {path} = {value if isinstance(value, str) else str(value).lower().replace('none', 'null')}"
    if tree and tree.steps and not decision.allowed:
        yield from [f"{steps_heading(tree.needs_approver)}:", *(f"  {step}" for step in tree.steps)]


def _receipt_lines(request: c.Command, told: Told) -> Iterator[str]:
    receipt, tree, (first, *rest) = told
    yield f"{receipt.run}: {first}{_repeat(receipt)}"
    yield from (f"  {words}" for words in rest)
    if isinstance(request, c.Start) and (request.plan or request.max_cost is not None):
        yield from (f"  {note}" for note in (*tree.limit_notes, tree.most_cost_note))
    if isinstance(request, c.Start) and tree.quota and not tree.quota_was_seen:
        yield f"  {NOT_SEEN_YET}"
    if isinstance(receipt, Counted):
        yield from (f"  {note}" for note in receipt.notes)
    if isinstance(receipt, Corrected):
        yield from (f"  {note}" for note in (*corrected_notes(receipt), f"in all: {tree.spent}"))
    if isinstance(request, c.Raise | c.Approve | c.Correct) and tree.refused_by is not None:
        yield f"  {tree.situation}"
    if isinstance(request, c.Attest) and tree.unattested:
        yield f"  landing still needs: {', '.join(tree.unattested)}"
    if isinstance(receipt, Spent):
        unpriced = (name for reason, name in tree.unpriced.items() if reason in receipt.unknown)
        for name in dict.fromkeys(unpriced):
            yield from (f"  {how_to_price(name)}", f"  and then: {repricing(name)}")
        tokens = tree.used["tokens"]
        yield f"  in all: {tree.spent}" + (f", {counted(tokens, 'token')}" if tokens else "")
        if isinstance(request, c.Spend) and receipt.at_most is None:
            yield f"  to state the amount later: {resolution(receipt.run, receipt.seq, None).command}"


def _repeat(receipt: Receipt) -> str:
    return " (a repeat: nothing was appended)" if receipt.repeat else ""


def _command_for(model: type[c.Command]) -> click.Command:
    def run(wait: float = 0, **options: Any) -> None:
        execute(build(model, options), wait)

    with_options = options_from(model)(wait_option(run) if model is c.Check else run)
    return command(model.op, help=model.__doc__)(run_argument(with_options))


COMMANDS = [_command_for(model) for model in c.COMMANDS.values() if model is not c.ApplyPolicy]
