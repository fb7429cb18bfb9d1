"""Claude Code in a terminal, as a person sees it."""

import json
import os
import time
from contextlib import contextmanager
from pathlib import Path

import pexpect
import pyte

from tests.support.commands import write

ROWS, COLUMNS = 150, 400
PATIENCE = 240  # seconds; only a failing test waits this long


class Keyboard:
    def __init__(self, process):
        self.process, self._screen = process, pyte.Screen(COLUMNS, ROWS)
        self._stream = pyte.ByteStream(self._screen)

    @property
    def screen(self):
        return " ".join(" ".join(self._screen.display).split())

    def until(self, condition):
        deadline = time.monotonic() + PATIENCE
        while not condition():
            assert time.monotonic() < deadline and self.process.isalive(), self.screen
            self._read(0.3)

    def sees(self, text):
        self.until(lambda: text in self.screen)

    def says(self, prompt):
        self.process.send(prompt)
        self.sees(prompt)  # Enter in the same breath would be taken for part of a paste
        self.process.send("\r")

    def presses(self, key, until):
        """A dialog ignores keys for its first moments."""

        def tried():
            if not until():
                self.process.send(key)
                self._read(2)
            return until()

        self.until(tried)

    def _read(self, seconds):
        end = time.monotonic() + seconds
        while (left := end - time.monotonic()) > 0:
            try:
                self._stream.feed(self.process.read_nonblocking(65536, left))
            except (pexpect.TIMEOUT, pexpect.EOF):
                return


@contextmanager
def claude_at_the_keyboard(env, *arguments):
    first_run_done = {
        "hasCompletedOnboarding": True,
        "customApiKeyResponses": {"approved": [env["ANTHROPIC_API_KEY"]]},
        "projects": {os.getcwd(): {"hasTrustDialogAccepted": True}},
    }
    write(Path(env["CLAUDE_CONFIG_DIR"], ".claude.json"), json.dumps(first_run_done))
    env = env | {"TERM": "xterm-256color", "CLAUDE_CODE_DISABLE_TERMINAL_TITLE": "1"}
    process = pexpect.spawn("claude", list(arguments), env=env, dimensions=(ROWS, COLUMNS))
    try:
        yield Keyboard(process)
    finally:
        process.close(force=True)
