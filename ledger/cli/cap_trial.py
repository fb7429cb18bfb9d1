"""`runtab cap set --dry-run`."""

from collections.abc import Iterator
from zoneinfo import ZoneInfo

from ledger.audit.cap_trial import CapTrial, TrialPeriod, cap_trial
from ledger.cli.common import reply
from ledger.client.client import Client
from ledger.rules.caps.cap import EACH_LABEL, Cap
from ledger.rules.caps.commands import SetCap
from ledger.views.descriptions import counted, spent_text
from ledger.views.tables import Table
from ledger.views.totals import total_between


def show_trial(client: Client, command: SetCap) -> None:
    trial = cap_trial(client.log, command.name, command.cap, client.now())
    reply(trial.model_dump(mode="json", by_alias=True), _lines(trial, command.cap))


def _lines(trial: CapTrial, cap: Cap) -> Iterator[str]:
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
        yield f"The highest was {_heading(max(trial.periods, key=lambda period: period.at_least), cap)}"
    if unsure := sum(not period.known for period in trial.periods):
        yield from ["", f"Some costs are unknown in {counted(unsure, 'period')}, so more may have been spent."]


def _heading(period: TrialPeriod, cap: Cap) -> str:
    day = period.from_.date().isoformat()
    when = {"day": day, "week": f"the week of {day}", "month": day[:7]}[cap.per]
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
    return Table("runs", _heading(period, cap), columns, rows, none, most_shown=None)
