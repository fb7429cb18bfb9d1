"""What `exec` needs to know about a command. Each agent that it recognises has a subclass."""

import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from ledger.agents.gateway import GatewayAccess, NoteFormat, Rollout
from ledger.common.errors import InvalidInput
from ledger.config.upstreams import Upstream
from ledger.rules.budget.quota import QuotaReadings
from ledger.transcripts.parser import Session
from ledger.views.activity import Activity

Spend = dict[str, Any]  # options of the `spend` command

_LONGEST_OUTPUT = 16 * 1024 * 1024
_WRAPPERS = ("timeout", "env", "nice", "ionice", "nohup", "time", "stdbuf", "caffeinate")  # same machine, same files


class AnswerPart(NamedTuple):
    """What one printed event says of the agent's answer. After an error, its text is empty."""

    text: str
    is_piece: bool = False  # of an answer that streams


class Credentials(NamedTuple):
    """What an agent has on this machine, with which it could pay for a call by itself."""

    is_signed_in: bool = False
    settings: Sequence[str] = ()  # the texts of files that may name a key


class AgentCommand:
    """As it stands, a command of which nothing is known. `named` are the user's `--transcript` files and folders."""

    program = ""
    prints = False  # its standard output tells what it cost
    can_ask = True  # someone is there to give an approval
    runs_hooks = False  # runtab's hook halts it between calls
    resumes = False  # once halted, it can go on in a new process; any other command is suspended instead
    cannot_wait: str | None = None  # an option with which it can be neither resumed nor suspended
    streams = True  # otherwise it prints one answer, which that of a resumed session replaces
    to_allow_more = ""  # an example of a command that may do more than edit files
    cap_option = ""  # with which it stops itself at the money that is left

    quota: QuotaReadings = ()  # the latest that it has shown

    api = ""  # the name of the one that it calls
    bypass_variables: tuple[str, ...] = ()  # each goes around the gateway, unless it is for a cloud that is served
    heeds_base_url = False  # the usual variables are enough to point it at the gateway
    note_format: NoteFormat | None = None  # for an agent that gets its notes from the gateway

    def __init__(self, argv: list[str], money_left: Decimal | None = None, named: Sequence[str] = ()) -> None:
        start = (self.place_in(argv) or 0) + 1
        self.argv, self.launcher, self.words = argv, argv[:start], argv[start:]
        self.environment = os.environ | dict(word.split("=", 1) for word in self.launcher if "=" in word)
        self._named = [Path(path).expanduser().absolute() for path in named]
        self._tail, self._line, self._unsent = bytearray(), bytearray(), bytearray()

    @classmethod
    def place_in(cls, argv: list[str]) -> int | None:
        """Where the agent's name is, if that is the program which this command runs."""
        names = [Path(word).name for word in (argv if Path(argv[0]).name in _WRAPPERS else argv[:1])]
        return names.index(cls.program) if cls.program in names else None

    @classmethod
    def prompted(cls, argv: list[str], prompt: str, *, edits: bool) -> list[str]:
        """The command that answers a prompt with nobody there. It gains no permission but, if asked, to edit files."""
        return [*argv, prompt]

    @staticmethod
    def reply_in(event: dict[str, Any]) -> AnswerPart | None:
        """Any agent may have printed the event, since a script may start any of them."""
        return None

    @staticmethod
    def credentials(environment: Mapping[str, str]) -> Credentials:
        return Credentials()

    @staticmethod
    def rollout(url: str, key_command: Sequence[str]) -> Rollout:
        """For `runtab connect`. `key_command` prints the person's key."""
        raise InvalidInput("runtab has no settings for this agent")

    def own_variables(self) -> dict[str, str]:
        """Those that its settings give it, over its environment."""
        return {}

    def connected_to(self) -> str | None:
        """The service whose gateway its settings lead to, with the person's key."""
        return None

    def api_in_use(self) -> str:
        """The one whose upstream the next three are about."""
        return self.api

    def check_upstream(self, upstream: Upstream) -> None:
        """Refuses settings with which its calls would go around the gateway, or to the wrong place."""

    def has_a_subscription(self) -> bool:
        """One that its provider serves at another address than its API."""
        return False

    def behind(self, gateway: GatewayAccess, upstream: Upstream) -> tuple[list[str], dict[str, str]]:
        """The command that calls the gateway, and the variables that it needs beyond the usual ones."""
        return self.argv, {}

    def follow_tasks(self, file: Path) -> str | None:
        """Turns on its own task list, to be kept in that file. Gives the reason if that cannot be done."""
        return f"{self.program} shows none"

    def show_quota(self) -> str | None:
        """Makes it show its subscription's quota, with no gateway. Gives the reason if that cannot be done."""
        return f"{self.program or 'the command'} does not show it; try --gateway"

    def look_for_quota(self) -> None:
        """In its files."""

    @property
    def wrapper_words(self) -> list[str]:
        """Those that a wrapper such as `env` may take for itself."""
        if self.program:
            return self.launcher
        return self.argv if Path(self.argv[0]).name in _WRAPPERS else []

    def take(self, event: dict[str, Any]) -> None:
        """Note one JSON object that it printed. A msgspec error passes the object over."""

    def transcripts(self) -> list[str]:
        """Those of its files that exist by now."""
        return []

    def unrecorded(self, done: Activity, sessions: list[Session]) -> Iterable[Spend]:
        """What its output shows beyond the gateway's calls and its transcripts' `sessions`. Asked once, at its end."""
        return ()

    @property
    def hit_the_cap(self) -> bool:
        """Whether it stopped itself at the money that was left."""
        return False

    def resumed(self, spent: Decimal, transcripts: Iterable[str]) -> list[str] | None:
        """The command that goes on with its session, given what the run spent and read while this one ran."""
        return None

    def relay(self, output: bytes) -> None:
        self.printed(output)
        self._unsent += output
        if self.streams or len(self._unsent) > _LONGEST_OUTPUT:
            self._send()

    def flush(self) -> None:
        with suppress(BrokenPipeError):
            self._send()

    def _send(self) -> None:
        while self._unsent:
            del self._unsent[: os.write(sys.stdout.fileno(), self._unsent)]

    def printed(self, output: bytes) -> None:
        self._tail += output
        del self._tail[:-_LONGEST_OUTPUT]
        *ends, rest = output.split(b"\n")
        for end in ends:
            self._decode(self._line + end)
            self._line.clear()
        self._line += rest
        del self._line[:-_LONGEST_OUTPUT]

    def ended(self) -> None:
        self._decode(self._line)
        if (start := (b"\n" + self._tail).rfind(b"\n{\n")) >= 0:  # one document, laid out over many lines
            self._decode(self._tail[start:])

    def _decode(self, text: bytearray) -> None:
        with suppress(msgspec.MsgspecError, ValueError, RecursionError):
            value = msgspec.json.decode(text)
            for event in value[-1:] if isinstance(value, list) else [value]:
                if isinstance(event, dict):
                    self.take(event)

    def _find(self, home: Path, folders: str, name: str) -> list[str]:
        """Files that match the pattern `name`: among those that the user named, or else in the usual `folders`."""
        found = [path for path in self._named if path.match(name) and path.is_file()]
        for folder in self._named:
            found += sorted(folder.rglob(name))
        return [str(path) for path in found or sorted(home.absolute().glob(f"{folders}/{name}"))]

    def _option(self, short: str, long: str) -> str | None:
        """The last value, in any of the forms `-m X`, `-mX`, `-m=X`, `--model X` and `--model=X`."""
        value = None
        for word, following in zip(self.words, [*self.words[1:], None], strict=False):
            if word == "--":
                break
            if word in (short, long):
                value = following
            elif word.startswith((short, f"{long}=")):
                value = word.removeprefix(long if word.startswith(long) else short).removeprefix("=")
        return value
