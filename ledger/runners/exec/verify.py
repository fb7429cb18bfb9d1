"""The tests and the review. They run in stage `verify`, and their results are attested as mandatory checks."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal, NamedTuple

from ledger.agents.answers import last_answer
from ledger.agents.registry import command_type
from ledger.client.plans import followed_here
from ledger.client.waiting import Waiter
from ledger.common.text import path_from_text
from ledger.rules.budget.commands import Attest
from ledger.rules.policy.fields import Stage
from ledger.runners.exec.digest import digest_of_work
from ledger.runners.exec.job import Job
from ledger.runners.exec.supervise import Outcome, supervise
from ledger.views.answers import Decision

TESTS, REVIEW = "tests", "review"
PASS, FAIL = "PASS", "FAIL"
_FAILS = re.compile(rf"\W*(Verdict\W+)?{FAIL}\b")
_LONGEST_SAID = 8 * 1024

Notice = Callable[[Decision], object]


class Verdict(NamedTuple):
    passed: bool
    outcome: Outcome
    said: str  # the end of what it printed or answered, for whoever must mend it


def require(job: Job, names: Iterable[str]) -> None:
    """Before any work, so that an earlier pass cannot land it."""
    for name in names:
        _attest(job, name, "pending")


def is_due(job: Job, work: Outcome) -> bool:
    """After work that succeeded, or that the budget stopped with every task done."""
    if work.signalled or not work.ran_out:
        return work.exit_status == 0
    return (
        job.summary().only_verification_is_left if work.stopped_by is None else job.ran_out_when_done(work.stopped_by)
    )


def run_checks(job: Job, names: Sequence[str], run: Callable[[str], Verdict]) -> tuple[str, Verdict] | None:
    """Gives the first that does not pass, and stops there, since a review of failing work is wasted."""
    if TESTS in names and not (tests := run(TESTS)).passed:
        return TESTS, tests
    if REVIEW not in names:
        return None
    tested = _digest(job) if TESTS in job.summary().expiring else None
    review = run(REVIEW)
    if tested and _digest(job) != tested and job.summary().state != "closed":  # the reviewer has changed the work
        require(job, [TESTS])
    if not review.passed:
        return REVIEW, review
    if TESTS in names and not job.summary().results.get(TESTS) and not (tests := run(TESTS)).passed:
        return TESTS, tests
    return None


def left_out(job: Job) -> list[str]:
    """Once the checks that were given have passed, those that the run still needs."""
    return [name for name in job.summary().unattested if name in (TESTS, REVIEW)]


def says_fail(review: Verdict) -> bool:
    """Any other review that did not pass, such as a provider's error, is no verdict on the work."""
    return bool(_FAILS.match(review.said.strip().rpartition("\n")[2]))


def run_tests(job: Job, waiter: Waiter, notice: Notice, command: str) -> Verdict:
    return _attested(job, TESTS, run_free(job, waiter, notice, command, "verify"))


def run_review(job: Job, waiter: Waiter, notice: Notice, argv: list[str]) -> Verdict:
    review = replace(for_command(job, argv).in_stage("verify"), counts="invocation", overheard=True)
    review = replace(review, unattended=True, is_verified=False)
    outcome = supervise(review, waiter, notice, started=False)
    answer = last_answer(outcome.printed).strip()
    passed = outcome.exit_status == 0 and not outcome.ran_out and answer.rpartition("\n")[2].strip() == PASS
    return _attested(job, REVIEW, Verdict(passed, outcome, answer[-_LONGEST_SAID:] or outcome.said))


def run_free(job: Job, waiter: Waiter, notice: Notice, command: str, stage: Stage) -> Verdict:
    """A shell command that gets no provider's key and no runtab token, and costs nothing."""
    free = replace(job.in_stage(stage), argv=["/bin/sh", "-c", command], transcripts=(), gateway=None)
    free = replace(free, free=True, keyless=True, counts=None, overheard=True, unattended=True, is_verified=False)
    outcome = supervise(free, waiter, notice, started=False)
    return Verdict(outcome.exit_status == 0, outcome, outcome.said)


def for_command(job: Job, argv: list[str]) -> Job:
    """The same job for another command. Refuses one that could not be put behind the job's gateway."""
    gateway = job.gateway and type(job.gateway)(job.client.project, command_type(argv)(argv))
    return replace(job, argv=argv, gateway=gateway)


def _digest(job: Job) -> str:
    plans = [Path(path_from_text(each.path)) for each in followed_here(job.summary().plans) if not each.is_agents_own]
    return digest_of_work(job.client.address, plans)


def _attested(job: Job, name: str, verdict: Verdict) -> Verdict:
    """A check that was not let finish has no result."""
    unfinished = verdict.outcome.ran_out or verdict.outcome.signalled
    if job.summary().state != "closed":
        _attest(job, name, "pass" if verdict.passed else "pending" if unfinished else "fail")
    return verdict


def _attest(job: Job, name: str, result: Literal["pass", "fail", "pending"]) -> None:
    job.client.execute(Attest(run=job.run, name=name, result=result, by=job.check.by))
