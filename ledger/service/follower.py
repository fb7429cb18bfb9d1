"""The process that keeps a server's projection near the log. In a thread, that work would slow every check."""

import gc
import logging
import os
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from ledger.common.durations import back_off
from ledger.common.errors import RuntabError, StoreError
from ledger.store.log import StoredLog
from ledger.store.opening import open_database
from projections.projector import Projector
from projections.stamp import stamp

SLACK = 1000  # rows that are left for the next reader. A smaller ledger never needs the process.
POLL_SECONDS, LONGEST_PAUSE_SECONDS = 1, 60
NICENESS = 10  # any lower a priority, and a busy machine would never finish a build

logger = logging.getLogger("runtab.service")


class Follower:
    def __init__(self, log: StoredLog) -> None:
        self._log, self._stopping = log, threading.Event()
        self._process: subprocess.Popen[str] | None = None
        self.failure = ""  # why it last ended, until it starts again

    @contextmanager
    def running(self) -> Iterator[None]:
        stamp()  # of the code that is loaded, before an upgrade can replace the files
        (thread := threading.Thread(target=self._supervise, name="follower", daemon=True)).start()
        try:
            yield
        finally:
            self._stopping.set()
            if self._process:
                self._process.kill()
            thread.join(POLL_SECONDS)

    def _supervise(self) -> None:
        pause, pauses = 0.0, back_off(POLL_SECONDS, LONGEST_PAUSE_SECONDS)
        while not self._stopping.wait(pause):
            pause = POLL_SECONDS
            with suppress(RuntabError):  # requests meet it too, and report it
                if _is_behind(self._log):
                    self.failure = ""
                    self.failure, pause = self._run(), next(pauses)
                    if not self._stopping.is_set():
                        logger.error("reports are held up, and the next try is in %d s: %s", pause, self.failure)

    def _run(self) -> str:
        """Returns why it ended."""
        database, pipe = self._log.database, subprocess.PIPE
        argv = [sys.executable, "-P", "-m", __name__, str(stamp()), str(database.timeout)]
        env = os.environ | {"RUNTAB_STORE": database.address}  # an argument would show a password to `ps`
        try:
            with subprocess.Popen(argv, stdin=pipe, stdout=pipe, env=env, process_group=0, text=True) as process:
                self._process = process
                with suppress(OSError):
                    os.setpriority(os.PRIO_PROCESS, process.pid, os.nice(0) + NICENESS)
                assert process.stdout
                return process.stdout.read().strip() or f"its process ended with status {process.wait()}"
        except OSError as error:
            return f"its process cannot start: {error.strerror}"


def _is_behind(log: StoredLog) -> bool:
    return (last := log.last_position()) > SLACK and last - Projector(log).position() > SLACK


def _follow(log: StoredLog, servers_stamp: int) -> None:
    if stamp() != servers_stamp:
        raise StoreError("runtab has been upgraded since the service started; restart it")
    while True:
        if _is_behind(log):
            Projector(log).read(lambda db: None)
        time.sleep(POLL_SECONDS)


def _end_with_the_server() -> None:
    """Its end of the pipe closes however it ends. A batch that is cut short is rolled back."""
    os.read(0, 1)
    os._exit(0)


if __name__ == "__main__":
    gc.set_threshold(100_000)  # as in every command
    threading.Thread(target=_end_with_the_server, daemon=True).start()
    try:
        _follow(StoredLog(open_database(os.environ["RUNTAB_STORE"], float(sys.argv[2]))), int(sys.argv[1]))
    except (RuntabError, OSError) as error:
        print(error)
