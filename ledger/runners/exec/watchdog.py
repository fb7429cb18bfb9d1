"""A process that outlives a killed `exec`, to end its command and put the run in order.

It waits on a pipe that only `exec` holds open, so it wakes however `exec` dies. Until then it loads next to nothing.
"""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO, NamedTuple

from ledger.common.errors import RuntabError

LONGEST_WAIT = 2.0  # from SIGTERM to SIGKILL: nothing checks the budget meanwhile
WHY = "exec ended before it could record the cost"


class Cleanup(NamedTuple):
    run: str
    unit: str | None
    by: str | None
    lease: str | None
    pause: bool
    kill_after: float
    token: str | None  # the name of the command's


class Watchdog(NamedTuple):
    pipe: BinaryIO

    def announce_group(self) -> None:
        """For the command's own process to call."""
        self.pipe.write(b"%d " % os.getpgrp())

    def announce_hold(self, hold: str) -> None:
        with suppress(BrokenPipeError):  # with no watchdog, a forgotten hold expires
            self.pipe.write(f"{hold} ".encode())


@contextmanager
def watching(store: str, token: str, cleanup: Cleanup) -> Iterator[Watchdog]:
    """Cleans up unless the block ends well."""
    reader, writer = os.pipe()
    argv = [sys.executable, "-P", "-m", __name__, json.dumps(cleanup)]
    env = os.environ | {"RUNTAB_STORE": store, "RUNTAB_TOKEN": token}  # an argument would show a password to `ps`
    with (
        open(reader, "rb") as waits_on,
        # In a session of its own, it survives a kill of exec's whole process group.
        subprocess.Popen(argv, stdin=waits_on, stdout=subprocess.DEVNULL, env=env, start_new_session=True) as watchdog,
        open(writer, "wb", buffering=0) as pipe,
    ):
        yield Watchdog(pipe)
        watchdog.kill()


def main(cleanup: Cleanup) -> None:
    group, *holds = sys.stdin.read().split() or ["0"]
    ending = threading.Thread(target=_end, args=(int(group), cleanup.kill_after))
    ending.start()

    from ledger.client.client import Client
    from ledger.rules.budget.commands import Pause, Spend
    from ledger.runners.exec.credentials import AgentToken, end_token

    client = Client()
    with suppress(RuntabError):  # the holds then expire, which also makes the cost unknown
        unknown = Spend(run=cleanup.run, unit=cleanup.unit, by=cleanup.by, unknown_cost=True, why=WHY)
        if spends := [unknown.model_copy(update={"hold": hold}) for hold in (*holds, cleanup.lease) if hold]:
            client.submit(spends, if_needed=True)
    ending.join()  # a last check by the command would start the clock again
    end_token(client, AgentToken(cleanup.token))
    with suppress(RuntabError):
        if cleanup.pause:
            client.submit([Pause(run=cleanup.run, by=cleanup.by)], if_needed=True)
    client.close()


def _end(group: int, kill_after: float) -> None:
    if not group:  # the command never started
        return
    deadline = time.monotonic() + min(kill_after, LONGEST_WAIT)
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(group, signal.SIGTERM)
        while time.monotonic() < deadline:
            os.killpg(group, signal.SIGCONT)  # wakes a stopped command, and raises once the group is empty
            time.sleep(0.05)
        os.killpg(group, signal.SIGKILL)


if __name__ == "__main__":
    main(Cleanup(*json.loads(sys.argv[1])))
