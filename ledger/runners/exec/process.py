"""A command in a process group of its own, with signals and the terminal passed through."""

import os
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import IO, Self

_PASSED_ON = signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2
_POLL_SECONDS = 0.02


class Process:
    """`listen`, if given, gets all that the command writes to standard output, and `listen_to_errors` the rest.

    `announce` runs in the new process before the command does, so there is no moment at which nobody knows of it.
    A `detached` command has no terminal, so Ctrl-C comes to us first.
    """

    def __init__(
        self,
        argv: list[str],
        env: Mapping[str, str],
        listen: Callable[[bytes], None] | None,
        announce: Callable[[], object],
        listen_to_errors: Callable[[bytes], None] | None = None,
        stdin: int | None = None,
        detached: bool = False,
    ) -> None:
        output, errors = (subprocess.PIPE if each else None for each in (listen, listen_to_errors))
        # The command may signal us as soon as it starts.
        nohup, self._early = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN, list[int]()
        numbers = [number for number in _PASSED_ON if not (nohup and number == signal.SIGHUP)]
        self._handlers = {n: signal.signal(n, lambda number, _: self._early.append(number)) for n in numbers}
        try:
            self._child = subprocess.Popen(
                argv,
                env=env,
                stdin=stdin,
                stdout=output,
                stderr=errors,
                process_group=None if detached else 0,
                start_new_session=detached,
                preexec_fn=announce,
            )
        except BaseException:
            self._restore_handlers()
            raise
        self._detached, self._is_suspended = detached, False
        self._status: int | None = None
        self.signalled = 0  # the first signal that was passed on, of those that end a program
        pipes = (self._child.stdout, listen), (self._child.stderr, listen_to_errors)
        self._copiers = [threading.Thread(target=_copy, args=pipe, daemon=True) for pipe in pipes]

    def __enter__(self) -> Self:
        for number in self._handlers:
            signal.signal(number, self._pass_on)
        for early in self._early:
            self._pass_on(early, None)
        self._handlers[signal.SIGTTOU] = signal.signal(signal.SIGTTOU, signal.SIG_IGN)  # to take the terminal back
        if self._detached:
            self._handlers[signal.SIGTSTP] = signal.signal(signal.SIGTSTP, self._stop_with_it)
        for copier in self._copiers:
            copier.start()
        self._give_terminal()
        return self

    def __exit__(self, *_: object) -> None:
        deadline = time.monotonic() + 5  # something that the command left running may keep a pipe open
        for copier in self._copiers:
            copier.join(max(0, deadline - time.monotonic()))
        _hand_terminal(self._child.pid, os.getpgrp())
        self._restore_handlers()

    def _restore_handlers(self) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)

    def wait(self, seconds: float, or_until: Callable[[], object] = lambda: False) -> int | None:
        """The exit status as a shell gives it, or `None` if the command is still running."""
        deadline = time.monotonic() + seconds
        while self._status is None:
            pid, status = os.waitpid(self._child.pid, os.WNOHANG | os.WUNTRACED)
            if pid and not os.WIFSTOPPED(status):
                code = self._child.returncode = os.waitstatus_to_exitcode(status)
                self._status = 128 - code if code < 0 else code
            elif pid and os.WSTOPSIG(status) == signal.SIGTSTP and _hand_terminal(self._child.pid, os.getpgrp()):
                os.killpg(0, signal.SIGTSTP)  # Ctrl-Z: stop with the command, so that the shell sees a stopped job
                self._give_terminal()
            elif time.monotonic() >= deadline or or_until():
                break
            else:
                time.sleep(_POLL_SECONDS)
        return self._status

    def end(self, kill_after: float) -> None:
        """End the whole group, politely first."""
        self._signal(signal.SIGTERM)
        self._signal(signal.SIGCONT)
        deadline = time.monotonic() + kill_after
        while (self.wait(0) is None or self._signal(0)) and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
        self._signal(signal.SIGKILL)
        self.wait(kill_after)

    def suspend(self) -> None:
        self._is_suspended = True
        self._signal(signal.SIGSTOP)
        _hand_terminal(self._child.pid, os.getpgrp())  # a stopped command would not hear Ctrl-C

    def resume(self) -> None:
        self._is_suspended = False
        self._give_terminal()
        self._signal(signal.SIGCONT)

    def _pass_on(self, number: int, _: object) -> None:
        if number not in (signal.SIGUSR1, signal.SIGUSR2):
            self.signalled = self.signalled or number
        self._signal(number)

    def _stop_with_it(self, *_: object) -> None:
        """Ctrl-Z must not leave the command at work with nobody checking."""
        self._signal(signal.SIGSTOP)
        os.kill(os.getpid(), signal.SIGSTOP)
        if not self._is_suspended:
            self._signal(signal.SIGCONT)

    def _give_terminal(self) -> None:
        if not self._detached and _hand_terminal(os.getpgrp(), self._child.pid):
            self._signal(signal.SIGCONT)  # it stops if it reads the terminal before it has been given it

    def _signal(self, number: int) -> bool:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._child.pid, number)
            return True
        return False


def _hand_terminal(holder: int, taker: int) -> bool:
    for stream in (0, 1, 2):
        with suppress(OSError):
            if os.tcgetpgrp(stream) == holder:
                os.tcsetpgrp(stream, taker)
                return True
    return False


def _copy(output: IO[bytes] | None, listen: Callable[[bytes], None] | None) -> None:
    if output and listen:
        with output, suppress(OSError):  # if our reader has gone, closing the pipe tells the command so
            while chunk := os.read(output.fileno(), 1024 * 1024):
                listen(chunk)
