"""Record what a command under `exec` has cost."""

from pathlib import Path

from ledger.agents.command import AgentCommand
from ledger.metering.scan import has_content, scan
from ledger.runners.exec.job import Job
from ledger.views.answers import Decision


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
