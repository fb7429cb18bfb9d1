"""The calls of one command through the gateway: which are in flight, and whether the budget stopped the last."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple, cast

from ledger.common.errors import RuntabError
from ledger.rules.budget.commands import Check, Command, Release, Spend
from ledger.runners.exec.job import RUNNER, Job, Stop
from ledger.views.answers import Decision, Receipt
from ledger.views.summary import Followed

if TYPE_CHECKING:
    from ledger.gateway.payers import Payer


class Parked(NamedTuple):
    """A refused call that gets no answer until `exec` has waited for it."""

    refusal: Stop
    answer: Future[Decision]


class Calls:
    """The gateway's threads write here, and `exec` reads. Without a gateway, it stays empty."""

    def __init__(self, job: Job, announce: Callable[[str], object], may_wait: Callable[[], bool]) -> None:
        self._job, self._announce, self._may_wait = job, announce, may_wait
        self.in_flight: set[str] = set()  # their holds
        self.came = False  # the command has been seen to use the gateway
        self.parked: Parked | None = None  # one at most, since a run's calls ask in turn
        self.refusal: Stop | None = None  # the latest
        self.is_refused = False  # no call was let through after that
        self.is_cut_short = False  # the last answer ran into a cap that the budget had lowered
        self.cut_answers = 0  # all that did
        self.problems: dict[str, None] = {}  # refusals that no budget would mend
        self._latest: Check | None = None
        self._parking = threading.Lock()
        self._plans: Sequence[Followed] = job.summary().plans if job.client.is_remote else []

    def payer(self) -> "Payer":
        from ledger.gateway.payers import Payer

        check = self._job.check
        return Payer(check.run, check.stage, check.unit, self._submit, self._on_refusal, self._on_shortened)

    def unpark(self, decision: Decision) -> None:
        parked, self.parked = cast(Parked, self.parked), None
        parked.answer.set_result(decision)

    def wait_no_more(self) -> None:
        with self._parking:
            self._may_wait = lambda: False
            if self.parked:
                self.unpark(self.parked.refusal.decision)

    def standing_refusal(self) -> Stop | None:
        refusal = self.refusal if self.is_refused else None
        return refusal if refusal and not self._job.client.summary(self._job.run, refusal.check).would_allow else None

    def stop(self, exit_status: int) -> Stop | None:
        """Of a command that has ended. One that got past a refusal and succeeded was not stopped."""
        if self.refusal and (self.is_refused or exit_status):
            # A later check may have been allowed, and the ledger should show why the command stopped.
            again = self._ask(self.refusal.check) if self._job.summary().refused_by is None else None
            return again or self.refusal
        if self.is_cut_short and (check := self._latest):
            return self._ask(check.model_copy(update={"least_cost": check.estimate_cost}))
        return None

    def _ask(self, check: Check) -> Stop | None:
        check = check.model_copy(update={"runner": RUNNER, "least_while_busy": None})
        decision = cast(Decision, self._job.client.execute(check))
        self._job.release(decision.hold)
        return None if decision.allowed else Stop(check, decision)

    def _submit(self, commands: Sequence[Command]) -> list[Receipt | RuntabError]:
        by = {"by": self._job.check.by} if self._job.check.by else {}
        commands = [command.model_copy(update=by) for command in commands]
        # With a service, the command cannot attach a plan, and each check's answer tells of any others.
        if not self._job.client.is_remote and any(isinstance(command, Check) for command in commands):
            with suppress(RuntabError):  # the check itself tells what is wrong with the ledger
                self._plans = self._job.client.summary(self._job.run).plans
        answers, self._plans = self._job.client.submit_with_plans(commands, self._plans)
        for at, (command, answer) in enumerate(zip(commands, answers, strict=True)):
            if isinstance(command, Check) and isinstance(answer, Decision) and not command.unpriced:
                final = command.model_copy(update={"least_while_busy": None, "whole_only": False})
                answers[at] = self._decided(final, answer)
            elif isinstance(command, Release) or (isinstance(command, Spend) and not command.so_far):
                self.in_flight.discard(command.hold or "")
        return answers

    def _decided(self, check: Check, decision: Decision) -> Decision:
        self.came = True
        with self._parking:
            parked = Parked(Stop(check, decision), Future()) if not decision.allowed and self._may_wait() else None
            self.parked = parked
        decision = parked.answer.result() if parked else decision
        if decision.hold:
            self._announce(decision.hold)
            self.in_flight.add(decision.hold)
            self._latest, self.is_refused, self.is_cut_short = check, False, False
        else:
            self.refusal, self.is_refused = Stop(check, decision), True
        return decision

    def _on_refusal(self, _: Check, why: Decision | str) -> None:
        self.came = True
        if isinstance(why, str):
            self.problems[why] = None

    def _on_shortened(self) -> None:
        self.is_cut_short = True
        self.cut_answers += 1
