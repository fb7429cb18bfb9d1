"""`runtab hook` as a thin client: it passes its event to the resident process, and prints the answer.

Whatever goes wrong here, `hook.main` does the work instead. An agent waits for every import in this module.
"""

import _socket  # `socket` would load `enum` and `selectors`
import marshal
import os
import sys
import time
from select import select

from ledger.runners.hook.resident import address
from ledger.system.variables import HOOK_SECONDS, seconds_in

LARGEST_EVENT = 64 * 1024 * 1024
PATIENCE = 0.25  # the resident's share of the deadline, which leaves the hook time to do the work itself


class Attempt:
    """What has become of one event so far."""

    def __init__(self) -> None:
        self.began = time.monotonic()
        self.input = b""
        self.key: str | None = None  # once it is sent, the resident may have counted the check under this key
        self.found_nobody = False


def try_resident() -> Attempt:
    """It ends the process if the resident answers."""
    attempt, seconds = Attempt(), seconds_in("RUNTAB_HOOK_SECONDS", HOOK_SECONDS)
    if seconds and os.environ.get("RUNTAB_RESIDENT", "").lower() not in ("0", "false", "no", "off"):
        try:
            answer = _ask(attempt, until=attempt.began + seconds * PATIENCE)
        except (OSError, ValueError):
            pass
        else:
            if answer != b"{}\n":
                sys.stdout.buffer.write(answer)
                sys.stdout.flush()
            os._exit(0)
    return attempt


def _ask(attempt: Attempt, until: float) -> bytes:
    while chunk := _read(0, until):
        attempt.input += chunk
        if len(attempt.input) > LARGEST_EVENT:
            raise ValueError
    umask = os.umask(0o077)
    os.umask(umask)
    connection = _socket.socket(_socket.AF_UNIX)
    try:
        connection.settimeout(until - time.monotonic())
        try:
            with address.InFolder():
                connection.connect(address.name())
        except (FileNotFoundError, ConnectionRefusedError):
            attempt.found_nobody = True
            raise
        attempt.key = f"hook-{os.urandom(10).hex()}"
        return _exchange(
            connection, marshal.dumps((attempt.input, attempt.key, os.getcwd(), dict(os.environb), umask)), until
        )
    finally:
        connection.close()  # which ends a worker that still has this call


def _exchange(connection: _socket.socket, request: bytes, until: float) -> bytes:
    said = b""
    try:
        connection.sendall(request)
        while not said.endswith(b"\n"):
            if not (chunk := _read(connection.fileno(), until)):
                raise ConnectionAbortedError
            said += chunk
    except TimeoutError:
        if not said:  # it takes no calls at all, so the next hook starts another
            with address.InFolder():
                os.unlink(address.name())
        raise
    return said.removeprefix(address.TAKEN)


def _read(file: int, until: float) -> bytes:
    if not select([file], [], [], max(until - time.monotonic(), 0))[0]:
        raise TimeoutError
    return os.read(file, 1 << 20)
