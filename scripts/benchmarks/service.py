"""The service under many clients, beside one process that has the store to itself."""

import asyncio
import statistics
from decimal import Decimal

from ledger import Ledger
from scripts.benchmarks.ledgers import ROOMY, grown, pair
from scripts.benchmarks.load import connected
from scripts.benchmarks.measure import Row, Rows, at_least, interleaved
from tests.support.service import served

CLIENTS, ROUNDS, PAIRS = 64, 7, 10


def service() -> Rows:
    alone = pair(grown("alone.db", 1000))
    with served("served.db") as server:
        tokens = {f"r{number}": server.token(f"ci{number}", "runner") for number in range(CLIENTS)}
        for run, token in tokens.items():
            server.command(token, "start", run=run, cost=250, minutes=ROOMY["minutes"])
        contenders = {
            "alone": lambda: [alone() for _ in range(CLIENTS * PAIRS)],
            "served": lambda: asyncio.run(_crowd(server.port, tokens)),
        }
        rounds = [interleaved(contenders, rounds=1) for _ in range(ROUNDS)]
    with Ledger("served.db") as ledger:
        if any(ledger.run(run).status().used.cost != ROUNDS * PAIRS * Decimal("0.01") for run in tokens):
            raise RuntimeError("a total is not exact")
    work, seconds = f"the service, {CLIENTS} clients with a tree each", statistics.median(r["served"] for r in rounds)
    yield Row(work, f"{2 * CLIENTS * PAIRS / seconds:,.0f} commands a second")
    yield at_least("the same", statistics.median(r["alone"] / r["served"] for r in rounds), 0.5, "one process's rate")


async def _crowd(port: int, tokens: dict[str, str]) -> None:
    async def client(run: str, token: str) -> None:
        async with connected(port, token) as server:
            for _ in range(PAIRS):
                decision = await server.submit("check", run=run, estimate_cost="0.02", hold=True)
                await server.submit("spend", run=run, cost="0.01", hold=decision["hold"])

    await asyncio.gather(*(client(run, token) for run, token in tokens.items()))
