"""What reading transcripts costs."""

import json
import os
import shutil
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal
from itertools import count
from pathlib import Path

from ledger import Ledger
from scripts.benchmarks.measure import Command, Row, Rows, at_most, interleaved
from tests.support.needs import SHARED
from tests.support.transcripts import answer, grow, prompt

BYTES_A_CALL = 15_000
CCUSAGE_TOKENS = {
    "input": "inputTokens",
    "output": "outputTokens",
    "cache_read": "cacheReadTokens",
    "cache_write": "cacheCreationTokens",
}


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

    megabytes = _memory_with_workers("runtab", "cost", "tree", "--json", XDG_CACHE_HOME=os.path.abspath("cache"))
    seconds = interleaved({"cold": cold, "warm": ours, "ccusage": theirs}, rounds=9)
    cpu = interleaved({"cold": cold, "ccusage": theirs}, rounds=3, clock=lambda: sum(os.times()[2:4]))
    made, found = json.loads(make.output), json.loads(ours.output)
    if not found["known"] or sum(model["calls"] for model in found["models"].values()) != made["calls"]:
        raise SystemExit("runtab cost did not find every call")
    yield Row("ccusage on 200 MB", f"{seconds['ccusage']:.2f} s")
    yield at_most("cost on 200 MB, nothing cached", seconds["cold"] / seconds["ccusage"], 1.5, "ccusage")
    yield Row("the same, in CPU time", f"{cpu['cold'] / cpu['ccusage']:.2f}× ccusage")
    yield Row("cost: memory, with its workers", f"{megabytes:.0f} MB", "< 150 MB", megabytes < 150)
    yield at_most("cost with nothing changed", seconds["warm"] / seconds["ccusage"], 0.35, "ccusage")
    yield from beside_ccusage("tree")


def _memory_with_workers(*argv: str, **env: str) -> float:
    """The most megabytes that a process and its children have at once, counting a shared page once. Needs Linux."""
    most = 0
    with subprocess.Popen(argv, env=os.environ | env, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(OSError, IndexError):  # one of them has just ended
                children = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
                maps = [Path(f"/proc/{pid}/smaps_rollup").read_text() for pid in (process.pid, *children)]
                most = max(most, sum(int(text.partition("\nPss:")[2].split()[0]) for text in maps))
            time.sleep(0.01)
    if process.returncode or not most:
        raise SystemExit(f"could not measure the memory of {argv[0]}")
    return most * 1024 / 1e6


def beside_ccusage(tree: str) -> Rows:
    """A subagent's last output count may be only in its parent's file, which ccusage ignores. Changes the tree."""
    same, days, more = _compare_days(tree)
    yield Row("days with ccusage's cost and tokens", f"{same} of {days}; runtab finds {more:.2%} more")
    _copy_final_counts(Path(tree))
    same, days, _ = _compare_days(tree)
    yield Row("the same, with final counts copied to the subagents", f"{same} of {days}", "all", 0 < same == days)


def _compare_days(tree: str) -> tuple[int, int, Decimal]:
    folders = {"CLAUDE_CONFIG_DIR": os.path.abspath(tree), "XDG_CACHE_HOME": os.path.abspath("cache")}
    (ours := Command("runtab", "cost", tree, "--by", "day", "--timezone", "UTC", "--json", **folders))()
    (theirs := Command("ccusage", "claude", "daily", "--offline", "--timezone", "UTC", "--json", **folders))()
    answer, daily = json.loads(ours.output), json.loads(theirs.output, parse_float=Decimal)["daily"]
    found, expected = {row["day"]: row for row in answer["rows"]}, {row["date"]: row for row in daily}
    same = sum(
        found[day]["known"]
        and abs(Decimal(found[day]["cost"]) - expected[day]["totalCost"]) < Decimal("1e-6")  # ccusage adds floats
        and all(found[day][kind] == expected[day][name] for kind, name in CCUSAGE_TOKENS.items())
        for day in found.keys() & expected.keys()
    )
    return same, len(found | expected), Decimal(answer["at_least"]) / sum(row["totalCost"] for row in daily) - 1


def _copy_final_counts(tree: Path) -> None:
    for parent in tree.rglob("*.jsonl"):
        lines = parent.read_bytes().splitlines()
        for result in (json.loads(line).get("toolUseResult") for line in lines if b'"totalTokens"' in line):
            if isinstance(result, dict) and "usage" in result:
                for child in parent.parent.rglob(f"agent-{result['agentId']}.jsonl"):
                    entries = [json.loads(line) for line in child.read_bytes().splitlines()]
                    last = next(entry for entry in reversed(entries) if entry["type"] == "assistant")
                    last["message"]["usage"]["output_tokens"] = result["usage"]["output_tokens"]
                    child.write_text("".join(json.dumps(entry, separators=(",", ":")) + "\n" for entry in entries))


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
