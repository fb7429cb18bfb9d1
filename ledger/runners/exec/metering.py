"""Record what a command under `exec` has cost."""

from pathlib import Path

from ledger.agents.command import AgentCommand
from ledger.client.files import is_attached
from ledger.metering.scan import has_content, scan
from ledger.rules.budget import events as e
from ledger.rules.budget.calls import Call
from ledger.runners.exec.job import Job
from ledger.views.answers import Decision


def attach_new_transcripts(job: Job, agent: AgentCommand) -> None:
    for path in [*job.transcripts, *agent.transcripts()]:
        if not is_attached(job.tree(), path) and has_content(Path(path)):
            job.read(path)


def record_cost(job: Job, agent: AgentCommand, admission: Decision, *, gateway_saw_all: bool) -> bool:
    """Settles the lease of a command that has ended. False if it left no word of what it cost."""
    agent.ended()
    own = agent.transcripts()
    for path in dict.fromkeys([*job.transcripts, *own]):
        job.read(path, finished=True)
    spends = list(agent.unrecorded(job.tree(), _settled(job, admission.seq), scan(map(Path, own)).sessions))
    for spend in spends:
        job.spend(**spend)
    metered = bool(own or spends or gateway_saw_all or job.free)
    metered = metered or any(_reports_cost(event) for _, event in job.events(admission.seq))
    if metered:
        job.release(admission.hold)
    else:
        job.spend(unknown_cost=True, hold=admission.hold)
    return metered


def _settled(job: Job, since: int) -> list[Call]:
    """The calls that a gateway has recorded for the run since then."""
    spends = (event for _, event in job.events(since) if isinstance(event, e.SpendRecorded))
    call_ids = dict.fromkeys(spend.call[0] for spend in spends if spend.in_full and spend.call)
    return list(map(job.tree().calls.call, call_ids))


def _reports_cost(event: e.Event) -> bool:
    if isinstance(event, e.SpendRecorded):
        return event.command.cost is not None or event.command.unknown_cost or event.command.needs_price
    return isinstance(event, e.TranscriptRead) and bool(event.charges or event.gaps)
