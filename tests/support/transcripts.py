"""Transcripts written for the tests, in Claude Code's layout."""

import json
from decimal import Decimal
from pathlib import Path

from tests.support.commands import runtab

HAIKU = "claude-haiku-4-5"  # a dollar for a million input tokens
WHEN = "2026-12-01T22:00:00.000Z"


def answer(call_id, *, dollars=0, model=HAIKU, at=WHEN, content=(), session_id="s", **usage):
    counts = {"input_tokens": round(dollars * 1_000_000), "output_tokens": 0, **usage}
    message = {"id": call_id, "model": model, "role": "assistant", "content": list(content), "usage": counts}
    return {"type": "assistant", "sessionId": session_id, "timestamp": at, "message": message}


def prompt(text="go"):
    return {"type": "user", "sessionId": "s", "timestamp": WHEN, "message": {"role": "user", "content": text}}


def tool_result(**result):
    return prompt([{"type": "tool_result", "tool_use_id": "t", "content": "done"}]) | {"toolUseResult": result}


def cost_state(total, *, guessed=False):
    return {"type": "cost-state", "sessionId": "s", "totalCostUSD": total, "hasUnknownModelCost": guessed}


def session(*lines, path="transcripts/s.jsonl", mode="w"):
    """Writes each line, as JSON unless it is text already."""
    path = Path(path).absolute()
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path, mode, encoding="utf-8") as file:
        file.writelines(f"{line if isinstance(line, str) else json.dumps(line)}\n" for line in lines)
    return path


def grow(*lines, path="transcripts/s.jsonl"):
    return session(*lines, path=path, mode="a")


def subagent(agent_id, *lines, folder=""):
    return session(*lines, path=Path("transcripts/s/subagents", folder, f"agent-{agent_id}.jsonl"))


def priced(*paths):
    """What `runtab cost` makes of them: the least that they cost, and each reason why it may be more."""
    got = runtab("cost --json", *paths).json
    assert got["cost"] == (None if got["unknown"] else got["at_least"])
    return Decimal(got["at_least"]), [gap["reason"] for gap in got["unknown"]]
