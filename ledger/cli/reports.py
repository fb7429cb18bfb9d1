"""`runs`, `report` and `rebuild`."""

import os
import sys
from dataclasses import replace
from pathlib import Path

import click

from ledger.cli.common import command, open_client, output_file, progress, reply, wants_json, warn
from ledger.client.client import Client
from ledger.common.calendar import zone_named
from ledger.common.errors import InvalidInput
from ledger.system.zone import zone_name
from ledger.views.descriptions import counted
from projections.as_of import AsOf, cut_for
from projections.projector import Projector, digest
from projections.queries.query import Query, filters_of, named_value
from projections.queries.spending import GROUPINGS, LABEL, groupings
from projections.questions import Answer, ListRuns, Question, WriteReport, ask
from projections.reports.brief import BRIEF_FORMATS, Brief
from projections.reports.folder import INDEX
from projections.reports.formats import FORMATS
from projections.reports.request import BY_CAP, SHEETS

_SUFFIXES = {".md": "markdown", ".html": "html", ".htm": "html", ".csv": "csv", ".json": "json"}


@command("runs")
def runs() -> None:
    """List the runs, each under its parent. A root's cost is its whole tree's."""
    client = open_client()
    answer = ask_patiently(client, ListRuns(wants_json(), _zone_for(client)))
    sys.stdout.write(answer.text)
    sys.stdout.flush()
    warn(*(f"runtab: {line}" for line in answer.warnings))


@command("report")
@click.argument("run", required=False)
@click.option("--brief", "is_brief", is_flag=True, help="A few lines: tasks, review, cost and what waits.")
@click.option("--format", "form", type=click.Choice(list(FORMATS)), help="Default: from the output's name, else text.")
@click.option(
    "--output",
    "target",
    type=click.Path(),
    metavar="FILE|FOLDER/",
    help="Write to this file or, with a page for each run, to this folder.",
)
@click.option(
    "--by",
    metavar="GROUP",
    multiple=True,
    help=f"Group cost by {', '.join(GROUPINGS)} or {LABEL}NAME. Repeatable. Or by cap or raise alone.",
)
@click.option("--since", metavar="TIME", help="From this date or ISO time, or from so long ago: 90m, 12h, 7d.")
@click.option("--until", metavar="TIME", help="Up to this time, or to the end of this date.")
@click.option("--month", metavar="YYYY-MM", help="The statement for this month: each cap, and what was spent under it.")
@click.option("--as-of", metavar="TIME", help="From what the store had then. A statement says what makes it again.")
@click.option("--label", "labels", metavar="NAME=VALUE", multiple=True, help="Only runs with this label. Repeatable.")
@click.option("--user", metavar="NAME", multiple=True, help="Only the trees that this user started.")
@click.option("--model", metavar="NAME", multiple=True, help="Only calls to this model.")
@click.option("--provider", metavar="NAME", multiple=True, help="Only calls that this provider bills.")
@click.option("--run", "own", metavar="NAME", multiple=True, help="Only what this run spent, without its children.")
@click.option(
    "--where",
    metavar="GROUP=VALUE",
    multiple=True,
    help="Only this row of any grouping. With no value, the row (none). Repeatable.",
)
@click.option("--timezone", metavar="ZONE", help="Such as Europe/Paris. Default: this machine's.")
def report(
    run: str | None,
    is_brief: bool,
    form: str | None,
    target: str | None,
    by: tuple[str, ...],
    since: str | None,
    until: str | None,
    month: str | None,
    as_of: str | None,
    labels: tuple[str, ...],
    user: tuple[str, ...],
    model: tuple[str, ...],
    provider: tuple[str, ...],
    own: tuple[str, ...],
    where: tuple[str, ...],
    timezone: str | None,
) -> None:
    """Report on a run's tree or, with no run, on the whole fleet.

    \b
      runtab report --since 12h
      runtab report --since 12h --output morning/
      runtab report --month 2026-12
      runtab report --by month,user --format csv
      runtab report night --output night.html
      runtab report night --brief --format markdown
    """
    named = {"user": user, "model": model, "provider": provider, "run": own, "month": [] if month is None else [month]}
    filters = filters_of(
        [
            *(named_value(LABEL + label, "--label takes") for label in labels),
            *((name, value or None) for name, values in named.items() for value in values),
            *(named_value(text, "--where takes") for text in where),
        ]
    )
    if is_brief:
        if not run or by or since or until or filters or as_of:
            raise InvalidInput("--brief covers one whole run: name it, and leave out --by, the filters and the dates")
        return _brief(run, form, target)
    sheet = next((name for name in SHEETS if by == (name,)), None)
    if sheet == BY_CAP and run:
        raise InvalidInput("--by cap covers all runs; leave out the run")
    if month is not None and (since or until):
        raise InvalidInput("--month stands for --since and --until; give one or the other")
    query = Query(since, until, timezone, filters, [] if sheet else groupings(by))
    output = Path(target) if target else None
    folder = output if target and _is_folder(target) else None
    if folder and form not in (None, "html"):
        raise InvalidInput(f"a folder holds HTML pages; for --format {form}, give --output the name of a file")
    if folder and folder.is_file():
        raise InvalidInput(f"{folder} is a file, not a folder; choose another name")
    client = open_client()
    then = None if as_of is None else AsOf.parse(as_of, client.now(), zone_named(timezone))
    query.scope(then.at if then else client.now())  # a slip in the dates is told at once
    question = WriteReport(
        query if timezone or then else replace(query, timezone=_zone_for(client)),
        run and client.root_of(run),
        sheet,
        "html" if folder else _format(form, output),
        with_links=bool(folder and not run),
    )
    answer = _as_of(client, question, then) if then else ask_patiently(client, question)
    warn(*(f"runtab: {line}" for line in answer.warnings))
    if folder:
        _write_folder(folder, answer.linked | {INDEX: answer.text})
    else:
        _write(answer.text, output)


def ask_patiently(client: Client, question: Question) -> Answer:
    """After an upgrade, a service may have to read its whole ledger first."""
    told = -1.0

    def waiting(done: float) -> None:
        nonlocal told
        if done >= told + 0.1:
            warn(f"runtab: waiting for the service, which is reading the ledger for its reports: {done:.0%} done")
            told = done

    return ask(client, question, waiting)


def _zone_for(client: Client) -> str | None:
    return zone_name() if client.is_remote else None


def _as_of(client: Client, question: WriteReport, then: AsOf) -> Answer:
    """It reads the log from the start, which is no work to give a service."""
    cut = cut_for(client.log, then)
    if cut.doubtful:
        warn(
            f"runtab: the writers' clocks disagree, so {counted(cut.doubtful, 'event')} may be on the wrong side of "
            "that time; a statement's own as-of, with its @, does not depend on them"
        )
    if not cut.position and then.fingerprint is None:
        warn("runtab: this store had nothing by then; imported events count from the time of their import")
    return Projector(client.log).read_until(cut.position, lambda db: question.answer(db, client, then))


def _brief(run: str, form: str | None, target: str | None) -> None:
    output = Path(target) if target else None
    if target and _is_folder(target):
        raise InvalidInput("--brief writes one file; give --output the name of a file")
    if (form := _format(form, output)) not in BRIEF_FORMATS:
        raise InvalidInput(f"--brief comes as text, markdown or json, not as {form}")
    _write(BRIEF_FORMATS[form](Brief(open_client().summary(run))), output)


def _is_folder(target: str) -> bool:
    return target.endswith(("/", os.sep)) or Path(target).is_dir()


def _format(form: str | None, output: Path | None) -> str:
    return form or (output and _SUFFIXES.get(output.suffix.lower())) or ("json" if wants_json() else "text")


def _write(text: str, output: Path | None) -> None:
    if output:
        with output_file(output) as file:
            file.write(text.encode())
        reply({"ok": True, "output": str(output)}, [f"Wrote {output}"])
    else:
        sys.stdout.buffer.write(text.encode())


def _write_folder(folder: Path, pages: dict[str, str]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, page in pages.items():
        with output_file(folder / Path(name).name) as file:
            file.write(page.encode())
    reply({"ok": True, "output": str(folder / INDEX)}, [f"Wrote {folder / INDEX}"])


@command("rebuild")
def rebuild() -> None:
    """Drop the projections and make them again from the log. Prints their file and digest."""
    log = open_client().log
    projector = Projector(log)
    with progress("Rebuilding", lambda: log.last_position()) as tick:
        made = projector.read(digest, afresh=True, tick=tick)
    reply({"ok": True, "digest": made, "path": str(projector.path)}, [f"Rebuilt {projector.path}", f"digest {made}"])


COMMANDS = [runs, report, rebuild]
