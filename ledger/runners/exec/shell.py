"""Notice the death of the shell that waits for `exec`. A CI service may cancel a job by signalling only that."""

import os
import signal
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Event, Thread

_SHELLS = "sh", "ash", "bash", "dash", "ksh", "mksh", "zsh", "busybox"
_POLL_SECONDS = 0.2


@contextmanager
def ending_with_the_shell() -> Iterator[Event]:
    """If the shell dies, this process gets SIGTERM, and the event is then set."""
    parent, gone, done = os.getppid(), Event(), Event()

    def watch() -> None:
        while os.getppid() == parent:
            if done.wait(_POLL_SECONDS):
                return
        os.kill(os.getpid(), signal.SIGTERM)
        gone.set()

    if _waits_for_us(parent):
        Thread(target=watch, daemon=True).start()
    try:
        yield gone
    finally:
        done.set()


def _waits_for_us(parent: int) -> bool:
    """A script never ends by itself before its foreground command. Any other parent may mean to leave us running.

    `nohup` ignores SIGHUP, a script's `&` ignores SIGINT, and `setsid` and a terminal's shell make a new process group.
    """
    if signal.SIG_IGN in map(signal.getsignal, (signal.SIGHUP, signal.SIGINT)):
        return False
    with suppress(OSError):
        return os.getpgid(parent) == os.getpgrp() and _program_of(parent) in _SHELLS
    return False


def _program_of(pid: int) -> str:
    with suppress(FileNotFoundError):
        return Path(f"/proc/{pid}/exe").readlink().name
    said = subprocess.run(["ps", "-o", "comm=", "-p", str(pid)], capture_output=True, text=True, check=False)
    return Path(said.stdout.strip()).name
