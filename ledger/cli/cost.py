"""`runtab cost`."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import click

from ledger.agents import registry
from ledger.cli.common import command, price_list_lines, reply
from ledger.common.calendar import PERIODS, moment, zone_named
from ledger.common.errors import InvalidInput
from ledger.common.money import ZERO, at_most_of, dollars
from ledger.common.text import one_of
from ledger.metering.costing import Costing, cost_of_transcripts
from ledger.metering.scan import folders_in_use, usual_folders
from ledger.system.environment import project_folder
from ledger.views.tables import Cell, Table, cost_fields
from ledger.views.totals import Total
from projections.transcript_costs import GROUPINGS, Sum, between, cache_misses, sums_by, total_of

MOST_REASONS = 10
_UNPLACED = dict.fromkeys(("model", "agent_type"), "only in the agent's own total") | dict.fromkeys(PERIODS, "no date")

paths_argument = click.argument(
    "paths", metavar="[PATH]...", nargs=-1, type=click.Path(resolve_path=True, path_type=Path)
)


@command("cost")
@paths_argument
@click.option("--by", type=click.Choice(GROUPINGS), metavar="GROUP", help=f"{', '.join(GROUPINGS)}. Default: model.")
@click.option("--since", metavar="TIME", help="From this date or ISO time, or from so long ago: 90m, 12h, 7d.")
@click.option("--until", metavar="TIME", help="Up to this time, or to the end of this date.")
@click.option("--timezone", metavar="ZONE", help="Such as Europe/Paris. Default: this machine's.")
def cost(paths: tuple[Path, ...], by: str | None, since: str | None, until: str | None, timezone: str | None) -> None:
    """Show what your coding agents have cost. Needs no ledger.

    Reads the agents' usual folders, or the transcripts and folders that you name.

    \b
      runtab cost
      runtab cost --by day --since 7d
      runtab cost ~/.claude/projects/my-project --by session
    """
    now, zone, grouping = datetime.now(UTC), zone_named(timezone), by or "model"
    start, end = moment(since, now, zone), moment(until, now, zone, end_of_day=True)
    if start and end and start >= end:
        raise InvalidInput("--since must be earlier than --until")
    everything = cost_of_transcripts(paths or folders_in_use(), project_folder(Path.cwd()))
    costing = between(everything, start, end)
    sums = sums_by(costing, grouping, zone)
    total = total_of(costing, sums)
    misses, lost = cache_misses(costing)
    if sums or costing.gaps:
        lines = [*_table(grouping, sums, total).lines(), *_misses(misses, lost), *_reasons(costing)]
        if not (paths or by):
            lines += ["", "Try --by day, week, month, session, project, agent or agent_type, and --since 7d."]
    elif dated := sorted(item.at.astimezone(zone) for item in everything.items if item.at):
        lines = [f"Nothing was spent in that time. The transcripts run from {dated[0]:%F} to {dated[-1]:%F}."]
    else:
        lines = nothing_found(paths)
    answer_rows = [{grouping: key} | cost_fields(row.cost) | _counts(row) for key, row in sums.items()]
    models = sums if grouping == "model" and total.cost.known else _models(costing)
    answer = _details(costing, models) | {"cache_misses": {"calls": misses} | cost_fields(lost), "rows": answer_rows}
    reply({"ok": True} | cost_fields(total.cost) | answer, lines)


def nothing_found(paths: tuple[Path, ...]) -> list[str]:
    if paths:
        return ["These transcripts have no model calls yet."]
    variables = one_of([agent.home_variable for agent in registry.AGENTS])
    return [
        f"Found no model calls of {one_of([agent.title for agent in registry.AGENTS])} in:",
        *(f"  {_short(str(folder))}" for folder in usual_folders()),
        f"If the transcripts are elsewhere, name their folder, or set {variables}.",
    ]


def _models(costing: Costing) -> dict[str | None, Sum]:
    """The calls that were seen, so a model's cost here is unknown only if it lacks a price or is a range."""
    seen = [gap for gap in costing.gaps if gap.unpriced or gap.margin]
    return sums_by(costing._replace(gaps=seen), "model", None)


def _details(costing: Costing, models: dict[str | None, Sum]) -> dict[str, Any]:
    margins = defaultdict(list)
    for gap in costing.gaps:
        margins[gap.source, gap.reason].append(gap.margin)
    return {
        "unattributed": models[None].cost.at_least if None in models else ZERO,
        "unknown": [
            {"source": source, "reason": reason, "margin": at_most_of(ZERO, each)}
            for (source, reason), each in margins.items()
        ],
        "models": {
            name: _counts(models[name]) | {"cost": cost_fields(models[name].cost)["cost"]}
            for name in sorted(filter(None, models))
        },
    }


def _counts(row: Sum) -> dict[str, Any]:
    tokens = row.tokens
    return {
        "calls": row.calls,
        "input": tokens.input,
        "output": tokens.output,
        "cache_read": tokens.cache_read,
        "cache_write": tokens.cache_write + tokens.cache_write_1h,
    }


def _table(by: str, sums: dict[str | None, Sum], total: Sum) -> Table:
    def cells(name: str, row: Sum) -> list[Cell]:
        return [name, *(count if row.calls else None for count in _counts(row).values()), row.cost]

    columns = "week_of" if by == "week" else by, *_counts(total), "cost"
    rows = [cells(_short(key) if key else _UNPLACED.get(by, "not recorded"), row) for key, row in sums.items()]
    alone = f"Total: {dollars(total.cost.at_least, total.cost.at_most)}"
    return Table("rows", "", columns, rows, alone, most_shown=None, total=cells("Total", total))


def _misses(count: int, lost: Total) -> list[str]:
    calls = f"{count:,} call{'s' * (count != 1)}"
    return ["", f"Lost to cache misses: {dollars(lost.at_least, lost.at_most)}, in {calls}."] if count else []


def _reasons(costing: Costing) -> Iterator[str]:
    unbounded = [gap for gap in costing.gaps if gap.margin is None]
    if reasons := list(dict.fromkeys(gap.reason for gap in [*unbounded, *costing.gaps])):
        heading = "The true cost may be higher:" if unbounded else "Why it is a range:"
        yield from ["", heading, *(f"  {reason}" for reason in reasons[:MOST_REASONS])]
    if len(reasons) > MOST_REASONS:
        yield f"  and {len(reasons) - MOST_REASONS} more, which --json lists"
    yield from price_list_lines(reasons)


def _short(name: str) -> str:
    """A path under the home folder, as people write it."""
    home = f"{Path.home()}/"
    return f"~/{name.removeprefix(home)}" if name.startswith(home) else name


COMMANDS = [cost]
