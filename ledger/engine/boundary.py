"""All that passes between a door and the ledger. Everything here can be sent over a network."""

from collections.abc import Sequence
from datetime import datetime
from typing import Annotated, BinaryIO, NamedTuple, Protocol

from msgspec import Meta, Struct

from ledger.common.errors import RuntabError
from ledger.rules.access.tokens import Token, TokenRequest
from ledger.rules.budget.commands import ApplyPolicy, Approve, Command, Raise, StatusQuery
from ledger.rules.budget.events import PlanCounts, Reading
from ledger.rules.caps.commands import CapCommand, ListCaps
from ledger.store.lines import Stamp
from ledger.store.log import Log
from ledger.store.repository import Repository
from ledger.transcripts.parser import Session
from ledger.views.answers import Receipt, View

Query = StatusQuery | CapCommand | ListCaps | TokenRequest


class Observation(NamedTuple):
    """One look at a transcript. The ledger prices the sessions' calls, and adds them to the reading."""

    reading: Reading
    sessions: list[Session]


class Files(NamedTuple):
    """What the client read on its own machine. The ledger opens no path that a client names."""

    plan: PlanCounts | None = None
    policy: str | None = None
    transcripts: Sequence[Observation] = ()
    seen: int = 0  # the tree's seq when the transcripts were read
    can_read_again: bool = False
    error: str | None = None  # raised only if the command is no retry: by then its file may well be gone
    plans: Sequence[PlanCounts] = ()  # for a check: the followed plans that have changed


class Caller(NamedTuple):
    """With no token, the caller has the store itself."""

    user: str
    host: str
    token: Token | None = None
    inside_agent: bool = False

    @property
    def writer(self) -> str:
        return self.token.name if self.token else f"{self.user}@{self.host}"

    @property
    def role(self) -> str | None:
        return self.token.role if self.token else None

    def stamp(self, run: str, at: datetime, command: Command | CapCommand, clock: datetime | None = None) -> Stamp:
        inside = self.inside_agent and isinstance(command, Raise | Approve | ApplyPolicy | CapCommand)
        return Stamp(run, at, self.writer, clock, self.role, inside)


class Head(Struct):
    """The last event that a client saw of its run's tree. Once the ledger has judged it, it moves it to the new one."""

    seq: Annotated[int, Meta(ge=0, lt=2**53)] = 0
    hash: Annotated[str, Meta(pattern=r"\A([0-9a-f]{64})?\Z")] = ""


class Request(NamedTuple):
    command: Command
    who: Caller
    files: Files = Files()
    head: Head | None = None


class Overtaken(RuntabError):
    """Someone recorded a transcript after the client had read it. Nothing was appended."""


class Backend(Protocol):
    """The ledger's side. It supplies the time, the settings and the prices."""

    @property
    def address(self) -> str:
        """For a child process to reach the same ledger."""

    @property
    def log(self) -> Log: ...

    @property
    def trees(self) -> Repository: ...

    def submit(self, requests: Sequence[Request]) -> list[Receipt | RuntabError]:
        """The requests share one commit. Each is answered or refused by itself."""

    def ask(self, query: Query, who: Caller) -> View:
        """Anything but a run's command."""

    def load(self, bundle: BinaryIO, who: Caller) -> tuple[int, int]:
        """Import a bundle. Returns how many trees it has, and how many of its events were new."""

    def now(self) -> datetime: ...

    def close(self) -> None: ...
