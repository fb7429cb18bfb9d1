"""What every door uses. It reads this machine's files, and leaves all else to the backend."""

import os
import pwd
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, NamedTuple, cast, overload

from msgspec.structs import replace

from ledger.agents.registry import inside_agent
from ledger.client.cursor import Cursors, Tracked
from ledger.client.files import named_files, placeholder, transcript_path, with_own_labels
from ledger.client.heads import Heads
from ledger.client.plans import changed_plans, looks_at
from ledger.common.errors import Forbidden, InvalidInput, NoLedger, Refused, RuntabError
from ledger.engine.boundary import (
    Backend,
    Caller,
    Details,
    Files,
    Head,
    NotNeeded,
    Observation,
    Overtaken,
    Query,
    Request,
    Traces,
    attached_here,
)
from ledger.engine.local import LocalBackend
from ledger.rules.budget import commands as c
from ledger.rules.caps.commands import CapCommand, ListCaps, ShowAllowances
from ledger.store.log import RUN, StoredLog
from ledger.store.opening import open_database
from ledger.system.environment import host_name, project_folder, seconds_from, store_address
from ledger.system.login import key_for
from ledger.system.machine import machine_id
from ledger.views.activity import Activity
from ledger.views.allowance import Allowances
from ledger.views.answers import Receipt, View
from ledger.views.caps import CapList, CapReceipt
from ledger.views.status import Status
from ledger.views.summary import Followed, Summary

if TYPE_CHECKING:
    from ledger.client.remote import RemoteBackend
    from ledger.engine.statement import LossStated, StateLoss

TIMEOUT = 15.0
READ_ATTEMPTS = 5
_WITH_A_CURSOR = c.Check, c.Read, c.Start, c.Plan  # they attach something, or look at what is attached


class Order(NamedTuple):
    """A command, and how to send it."""

    command: c.Command
    if_needed: bool = False  # the ledger skips it if what it would do is done already
    attach: str | None = None  # a transcript that a check attaches, unless it is attached
    wants_summary: bool = False


class Told(NamedTuple):
    """An answer, how the tree then stood, and a line for each of the command's events."""

    receipt: Receipt
    summary: Summary
    words: list[str]


class Reply(NamedTuple):
    receipt: Receipt | None  # `None` if it was not needed
    details: Details | None

    @property
    def told(self) -> Told:
        assert self.receipt is not None and self.details and self.details.summary
        return Told(self.receipt, self.details.summary, self.details.words)


class Client:
    def __init__(
        self,
        store: str | os.PathLike[str] | None = None,
        *,
        folder: Path | None = None,
        timeout: float | None = None,
        token: str | None = None,
        clock: Callable[[], datetime] = lambda: datetime.now(UTC),
    ) -> None:
        self.project = project_folder(folder or Path.cwd())
        address, timeout = store_address(store, self.project), timeout or seconds_from("RUNTAB_TIMEOUT", TIMEOUT)
        self._who = Caller(_user_name(), host_name(), inside_agent=inside_agent())
        if re.fullmatch(r"[\w.-]+:\d{2,5}/?", address) and not os.path.exists(address):
            raise InvalidInput(f"{address} would be a new file; for a service, write https://{address}")
        self.is_remote = address.lower().startswith(("http://", "https://"))
        self.warning: str | None = None  # for the door to show
        if self.is_remote:
            from ledger.client.remote import RemoteBackend

            token = token or os.environ.get("RUNTAB_TOKEN") or key_for(address)
            remote = RemoteBackend(address, token, timeout, self._who.inside_agent)
            self._backend: Backend = remote
            self.warning = remote.warning
        else:
            self._backend = LocalBackend(StoredLog(open_database(address, timeout)), self.project, clock)
        self.address, self.log = self._backend.address, self._backend.log
        self._heads, self._cursors = Heads(self.log.name), Cursors(self.log.name)

    @overload
    def execute(self, command: c.Command) -> Receipt: ...

    @overload
    def execute(self, command: CapCommand) -> CapReceipt: ...

    def execute(self, command: c.Command | CapCommand) -> Receipt | CapReceipt:
        if isinstance(command, CapCommand):
            return cast(CapReceipt, self.ask(command))
        return cast(Receipt, self.send(Order(command))[0].receipt)

    def tell(self, command: c.Command) -> Told:
        """Executes a command for a door that words the answer."""
        return self.send(Order(command, wants_summary=True))[0].told

    def send(self, *orders: Order) -> list[Reply]:
        """Commands for one run, with their files, in one request. The first refusal is raised.

        It takes more only if the ledger finds the cursor out of date, or before a long first reading.
        """
        replies = self._before_a_long_reading(orders)
        for attempts_left in reversed(range(READ_ATTEMPTS)):
            unsent = [at for at in range(len(orders)) if at not in replies]
            results = self._attempt([orders[at] for at in unsent], can_read_again=attempts_left > 0)
            for at, result in zip(unsent, results, strict=True):
                if isinstance(result, Reply):
                    replies[at] = result
                elif not (isinstance(result, Overtaken) and attempts_left):
                    raise result
            if len(replies) == len(orders):
                break
        return [replies[at] for at in range(len(orders))]

    def ask(self, request: c.Command | Query) -> View:
        return self.execute(request) if isinstance(request, c.Command) else self._backend.ask(request, self._who)

    def submit(self, commands: Sequence[c.Command], *, if_needed: bool = False) -> list[Receipt | RuntabError]:
        """Commands that share one commit, and read no file. Each is answered or refused by itself."""
        return self._submit([Request(command, self._who, if_needed=if_needed) for command in commands])

    def submit_with_plans(
        self, commands: Sequence[c.Command], plans: Sequence[Followed]
    ) -> tuple[list[Receipt | RuntabError], Sequence[Followed]]:
        """As `submit`, and the first check records what those plans show. Also gives the plans as it left them."""
        requests, details = [Request(command, self._who) for command in commands], Details(wants_summary=True)
        first = next((at for at, command in enumerate(commands) if type(command) is c.Check), None)
        if plans and first is not None:
            requests[first] = requests[first]._replace(files=Files(plans=[*looks_at(plans).values()]), details=details)
        return self._submit(requests), details.summary.plans if details.summary else plans

    def record_plans(self, run: str, plans: Sequence[Followed] | None = None) -> bool:
        """What a check first does, without the check. True if it recorded a change, which an agent's token may not.

        Without the `plans` that the tree follows, it asks for them.
        """
        looks = changed_plans(self.summary(run).plans) if plans is None else looks_at(plans)
        requests = [
            Request(c.Plan(run=plan.run, file=plan.path, follow=True), self._who, Files(seen), if_needed=True)
            for plan, seen in looks.items()
        ]
        return bool(requests) and any(isinstance(result, Receipt) for result in self._submit(requests))

    def state_loss(self, loss: "StateLoss") -> "LossStated":
        from ledger.engine.statement import state_loss

        if not isinstance(self._backend, LocalBackend):
            raise Forbidden(
                "no token may say what was lost, since a restore can bring back one that was revoked; "
                "run this on the server's machine, and give --store the file or database that it serves"
            )
        return state_loss(self._backend.log, self._backend.trees, loss, self._who, self.project, self.now())

    def status(self, run: str, at: int | datetime | None = None) -> Status:
        return cast(Status, self.ask(c.StatusQuery.model_construct(run=run, at=at)))

    def caps(self, name: str | None = None) -> CapList:
        return cast(CapList, self.ask(ListCaps(name=name)))

    def allowances(self, run: str | None = None) -> Allowances:
        return cast(Allowances, self.ask(ShowAllowances.model_construct(run=run)))

    def summary(self, run: str, check: c.Check | None = None) -> Summary:
        """With a check, also how that would be answered. It records nothing, and reads no transcript."""
        return self._backend.summary(run, self._who, check)

    def find(self, run: str) -> Summary | None:
        try:
            return self.summary(run)
        except (NoLedger, Refused):  # to a token, the runs of others are not there
            return None

    def activity(self, run: str, since: int = 0, runner: str = "") -> Activity:
        return self._backend.activity(run, self._who, since, runner)

    def latest(self) -> str:
        """The tree that started last."""
        if name := self._backend.latest(self._who):
            return name
        raise Refused("there is no run yet; `runtab start` makes one")

    def traces(self, wanted: Traces) -> Traces:
        """Those of the wanted that a run has."""
        found = Traces()
        with suppress(NoLedger):
            while True:
                page = self._backend.traces(replace(wanted, after=found.after), self._who)
                found = Traces(
                    found.sessions | page.sessions, found.calls | page.calls, found.gaps | page.gaps, page.after
                )
                if not page.after:
                    break
        return found

    def has_news(self, run: str, look: Observation) -> bool:
        return self._backend.has_news(run, look, self._who)

    def has_seen(self, run: str) -> bool:
        """Whether the ledger has answered this machine for that run. This asks it nothing."""
        return self._heads.seen(run).seq > 0

    def is_attached(self, run: str, transcript: str) -> bool:
        """As far as this machine has been told."""
        tracked, path = self._cursors.of(run), transcript_path(transcript)
        with tracked.lock:
            known, host = tracked.known.transcripts, self._who.host
            return (host, path) in known or attached_here(known.values(), path, host, machine_id()) is not None

    def plans_of(self, run: str) -> tuple[list[Followed], list[str]]:
        """The plans that the tree followed at the run's latest check, and the run's lineage."""
        if (known := self._cursors.of(run).known).seq:
            return known.plans, self._cursors.lineage(run)
        return (found.plans, found.lineage) if (found := self.find(run)) else ([], [run])

    def root_of(self, run: str) -> str:
        """For those who read the log, whose streams are the trees'."""
        if root := self.log.claim(RUN + run):
            return root
        raise self.log.no_such_run(run)

    def load(self, bundle: BinaryIO) -> tuple[int, int]:
        return self._backend.load(bundle, self._who)

    def report(self, question: bytes) -> bytes:
        """The service's answer to one of `projections.questions`."""
        return cast("RemoteBackend", self._backend).report(question)

    def apis(self) -> list[str]:
        """Those that the service's gateway serves."""
        return cast("RemoteBackend", self._backend).apis() if self.is_remote else []

    def token(self) -> str:
        """The secret that the service knows this client by."""
        return cast("RemoteBackend", self._backend).token() if self.is_remote else ""

    @property
    def writer(self) -> str:
        """Who this is, to a store on this machine."""
        return self._who.writer

    def now(self) -> datetime:
        return self._backend.now()

    def rest(self) -> None:
        """Between the calls of a door that lives on. It lets go of a store, but stays connected to a service."""
        self._heads.save()
        if not self.is_remote:
            self._backend.close()

    def close(self) -> None:
        self._heads.save()
        self._backend.close()

    def _submit(self, requests: Sequence[Request]) -> list[Receipt | RuntabError]:
        """The first command of each run has its head."""
        seen = {run: self._heads.seen(run) for run in {request.command.run for request in requests}}
        heads = {run: Head(each.seq, each.hash) for run, each in seen.items()}
        unsent = dict(heads)
        results = self._backend.submit([each._replace(head=unsent.pop(each.command.run, None)) for each in requests])
        for run, head in heads.items():
            self._heads.keep(run, head, seen[run])
        return results

    def _before_a_long_reading(self, orders: Sequence[Order]) -> dict[int, Reply]:
        """Attaches the transcript as unread, after any start. If that is refused, the reading itself says so."""
        for at, (command, _, attach, _) in enumerate(orders):
            name = command.transcript if type(command) is c.Read else attach
            if name and not self.is_attached(command.run, name) and (unread := placeholder(name, self._who)):
                read = c.parse(c.Read, {"run": command.run, "transcript": name, "unit": getattr(command, "unit", None)})
                *earlier, _ = self._attempt([*orders[:at], Order(read, if_needed=True)], unread=unread)
                return {at: reply for at, reply in enumerate(earlier) if isinstance(reply, Reply)}
        return {}

    def _attempt(
        self, orders: Sequence[Order], can_read_again: bool = False, unread: Observation | None = None
    ) -> list[Reply | RuntabError]:
        run, requests = orders[0].command.run, list[Request]()
        main = int(len(orders) > 1 and type(orders[0].command) is c.Start)  # it has the head and the cursor
        tracked = self._cursors.of(run) if type(orders[main].command) in _WITH_A_CURSOR and not unread else None
        seen = self._heads.seen(run)
        head = Head() if main else Head(seen.seq, seen.hash)  # an earlier run of that name no longer matters
        for at, (command, if_needed, attach, wants_summary) in enumerate(orders):
            if unread and type(command) is c.Read:
                files = Files(transcripts=[unread])
            elif not tracked or at != main:
                files = named_files(command)
            elif type(command) in (c.Check, c.Read):
                files = self._looked(command, attach, tracked, head, can_read_again)
            else:  # it only learns what it has attached
                files = named_files(command)._replace(cursor=tracked.known.cursor(None))
            if at and files.cursor and (new := requests[0].files.plan) and new.source:
                files.cursor.plans.append(new.source)  # the start has just looked at it
            if self.is_remote and type(command) is c.Start and not command.parent:
                command = with_own_labels(command, self.project)
            details = Details(wants_summary) if wants_summary or files.cursor else None
            requests.append(Request(command, self._who, files, head if at == main else None, if_needed, details))
        results = self._backend.submit(requests)
        self._heads.keep(run, head, seen)
        details = requests[main].details
        if tracked and details and details.update and isinstance(results[main], Receipt | Overtaken):
            self._cursors.take(tracked, details.update, requests[main].files.transcripts)
        return [_reply(result, request.details) for result, request in zip(results, requests, strict=True)]

    def _looked(
        self, command: c.Command, attach: str | None, tracked: Tracked, head: Head, can_read_again: bool
    ) -> Files:
        """What the tree's transcripts and plans show past the cursor."""
        with tracked.lock:
            known, transcripts, is_check = tracked.known, list[Observation](), type(command) is c.Check
            reads = not is_check or attach or known.transcripts
            cursor = known.cursor(machine_id() if reads else None)
            if reads:
                from ledger.client.observer import Observer  # most commands read no transcript

                observer, tracked.observer = tracked.observer or Observer(known, self._who), None
                transcripts = observer.transcripts(cast("c.Read | c.Check", command), attach)
                tracked.observer = observer  # not after an error, which may have left it half moved
            plans = [*looks_at(known.plans).values()] if is_check and known.plans else []
        as_of = max(head.seq, cursor.seq) if reads or cursor.seq else 0
        return Files(
            transcripts=transcripts, read_as_of=as_of, can_read_again=can_read_again, plans=plans, cursor=cursor
        )


def _reply(result: Receipt | RuntabError, details: Details | None) -> Reply | RuntabError:
    if isinstance(result, NotNeeded):
        return Reply(None, None)
    return result if isinstance(result, RuntabError) else Reply(result, details)


def _user_name() -> str:
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:  # containers often run as a user with no name
        return str(os.getuid())
