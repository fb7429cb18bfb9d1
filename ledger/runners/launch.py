"""One process under `exec`, from its start to the record of what it cost."""

import os
from collections.abc import Callable
from typing import NamedTuple, cast

from ledger.budget import events as e
from ledger.budget.commands import Check
from ledger.common.errors import StoreError
from ledger.engine.waiting import Waiter
from ledger.runners import agent_token, metering, session, watchdog
from ledger.runners.agent_command import AgentCommand
from ledger.runners.agent_token import AgentToken
from ledger.runners.job import Job
from ledger.runners.process import Process
from ledger.views.answers import Decision, answer


class Stop(NamedTuple):
    check: Check
    decision: Decision


class Ending(NamedTuple):
    exit_status: int
    stop: Stop | None
    metered: bool
    signalled: bool  # someone told `exec` to end
    prompted: bool  # False if the hook turned the agent's prompt away
    transcripts: set[str]  # those that were read meanwhile


class Launch:
    """`notice` is shown each decision that is made while the command runs."""

    def __init__(
        self, job: Job, agent: AgentCommand, admission: Decision, waiter: Waiter, notice: Callable[[Decision], object]
    ) -> None:
        self.job, self.agent, self.admission, self.waiter, self.notice = job, agent, admission, waiter, notice
        self.unattended = bool(os.environ.get("RUNTAB_UNATTENDED")) or not agent.can_ask

    def run(self, *, pauses: bool) -> Ending:
        job = self.job
        token = agent_token.make(job, self.admission)
        with watchdog.watching(job.client.address, self._orders(pauses, token)) as announce:
            process = self._start(token, announce)
            try:
                with process:
                    stop = self._watch(process)
            finally:
                metered = metering.record_cost(job, self.agent, self.admission)
            agent_token.end(job.client, token)  # after any failure, the watchdog does this
        events = list(job.events(self.admission.seq))
        asked = [
            Stop(event.command, cast(Decision, answer(event, seq)))
            for seq, event in events
            if isinstance(event, e.CheckDecided) and event.command.runner == session.RUNNER
        ]
        # A halted claude exits 0, so only the log can tell.
        halts = [each for each in asked if session.halts(each.decision.decision, unattended=self.unattended)]
        read = {event.command.transcript for _, event in events if isinstance(event, e.TranscriptRead)}
        prompted = not halts or halts[0] is not asked[0]
        return Ending(process.wait(0) or 0, stop or next(iter(halts), None), metered, process.signalled, prompted, read)

    def _orders(self, pauses: bool, token: AgentToken) -> watchdog.Orders:
        job, lease = self.job, self.admission.hold
        return watchdog.Orders(job.run, job.check.unit, job.check.by, lease, pauses, job.kill_after, token.name)

    def _start(self, token: AgentToken, announce: Callable[[], object]) -> Process:
        listen = self.agent.relay if self.agent.prints else None
        try:
            return Process(self.agent.argv, token.environment() | self._variables(), listen, announce)
        except Exception:
            self.job.release(self.admission.hold)  # what never started cost nothing
            raise

    def _watch(self, process: Process) -> Stop | None:
        job = self.job
        check = job.question(underway=True, renew=self.admission.hold)
        try:
            while process.wait(job.interval) is None:
                metering.attach_new_transcripts(job, self.agent)
                decision = cast(Decision, job.client.execute(check))
                if not decision.allowed and self.waiter.seconds_left and not self.agent.resumes:
                    decision = self._suspend(process)
                if not decision.allowed:
                    # Its hook halts it between calls, which loses no record.
                    if self.agent.runs_hooks and process.wait(job.kill_after) is not None and self.agent.resumes:
                        return None  # the log tells whether it was halted, or had finished
                    process.end(job.kill_after)
                    return Stop(check, decision)
                self.notice(decision)
        except BaseException:  # a check that could not be made is no licence to go on
            process.end(self.job.kill_after)
            raise
        return None

    def _suspend(self, process: Process, retries: int = 2) -> Decision:
        """Nothing renews the lease during the wait, so its first check makes the lease outlast it."""
        check = self.job.question(underway=True, renew=self.admission.hold, longer=self.waiter.seconds_left)
        process.suspend()
        try:
            decision = self.waiter.check(check, cancelled=lambda: process.signalled or process.wait(0) is not None)
        except StoreError:
            if not retries:
                raise
            process.resume()  # it may have been stopped in a runtab command of its own, with the ledger's lock
            process.wait(1)
            return self._suspend(process, retries - 1)
        if decision.allowed:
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
