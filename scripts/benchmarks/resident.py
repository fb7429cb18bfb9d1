"""A whole hook process, with the resident process and without it."""

import json
import shutil
from collections.abc import Callable
from itertools import count
from pathlib import Path

from scripts.benchmarks.measure import Command, Row, Rows, at_most, interleaved
from tests.support.transcripts import answer, grow


def whole_hook() -> Rows:
    state = Path("resident-state").absolute()
    contenders = {
        "python": Command("python", "-c", "pass"),
        "thin": _tool_call("thin", RUNTAB_RESIDENT="1", XDG_STATE_HOME=str(state)),
        "alone": _tool_call("alone", RUNTAB_RESIDENT="0"),
    }
    try:
        interleaved(contenders, rounds=2)  # starts the resident process
        seconds = interleaved(contenders, rounds=21)
    finally:
        shutil.rmtree(state)  # which ends it
    yield Row("a whole hook process", f"{seconds['thin'] * 1e3:.0f} ms")
    yield at_most("a whole hook process", seconds["thin"] / seconds["python"], 4, "python -c pass")
    yield Row("the same with no resident process", f"{seconds['alone'] / seconds['python']:.2f}× python -c pass")


def _tool_call(name: str, **env: str) -> Callable[[], None]:
    """Each call adds a model call to the transcript, and runs the hook."""
    path, numbers = Path(name, "session.jsonl").absolute(), count()
    event = {"hook_event_name": "PreToolUse", "session_id": name, "transcript_path": str(path), "tool_name": "Bash"}
    process = Command("runtab", "hook", stdin=json.dumps(event), RUNTAB_STORE=f"{name}.db", **env)

    def step() -> None:
        grow(answer(f"msg_{next(numbers):024}", dollars=0.01), path=path)
        process()
        if process.output:
            raise SystemExit(f"the hook did not allow the call: {process.output!r}")

    return step
