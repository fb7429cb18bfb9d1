"""Whether a check slows down as its tree's history grows: in a long-lived process, and as a whole hook."""

import json
from collections.abc import Callable
from itertools import count
from pathlib import Path

from ledger.client.client import Client
from ledger.rules.budget import commands as c
from ledger.store.repository import Repository
from scripts.benchmarks.measure import Command, Row, Rows, at_most, interleaved
from tests.support.transcripts import answer, cost_state, grow


def many_calls() -> Rows:
    yield from _compare("100,000 calls", _Run("many", calls=100_000), "1,000", _Run("few", calls=1000))


def many_sessions() -> Rows:
    yield from _compare("1,000 finished sessions", _Run("old", finished=1000), "10", _Run("young", finished=10))


class _Run:
    """A run with one live session, which makes a call before each check."""

    def __init__(self, name: str, calls: int = 10, finished: int = 0) -> None:
        self._path, self._numbers = Path(name, "live.jsonl").absolute(), count()
        self._client = Client(f"{name}.db")
        self._client.execute(c.Start(run="r", cost=1_000_000, steps=1_000_000))
        for number in range(finished):
            path = self._path.with_name(f"{number}.jsonl")
            grow(*(self._call(path.stem) for _ in range(10)), cost_state(1) | {"sessionId": path.stem}, path=path)
            self._client.execute(c.Read(run="r", transcript=str(path), finished=True))
        grow(*(self._call() for _ in range(calls)), path=self._path)
        self._client.execute(c.Read(run="r", transcript=str(self._path)))
        event = {"hook_event_name": "PreToolUse", "session_id": "s", "transcript_path": str(self._path)}
        self._hook = Command("runtab", "hook", stdin=json.dumps(event), RUNTAB_STORE=f"{name}.db", RUNTAB_RUN="r")

    def check(self) -> None:
        self._after_a_call(lambda: self._client.execute(c.Check(run="r")))

    def hook(self) -> None:
        self._after_a_call(self._hook)
        if self._hook.output:
            raise SystemExit(f"the hook did not allow the call: {self._hook.output!r}")

    def require_every_call(self) -> None:
        if len(Repository(self._client.log).tree_of("r").calls.entries) != next(self._numbers):
            raise SystemExit("the checks did not record every call")

    def _after_a_call(self, work: Callable[[], object]) -> None:
        grow(self._call(), path=self._path)
        work()

    def _call(self, session: str = "s") -> dict[str, object]:
        return answer(f"msg_{next(self._numbers):024}", session_id=session, input_tokens=3, output_tokens=100)


def _compare(much: str, large: _Run, little: str, small: _Run) -> Rows:
    seconds = interleaved({much: large.check, little: small.check}, rounds=101)
    yield Row(
        f"a long-lived check with {much}", f"{seconds[much] * 1e3:.1f} ms; {seconds[little] * 1e3:.1f} ms with {little}"
    )
    interleaved({much: large.hook, little: small.hook}, rounds=4)  # while the resident process starts
    seconds = interleaved({much: large.hook, little: small.hook}, rounds=15)
    yield at_most(f"the hook with {much}", seconds[much] / seconds[little], 1.3, f"the same with {little}")
    large.require_every_call()
