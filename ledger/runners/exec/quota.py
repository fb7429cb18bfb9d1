"""Records the quota that a command under `exec` shows, and says so if the run has one that cannot be seen."""

from contextlib import suppress

from ledger.agents.command import AgentCommand
from ledger.common.errors import RuntabError
from ledger.rules.budget.commands import Quota
from ledger.rules.budget.quota import QuotaReadings
from ledger.runners.exec.job import Job
from ledger.views.quota_text import NOT_SHOWN, unseen_warning


class QuotaWatch:
    def __init__(self, job: Job, agent: AgentCommand) -> None:
        self._job, self._agent = job, agent
        self._recorded: QuotaReadings = ()
        self._awaited, self._tokens = False, 0

    def prepare(self, *, has_gateway: bool) -> None:
        """Before the command starts."""
        if self._job.keyless or (tree := self._job.summary()).quota is None:
            return
        self._awaited, self._tokens = True, tree.used["tokens"]
        if not has_gateway and (why_not := self._agent.show_quota()):
            self._warn(why_not)

    def record(self) -> None:
        """Any thread may call it."""
        if (seen := self._agent.quota) != self._recorded:
            with suppress(RuntabError):  # it is tried again, and a check tells what is wrong with the ledger
                self._job.client.submit([Quota.of(self._job.run, each) for each in seen], if_needed=True)
                self._recorded = seen

    def look(self) -> None:
        """Now and then, and once the command has ended."""
        self._agent.look_for_quota()
        self.record()
        if self._awaited and (tree := self._job.summary()).used["tokens"] > self._tokens:
            self._awaited = False
            if not tree.quota_was_seen:
                self._warn(NOT_SHOWN)

    def _warn(self, why: str) -> None:
        self._awaited = False
        self._job.warn_once(unseen_warning(why))
