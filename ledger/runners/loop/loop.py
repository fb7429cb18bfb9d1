"""`loop`: a fresh agent for each open task, then the checks, the mending of what fails, and the landing.

Each step is chosen from the plan and the ledger, so a loop that is run again picks up where it stopped.
"""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from decimal import Decimal
from pathlib import Path
from typing import Literal, NamedTuple, Protocol

from ledger.agents.registry import command_type
from ledger.client.waiting import Waiter
from ledger.common.errors import EXIT_STATUS, InvalidInput
from ledger.common.money import CENT
from ledger.config.plans.counting import open_tasks, read_plan
from ledger.config.plans.found import Found
from ledger.rules.budget import commands as c
from ledger.runners.exec.job import RUNNER, Job
from ledger.runners.exec.supervise import Outcome, supervise
from ledger.runners.exec.verify import (
    REVIEW,
    TESTS,
    Verdict,
    digest_of_work,
    left_out,
    require,
    run_checks,
    run_free,
    run_review,
    run_tests,
    says_fail,
)
from ledger.runners.loop import prompts
from ledger.runners.loop.files import Desk
from ledger.system.cache import fingerprint
from ledger.views.advice import FAILED, NO_PROGRESS, VERIFIED
from ledger.views.answers import Decision

MOST_IDLE_TURNS = 3
STOPPED, INTERRUPTED = EXIT_STATUS["BLOCK"], 130
LANDED = "landed"
_CHECKED = "checked "  # starts the key of the pause after the checks, which says what work and reviewer they had
_CANNOT_RUN = 126, 127  # the shell's exit statuses


class LoopOptions(NamedTuple):
    plan: Path
    agent: list[str]
    test: str | None
    review: list[str] | None
    land: str | None

    @property
    def checks(self) -> list[str]:
        return [name for name, command in ((TESTS, self.test), (REVIEW, self.review)) if command]


class LoopResult(NamedTuple):
    exit_status: int
    outcome: str | None = None
    why: str = ""


class Onlooker(Protocol):
    def begin(self, step: str) -> None: ...
    def notice(self, decision: Decision) -> None: ...
    def end(self, result: str, outcome: Outcome) -> None: ...


@dataclass
class Loop:
    job: Job
    waiter: Waiter
    options: LoopOptions
    desk: Desk
    onlooker: Onlooker
    idle_turns: int = 0
    tests_could_not_run: bool = False
    open_titles: list[str] = field(default_factory=list)  # as they last were, in case the agent deletes them
    ever_done: set[tuple[str, int]] = field(default_factory=set)

    def run(self) -> LoopResult:
        if self.job.summary().state == "closed":
            return self._closed()
        ending = None
        try:
            self._prepare()
            while not ending:
                ending = self._step()
        except KeyboardInterrupt:  # between two commands
            ending = LoopResult(INTERRUPTED)
        finally:
            self._record(ending and ending.outcome, ending.why if ending else "")
        return ending

    def _prepare(self) -> None:
        expiring = self.job.summary().expiring
        require(self.job, [name for name in self.options.checks if name not in expiring])
        self._record(None)  # each command starts the clock for itself
        self.ever_done = self._done_tasks()

    def _step(self) -> LoopResult | None:
        self._withdraw_stale_passes()
        if not self._is_all_done():
            return self._work()
        failure = self._verify()
        if isinstance(failure, LoopResult):
            return failure
        return self._mend(*failure) if failure else self._finish()

    def _work(self) -> LoopResult | None:
        plan, found = self.options.plan, self._read_plan()
        if tasks := open_tasks(found):
            self.open_titles = [task.title for task in tasks]
            step, prompt = tasks[0].title, prompts.for_task(plan, found, tasks[0])
        else:
            step, prompt = "put back the plan's lost tasks", prompts.for_lost_tasks(plan, self.open_titles)
        handoff, spent = self._handoff(), self.job.summary().at_least
        outcome = self._turn(step, prompt, "invocation", tasks[0].name if tasks else step)
        newly_done, is_all_done = self._done_tasks() - self.ever_done, self._is_all_done()
        self.ever_done |= newly_done
        progressed = bool(newly_done or is_all_done or (not tasks and open_tasks(self._read_plan())))
        self.onlooker.end("done" if progressed else "not done", outcome)
        if outcome.signalled:
            return _cut_off(outcome)
        if is_all_done:  # even if the budget stopped it: that is what the grace is for
            self.idle_turns = 0
            return None
        has_handed_off = self._handoff() != handoff
        cost = self.job.summary().at_least - spent
        if outcome.stopped_by is not None or (has_handed_off and not self._can_afford(cost)):
            return LoopResult(STOPPED)
        return self._count_turn(progressed, outcome)

    def _verify(self) -> tuple[str, str] | LoopResult | None:
        """Gives the check that failed, and what it said."""
        options, tree, findings = self.options, self.job.summary(), self.desk.findings
        if all(tree.results.get(name) for name in options.checks):
            return None
        if options.review and tree.results.get(REVIEW) is False and findings.exists() and self._is_as_checked():
            return REVIEW, findings.read_text()
        findings.unlink(missing_ok=True)
        failure = run_checks(self.job, options.checks, self._check)
        self._record(None, key=f"{_CHECKED}{self._digest()} {fingerprint(options.review)} {self.job.summary().seq}")
        if not failure:
            return None
        name, verdict = failure
        if ending := _cut_off(verdict.outcome):
            return ending
        if name == REVIEW:
            if not says_fail(verdict):
                return LoopResult(1, FAILED, "the reviewer gave no verdict")
            findings.write_text(verdict.said)
        elif (status := verdict.outcome.exit_status) in _CANNOT_RUN:
            if self.tests_could_not_run:  # one mend may add what is missing, but none can correct the option
                return LoopResult(
                    1, FAILED, f"the shell cannot find or run the command of --test (exit status {status})"
                )
            self.tests_could_not_run = True
        return name, verdict.said

    def _check(self, name: str) -> Verdict:
        self.onlooker.begin(name)
        # The checks belong to the turn before them, so the last rerun's need no grace. A review is an invocation too.
        tree = self.job.summary()
        most = tree.limits["invocations"]
        underway = name == TESTS or most is None or tree.used["invocations"] < most
        job = replace(self.job, check=self.job.check.model_copy(update={"underway": underway}))
        if name == TESTS:
            verdict = run_tests(job, self.waiter, self.onlooker.notice, self.options.test or "")
        else:
            verdict = run_review(job, self.waiter, self.onlooker.notice, self.options.review or [])
        self.onlooker.end("passed" if verdict.passed else "failed", verdict.outcome._replace(said=verdict.said))
        return verdict

    def _mend(self, check: str, said: str) -> LoopResult | None:
        work = self._digest()
        step = f"mend what the {check} found"
        outcome = self._turn(step, prompts.for_mending(self.options.plan, check, said), "rerun", step)
        progressed = self._digest() != work
        self.onlooker.end("done" if progressed else "no change", outcome)
        if not outcome.exit_status:
            self.desk.findings.unlink(missing_ok=True)
        self._withdraw_stale_passes()
        return _cut_off(outcome) or self._count_turn(progressed, outcome)

    def _finish(self) -> LoopResult:
        if needed := left_out(self.job):
            return LoopResult(1, FAILED, f"this run needs its {' and '.join(needed)}, which this loop was not given")
        verified = VERIFIED if self.options.checks else "succeeded"
        if not self.options.land:
            return LoopResult(0, verified)
        self._record(verified)  # which a wait, or a refusal, leaves standing
        self.onlooker.begin("land")
        verdict = run_free(self.job, self.waiter, self.onlooker.notice, self.options.land, "land")
        self.onlooker.end("done" if verdict.passed else "failed", verdict.outcome)
        if verdict.passed:
            return LoopResult(0, LANDED)
        return _cut_off(verdict.outcome) or LoopResult(
            1, FAILED, f"the command of --land failed, with exit status {verdict.outcome.exit_status}"
        )

    def _closed(self) -> LoopResult:
        if self.job.summary().outcome == LANDED and not open_tasks(self._read_plan()):
            return LoopResult(0, why=f"{self.job.run} has landed already")
        return LoopResult(1, why=f"{self.job.run} is closed; for more work, name a new run with --run")

    def _turn(self, step: str, prompt: str, counts: Literal["invocation", "rerun"], task: str | None) -> Outcome:
        self.onlooker.begin(step)
        argv = prompted(self.options.agent, prompt, edits=True)
        job = replace(self.job, argv=argv, counts=counts, is_verified=counts != "rerun")  # mending gets no grace
        return supervise(replace(job, task=task), self.waiter, self.onlooker.notice, started=False)

    def _count_turn(self, progressed: bool, outcome: Outcome) -> LoopResult | None:
        self.idle_turns = 0 if progressed else self.idle_turns + 1
        if self.idle_turns < MOST_IDLE_TURNS:
            return None
        if outcome.exit_status:
            return _cut_off(outcome) or LoopResult(
                1, FAILED, f"the agent failed, with exit status {outcome.exit_status}"
            )
        return LoopResult(1, NO_PROGRESS, f"{MOST_IDLE_TURNS} turns in a row made no progress")

    def _can_afford(self, cost: Decimal) -> bool:
        """After a handoff, a fresh agent would spend the last cents on reading it."""
        if (left := self.job.summary().money_left) is None or cost <= left:
            return True
        asked = {"runner": RUNNER, "estimate_cost": left + CENT}
        return self.waiter.check(self.job.check.model_copy(update=asked)).allowed

    def _handoff(self) -> int | None:
        with suppress(OSError):
            return prompts.handoff_of(self.options.plan).stat().st_mtime_ns
        return None

    def _read_plan(self) -> Found:
        with suppress(InvalidInput):
            return read_plan(self.options.plan)
        return Found("line")

    def _done_tasks(self) -> set[tuple[str, int]]:
        """Two tasks may have the same title."""
        titles = [task.title for task in self._read_plan().tasks if task.done]
        return {(title, titles[:at].count(title)) for at, title in enumerate(titles)}

    def _is_all_done(self) -> bool:
        """By the ledger too, for which a task that was deleted while open stays open."""
        self.job.client.record_plans(self.job.run)
        tree, found = self.job.summary(), self._read_plan()
        return bool(found.tasks) and not open_tasks(found) and not tree.own_open_tasks

    def _digest(self) -> str:
        return fingerprint([digest_of_work(self.job.client.address, [self.options.plan.absolute()]), self.options.test])

    def _is_as_checked(self) -> bool:
        keys = self.job.client.activity(self.job.run).pause_keys
        if not (seen := [key.split()[1:3] for key in keys if key.startswith(_CHECKED)]):
            return False
        work, reviewer = seen[-1]
        return work == self._digest() and (not self.options.review or reviewer == fingerprint(self.options.review))

    def _withdraw_stale_passes(self) -> None:
        passed = [name for name, has_passed in self.job.summary().results.items() if has_passed]
        if passed and not self._is_as_checked():
            require(self.job, passed)

    def _record(self, outcome: str | None, why: str = "", key: str | None = None) -> None:
        """Stops the clock too. A child's clock and outcome are its root's."""
        job, tree, reason = self.job, self.job.summary(), why or None
        is_news = tree.state == "open" or key or (outcome and (outcome, reason) != (tree.outcome, tree.outcome_reason))
        if not is_news or tree.tree != job.run or tree.state == "closed":
            return
        if outcome == LANDED:
            job.client.execute(c.Close(run=job.run, outcome=outcome, by=job.check.by))
        else:
            job.client.execute(c.Pause(run=job.run, outcome=outcome, reason=reason, key=key, by=job.check.by))


def prompted(agent: list[str], prompt: str, *, edits: bool) -> list[str]:
    return command_type(agent).prompted(agent, prompt, edits=edits)


def _cut_off(outcome: Outcome) -> LoopResult | None:
    if outcome.signalled:
        return LoopResult(outcome.exit_status if outcome.exit_status > 128 else INTERRUPTED)
    return LoopResult(STOPPED) if outcome.ran_out else None
