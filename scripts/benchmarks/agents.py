"""A simulated agent. It sends the service what a resident hook sends for each tool call, in the same order."""

from datetime import UTC, datetime
from decimal import Decimal
from time import monotonic
from typing import Any

from ledger.client.connection import IDLE_SECONDS
from scripts.benchmarks.load import HOST, Connection, connect

MODEL, TOKENS = "claude-haiku-4-5", [1000, 200, 30_000, 0, 0, 0]  # input, output and cache reads
CALL_COST = Decimal("0.005")  # at $1, $5 and $0.10 a million
CHECK = {"runner": "claude-code", "underway": True, "estimate_unknown": True}


class Agent:
    def __init__(self, run: str, port: int) -> None:
        self.run, self.calls, self._port = run, 0, port
        self._server: Connection | None = None
        self._used_at = 0.0
        self._path, self._token = f"/home/agent/.claude/projects/-work/{run}.jsonl", ""
        self._cursor: dict[str, object] = {"seq": 0}

    async def get_token(self, runner: Connection) -> None:
        self._token = (await runner.ask("token_create", name=self.run, role="agent", run=self.run))["token"]

    async def attach(self) -> None:
        await self._submit("read", {}, transcript=self._path)

    async def tool_call(self) -> None:
        """`PreToolUse`, which finds a new model call in the transcript, and then `PostToolBatch`."""
        self.calls += 1
        call = {f"msg_{self.run}_{self.calls}": [MODEL, datetime.now(UTC).isoformat(), TOKENS]}
        await self._hook(call, tool="Bash", count="step")
        await self._hook({}, listener=self.run)

    def hang_up(self) -> None:
        if self._server:
            self._server.close()

    async def _hook(self, calls: dict[str, list[object]], **options: str) -> None:
        decision = await self._submit("check", calls, **CHECK, **options)
        if decision["decision"] != "ALLOW":
            raise RuntimeError(f"{self.run} was stopped: {decision['message']}")

    async def _submit(self, op: str, calls: dict[str, list[object]], **options: object) -> Any:
        """On the connection that the resident process keeps."""
        if not self._server or monotonic() - self._used_at > IDLE_SECONDS:
            self.hang_up()
            self._server = await connect(self._port, self._token)
        self._used_at = monotonic()
        answer = await self._server.submit(op, self._files(calls), self._cursor, run=self.run, **options)
        self._cursor = {name: answer["update"][name] for name in ("seq", "hash")}
        return answer

    def _files(self, calls: dict[str, list[object]]) -> list[object]:
        reading = {"host": HOST, "path": self._path, "user": "agent"}
        session = [self.run, calls, None, [], "claude-code", None, self._path, self.run]
        return [None, None, [[reading, [session]]], self._cursor["seq"], True, None, [], self._cursor]
