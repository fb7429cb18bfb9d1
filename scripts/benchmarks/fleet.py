"""A trial: agents under one team's cap, each making a tool call every 10 s, through two servers on one PostgreSQL."""

import asyncio
import json
import os
import statistics
from contextlib import closing
from decimal import Decimal
from time import monotonic

from ledger import Ledger
from ledger.client.client import Client
from ledger.rules.budget.commands import Start
from ledger.service.server import most_files
from ledger.store.database import TABLE
from scripts.benchmarks.agents import CALL_COST, Agent
from scripts.benchmarks.load import connected
from scripts.benchmarks.measure import Command, Row, Rows, at_least
from tests.support.postgres import Server, sql
from tests.support.service import Served, served

AGENTS, SECONDS = int(os.environ.get("BENCH_AGENTS", 5000)), int(os.environ.get("BENCH_SECONDS", 20))
PACE, RAMP, RAMP_SECONDS = 10, (16, 64, 256), 3
# The tool calls a second at which 79a2a0b saturates. On other cores, run its own `scripts/bench fleet` and give that.
EARLIER = float(os.environ.get("BENCH_EARLIER", 190))
TOGETHER, LIMITS = 64, {"cost": 100, "steps": 100_000, "minutes": 10_000}
SIZES = f"SELECT coalesce(sum(length(state)), 0), pg_total_relation_size('{TABLE}') FROM {TABLE}"


def fleet(agents: int = AGENTS, seconds: float = SECONDS) -> Rows:
    most_files()
    with (
        Server() as postgres,
        served(store := postgres.new_database()) as one,
        served(store) as two,
        asyncio.Runner() as loop,
    ):
        crowd = [Agent(f"agent-{n}", (one, two)[n % 2].port) for n in range(agents)]
        loop.run(_start(crowd, [one, two], one.token("ci", "runner", label={"team": "core"})))
        _runtab(store, "cap set team --cost 100000 --per month --label team=core --reason trial")
        (before,), began = sql(store, SIZES), monotonic()
        waits = loop.run(_paced(crowd, seconds))
        rate, due, (after,) = len(waits) / max(seconds, monotonic() - began), agents / PACE, sql(store, SIZES)
        work = f"{agents:,} agents for {seconds:g} s"
        yield Row(work, f"{len(waits):,} tool calls, {rate:.0f} a second", f"{due:g} a second", rate >= 0.98 * due)
        percentiles = statistics.quantiles(waits, n=100, method="inclusive")
        yield Row("a tool call's two hooks: median", f"{percentiles[49] * 1e3:,.0f} ms")
        yield Row("99th percentile", f"{percentiles[98] * 1e3:,.0f} ms")
        events, disk = ((new - old) / len(waits) for old, new in zip(before, after, strict=True))
        yield Row("the ledger for each tool call", f"{events:,.0f} bytes of events, {disk:,.0f} on disk with indexes")
        rates = {size: loop.run(_without_a_pause(crowd, size)) for size in RAMP if size <= agents}
        steps = ", ".join(f"{each:.0f} with {size}" for size, each in rates.items())
        yield Row("it saturates at", f"{max(rates.values()):.0f} tool calls a second ({steps} at once)")
        yield at_least("the same", max(rates.values()) / EARLIER, 2.7, f"the {EARLIER:g} of 79a2a0b")
        for agent in crowd:
            agent.hang_up()
        exact, clean = _totals_are_exact(store, crowd), json.loads(_runtab(store, "replay"))["ok"]
        yield Row("each run's total, and the cap's", "exact" if exact else "wrong", "exact", exact)
        yield Row("replay", "clean" if clean else "not clean", "clean", clean)


async def _start(crowd: list[Agent], servers: list[Served], token: str) -> None:
    """This is not timed, so it goes in bulk where it can."""

    def start(server: Served, agents: list[Agent]) -> None:
        with closing(Client(server.url, token=token)) as client:
            for at in range(0, len(agents), TOGETHER):
                client.submit([Start(run=agent.run, **LIMITS) for agent in agents[at : at + TOGETHER]])

    async def runner(server: Served, agents: list[Agent]) -> None:
        await asyncio.to_thread(start, server, agents)
        async with connected(server.port, token) as connection:
            for agent in agents:
                await agent.get_token(connection)

    await asyncio.gather(*(runner(server, crowd[n :: len(servers)]) for n, server in enumerate(servers)))
    for at in range(0, len(crowd), TOGETHER):
        await asyncio.gather(*(agent.attach() for agent in crowd[at : at + TOGETHER]))


async def _paced(crowd: list[Agent], seconds: float) -> list[float]:
    """Each call is timed from when it was due, so a server that falls behind cannot hide it."""
    began, waits = monotonic(), []

    async def work(agent: Agent, due: float) -> None:
        while max(due, monotonic()) < began + seconds:
            await asyncio.sleep(due - monotonic())
            await agent.tool_call()
            waits.append(monotonic() - due)
            due += PACE

    await asyncio.gather(*(work(agent, began + PACE * n / len(crowd)) for n, agent in enumerate(crowd)))
    return waits


async def _without_a_pause(crowd: list[Agent], at_once: int) -> float:
    """Tool calls a second."""

    async def work(agents: list[Agent]) -> int:
        done = 0
        while monotonic() < began + RAMP_SECONDS:
            await agents[done % len(agents)].tool_call()
            done += 1
        return done

    began = monotonic()
    return sum(await asyncio.gather(*(work(crowd[n::at_once]) for n in range(at_once)))) / (monotonic() - began)


def _totals_are_exact(store: str, crowd: list[Agent]) -> bool:
    with Ledger(store) as ledger:
        used = [ledger.run(agent.run).status().used for agent in crowd]
    (cap,) = json.loads(_runtab(store, "cap list"))["caps"]
    expected = [(agent.calls * CALL_COST, agent.calls) for agent in crowd]
    return [(u.cost, u.steps) for u in used] == expected and Decimal(cap["at_least"]) == sum(c for c, _ in expected)


def _runtab(store: str, words: str) -> bytes:
    command = Command("runtab", *words.split(), "--json", "--store", store)
    command()
    return command.output
