"""`loop`."""

import re
import shlex
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import click

from ledger.agents.registry import command_type, command_types
from ledger.cli.common import command, open_client, wants_json, warn
from ledger.cli.loop_display import Display
from ledger.cli.supervised import job_options, set_up
from ledger.client.client import Client
from ledger.common.errors import InvalidInput
from ledger.common.models import LONGEST_NAME
from ledger.common.text import path_as_text, path_from_text
from ledger.config.plans.counting import look_at_plan, read_plan
from ledger.runners.exec.review_command import review_argv
from ledger.runners.loop import prompts
from ledger.runners.loop.files import desk_of
from ledger.runners.loop.loop import Loop, LoopOptions, prompted
from ledger.views.summary import Summary
from projections.reports.brief import Brief

_PROGRAMS = ", ".join(kind.program for kind in command_types())


@command("loop")
@click.argument("plan", type=click.Path(path_type=Path))
@click.option(
    "--agent",
    metavar="COMMAND",
    default="claude",
    help=f"{_PROGRAMS}, or any command that takes the prompt as its last argument. Default: claude.",
)
@click.option("--test", metavar="COMMAND", help="A shell command that must succeed once every task is done.")
@click.option("--review", metavar="COMMAND", help="The reviewer, whose last line must be PASS. Default: the agent.")
@click.option("--no-review", is_flag=True, help="Leave out the review.")
@click.option("--land", metavar="COMMAND", help="A shell command to run last, if landing is allowed.")
@click.option("--run", metavar="NAME", envvar="RUNTAB_RUN", help="The run. Default: a name from the plan's path.")
@click.option("--gateway/--no-gateway", default=True, help="Check before each model call. Default: on.")
@partial(job_options, without=("gateway", "plan"))
def loop(plan: Path, **options: Any) -> None:
    """Give each open task of a plan to a fresh agent, then test, review and land the work, under one budget.

    Run it again, and it picks up where it stopped. Exits 0 once the work is verified, and landed if that was asked,
    3 if the budget stopped it, and otherwise 1.

    \b
      runtab loop specs/001-search --test "make test" --max-cost 60
      runtab loop plan.md --agent codex --land "gh pr merge --squash"
    """
    orders, client = _orders(plan.expanduser(), options), open_client()
    run = options["run"] or _name_for(orders.plan, client)
    is_closed = (known := client.find(run)) and known.state == "closed"
    options |= {"run": run, "plan": None if is_closed else path_as_text(str(orders.plan.absolute()))}
    first = prompted(orders.agent, "", edits=True)
    with desk_of(client.address, run) as desk, set_up(first, options, orders.review) as (job, waiter, notice, _):
        job = replace(job, sink=desk.log.write, unattended=True)
        if not is_closed:
            _introduce(orders.agent, desk.log.name)
        with (display := Display(job, notice)).live():
            ending = Loop(job, waiter, orders, desk, display).run()
    if ending.why:
        warn(f"runtab: {ending.why}")
    if ending.exit_status and (handoff := prompts.handoff_of(orders.plan)).exists():
        warn(f"runtab: the agent's handoff is in {handoff}")
    summary = Brief(client.summary(run))
    click.echo(summary.json() if wants_json() else summary.text(), nl=False)
    click.get_current_context().exit(ending.exit_status)


def _orders(plan: Path, options: dict[str, Any]) -> LoopOptions:
    read_plan(plan)  # a wrong path is refused before anything is recorded
    if not (seen := look_at_plan(plan)).tasks:
        raise InvalidInput(" ".join(seen.notes))
    for name in ("agent", "test", "review", "land"):
        if options[name] is not None and not options[name].strip():  # as from a variable that was not set
            raise InvalidInput(f"--{name} needs a command")
    if options["review"] and options["no_review"]:
        raise InvalidInput("give either --review or --no-review")
    try:
        agent = shlex.split(options["agent"])
    except ValueError as error:
        raise InvalidInput(f"--agent: {str(error).lower()}") from None
    review = review_argv(options["review"], gateway=options["gateway"]) if options["review"] else None
    if not (review or options["no_review"]):
        review = prompted(agent, prompts.for_review(plan), edits=False)
    return LoopOptions(plan, agent, options["test"], review, options["land"])


def _name_for(plan: Path, client: Client) -> str:
    """Such as `specs-001-search`. In a ledger that projects share, the project's name comes first."""
    path, project = plan.resolve(), client.project.resolve().parent
    path = path if path.is_dir() else path.with_suffix("")
    parts = path.relative_to(project).parts if path.is_relative_to(project) else path.parts[-2:]
    if not parts or client.is_remote or not Path(client.address).resolve().is_relative_to(project):
        parts = project.name, *parts
    name = re.sub(r"\W+", "-", "-".join(parts))[-LONGEST_NAME:].strip("-") or "loop"
    if (tree := client.find(name)) and not _follows(tree, plan):
        raise InvalidInput(f"the run {name} follows another plan, or none; name a run with --run")
    return name


def _follows(tree: Summary, plan: Path) -> bool:
    """On any machine, since a CI job that is run again gets another."""
    return any(Path(path_from_text(each.path)).resolve() == plan.resolve() for each in tree.plans)


def _introduce(agent: list[str], log: str) -> None:
    if len(agent) == 1 and (example := command_type(agent).to_allow_more):
        warn(f'runtab: The agent may edit files, and do what its settings allow. To allow more: --agent "{example}"')
    warn(f"runtab: The agent's output goes to {log}")


COMMANDS = [loop]
