"""`runtab cap …`."""

import sys
from collections.abc import Iterator
from datetime import datetime
from typing import Any, cast
from zoneinfo import ZoneInfo

import click

from ledger.audit.cap_trial import CapTrial, TrialPeriod, cap_trial
from ledger.cli.common import command, open_client, reply, warn
from ledger.cli.options import build, options_from
from ledger.client.client import Client
from ledger.common.money import ZERO, at_most_of, dollars
from ledger.rules.caps.cap import EACH_LABEL, Cap
from ledger.rules.caps.commands import (
    AskForMore,
    CapCommand,
    DeclineAsk,
    ExtendCap,
    GrantAsk,
    ListCaps,
    RemoveCap,
    SetCap,
)
from ledger.views.cap_text import cap_lines, extension_lines, open_ask_lines, scope
from ledger.views.caps import AskReceipt, CapReceipt, freeze_lines
from ledger.views.descriptions import counted, every, spent_text
from ledger.views.tables import Table
from ledger.views.totals import total_between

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
        trial = build(SetCap, options | {"reason": "a dry run"})
        return _show_trial(open_client(), trial)
    request, client = build(SetCap, options), open_client()
    receipt = client.execute(request)
    reply(receipt, _set_lines(request, receipt, client.now()))
    if not receipt.runs and not receipt.repeat:
        wanted = scope(receipt.caps[0])
        why = f"no run was started with {wanted} yet" if wanted else "this ledger has none yet"
        advice = " If you expected some, check the spelling." if wanted else ""
        warn(f"runtab: warning: cap {request.name} covers no run: {why}.{advice}")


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
    asks = list(open_ask_lines(listed.caps))
    lines = [*cap_lines(listed.caps, client.now()), *(asks or extension_lines(listed.caps))]
    reply(listed, [*freeze_lines(listed.freezes), *(lines or ["There are no caps. `runtab cap set` sets one."])])


@command("ask", help=AskForMore.__doc__)
@click.argument("name", required=False)
@click.option("--reason", metavar="TEXT", help="What you need it for. At a terminal, you are prompted for it.")
@options_from(AskForMore, ["cost", "by", "key"])
def ask(**options: Any) -> None:
    if options["reason"] is None and sys.stdin.isatty():
        options["reason"] = click.prompt("What do you need it for?", prompt_suffix=" ", err=True)
    receipt = cast(AskReceipt, open_client().ask(build(AskForMore, options)))
    asked = [f"asked for {dollars(cap.ask.cost)} more" for cap in receipt.caps if cap.ask]
    reply(receipt, [_headline(receipt, "".join(asked) or "asked"), "`runtab status` will show the approver's answer."])


@command("grant", help=GrantAsk.__doc__)
@click.argument("ask", metavar="NUMBER")
@options_from(GrantAsk, ["cost", "reason", "by", "key"])
def grant(**options: Any) -> None:
    client = open_client()
    receipt = cast(AskReceipt, client.ask(build(GrantAsk, options)))
    headline = _headline(receipt, f"extended for {receipt.user}, for this period")
    reply(receipt, [headline, *cap_lines(receipt.caps, client.now(), "  ")])


@command("decline", help=DeclineAsk.__doc__)
@click.argument("ask", metavar="NUMBER")
@options_from(DeclineAsk, ["reason", "by", "key"])
def decline(**options: Any) -> None:
    receipt = cast(AskReceipt, open_client().ask(build(DeclineAsk, options)))
    reply(receipt, [_headline(receipt, f"declined {receipt.user}'s ask")])


def _set_lines(request: SetCap, receipt: CapReceipt, now: datetime) -> Iterator[str]:
    each = f" for each {request.each.removeprefix('label:')}" if request.each else ""
    yield _headline(receipt, f"set to {dollars(request.cost)} {every(request.per)}{each}")
    if receipt.runs and not receipt.repeat:
        at_least = sum((cap.at_least for cap in receipt.caps), ZERO)
        spent = dollars(at_least, at_most_of(ZERO, (cap.at_most for cap in receipt.caps)))
        period = "today" if request.per == "day" else f"this {request.per}"
        yield f"  It covers {counted(receipt.runs, 'run')}. Spent {period}: {spent}."
        yield from cap_lines(receipt.caps, now, "  ")


def _headline(receipt: CapReceipt | AskReceipt, what: str) -> str:
    return f"cap {receipt.name}: {what}" + (" (a repeat: nothing was appended)" if receipt.repeat else "")


def _show_trial(client: Client, command: SetCap) -> None:
    trial = cap_trial(client.log, command.name, command.cap, client.now())
    reply(trial.model_dump(mode="json", by_alias=True), _trial_lines(trial, command.cap))


def _trial_lines(trial: CapTrial, cap: Cap) -> Iterator[str]:
    covers = f"{counted(trial.runs, 'run')}, with {counted(trial.checks, 'check')}"
    yield f"Cap {trial.name} would cover {covers}. This is a dry run: nothing was set."
    if not trial.runs and (cap.labels or cap.repo):
        yield "Check the spelling of --label and --repo."
    if not trial.periods:
        return
    if stopped := {stop.run for period in trial.periods for stop in period.runs}:
        yield f"It would have stopped {counted(len(stopped), 'run')}."
    else:
        yield "It would have stopped no check that was allowed."
    reached = [period for period in trial.periods if period.runs or period.at_least >= period.amount]
    for period in reached:
        yield from ["", *_stops(period, cap).lines(ZoneInfo(cap.timezone))]
    if not reached:
        yield f"The highest was {_period_heading(max(trial.periods, key=lambda period: period.at_least), cap)}"
    if unsure := sum(not period.known for period in trial.periods):
        yield from ["", f"Some costs are unknown in {counted(unsure, 'period')}, so more may have been spent."]


def _period_heading(period: TrialPeriod, cap: Cap) -> str:
    when = ("the week of " if cap.per == "week" else "") + cap.name_of(period.from_)
    whose = ""
    if cap.each:
        whose = f" for {period.value}" if period.value else f" (no {cap.each.removeprefix(EACH_LABEL)})"
    return f"{when}{whose}: {spent_text(period.at_least, period.at_most, period.amount)}"


def _stops(period: TrialPeriod, cap: Cap) -> Table:
    rows = []
    for stop in period.runs:
        after = total_between(stop.spent_after_at_least, stop.spent_after_at_most, stop.run)
        rows.append((stop.run, str(stop.seq), stop.at, ", ".join(stop.rules), after))
    none = "No check was allowed after it was used up, so there was none to stop."
    columns = "run", "at_seq", "when", "by", "spent_after_that"
    return Table("runs", _period_heading(period, cap), columns, rows, none, most_shown=None)


cap = click.Group(
    "cap",
    [set_cap, extend, remove, list_caps, ask, grant, decline],
    help="Bound what many runs spend together in an hour, day, week or month.",
)
COMMANDS = [cap]
