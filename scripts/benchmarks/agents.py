"""A simulated agent. It sends the service what a resident hook sends for each tool call, in the same order."""

from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

from scripts.benchmarks.load import HOST, Connection, connected

MODEL, TOKENS = "claude-haiku-4-5", [1000, 200, 30_000, 0, 0, 0]  # input, output and cache reads
CALL_COST = Decimal("0.005")  # at $1, $5 and $0.10 a million
CHECK = {"runner": "claude-code", "underway": True, "estimate_unknown": True}


class Agent:
    def __init__(self, run: str, ports: list[int]) -> None:
        self.run, self.calls, self._ports = run, 0, ports
        self._path, self._token = f"/home/agent/.claude/projects/-work/{run}.jsonl", ""
        self._cursor: dict[str, object] = {"seq": 0}

    async def start(self, runner: Connection) -> None:
        await runner.submit("start", run=self.run, cost=100, steps=100_000, minutes=10_000)
        self._token = (await runner.ask("token_create", name=self.run, role="agent", run=self.run))["token"]
        self._move_cursor(await runner.submit("read", self._files({}), run=self.run, transcript=self._path))

    async def tool_call(self) -> None:
        """`PreToolUse`, which finds a new model call in the transcript, and then `PostToolBatch`."""
        self.calls += 1
        call = {f"msg_{self.run}_{self.calls}": [MODEL, datetime.now(UTC).isoformat(), TOKENS]}
        await self._hook(call, tool="Bash", count="step")
        await self._hook({})

    async def _hook(self, calls: dict[str, list[object]], **options: str) -> None:
        """Each hook has a connection of its own, and the servers take turns, as behind a load balancer."""
        self._ports = self._ports[1:] + self._ports[:1]
        async with connected(self._ports[0], self._token) as server:
            decision = await server.submit("check", self._files(calls), run=self.run, **CHECK, **options)
            self._move_cursor(decision)
            if decision["decision"] != "ALLOW":
                raise RuntimeError(f"{self.run} was stopped: {decision['message']}")

    def _move_cursor(self, answer: Any) -> None:
        self._cursor = {name: answer["update"][name] for name in ("seq", "hash")}

    def _files(self, calls: dict[str, list[object]]) -> list[object]:
        reading = {"host": HOST, "path": self._path, "user": "agent"}
        session = [self.run, calls, None, [], "claude-code", None, self._path, self.run]
        return [None, None, [[reading, [session]]], self._cursor["seq"], True, None, [], self._cursor]
