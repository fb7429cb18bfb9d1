"""The tests and the review. They run in stage `verify`, and their results are attested as mandatory checks."""

import hashlib
import os
import re
import subprocess
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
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
from ledger.runners.exec.job import Job
from ledger.runners.exec.supervise import Outcome, supervise
from ledger.system.environment import FOLDER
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
    gateway = job.gateway and type(job.gateway)(job.client, command_type(argv)(argv))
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


def digest_of_work(store: str, plans: Sequence[Path]) -> str:
    """Of the files' contents, so a commit changes nothing. Our ledger and our own output are not work."""
    ledger, digest = os.path.abspath(store), hashlib.sha256()
    ours = [os.fstat(stream) for stream in (1, 2)]
    for path in sorted({*_work(), *plans, *(file for plan in plans for file in _under(plan))}):
        with suppress(OSError):  # deleted, or unreadable
            if str(path).startswith(ledger) or any(os.path.samestat(path.lstat(), each) for each in ours):
                continue
            if path.is_symlink():
                digest.update(b"%b\0%b\0" % (bytes(path), bytes(path.readlink())))
            elif path.is_file():
                with open(path, "rb") as file:
                    digest.update(b"%b\0%b" % (bytes(path), hashlib.file_digest(file, "sha256").digest()))
    return digest.hexdigest()


def _work() -> Iterator[Path]:
    top = _git(Path.cwd(), "rev-parse", "--show-toplevel")
    return _under(Path.cwd()) if top is None else _in_git(Path(top.removesuffix("\n")))


def _in_git(folder: Path) -> Iterator[Path]:
    names = _git(folder, "ls-files", "-z", "--cached", "--others", "--exclude-standard", "--exclude", f"{FOLDER}/")
    for path in (folder / name for name in (names or "").split("\0") if name):
        is_a_submodule = path != folder and not path.is_symlink() and os.path.exists(path / ".git")
        yield from _in_git(path) if is_a_submodule else [path]


def _under(folder: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if name not in (FOLDER, ".git")]
        yield from (Path(parent, name) for name in names)


def _git(folder: Path, *words: str) -> str | None:
    # The agent can write git's settings, and a monitor that is named there would run with our keys.
    argv = ["git", "-c", "core.fsmonitor=false", *words]
    with suppress(OSError, subprocess.CalledProcessError):
        return os.fsdecode(subprocess.run(argv, cwd=folder, capture_output=True, check=True).stdout)
    return None
