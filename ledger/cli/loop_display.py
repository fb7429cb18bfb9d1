"""What `loop` shows: a line for each step that has ended and, at a terminal, one for the step under way."""

import io
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr, suppress
from threading import Event, Lock, Thread
from typing import TextIO

from ledger.agents.answers import last_answer
from ledger.cli.common import warn
from ledger.cli.supervised import outcome_lines
from ledger.client.waiting import Notice
from ledger.common.text import bar, plain
from ledger.rules.policy.rules import FROZEN, QUOTA_REACHED
from ledger.runners.exec.job import Job
from ledger.runners.exec.supervise import Outcome
from ledger.views.answers import Decision

_LONGEST_STEP, _LINES_QUOTED, _LONGEST_LINE = 80, 6, 300
_CLEAR, _NO_WRAP, _WRAP = "\r\x1b[K", "\x1b[?7l", "\x1b[?7h"


class Display:
    def __init__(self, job: Job, notice: Notice) -> None:
        self._job, self._notice = job, notice
        self._step, self._since, self._standing = "", 0.0, ""

    def begin(self, step: str) -> None:
        step = plain(" ".join(step.split()))
        step = step if len(step) <= _LONGEST_STEP else f"{step[: _LONGEST_STEP - 1]}…"
        self._look()
        self._step, self._since = step, time.monotonic()
        if self._job.sink:
            self._job.sink(f"\n== {time.strftime('%F %T')} {step}\n".encode(errors="replace"))

    def notice(self, decision: Decision) -> None:
        self._notice(decision)
        self._look()

    def end(self, result: str, outcome: Outcome) -> None:
        step, self._step = self._step, ""
        is_good = result in ("done", "passed")
        if outcome.signalled or outcome.ran_out:
            how = "interrupted" if outcome.signalled else f"stopped by {_cause(outcome.stopped_by)}"
            is_good, result = False, how + (", after some progress" if is_good else "")
        elif not is_good:
            result += f", exit status {outcome.exit_status}" if outcome.exit_status else ""
        warn(f"{'✓' if is_good else '✗'} {step}: {result} ({self._elapsed()}, {self._job.summary().spent})")
        if not (is_good or outcome.signalled or outcome.ran_out):
            said = outcome.said if outcome.exit_status else last_answer(outcome.printed) or outcome.said
            warn(*(f"    {line[:_LONGEST_LINE]}" for line in said.strip().splitlines()[-_LINES_QUOTED:]))
        # The last lines say what stopped it, and how to go on.
        rest = outcome._replace(stopped_by=None, backstopped=False)
        warn(*outcome_lines(self._job, rest, "agent"))

    @contextmanager
    def live(self) -> Iterator[None]:
        if not sys.stderr.isatty() or os.environ.get("TERM") == "dumb":
            yield
            return
        terminal, over = _Terminal(sys.stderr), Event()

        def keep_drawing() -> None:
            while not over.wait(0.25):
                terminal.draw(lambda: self._step and f"{self._standing}  {self._elapsed()}  {self._step}")

        (drawer := Thread(target=keep_drawing, daemon=True)).start()
        try:
            with redirect_stderr(terminal):
                yield
        finally:
            over.set()
            drawer.join()
            terminal.write("")

    def _look(self) -> None:
        tree = self._job.summary()
        done, tasks = tree.tasks_done or (0, 0)
        self._standing = f"{done}/{tasks} tasks  {tree.spent}"
        if tree.cost_limit:
            self._standing = f"{bar(tree.at_least / tree.cost_limit, tree.cost_is_known)[0]}  {self._standing}"

    def _elapsed(self) -> str:
        minutes, seconds = divmod(int(time.monotonic() - self._since), 60)
        return f"{minutes}:{seconds:02}"


def _cause(refusal: Decision | None) -> str:
    rules = {hit.rule_id for hit in refusal.hits if hit.mode == "enforce"} if refusal is not None else ()
    return "a freeze" if FROZEN in rules else "the quota" if QUOTA_REACHED in rules else "the budget"


class _Terminal(io.TextIOBase):
    """Its last line is drawn again and again, and gives way to whatever is written."""

    def __init__(self, stream: TextIO) -> None:
        self._stream, self._lock, self._is_drawn = stream, Lock(), False

    def draw(self, line: Callable[[], str]) -> None:
        with self._lock:
            if text := line():
                self._send(f"{_CLEAR}{_NO_WRAP}{text}{_WRAP}")
                self._is_drawn = True

    def write(self, text: str) -> int:
        with self._lock:
            self._send(_CLEAR * self._is_drawn + text)
            self._is_drawn = False
        return len(text)

    def _send(self, text: str) -> None:
        with suppress(OSError):  # a terminal that has closed must not keep the cost from being recorded
            self._stream.write(text)
            self._stream.flush()
