"""All that passes between a door and the ledger. Everything here can be sent over a network.

The service may be newer than its clients. So a field that a client sends needs a default, and what a client is sent
goes under names, never in a tuple.
"""

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Annotated, BinaryIO, NamedTuple, Protocol, TypeVar

from msgspec import Meta, Struct

from ledger.common.errors import RuntabError
from ledger.rules.access.tokens import Token, TokenRequest
from ledger.rules.budget.commands import ApplyPolicy, Approve, Asked, Check, Command, Raise, Reprice, StatusQuery
from ledger.rules.budget.decide import Correcting
from ledger.rules.budget.events import PlanCounts, PlanSource, Reading
from ledger.rules.budget.state import Transcript
from ledger.rules.caps.commands import AskCommand, CapCommand, FreezeCommand, ListCaps, ShowAllowances
from ledger.store.lines import Stamp
from ledger.store.log import Log
from ledger.transcripts.parser import Session
from ledger.views.activity import Activity
from ledger.views.answers import Receipt, View
from ledger.views.summary import Followed, Summary

Query = Reprice | StatusQuery | CapCommand | FreezeCommand | ListCaps | AskCommand | ShowAllowances | TokenRequest
_FOR_PEOPLE = Raise | Approve | ApplyPolicy | Correcting | CapCommand | AskCommand | FreezeCommand
BACKFILL = "backfill/"  # begins a past session's run. Its own name is left for the hook, in case it is resumed.
BACKFILLED = "backfilled"  # the outcome of such a run
Seq = Annotated[int, Meta(ge=0, lt=2**53)]
Hash = Annotated[str, Meta(pattern=r"\A([0-9a-f]{64})?\Z")]


class Observation(NamedTuple):
    """One look at a transcript. The ledger matches and prices the sessions' calls, and adds them to the reading."""

    reading: Reading
    sessions: list[Session]  # less the calls that the client's cursor has passed
    attach_as: str | None = None  # for a check: attach it under this name, unless it is attached
    may_be_a_copy: bool = False  # it is at the path of one that another machine may have attached


class Cursor(Struct):
    """The event as of which a client knows what is attached to a tree, and which calls the tree has."""

    seq: Seq = 0
    hash: Hash = ""
    has_stated: bool = False  # as in `CallIndex`. The client then sends all of a session that the gateway may fill.
    machine: str | None = None
    plans: list[PlanSource] = []


class Attachment(Struct, frozen=True):
    """What a client needs to read an attached transcript again."""

    host: str
    path: str
    machine: str | None
    user: str | None
    finished: bool


class Acknowledged(Struct):
    """The tree has the calls of one look, but for those to be sent `again`."""

    again: list[str]
    borrowed: list[str]  # another session pays for them
    is_settled: bool = False  # another look can show nothing until the files change


class Update(Struct):
    """Moves a cursor from `since`, which is 0 if the cursor was not of this tree's history."""

    since: int
    seq: int
    hash: str
    lineage: list[str]
    has_stated: bool
    plans: list[Followed]
    transcripts: list[Attachment]  # those that have been read since
    looks: list[Acknowledged]


T = TypeVar("T", Transcript, Attachment)


def is_here(known: Transcript | Attachment | Followed, host: str, machine: str | None) -> bool:
    """Either will do: a machine's name may change, and another home folder on it has another id."""
    return known.host == host or (machine is not None and known.machine == machine)


def attached_here(transcripts: Iterable[T], path: str, host: str, machine: str | None) -> T | None:
    return next((known for known in transcripts if known.path == path and is_here(known, host, machine)), None)


class Files(NamedTuple):
    """What the client read on its own machine. The ledger opens no path that a client names."""

    plan: PlanCounts | None = None
    policy: str | None = None
    transcripts: Sequence[Observation] = ()
    read_as_of: int = 0  # the latest seq that the client knew of before it read the transcripts
    can_read_again: bool = False
    error: str | None = None  # raised only if the command is no retry: by then its file may well be gone
    plans: Sequence[PlanCounts] = ()  # for a check: the plans that the tree follows on this machine
    cursor: Cursor | None = None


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

    def stamp(self, run: str, at: datetime, command: Asked, clock: datetime | None = None) -> Stamp:
        inside = self.inside_agent and isinstance(command, _FOR_PEOPLE)
        return Stamp(run, at, self.writer, clock, self.role, inside)


class Head(Struct):
    """The last event that a client saw of its run's tree. Once the ledger has judged it, it moves it to the new one."""

    seq: Seq = 0
    hash: Hash = ""


class Details(Struct, omit_defaults=True):
    """The ledger fills this in beside its answer, so that a door need ask nothing more."""

    wants_summary: bool = False
    summary: Summary | None = None  # as the command left the tree
    words: list[str] = []  # with the summary: a line for each of the command's events, unless it is a check
    update: Update | None = None  # for the request's cursor


class Request(NamedTuple):
    command: Command
    who: Caller
    files: Files = Files()
    head: Head | None = None
    if_needed: bool = False  # skip it if what it would do is done already
    details: Details | None = None


class Traces(Struct):
    """The ids of sessions and calls, and the keys of gaps: those that a backfill asks about, or that runs have."""

    sessions: set[str] = set()
    calls: set[str] = set()
    gaps: set[tuple[str, str]] = set()
    after: str = ""  # the trees up to this name have been searched. In an answer, it is empty once all have.


class Overtaken(RuntabError):
    """The client read its files by what is no longer so, and must read them again. Nothing was appended."""


class NotNeeded(RuntabError):
    """A command that was sent `if_needed` was not."""


class Backend(Protocol):
    """The ledger's side. It supplies the time, the settings and the prices."""

    @property
    def address(self) -> str:
        """For a child process to reach the same ledger."""

    @property
    def log(self) -> Log:
        """For replay, export and reports."""

    def submit(self, requests: Sequence[Request]) -> list[Receipt | RuntabError]:
        """The requests share one commit. Each is answered or refused by itself."""

    def ask(self, query: Query, who: Caller) -> View:
        """Anything but a run's command."""

    def summary(self, run: str, who: Caller, check: Check | None = None) -> Summary:
        """With a check, also how it would be answered by what is recorded now. Nothing is recorded."""

    def activity(self, run: str, who: Caller, since: int, runner: str) -> Activity:
        """What the run has recorded after that seq. `runner` is the one whose checks are wanted."""

    def latest(self, who: Caller) -> str | None:
        """The tree that started last, of those that the caller may see."""

    def traces(self, wanted: Traces, who: Caller) -> Traces:
        """Those that are in the next page of the trees that the caller may see."""

    def has_news(self, run: str, look: Observation, who: Caller) -> bool:
        """Whether recording that look would change the tree."""

    def load(self, bundle: BinaryIO, who: Caller) -> tuple[int, int]:
        """Import a bundle. Returns how many trees it has, and how many of its events were new."""

    def now(self) -> datetime: ...

    def close(self) -> None: ...
