"""What every door uses. It reads this machine's files, and leaves all else to the backend."""

import os
import pwd
import re
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from decimal import localcontext
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, cast, overload

from ledger.agents.registry import inside_agent
from ledger.client.files import named_files, placeholder, with_own_labels
from ledger.client.heads import Heads
from ledger.client.plans import changed_plans
from ledger.common.errors import Forbidden, InvalidInput, NoLedger, RuntabError
from ledger.common.money import EXACT
from ledger.engine.boundary import Backend, Caller, Files, Overtaken, Query, Request
from ledger.engine.local import LocalBackend
from ledger.rules.budget import commands as c
from ledger.rules.budget.balances import Balances
from ledger.rules.budget.check import judge
from ledger.rules.budget.events import Event, Record
from ledger.rules.budget.state import Tree
from ledger.rules.caps.commands import CapCommand, ListCaps
from ledger.rules.policy.rules import decision_of
from ledger.store.database import open_database
from ledger.store.log import StoredLog
from ledger.system.environment import host_name, project_folder, seconds_from, store_address
from ledger.views.answers import Receipt, View
from ledger.views.caps import CapList, CapReceipt
from ledger.views.status import Status

if TYPE_CHECKING:
    from ledger.client.observer import Observer
    from ledger.engine.statement import LossStated, StateLoss

TIMEOUT = 15.0
READ_ATTEMPTS = 4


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

            token = token or os.environ.get("RUNTAB_TOKEN")
            remote = RemoteBackend(address, token, timeout, self._who.inside_agent)
            self._backend: Backend = remote
            self.warning = remote.warning
        else:
            self._backend = LocalBackend(StoredLog(open_database(address, timeout)), self.project, clock)
        self.address, self.log = self._backend.address, self._backend.log
        self._heads = Heads(self.log.name)

    @overload
    def execute(self, command: c.Command, just_read: Tree | None = None) -> Receipt: ...

    @overload
    def execute(self, command: CapCommand) -> CapReceipt: ...

    def execute(self, command: c.Command | CapCommand, just_read: Tree | None = None) -> Receipt | CapReceipt:
        """A caller that has just read the run's tree can save a trip to the ledger by passing it."""
        if isinstance(command, CapCommand):
            return cast(CapReceipt, self.ask(command))
        if self.is_remote and isinstance(command, c.Start) and not command.parent:
            command = with_own_labels(command, self.project)
        for attempts_left in reversed(range(READ_ATTEMPTS)):
            files = self._files(command, just_read, can_read_again=attempts_left > 0)
            (result,) = self._submit([command], files)
            if not isinstance(result, Overtaken):
                break
            just_read = None
        if isinstance(result, RuntabError):
            raise result
        return result

    def ask(self, request: c.Command | Query) -> View:
        return self.execute(request) if isinstance(request, c.Command) else self._backend.ask(request, self._who)

    def submit(self, commands: Sequence[c.Command]) -> list[Receipt | RuntabError]:
        """Commands that share one commit, and read no file. Each is answered or refused by itself."""
        return self._submit(commands, Files())

    def record_plans(self, run: str) -> bool:
        """What a check first does, without the check. True if it recorded a change, which an agent's token may not."""
        tree, results = self.tree(run), []
        for seen in changed_plans(tree):
            for known in tree.plans.values():
                if seen.source and known.seen.source == seen.source:
                    results += self._submit([c.Plan(run=known.run, file=seen.source.path, follow=True)], Files(seen))
        return any(not isinstance(result, Exception) for result in results)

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

    def balances(self, run: str) -> Balances:
        return tuple(cap.balance for cap in self.status(run).caps)

    def would_allow(self, check: c.Check) -> bool:
        """By what is recorded now. It records nothing, and reads no transcript."""
        tree, balances = self.tree(check.run), self.balances(check.run)
        with localcontext(EXACT):
            return decision_of(judge(tree, check, tree.time_at(self.now()), tree.policy, balances).hits) == "ALLOW"

    def root_of(self, run: str) -> str:
        return self._backend.trees.require_root(run)

    def tree(self, run: str) -> Tree:
        return self._backend.trees.tree_of(run)

    def find_tree(self, run: str) -> Tree | None:
        try:
            return self._backend.trees.find_tree(run)
        except (NoLedger, Forbidden):  # to a token, the runs of others are not there
            return None

    def record_of(self, receipt: Receipt) -> "Record[Event]":
        """The event that was answered, as the ledger wrote it."""
        return next(self.log.lines(self.root_of(receipt.run), after=receipt.seq - 1)).record

    def load(self, bundle: BinaryIO) -> tuple[int, int]:
        return self._backend.load(bundle, self._who)

    def now(self) -> datetime:
        return self._backend.now()

    def close(self) -> None:
        self._backend.close()

    def _submit(self, commands: Sequence[c.Command], files: Files) -> list[Receipt | RuntabError]:
        with self._heads.of([command.run for command in commands]) as heads:
            return self._backend.submit(
                [Request(command, self._who, files, head) for command, head in zip(commands, heads, strict=True)]
            )

    def _files(self, command: c.Command, just_read: Tree | None, can_read_again: bool) -> Files:
        if not isinstance(command, c.Read | c.Check):
            return named_files(command)
        # Most trees have no transcripts, and a check of one needs no query before the lock.
        tree = just_read or self._backend.trees.recent(self.root_of(command.run)).tree
        if tree and isinstance(command, c.Check) and not (tree.transcripts or tree.plans):
            return Files(seen=tree.seq, can_read_again=can_read_again)
        tree = just_read or self.tree(command.run)
        if isinstance(command, c.Read) and (unread := placeholder(command, tree, self._who)):
            first = c.Read(run=command.run, transcript=command.transcript, unit=command.unit)
            # If it is refused or overtaken, the reading itself says so.
            self._backend.submit(
                [Request(first, self._who, Files(transcripts=[unread], seen=tree.seq, can_read_again=True))]
            )
            tree = self.tree(command.run)
        seen = self._observer.transcripts(command, tree)
        plans = changed_plans(tree) if isinstance(command, c.Check) else ()
        return Files(transcripts=seen, seen=tree.seq, can_read_again=can_read_again, plans=plans)

    @cached_property
    def _observer(self) -> "Observer":
        from ledger.client.observer import Observer  # most commands read no transcript

        return Observer(self._who)


def _user_name() -> str:
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:  # containers often run as a user with no name
        return str(os.getuid())
