"""The demo's stand-in for an agent: adds made-up calls to a transcript in Claude Code's layout.

usage: demo_agent.py CALLS [SUBAGENT]
"""

import json
import random
import sys
from datetime import UTC, datetime
from pathlib import Path
from uuid import uuid4


def append(path: Path, line: dict[str, object]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        print(json.dumps({"sessionId": "session", "timestamp": f"{datetime.now(UTC):%FT%TZ}", **line}), file=file)


def call(path: Path, model: str, chance: random.Random) -> None:
    usage = {
        "input_tokens": chance.randrange(5, 50),
        "output_tokens": chance.randrange(400, 2400),
        "cache_read_input_tokens": chance.randrange(60_000, 160_000),
        "cache_creation_input_tokens": chance.randrange(1000, 6000),
    }
    append(path, {"type": "assistant", "message": {"id": f"msg_{uuid4().hex}", "model": model, "usage": usage}})


calls, *subagents = sys.argv[1:]
session, chance = Path("transcripts/session.jsonl"), random.Random(" ".join(sys.argv[1:]))
for _ in range(int(calls)):
    call(session, "claude-opus-5-6", chance)
for name in subagents:
    for _ in range(int(calls)):
        call(Path(f"transcripts/session/subagents/agent-{name}.jsonl"), "claude-haiku-4-5", chance)
    append(session, {"type": "user", "toolUseResult": {"agentId": name, "status": "completed"}})
