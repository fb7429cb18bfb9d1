"""One process under `exec`, from its start to the record of what it cost."""

import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple, cast

from ledger.agents.command import AgentCommand
from ledger.client.waiting import Notice, Waiter
from ledger.common.errors import Forbidden, StoreError
from ledger.config.upstreams import Upstreams
from ledger.rules.budget.commands import Check
from ledger.rules.policy.rules import EXHAUSTED, halts
from ledger.runners import hook
from ledger.runners.exec import watchdog
from ledger.runners.exec.credentials import (
    AgentToken,
    Renewals,
    end_token,
    make_token,
    without_identity,
    without_secrets,
)
from ledger.runners.exec.gateway_calls import Calls
from ledger.runners.exec.inner_verification import InnerVerification
from ledger.runners.exec.job import Job, Stop
from ledger.runners.exec.output import Output
from ledger.runners.exec.process import Process
from ledger.runners.exec.quota import QuotaWatch
from ledger.runners.exec.recording import PlanWatch, attach_new_transcripts, record_cost
from ledger.runners.exec.service_gateway import pointed_at_the_service, stop_at_the_service, upstreams_at_the_service
from ledger.views.activity import Activity
from ledger.views.answers import Decision


class Ending(NamedTuple):
    exit_status: int
    stop: Stop | None
    metered: bool
    signalled: int  # the signal with which someone told `exec` to end, or 0
    prompted: bool  # False if the hook turned the agent's prompt away
    transcripts: set[str]  # those that were read meanwhile
    cut_short: bool  # its last answer ran into a cap that the gateway had lowered
    cut_answers: int  # all that did
    problems: list[str]  # why the gateway refused calls, apart from the budget
    output: Output


class Launch:
    """`notice` is shown each decision that is made while the command runs."""

    def __init__(self, job: Job, agent: AgentCommand, admission: Decision, waiter: Waiter, notice: Notice) -> None:
        self.job, self.agent, self.admission, self.waiter, self.notice = job, agent, admission, waiter, notice
        self.unattended = bool(os.environ.get("RUNTAB_UNATTENDED")) or job.unattended or not agent.can_ask
        self._token, self._renewals = AgentToken(), Renewals(job)
        self._at_the_service = Upstreams()  # those that the command calls through the service's gateway
        self._inner = InnerVerification(job, agent, admission)
        self._quota = QuotaWatch(job, agent)

    def run(self, *, pauses: bool) -> Ending:
        job, output = self.job, Output(self.job, self.agent, self._quota.record)
        token = self._token = AgentToken() if job.keyless else make_token(job, self.admission)
        with watchdog.watching(job.client.address, job.client.token(), self._cleanup(pauses, token)) as guard:
            calls = Calls(job, guard.announce_hold, self._may_suspend)
            process = None
            try:
                with self._prepared(token, calls) as (argv, environment):
                    listen, listen_to_errors = output.listeners()
                    stdin, quiet = subprocess.DEVNULL if job.unattended else None, bool(job.sink)
                    process = Process(argv, environment, listen, guard.announce_group, listen_to_errors, stdin, quiet)
                    with process:
                        stop = self._watch(process, calls)
            finally:
                if process:
                    all_seen = calls.came or bool(
                        self._at_the_service or (job.gateway and job.gateway.was_the_only_way)
                    )
                    metered = record_cost(job, self.agent, self.admission, gateway_saw_all=all_seen)
                else:
                    job.release(self.admission.hold)  # what never started cost nothing
            end_token(job.client, token)  # after any failure, the watchdog does this
        self._quota.look()
        job.client.record_plans(job.run)
        done = job.client.activity(job.run, self.admission.seq, hook.RUNNER)
        # A halted claude exits 0, so only the ledger can tell.
        refused = (Stop(each.check, each.decision) for each in done.refusals)
        halted = [each for each in refused if halts(each.decision.decision, unattended=self.unattended)]
        read, prompted = set(done.transcripts), not halted or halted[0].decision.seq != done.first_check
        if not self.agent.program and job.summary().plans:
            halted = _still_standing(halted, done)
        status = process.wait(0) or 0
        if self._at_the_service:
            stop = stop_at_the_service(job, self.admission.seq, status) or stop
        stop = calls.stop(status) or stop or next(iter(halted), None)
        return Ending(
            exit_status=status,
            stop=stop,
            metered=metered,
            signalled=process.signalled,
            prompted=prompted,
            transcripts=read,
            cut_short=calls.is_cut_short,
            cut_answers=calls.cut_answers,
            problems=[*calls.problems],
            output=output,
        )

    def _cleanup(self, pauses: bool, token: AgentToken) -> watchdog.Cleanup:
        job, lease = self.job, self.admission.hold
        return watchdog.Cleanup(job.run, job.check.unit, job.check.by, lease, pauses, job.kill_after, token.name)

    @contextmanager
    def _prepared(self, token: AgentToken, calls: Calls) -> Iterator[tuple[list[str], dict[str, str]]]:
        """The command and its environment. Its calls through the gateway are settled when the block ends."""
        job, environment = self.job, token.environment() | self._variables()
        if job.keyless:
            environment = without_secrets(environment, job.client.project)
        if job.client.is_remote:
            environment = without_identity(environment)
        if token.name and token.secret and (served := upstreams_at_the_service(job, self.agent, token.secret)):
            self._at_the_service = served
            self._quota.prepare(has_gateway=True)
            with pointed_at_the_service(job.client.address, self.agent, served, environment) as pointed:
                yield pointed
            return
        self._quota.prepare(has_gateway=bool(job.gateway))
        if not job.gateway:
            yield self.agent.argv, environment
            return
        if token.secret and not token.name:
            raise Forbidden("--gateway needs a runner's token, since an agent's cannot settle the gateway's calls")
        with job.gateway.serving(self.agent, environment, calls, self._renew, self._note_for) as pointed:
            yield pointed

    def _note_for(self, listener: str, subagent: str | None) -> str | None:
        check = self.job.question(underway=True, lease_seconds=None, listener=listener, subagent=subagent)
        (decision,) = self.job.client.submit([check])
        return decision.note if isinstance(decision, Decision) else None

    def _may_suspend(self) -> bool:
        return not self.agent.resumes and self.job.may_wait(self.waiter)

    def _question(self, longer: float = 0) -> Check:
        return self.job.question(underway=True, renew=self.admission.hold, longer=longer)

    def _renew(self, longer: float = 0) -> Stop:
        self._renewals.keep(self._token)
        job = self.job.in_stage("verify") if self._inner.is_under_way() else self.job
        check = job.question(underway=True, renew=self.admission.hold, longer=longer)
        return Stop(check, cast(Decision, self.job.client.execute(check)))

    def _judge(self, calls: Calls) -> Stop:
        if calls.is_refused:
            self.job.client.record_plans(self.job.run)
        return (None if self._inner.is_under_way() else calls.standing_refusal()) or self._renew()

    def _watch(self, process: Process, calls: Calls) -> Stop | None:
        job, plans = self.job, PlanWatch(self.job)

        def is_due() -> object:
            return calls.parked or job.abandoned.is_set() or plans.have_changed()

        try:
            while process.wait(job.interval, or_until=is_due) is None:
                if job.abandoned.is_set():  # nobody is left to end a command that ignores SIGTERM
                    process.end(job.kill_after)
                    return None
                attach_new_transcripts(job, self.agent)
                self._quota.look()
                if parked := calls.parked:
                    self._let_calls_end(process, calls)
                    self._renew(self.waiter.seconds_left)
                    calls.unpark(self._suspend(process, parked.refusal.check))
                    process.resume()  # also to hear that it was refused
                    continue
                check, decision = self._judge(calls)
                if not decision.allowed and self._inner.may_follow():
                    if self._inner.wait_for_it(process) is not None:
                        return None
                    check, decision = self._judge(calls)
                if not decision.allowed:
                    self._let_calls_end(process, calls)
                if not decision.allowed and self._may_suspend() and not check.hold:
                    # Nothing renews the lease during the wait, so its first check makes the lease outlast it.
                    decision = self._suspend(process, self._question(longer=self.waiter.seconds_left))
                elif not decision.allowed and calls.came:
                    if process.wait(job.kill_after) is not None:  # it had its last answer, or heard the refusal
                        return None
                    check, decision = self._judge(calls)
                if not decision.allowed:
                    # Its hook halts it between calls, which loses no record.
                    if self.agent.runs_hooks and process.wait(job.kill_after) is not None and self.agent.resumes:
                        return None  # the log tells whether it was halted, or had finished
                    if process.wait(0) is None and job.client.record_plans(job.run):  # it has changed meanwhile
                        check, decision = self._judge(calls)
                if not decision.allowed:
                    process.end(job.kill_after)
                    return Stop(check, decision)
                self.notice(decision)
        except BaseException:  # a check that could not be made is no licence to go on
            process.end(self.job.kill_after)
            raise
        return None

    def _let_calls_end(self, process: Process, calls: Calls) -> None:
        """Those in flight are paid for."""
        paid_for = calls.in_flight.copy()
        while paid_for & calls.in_flight and process.wait(0) is None:
            process.wait(self.job.interval, or_until=lambda: not paid_for & calls.in_flight)
            self._renew()

    def _suspend(self, process: Process, check: Check, retries: int = 2) -> Decision:
        def cancelled() -> bool:
            self._renewals.keep(self._token)
            return bool(process.signalled) or process.wait(0) is not None

        process.suspend()
        try:
            decision = self.waiter.check(check, cancelled)
        except StoreError:
            if not retries:
                raise
            process.resume()  # it may have been stopped in a runtab command of its own, with the ledger's lock
            process.wait(1)
            return self._suspend(process, check, retries - 1)
        if decision.allowed:
            self._renewals.keep(self._token)  # it may have expired during an outage
            process.resume()
        return decision

    def _variables(self) -> dict[str, str]:
        ours = {
            "RUN": self.job.run,
            "STAGE": self.job.check.stage,
            "UNIT": self.job.check.unit or "",
            "STORE": self.job.client.address,
            "UNATTENDED": "1" if self.unattended else "",
        }
        return {f"RUNTAB_{name}": value for name, value in ours.items()}


def _still_standing(halted: list[Stop], done: Activity) -> list[Stop]:
    """A script has got past a used-up limit if its next agent was let work, or if it went on to verify on the grace."""
    went_on = max(done.allowed, done.under_grace)
    return [halt for halt in halted if halt.decision.seq > went_on or EXHAUSTED not in halt.decision.rules]
