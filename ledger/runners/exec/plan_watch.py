"""Under the service the agent's own checks cannot record its plan, so `exec` checks as soon as the file changes."""

import time

from ledger.client.plans import changed_plans
from ledger.rules.budget.events import PlanCounts
from ledger.runners.exec.job import Job

_LOOK_EVERY = 0.5  # seconds


class PlanWatch:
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
