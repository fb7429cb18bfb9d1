"""What reading transcripts costs."""

import json
import os
import shutil
from collections.abc import Callable
from itertools import count
from pathlib import Path

from ledger import Ledger
from scripts.benchmarks.measure import Command, Row, Rows, at_most, interleaved
from tests.support.needs import SHARED
from tests.support.transcripts import answer, grow, prompt

BYTES_A_CALL = 15_000


def cost() -> Rows:
    maker = SHARED / "transcripts/make_tree.py"
    if not maker.exists():
        yield Row("cost", "skipped: needs ../shared/transcripts")
        return
    (make := Command("python", maker, "tree"))()
    ours = Command("runtab", "cost", "tree", "--json", XDG_CACHE_HOME=os.path.abspath("cache"))
    theirs = Command("ccusage", "claude", "daily", "--offline", "--json", CLAUDE_CONFIG_DIR=os.path.abspath("tree"))

    def cold() -> None:
        shutil.rmtree("cache", ignore_errors=True)
        ours()

    ours.with_memory()
    seconds = interleaved({"cold": cold, "warm": ours, "ccusage": theirs}, rounds=9)
    made, found = json.loads(make.output), json.loads(ours.output)
    if not found["known"] or sum(model["calls"] for model in found["models"].values()) != made["calls"]:
        raise SystemExit("runtab cost did not find every call")
    yield Row("ccusage on 200 MB", f"{seconds['ccusage']:.2f} s")
    yield at_most("cost on 200 MB, nothing cached", seconds["cold"] / seconds["ccusage"], 1, "ccusage")
    yield ours.memory_row("cost")
    yield at_most("cost with nothing changed", seconds["warm"] / seconds["ccusage"], 0.35, "ccusage")


def hook() -> Rows:
    contenders = {"python": Command("python", "-c", "pass"), "1 MB": _session("small", 1), "50 MB": _session("big", 50)}
    seconds = interleaved(contenders, rounds=41)
    yield Row("a whole hook process on 50 MB", f"{seconds['50 MB'] * 1e3:.0f} ms")
    yield at_most("the hook on 50 MB", seconds["50 MB"] / seconds["python"], 15, "python -c pass")
    yield at_most("the hook on 50 MB", seconds["50 MB"] / seconds["1 MB"], 1.2, "the same on 1 MB")


def _session(name: str, megabytes: int) -> Callable[[], None]:
    """Each call grows the session by one call, and runs the hook."""
    path, numbers = Path(name, "session.jsonl").absolute(), count()
    event = {"hook_event_name": "PreToolUse", "session_id": name, "transcript_path": str(path), "tool_name": "Bash"}
    process = Command("runtab", "hook", stdin=json.dumps(event), RUNTAB_STORE=f"{name}.db", RUNTAB_RUN="r")

    def step(calls: int = 1) -> None:
        for number in (next(numbers) for _ in range(calls)):
            usage = {"input_tokens": 3, "output_tokens": 100 + number % 900, "cache_read_input_tokens": 50_000 + number}
            grow(answer(f"msg_{number:024}", model="claude-opus-5-6", **usage), prompt("x" * BYTES_A_CALL), path=path)
        process()
        if process.output:
            raise SystemExit(f"the hook did not allow the call: {process.output!r}")

    Ledger(f"{name}.db").start("r", cost=1_000_000)
    step(megabytes * 1_000_000 // BYTES_A_CALL)
    return step
