"""`exec`: run a command under a budget, from the check that admits it to the record of what it cost."""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, cast

from ledger.budget import commands as c
from ledger.budget import events as e
from ledger.budget.check import money_left
from ledger.budget.state import Tree
from ledger.common.errors import EXIT_STATUS, InvalidInput, Refused
from ledger.engine.client import Client
from ledger.engine.files import is_attached
from ledger.runners import session, watchdog
from ledger.runners.agent_command import AgentCommand
from ledger.runners.claude_command import ClaudeCommand
from ledger.runners.codex_command import CodexCommand
from ledger.runners.gemini_command import GeminiCommand
from ledger.runners.process import Process
from ledger.transcripts.scan import has_content
from ledger.views.answers import Decision, answer

RUNNER = "exec"
_AGENTS = ClaudeCommand, CodexCommand, GeminiCommand


class Job(NamedTuple):
    argv: list[str]
    check: c.Check
    transcripts: tuple[str, ...]
    free: bool
    interval: float
    kill_after: float

    @property
    def lease_seconds(self) -> int | None:
        """Long enough to miss two checks, end the command and read its transcripts."""
        return None if self.free else int(3 * self.interval + 3 * self.kill_after) + 60


class Outcome(NamedTuple):
    exit_status: int
    stopped_by: Decision | None = None
    backstopped: bool = False
    metered: bool = True


class CommandNotFound(InvalidInput):
    exit_status = 127


def require_command(program: str) -> None:
    if not shutil.which(program):
        raise CommandNotFound(f"{program}: no such command, or it is not executable")


def supervise(client: Client, job: Job, *, started: bool) -> Outcome:
    """`started` says that the run was started for this job."""
    tree = client.tree(job.check.run)
    starts_the_clock = tree.name == job.check.run and (started or tree.phase != "open")
    try:
        return _Supervisor(client, job).run(pauses=starts_the_clock)
    finally:
        if starts_the_clock and client.tree(tree.name).phase == "open":
            client.execute(c.Pause(run=job.check.run, by=job.check.by))


def start_if_new(client: Client, start: c.Start) -> bool:
    try:
        return not client.find_tree(start.run) and bool(client.execute(start))
    except Refused:
        if client.find_tree(start.run):  # another exec was quicker
            return False
        raise


class _Supervisor:
    def __init__(self, client: Client, job: Job) -> None:
        self.client, self.job, self.name = client, job, job.check.run
        self.agent = AgentCommand(job.argv)  # until it is launched
        self.lease: str | None = None

    def run(self, *, pauses: bool) -> Outcome:
        admission = self._check(count="invocation", lease_seconds=self.job.lease_seconds)
        if not admission.allowed:
            return Outcome(EXIT_STATUS[admission.decision], admission)
        self.lease, check = admission.hold, self.job.check
        orders = watchdog.Orders(self.name, check.unit, check.by, self.lease, pauses, self.job.kill_after)
        with watchdog.watching(self.client.address, orders) as announce:
            process = self._launch(announce)
            try:
                with process:
                    stop = self._watch(process)
            finally:
                metered = self._record_cost(admission.seq)
        if stop is None:
            stop = self._halt_by_hook(admission.seq)
        backstopped = self.agent.hit_the_cap
        if stop is None and backstopped and not (last := self._check(underway=True)).allowed:
            stop = last  # so that the ledger shows why the run stopped
        own_status = EXIT_STATUS["BLOCK"] if backstopped else process.wait(0) or 0
        return Outcome(own_status if stop is None else EXIT_STATUS[stop.decision], stop, backstopped, metered)

    def _launch(self, announce: Callable[[], object]) -> Process:
        try:
            kind = next((kind for kind in _AGENTS if kind.place_in(self.job.argv) is not None), AgentCommand)
            left = money_left(self._tree(), self.job.check.stage, self.client.now())
            agent = self.agent = kind(self.job.argv, left, self.job.transcripts)
            return Process(agent.argv, self._environment(), agent.printed if agent.prints else None, announce)
        except Exception:
            self._release_lease()  # what never started cost nothing
            raise

    def _watch(self, process: Process) -> Decision | None:
        try:
            while process.wait(self.job.interval) is None:
                self._attach_what_has_appeared()
                decision = self._check(underway=True, renew=self.lease, lease_seconds=self.job.lease_seconds)
                if not decision.allowed:
                    if self.agent.runs_hooks:
                        process.wait(self.job.kill_after)  # its hook halts it between calls, which loses no record
                    process.end(self.job.kill_after)
                    return decision
        except BaseException:  # a check that could not be made is no licence to go on
            process.end(self.job.kill_after)
            raise
        return None

    def _attach_what_has_appeared(self) -> None:
        for path in [*self.job.transcripts, *self.agent.transcripts()]:
            if not is_attached(self._tree(), path) and has_content(Path(path)):
                self._read(path)

    def _record_cost(self, since: int) -> bool:
        """False if the command left no word of what it cost."""
        self.agent.ended()
        own = self.agent.transcripts()
        for path in dict.fromkeys([*self.job.transcripts, *own]):
            self._read(path, finished=True)
        spends = list(self.agent.unrecorded(self._tree()))
        for spend in spends:
            self._spend(**spend)
        metered = bool(own or spends) or self.job.free or any(_reports_cost(event) for _, event in self._events(since))
        if metered:
            self._release_lease()
        else:
            self._spend(unknown_cost=True, hold=self.lease)
        return metered

    def _release_lease(self) -> None:
        if self.lease:
            with suppress(Refused):  # someone has settled it by hand
                self.client.execute(c.Release(run=self.name, hold=self.lease, by=self.job.check.by))

    def _halt_by_hook(self, since: int) -> Decision | None:
        """A halted claude exits 0, so only the log can tell."""
        halts = (
            cast(Decision, answer(event, seq))
            for seq, event in self._events(since)
            if isinstance(event, e.CheckDecided)
            and event.command.runner == session.RUNNER
            and session.halts(event.decision, unattended=self._is_unattended())
        )
        return next(halts, None)

    def _events(self, since: int) -> Iterator[tuple[int, e.Event]]:
        """What this run, and the runs under it, have appended."""
        tree, ours = self._tree(), {self.name}
        for name, member in tree.runs.items():  # parents come before their children
            if member.parent in ours:
                ours.add(name)
        records = (line.record for line in self.client.log.lines(tree.name, after=since))
        return ((record.seq, record.data) for record in records if record.run in ours)

    def _environment(self) -> dict[str, str]:
        check = self.job.check
        ours = {
            "RUN": self.name,
            "STAGE": check.stage,
            "UNIT": check.unit or "",
            "STORE": self.client.address,
            "UNATTENDED": "1" if self._is_unattended() else "",
        }
        return os.environ | {f"RUNTAB_{name}": value for name, value in ours.items()}

    def _is_unattended(self) -> bool:
        return bool(os.environ.get("RUNTAB_UNATTENDED")) or not self.agent.can_ask

    def _tree(self) -> Tree:
        return self.client.tree(self.name)

    def _check(self, **options: object) -> Decision:
        check = self.job.check.model_copy(update={"runner": RUNNER, "estimate_unknown": True, **options})
        return cast(Decision, self.client.execute(check))

    def _read(self, path: str, *, finished: bool = False) -> None:
        check = self.job.check
        self.client.execute(c.Read(run=self.name, transcript=path, unit=check.unit, by=check.by, finished=finished))

    def _spend(self, **options: object) -> None:
        check = self.job.check
        self.client.execute(c.Spend.model_validate({"run": self.name, "unit": check.unit, "by": check.by, **options}))


def _reports_cost(event: e.Event) -> bool:
    if isinstance(event, e.SpendRecorded):
        return event.command.cost is not None or event.command.unknown_cost or event.command.needs_price
    return isinstance(event, e.TranscriptRead) and bool(event.charges or event.gaps)
