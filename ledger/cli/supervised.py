"""What `exec` and `loop` share: their options, the job and the run that those give, and the words for an ending."""

import signal
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import click

from ledger.agents.registry import command_type
from ledger.api.warning import new_cap_warnings
from ledger.cli.common import open_client, warn
from ledger.cli.options import F, build, options_from
from ledger.cli.record import decision_lines, starting, wait_option, waiter
from ledger.client.client import Client
from ledger.client.plans import first_look, followed_here
from ledger.client.waiting import Waiter
from ledger.common.errors import Refused
from ledger.rules.budget.commands import AGENTS_OWN, Check, Plan, Start
from ledger.runners.exec.job import Job
from ledger.runners.exec.shell import ending_with_the_shell
from ledger.runners.exec.supervise import Outcome, require_runnable, start_if_new
from ledger.runners.new_run import with_project_label, with_settings_plan, with_settings_quota
from ledger.views.answers import Decision
from ledger.views.descriptions import counted
from ledger.views.summary import Followed

_START_OPTIONS = [name for name in Start.model_fields if name not in ("run", "by", "key")]
_SECONDS = click.FloatRange(0.01, 86_400)


class Setup(NamedTuple):
    job: Job
    waiter: Waiter
    notice: Callable[[Decision], None]
    started: bool  # the run is new


def job_options(function: F, without: tuple[str, ...] = ()) -> F:
    """`without` names those that the command has in a form of its own, such as `gateway` or `plan`."""
    own = {
        "transcript": {"metavar": "PATH", "multiple": True, "help": "A file or folder that the command will write."},
        "free": {"is_flag": True, "help": "A command that reports no cost had none."},
        "gateway": {"is_flag": True, "help": "Send its model calls through a gateway that checks before each."},
        "interval": _seconds("Time between checks."),
        "kill-after": _seconds("From SIGTERM to SIGKILL."),
    }
    function = wait_option(options_from(Start, [name for name in _START_OPTIONS if name not in without])(function))
    for name in reversed([name for name in own if name not in without]):
        function = click.option(f"--{name}", **own[name])(function)
    return options_from(Check, ["unit", "by"])(function)


def _seconds(text: str) -> dict[str, Any]:
    return {"type": _SECONDS, "metavar": "SECONDS", "default": 10, "help": f"{text} Default: 10."}


@contextmanager
def set_up(argv: list[str], options: Mapping[str, Any], review: list[str] | None = None) -> Iterator[Setup]:
    """Starts the run if it is new. `options` are those of `job_options`, with `run` and perhaps `stage`.

    A command or a review that could not run is refused first, before anything is recorded.
    """
    start = build(Start, {name: options.get(name) for name in ("run", "by", *_START_OPTIONS)})
    check = build(Check, {name: options.get(name) for name in ("run", "by", "stage", "unit")})
    commands = [review, argv] if review else [argv]
    for each in commands:
        require_runnable(each, waits=bool(options["wait"]))
    client, gateway = open_client(), None
    for each in commands if options.get("gateway") else ():
        from ledger.runners.exec.loopback import Loopback

        gateway = Loopback(client, command_type(each)(each))
    transcripts, free = options.get("transcript", ()), options.get("free", False)
    try:
        with ending_with_the_shell() as gone:
            job = Job(client, argv, check, transcripts, free, options["interval"], options["kill_after"], gateway, gone)
            with starting(client, start.run):
                new = with_settings_plan(start, client.project) if command_type(argv).program else start
                new = with_settings_quota(new, client.project)
                started = start_if_new(client, with_project_label(new, client.project))
            if not started:
                _join(client, start)
            if (tree := job.summary()).unread_plans and client.record_plans(job.run):  # it was written since
                tree = job.summary()
            if tree.plans or start.max_cost is not None:
                notes = *tree.unread_plans, *(tree.limit_notes if started else []), tree.most_cost_note
                warn(*(f"runtab: {note}" for note in notes))
            yield Setup(job, waiter(client, options["wait"]), partial(_warn_of_caps, client.address), started)
    except KeyboardInterrupt:  # while no command was running
        click.get_current_context().exit(128 + signal.SIGINT)


def _join(client: Client, start: Start) -> None:
    """A run that has started takes the plan, and none of the other options."""
    given = start.model_fields_set - {"run", "by", "plan"}
    first = (given and client.activity(start.run).start) or start
    if start.max_cost and not 0 < (first.cost or first.max_cost or 0) <= start.max_cost:
        raise Refused(f"{start.run} was started with a higher --max-cost, or none, and keeps it; name a new run")
    if start.quota and not 0 < (client.summary(start.run).quota or 0) <= start.quota:
        raise Refused(f"{start.run} has a higher --quota, or none, and keeps it; name a new run")
    if start.plan and not _follows(client.summary(start.run).plans, start.run, start.plan):
        client.execute(Plan(run=start.run, by=start.by, file=start.plan, follow=True))
    same_labels = start.label.items() <= first.label.items()
    if not same_labels or any(getattr(start, name) != getattr(first, name) for name in given - {"label"}):
        warn(f"runtab: {start.run} had already started, so it kept its own limits and options; see `runtab raise`")


def _follows(plans: list[Followed], run: str, plan: str) -> bool:
    own = [each for each in plans if each.run == run]
    if plan == AGENTS_OWN:
        return any(each.is_agents_own for each in followed_here(own))
    return first_look(plan).source in [each.source for each in own]


def outcome_lines(job: Job, outcome: Outcome, what: str = "command") -> Iterator[str]:
    if outcome.backstopped:
        yield ""  # the agent's own last line has no end
    yield from (f"runtab: the gateway refused a call: {problem}" for problem in outcome.problems)
    if earlier := outcome.cut_answers - outcome.cut_short:
        yield f"runtab: the gateway cut {counted(earlier, 'earlier answer')} short to fit the budget"
    if outcome.cut_short:
        yield "runtab: the last answer was cut short to fit the budget"
    if outcome.stopped_by is not None:
        yield from (f"runtab: {line}" for line in decision_lines(outcome.stopped_by, job.summary()))
    elif outcome.backstopped:
        agent = outcome.agent
        yield f"runtab: {agent.program} stopped at {agent.cap_option}, which is what remained when it started"
    if not outcome.metered and job.gateway:
        yield f"runtab: the {what} made no call through the gateway, but may have had a key or a sign-in of its own"
        yield "runtab: if it cost nothing, use --free"
    elif not outcome.metered:
        yield f"runtab: the {what} reported no cost; use --transcript, --gateway, `runtab spend` inside it, or --free"


def _warn_of_caps(store: str, decision: Decision) -> None:
    for text in new_cap_warnings(store, decision):
        warn(f"runtab: {text}")
