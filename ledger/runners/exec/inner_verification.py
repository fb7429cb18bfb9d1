"""A user's script that verifies by itself, with `exec --stage verify` or `check --stage verify`.

The `exec` around it then asks in that stage too, so as not to end it. The script's hooks and its calls through the
gateway still ask as work, and any sign of work ends this.
"""

import time

from ledger.agents.command import AgentCommand
from ledger.client.files import transcript_path
from ledger.runners.exec.job import RUNNER, Job
from ledger.runners.exec.process import Process
from ledger.views.answers import Decision

_POLL_SECONDS = 0.2


class InnerVerification:
    def __init__(self, job: Job, agent: AgentCommand, admission: Decision) -> None:
        self._job, self._lease, self._seq = job, admission.hold, admission.seq
        # An agent's word that it verifies counts for nothing, and under the service its token sets the stage.
        self._applies = job.check.stage == "work" and not agent.program and not job.client.is_remote

    def is_under_way(self) -> bool:
        job = self._job
        if not (self._applies and job.summary().only_verification_is_left):
            return False
        done, works = job.client.activity(job.run, self._seq, RUNNER), set(map(transcript_path, job.transcripts))
        worked = [seq for name, seq in done.transcripts.items() if transcript_path(name) in works]
        return done.verifying > max([done.not_verifying, *worked])

    def may_follow(self) -> bool:
        return self._applies and self._job.ran_out_when_done()

    def wait_for_it(self, process: Process) -> int | None:
        """Gives the script a moment to begin, once its own `exec`s have ended. The answer is its exit status."""
        job, began = self._job, time.monotonic()
        deadline, spent = began + job.kill_after, job.summary().at_least
        while process.wait(_POLL_SECONDS) is None and not self.is_under_way():
            for path in job.transcripts:
                if job.client.is_attached(job.run, path):
                    job.read(path)
            tree, now = job.summary(), time.monotonic()
            if any(lease != self._lease for lease in tree.leases):
                deadline = min(now + job.kill_after, began + job.longest_silence / 2)
            elif tree.at_least > spent and job.transcripts:
                break  # it is still at work
            if now >= deadline:
                break
        return process.wait(0)
