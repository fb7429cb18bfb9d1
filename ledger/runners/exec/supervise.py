"""`exec`: admit a command and launch it, then again for as long as its session can be resumed."""

import shutil
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from decimal import Decimal
from typing import NamedTuple, cast

from ledger.agents.command import AgentCommand
from ledger.agents.registry import command_type, command_types
from ledger.client.client import Client
from ledger.client.waiting import Notice, Waiter
from ledger.common.errors import EXIT_STATUS, Forbidden, InvalidInput, Refused
from ledger.common.money import ZERO
from ledger.common.text import one_of
from ledger.rules.budget import commands as c
from ledger.runners.exec.job import Job, Stop
from ledger.runners.exec.launch import Ending, Launch
from ledger.runners.task_file import list_file
from ledger.views.answers import Decision
from ledger.views.summary import Summary


class Outcome(NamedTuple):
    exit_status: int
    stopped_by: Decision | None = None
    backstopped: bool = False
    metered: bool = True
    cut_short: bool = False
    cut_answers: int = 0
    problems: Sequence[str] = ()
    signalled: bool = False  # someone told `exec` to end
    printed: str = ""  # the end of its last launch's standard output, if the job has a sink or is overheard
    said: str = ""  # the same, shorter, and with its standard error
    agent: type[AgentCommand] = AgentCommand

    @property
    def ran_out(self) -> bool:
        """Whether the budget stopped it."""
        return self.stopped_by is not None or self.backstopped or self.cut_short


class CommandNotFound(InvalidInput):
    exit_status = 127


def require_runnable(argv: list[str], *, waits: bool) -> None:
    if not shutil.which(argv[0]):
        raise CommandNotFound(f"{argv[0]}: no such command, or it is not executable")
    if waits and (obstacle := command_type(argv)(argv).cannot_wait):
        raise InvalidInput(f"--wait cannot resume a session that has {obstacle}; leave out one of the two")


def start_if_new(client: Client, start: c.Start) -> bool:
    try:
        return not client.find(start.run) and bool(client.execute(start))
    except Refused:
        if client.find(start.run):  # another exec was quicker
            return False
        raise


def supervise(
    job: Job,
    waiter: Waiter,
    notice: Notice,
    *,
    started: bool,
    in_a_word: Callable[[Outcome], str | None] = lambda _: None,
) -> Outcome:
    """`started` says that the run was started for this job. `notice` is shown the decisions that let it go on.

    `in_a_word` gives the outcome with which the run is paused.
    """
    pauses, supervisor, word = starts_the_clock(job, started=started), _Supervisor(job, waiter, notice), None
    try:
        outcome = supervisor.run(pauses=pauses)
        word = in_a_word(outcome)
        return outcome
    finally:
        supervisor.agent.flush()
        if pauses:
            pause(job, word)


def starts_the_clock(job: Job, *, started: bool) -> bool:
    """Otherwise the run is someone else's to pause."""
    tree = job.summary()
    return tree.tree == job.run and (started or tree.state != "open")


def pause(job: Job, outcome: str | None, reason: str | None = None) -> None:
    phase = job.summary().state
    if phase == "open" or (outcome and phase != "closed"):
        with suppress(Forbidden):  # under an agent's token, the clock is the outer `exec`'s to stop
            job.client.execute(c.Pause(run=job.run, by=job.check.by, outcome=outcome, reason=reason))


class _Supervisor:
    def __init__(self, job: Job, waiter: Waiter, notice: Notice) -> None:
        self.job, self.waiter, self.notice = job, waiter, notice
        self.agent = AgentCommand(job.argv)  # until it is launched
        self.ceiling: Decimal | None = None  # what the run could have come to, as of the latest launch

    def run(self, *, pauses: bool) -> Outcome:
        job, argv, metered, cut_answers = self.job, self.job.argv, True, 0
        admission = self._check(job.question(count=job.counts, task=job.task))
        if admission.allowed and job.counts == "rerun":
            job.spend(invocations=1)
        while admission.allowed:
            self.notice(admission)
            before = job.summary()
            self._prepare(argv, admission)
            ending = Launch(job, self.agent, admission, self.waiter, self.notice).run(pauses=pauses)
            metered, backstopped = metered and ending.metered, self.agent.hit_the_cap
            cut_answers += ending.cut_answers
            stop, ran_out = ending.stop, backstopped or ending.cut_short
            status = EXIT_STATUS["BLOCK"] if ran_out else ending.exit_status
            if ending.signalled:  # Claude Code exits 0 on SIGTERM, though its work is not done
                status = status or 128 + ending.signalled
            status = status or int(bool(ending.problems))  # a command that ignores a refusal has not succeeded
            outcome = Outcome(
                status,
                backstopped=backstopped,
                metered=metered,
                cut_short=ending.cut_short,
                cut_answers=cut_answers,
                problems=ending.problems,
                signalled=bool(ending.signalled),
                printed=ending.output.printed,
                said=ending.output.said,
                agent=type(self.agent),
            )
            if backstopped and not stop and not (last := job.ask()).allowed:  # so that the ledger shows why it stopped
                stop = Stop(job.question(underway=True), last)
            again = (
                self._next_command(argv, ending, job.summary().at_least - before.at_least)
                if stop or backstopped
                else None
            )
            if stop:
                # The hook's question may name a tool, and only its answer says whether the agent can get any further.
                question = stop.check.model_copy(update=dict.fromkeys(("key", "count", "lease_seconds", "renew")))
                is_lifted = bool(before.plans) and job.summary().raises != before.raises
                decision = (
                    self._check(question) if again and (is_lifted or job.may_wait(self.waiter)) else stop.decision
                )
                if not decision.allowed:
                    return outcome._replace(exit_status=EXIT_STATUS[decision.decision], stopped_by=decision)
                job.release(decision.hold)  # the refused call would fit now, and will ask for itself
            if not again or (not stop and self._gained(job.summary()) == 0):
                return outcome
            argv, admission = again, self._check(job.question(underway=True))
        return Outcome(EXIT_STATUS[admission.decision], stopped_by=admission, metered=metered)

    def _check(self, question: c.Check) -> Decision:
        if self.job.is_verified and self.waiter.seconds_left:  # the refusal tells whether to wait
            decision = cast(Decision, self.job.client.execute(question))
            if decision.allowed or not self.job.may_wait(self.waiter):
                return decision
        return self.waiter.check(question)

    def _prepare(self, argv: list[str], admission: Decision) -> None:
        try:
            tree = self.job.summary()
            left, gained = tree.money_left, self._gained(tree)
            self.ceiling = None if left is None else left + tree.at_least
            if left and gained and self.agent.hit_the_cap and not tree.cost_is_known:
                left = min(left, gained)  # by its own count the agent has spent the rest, though the ledger cannot tell
            # The gateway stops it before a call. Its own cap would stop it after one, and by its own prices.
            self.agent = command_type(argv)(argv, None if self.job.gateway else left, self.job.transcripts)
            self._follow_tasks(is_resumed=argv is not self.job.argv)
        except Exception:
            self.job.release(admission.hold)  # what never started cost nothing
            raise

    def _follow_tasks(self, *, is_resumed: bool) -> None:
        """Only work has a list: a reviewer's own tasks are not the run's."""
        job = self.job
        tree = job.summary() if job.check.stage == "work" and not job.keyless else None
        if not tree or not (file := list_file(tree.plans, tree.lineage)):
            return
        is_no_agent = f"the command is not {one_of([kind.program for kind in command_types()])}"
        why_not = self.agent.follow_tasks(file) if self.agent.program else is_no_agent
        if why_not and not is_resumed:
            print(f"runtab: the agent's task list cannot be followed: {why_not}", file=sys.stderr)
            print("runtab: without a list, the limits stay as they are; --plan PATH follows a file", file=sys.stderr)

    def _gained(self, tree: Summary) -> Decimal | None:
        """The money that has been added since the latest launch, or `None` if there is no bound to compare."""
        left = tree.money_left
        if left is None or self.ceiling is None:
            return None
        return max(ZERO, left + tree.at_least - self.ceiling) if left else ZERO

    def _next_command(self, argv: list[str], ending: Ending, spent: Decimal) -> list[str] | None:
        if ending.signalled or not self.agent.resumes:
            return None
        return self.agent.resumed(spent, ending.transcripts) if ending.prompted else argv
