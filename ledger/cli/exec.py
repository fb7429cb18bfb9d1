"""`runtab exec`."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import click

from ledger.cli.common import command, emit, wants_json, warn
from ledger.cli.options import options_from
from ledger.cli.supervised import Setup, job_options, outcome_lines, set_up
from ledger.common.errors import InvalidInput
from ledger.rules.budget.commands import Check
from ledger.runners.exec import verify
from ledger.runners.exec.job import Job
from ledger.runners.exec.review_command import review_argv
from ledger.runners.exec.supervise import Outcome, pause, starts_the_clock, supervise
from ledger.views.advice import FAILED, VERIFIED
from ledger.views.descriptions import counted, spent_text


class _Exec(click.Command):
    """Splits at `--` itself, since click would take the command's first word for a RUN that was left out."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        at = args.index("--") if "--" in args else len(args)
        if not args[at + 1 :] and not set(args) & set(ctx.help_option_names):
            raise InvalidInput("give the command after --, as in: runtab exec RUN -- claude -p 'fix the build'")
        ctx.meta["argv"] = args[at + 1 :]
        return super().parse_args(ctx, args[:at])

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "-- COMMAND..."]


@command("exec", cls=_Exec)
@click.argument("run", envvar="RUNTAB_RUN")
@options_from(Check, ["stage"])
@click.option("--test", metavar="COMMAND", help="Then run this shell command, with no keys, as the check `tests`.")
@click.option("--review", metavar="COMMAND", help="Then run this as the check `review`. Its answer must end in PASS.")
@job_options
def exec_command(test: str | None, review: str | None, **options: Any) -> None:
    """Run a command under a budget, and end it if the budget runs out.

    Starts the run if it is new, with the options of start. Exits 3 if the budget stopped the command, 4 if it needs
    approval, and otherwise as the command did. With --test or --review, it exits 0 only if they pass.

    \b
      runtab exec night --cost 20 -- claude -p "fix the build"
      runtab exec night --cost 20 --gateway -- python my_agent.py
      runtab exec night --plan prd.json --test "make test" -- ./ralph.sh
    """
    context = click.get_current_context()
    if test is not None and not test.strip():
        raise InvalidInput("--test needs a command")
    reviewer = None if review is None else review_argv(review, gateway=options["gateway"])
    with set_up(context.meta["argv"], options, reviewer) as setup:
        job, waiter, notice, started = setup
        if test or reviewer:
            exit_status = _run_and_verify(setup, test, reviewer)
        else:
            outcome = supervise(job, waiter, notice, started=started, in_a_word=lambda ended: _word(job, ended))
            warn(*outcome_lines(job, outcome))
            exit_status = outcome.exit_status
    warn(*(f"runtab: {line}" for line in _plan_lines(job)))
    status = job.client.status(job.run)
    warn(f"runtab: {job.run} has spent {spent_text(status.cost.at_least, status.cost.at_most, status.limits.cost)}")
    if wants_json():
        emit(status)
    context.exit(exit_status)


def _run_and_verify(setup: Setup, test: str | None, review: list[str] | None) -> int:
    job, waiter, notice, started = setup
    checks = [name for name, given in ((verify.TESTS, test), (verify.REVIEW, review)) if given]

    def run(name: str) -> verify.Verdict:
        if name == verify.TESTS:
            verdict = verify.run_tests(job, waiter, notice, test or "")
        else:
            verdict = verify.run_review(job, waiter, notice, review or [])
        warn(*outcome_lines(job, verdict.outcome, name), f"runtab: {name}: {_result(verdict.passed, verdict.outcome)}")
        return verdict

    pauses = starts_the_clock(job, started=started)
    verify.require(job, checks)
    work = ending = supervise(replace(job, is_verified=True), waiter, notice, started=started)
    why = f"the command failed, with exit status {work.exit_status}"
    if not verify.is_due(job, work):
        warn(*outcome_lines(job, work), "runtab: the work did not finish, so it was not verified")
    else:
        if work.ran_out:
            warn(*[""] * work.backstopped, "runtab: the budget stopped the command, but every task is done")
        warn(*outcome_lines(job, Outcome(0, metered=work.metered, problems=work.problems)))
        ending = Outcome(0)
        if failure := verify.run_checks(job, checks, run):
            name, (_, ending, _) = failure
            why = f"the {name} {_result(False, ending)}"
            if not (ending.ran_out or ending.signalled):
                ending = work if work.ran_out else Outcome(1)
        elif needed := verify.left_out(job):
            warn(f"runtab: the work is not verified, since this run also needs its {' and '.join(needed)}")
    if pauses:
        word = _word(job, ending, is_verified=not verify.left_out(job))
        pause(job, word, why if word == FAILED else None)
    return ending.exit_status


def _result(passed: bool, outcome: Outcome) -> str:
    if passed:
        return "passed"
    if outcome.ran_out or outcome.signalled:
        return "did not finish"
    return (
        f"failed, with exit status {outcome.exit_status}"
        if outcome.exit_status
        else "failed, as its last line is not PASS"
    )


def _word(job: Job, outcome: Outcome, *, is_verified: bool = False) -> str | None:
    """A run that was stopped has no outcome."""
    if outcome.ran_out or outcome.signalled:
        return None
    if outcome.exit_status:
        return FAILED
    return "unfinished" if job.summary().open_tasks else VERIFIED if is_verified else "succeeded"


def _plan_lines(job: Job) -> Iterator[str]:
    tree = job.summary()
    if tree.unread_plans:
        yield from (*tree.unread_plans, "the plan could not be read, so nothing shows that its tasks are done")
    if tree.open_tasks:
        yield f"the plan is not finished: it has {counted(tree.open_tasks, 'open task')}"
        yield from tree.deleted_tasks


COMMANDS = [exec_command]
