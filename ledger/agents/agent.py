"""All that runtab knows of one coding agent. Its package has one such record, which `registry.py` lists."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from ledger.agents.command import AgentCommand
    from ledger.rules.budget.quota import QuotaReadings
    from ledger.transcripts.parser import Session
    from ledger.transcripts.reader import Format


class GatewayMatching(NamedTuple):
    """How the calls in its transcripts are found among those that the gateway has settled."""

    by_counts: bool = False  # it does not log the provider's ids
    logs_searches_early: bool = False  # while their answer still streams
    # What the gateway may have been told that a session is called.
    session_names: Callable[["Session"], set[str | None]] = lambda session: {session.id, session.own_id}


class Agent(NamedTuple):
    """Every process loads the records, so `format` and `command` import what they return."""

    name: str  # in `Session.agent`, and so in reports and labels
    title: str
    home_variable: str
    folders: Callable[[], list[Path]]  # where it keeps its transcripts, whether or not they exist
    format: Callable[[], "Format"]
    command: Callable[[], type["AgentCommand"]]
    is_parent: Callable[[Mapping[str, str]], bool]  # whether it started the process that has this environment
    transcripts_within: str = ""  # a pattern for the parts of `folders` that hold transcripts, if not all do
    other_transcripts: tuple[str, ...] = ()  # patterns for the names of those that do not end in `.jsonl`
    not_transcripts: tuple[str, ...] = ()  # the names of its other `.jsonl` files
    largest_prompt: int | None = None  # tokens; it bounds the cost of a request that has no logged answer
    matching: GatewayMatching = GatewayMatching()
    quota_in_status_line: Callable[[object], "QuotaReadings"] = lambda given: ()  # from the JSON that one is given


def home_in(environment: Mapping[str, str]) -> Path:
    return Path(environment.get("HOME") or Path.home())


def folders_named_by(variable: str) -> list[Path]:
    """Several folders may be named with commas between them, as for ccusage."""
    value = os.environ.get(variable, "")
    names = [value] if os.path.isdir(value) else value.split(",")
    return [Path(os.path.expanduser(name.strip())) for name in names if name.strip()]
