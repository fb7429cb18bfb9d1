"""A worker of the resident process. It answers one hook at a time, in that hook's folder and environment.

It reports no failure. It only hangs up, and the hook then does the work itself, and refuses if it fails too.
"""

import json
import marshal
import os
import select
import signal
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from pathlib import Path

from ledger.agents.claude.hook_protocol import ASSUMED, Answer, HookEvent
from ledger.client.client import Client
from ledger.common.errors import RuntabError
from ledger.common.recent import Recent
from ledger.runners.hook import main as hook
from ledger.runners.hook import session
from ledger.runners.hook.resident.address import TAKEN
from ledger.runners.hook.resident.start import is_wanted
from ledger.store.log import RUN
from ledger.system.cache import code_stamp
from ledger.system.environment import project_folder
from ledger.system.login import kept_login

MOST_CLIENTS = 8
_USUAL_MODULES = "store.sqlite", "metering.scan", "metering.settled", "metering.unrecorded", "pricing.prices"

_clients: Recent[object, Client] = Recent(MOST_CLIENTS)  # each keeps its trees


def load() -> None:
    """Once, before the fork, what a call would otherwise load in each worker."""
    code_stamp()
    for module in _USUAL_MODULES:
        import_module(f"ledger.{module}")


def work(channel: socket.socket, is_current: Callable[[], bool]) -> None:
    while files := socket.recv_fds(channel, 1, 1)[1]:
        with socket.socket(fileno=files[0]) as connection:
            answer = _take(connection, is_current)
            signal.alarm(0)
            os.chdir("/")
            channel.send(b".")  # first, or the hook's exit would look as if it had given up
            if answer is not None:
                with suppress(OSError):
                    connection.sendall(json.dumps(answer).encode() + b"\n")


def _take(connection: socket.socket, is_current: Callable[[], bool]) -> Answer | None:
    with connection.makefile("rb") as request:
        text, key, folder, environment, umask = marshal.load(request)
    connection.sendall(TAKEN)
    has_hung_up = select.select([connection], [], [], 0)[0]
    if has_hung_up or not is_current():
        return None
    _become(folder, environment, umask)
    seconds, event = hook.deadline(), ASSUMED | json.loads(text)
    signal.alarm(int(seconds) + 1)  # ends a stuck worker even if the resident is gone
    if not hook.enter(HookEvent(event)):
        return {}
    if not is_wanted():
        return None
    return session.handle(event, None, seconds, key=key, client_for=lambda run: _client(run, seconds))


def _become(folder: str, environment: dict[bytes, bytes], umask: int) -> None:
    if os.environb != environment:
        os.environb.clear()
        os.environb.update(environment)
        time.tzset()
    os.umask(umask)
    os.chdir(folder)


def _client(run: str, seconds: float) -> Client:
    """A kept client has no store open between calls, so the ledger can be copied or restored as at any other time."""
    key = Path.cwd(), project_folder(Path.cwd()), frozenset(os.environb.items()), kept_login()
    client = _clients.pop(key, None)
    if client and not _still_has(client, run):
        client.close()
        client = None
    _clients[key] = client or session.new_client(None, seconds)
    return _clients[key]


def _still_has(client: Client, run: str) -> bool:
    """A client takes a run that it has seen to exist, which would hide the loss of the ledger."""
    try:
        return client.is_remote or bool(client.log.claim(RUN + run))  # the service's tokens are lost with it
    except RuntabError:
        return False
