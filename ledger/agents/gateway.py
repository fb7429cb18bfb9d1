"""What the agents' commands share in being put behind the gateway of `exec`."""

import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from ledger.common.errors import InvalidInput
from ledger.system.environment import is_on
from ledger.system.files import read_text

LOOPBACK = "127.0.0.1"
NO_PROXY = "no_proxy", "NO_PROXY"  # clients differ in which they read first
LARGEST_SETTINGS = 4 * 1024 * 1024


class GatewayAccess(NamedTuple):
    """Nothing secret goes in an argument, which `ps` shows."""

    origin: str
    variables: dict[str, str]  # the usual base URLs, which have the secret in them, and stand-ins for the keys
    secret_variable: str  # which of them is the secret alone
    secret_header: str
    folder: Path  # private, and there for as long as the gateway is


class Rollout(NamedTuple):
    """The settings that point an agent at the service's gateway for good."""

    where: str
    text: str


class NoteFormat(NamedTuple):
    """How the gateway adds a note to an agent's requests, and tells its subagents apart."""

    path: re.Pattern[str]
    conversation: str  # the field that lists the turns
    turn: Callable[[str], object]
    thread_header: str = ""
    instructions: str = ""  # the field, for an agent that names no thread


def without_proxy(variables: Mapping[str, object]) -> dict[str, str]:
    """Keeps a proxy from getting the prompts and the secret. Always set, as a command may load a proxy later."""
    entries = [entry for name in NO_PROXY for entry in str(variables.get(name) or "").replace(",", " ").split()]
    return dict.fromkeys(NO_PROXY, "*" if set(entries) == {"*"} else ",".join(dict.fromkeys([*entries, LOOPBACK])))


def require_unset(names: Iterable[str], variables: Mapping[str, object], where: str) -> None:
    for name in names:
        if is_on(variables.get(name)):
            raise bypass(f"{name} is set in {where}")


def bypass(cause: str) -> InvalidInput:
    return InvalidInput(f"{cause}, so the calls would go around the gateway; change that, or leave out --gateway")


def unknown_upstream(cause: str, variable: str) -> InvalidInput:
    return InvalidInput(f"{cause}; set {variable} for `runtab exec`, so that the gateway sends the calls there")


def settings_text(path: Path) -> str:
    return read_text(path, LARGEST_SETTINGS) if path.is_file() else ""
