"""A user's script that verifies by itself, with `exec --stage verify` or `check --stage verify`.

The `exec` around it then asks in that stage too, so as not to end it. The script's hooks and its calls through the
gateway still ask as work, and any sign of work ends this.
"""

import time

from ledger.agents.command import AgentCommand
from ledger.client.files import is_attached, transcript_path
from ledger.rules.budget import events as e
from ledger.rules.budget.parts import only_verification_is_left
from ledger.runners.exec.job import RUNNER, Job
from ledger.runners.exec.process import Process
from ledger.views.answers import Decision

_POLL_SECONDS = 0.2


class InnerVerification:
    def __init__(self, job: Job, agent: AgentCommand, admission: Decision) -> None:
        self._job, self._lease, self._seq, self._has_begun = job, admission.hold, admission.seq, False
        # An agent's word that it verifies counts for nothing, and under the service its token sets the stage.
        self._applies = job.check.stage == "work" and not agent.program and not job.client.is_remote

    def is_under_way(self) -> bool:
        if not (self._applies and only_verification_is_left(self._job.tree())):
            return False
        for seq, event in self._job.events(self._seq):
            self._seq = seq
            if isinstance(event, e.CheckDecided) and not (event.command.runner == RUNNER and event.command.underway):
                self._has_begun = event.command.stage == "verify" and event.decision == "ALLOW"
            elif isinstance(event, e.TranscriptRead) and event.charges and self._is_the_works(event):
                self._has_begun = False
        return self._has_begun

    def may_follow(self) -> bool:
        return self._applies and self._job.ran_out_when_done()

    def wait_for_it(self, process: Process) -> int | None:
        """Gives the script a moment to begin, once its own `exec`s have ended. The answer is its exit status."""
        job, began = self._job, time.monotonic()
        deadline, spent = began + job.kill_after, job.tree().at_least
        while process.wait(_POLL_SECONDS) is None and not self.is_under_way():
            for path in job.transcripts:
                if is_attached(job.tree(), path):
                    job.read(path)
            tree, now = job.tree(), time.monotonic()
            live = tree.holds.at(job.client.now()).live
            if any(hold.is_lease and key != self._lease for key, hold in live.items()):
                deadline = min(now + job.kill_after, began + job.longest_silence / 2)
            elif tree.at_least > spent and job.transcripts:
                break  # it is still at work
            if now >= deadline:
                break
        return process.wait(0)

    def _is_the_works(self, event: e.TranscriptRead) -> bool:
        return transcript_path(event.command.transcript) in map(transcript_path, self._job.transcripts)
