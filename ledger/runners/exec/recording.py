"""Record what a command under `exec` does: its transcripts, its cost and its plan."""

import time
from pathlib import Path

from ledger.agents.command import AgentCommand
from ledger.client.plans import changed_plans
from ledger.metering.scan import has_content, scan
from ledger.rules.budget.events import PlanCounts
from ledger.runners.exec.job import Job
from ledger.views.answers import Decision

_LOOK_EVERY = 0.5  # seconds


def attach_new_transcripts(job: Job, agent: AgentCommand) -> None:
    for path in [*job.transcripts, *agent.transcripts()]:
        if not job.client.is_attached(job.run, path) and has_content(Path(path)):
            job.read(path, if_needed=True)  # its hook may have attached it since


def record_cost(job: Job, agent: AgentCommand, admission: Decision, *, gateway_saw_all: bool) -> bool:
    """Settles the lease of a command that has ended. False if it left no word of what it cost."""
    agent.ended()
    own = agent.transcripts()
    for path in dict.fromkeys([*job.transcripts, *own]):
        job.read(path, finished=True)
    done = job.client.activity(job.run, admission.seq)
    spends = list(agent.unrecorded(done, scan(map(Path, own)).sessions))
    for spend in spends:
        job.spend(**spend)
    metered = bool(own or spends or gateway_saw_all or job.free or done.reported_cost)
    if metered:
        job.release(admission.hold)
    else:
        job.spend(unknown_cost=True, hold=admission.hold)
    return metered


class PlanWatch:
    """Under the service the agent's own checks cannot record its plan, so `exec` checks when the file changes."""

    def __init__(self, job: Job) -> None:
        self._plans = job.summary().plans if job.client.is_remote else []
        self._seen: list[PlanCounts] = []
        self._next_look = 0.0

    def have_changed(self) -> bool:
        """Since it last said so. It asks the service nothing."""
        if not self._plans or (began := time.monotonic()) < self._next_look:
            return False
        before, self._seen = self._seen, [*changed_plans(self._plans).values()]
        self._next_look = began + max(_LOOK_EVERY, 10 * (time.monotonic() - began))  # a large plan is slow to read
        return self._seen != before
