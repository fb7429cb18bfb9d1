"""Where a command's output goes, and the end of it, for a job that wants that."""

import sys
from collections.abc import Callable

from ledger.agents.command import AgentCommand
from ledger.runners.exec.job import Job

Listener = Callable[[bytes], None] | None
_LONGEST_PRINTED, _LONGEST_SAID = 16 * 1024 * 1024, 8 * 1024


class Output:
    def __init__(self, job: Job, agent: AgentCommand, after_output: Callable[[], None]) -> None:
        self._job, self._agent, self._after_output = job, agent, after_output
        self._printed, self._said = bytearray(), bytearray()

    def listeners(self) -> tuple[Listener, Listener]:
        """For its standard output and error. A stream that has none stays ours, and so may be a terminal."""
        if self._job.sink or self._job.overheard:
            return self._on_output, self._on_error
        return self._relay if self._agent.prints else None, None

    @property
    def printed(self) -> str:
        return self._printed.decode(errors="replace")

    @property
    def said(self) -> str:
        return self._said.decode(errors="replace")

    def _relay(self, chunk: bytes) -> None:
        self._agent.relay(chunk)
        self._after_output()

    def _on_output(self, chunk: bytes) -> None:
        _keep(self._printed, chunk, _LONGEST_PRINTED)
        _keep(self._said, chunk, _LONGEST_SAID)
        if self._job.sink:
            self._agent.printed(chunk)
            self._job.sink(chunk)
            self._after_output()
        else:
            self._relay(chunk)

    def _on_error(self, chunk: bytes) -> None:
        _keep(self._said, chunk, _LONGEST_SAID)
        if self._job.sink:
            self._job.sink(chunk)
        else:
            sys.stderr.buffer.write(chunk)
            sys.stderr.buffer.flush()


def _keep(end: bytearray, chunk: bytes, most: int) -> None:
    end += chunk
    del end[:-most]
