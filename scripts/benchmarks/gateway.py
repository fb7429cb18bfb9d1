"""What a streamed call costs the gateway, beside LiteLLM's proxy and a bare pass-through."""

import time
from collections import defaultdict
from contextlib import ExitStack
from decimal import Decimal
from statistics import median

from scripts.benchmarks import proxies, streams
from scripts.benchmarks.measure import Row, Rows, at_most
from scripts.benchmarks.proxies import Server

ROUNDS = 7
CALLS = {"paced": 2, "burst": 20}  # in one turn
AFTERMATH = 0.2  # seconds for what a server does once it has answered, which counts too
COPY, BARE, LITELLM, DIRECT = "a pass-through that reads nothing", "a bare pass-through", "LiteLLM", "no proxy"


def gateway() -> Rows:
    with ExitStack() as stack:
        mock = proxies.mock(stack)
        ours = {"runtab serve": proxies.service(stack, mock.url)}
        peers = {
            COPY: proxies.pass_through(stack, mock.url, reads=False),
            BARE: proxies.pass_through(stack, mock.url, reads=True),
            LITELLM: proxies.litellm(stack, mock.url),
        }
        cpu, first_byte = _take_turns({DIRECT: mock, **peers, **ours})
        for server in ours.values():
            if (spent := proxies.spent(server)) != server.calls * Decimal(streams.COST):
                raise RuntimeError(f"the ledger has ${spent} for {server.calls} calls")
    for pace in CALLS:
        for name in peers | ours:
            yield Row(f"CPU for a {pace} call: {name}", f"{cpu[name, pace] * 1e3:.1f} ms")
            if name in ours:
                yield at_most("the same", cpu[name, pace] / cpu[LITELLM, pace], 0.25, "LiteLLM's")
                yield at_most("the same", cpu[name, pace] / cpu[BARE, pace], 2, "the bare pass-through's")
                yield Row("the same", f"{cpu[name, pace] / cpu[COPY, pace]:.2f}× that of one that reads nothing")
    for name in peers | ours:
        added = first_byte[name, "paced"] - first_byte[DIRECT, "paced"]
        yield Row(f"added time to the first byte: {name}", f"{added * 1e3:.1f} ms")


Medians = dict[tuple[str, str], float]


def _take_turns(servers: dict[str, Server]) -> tuple[Medians, Medians]:
    """For each server and pace, its CPU seconds a call, and the seconds until the answer's first byte."""
    cpu, first_byte = defaultdict(list), defaultdict(list)
    bodies = {pace: streams.request(pace) for pace in CALLS}
    for server in servers.values():
        _turn(server, bodies["burst"], 5)  # lazy imports and caches
    for _ in range(ROUNDS):
        for pace, calls in CALLS.items():
            for name, server in servers.items():
                before = server.cpu_seconds()
                first_byte[name, pace] += _turn(server, bodies[pace], calls)
                cpu[name, pace].append((server.cpu_seconds() - before) / calls)
    return {key: median(cpu[key]) for key in cpu}, {key: median(first_byte[key]) for key in cpu}


def _turn(server: Server, body: bytes, calls: int) -> list[float]:
    waits = []
    with server.connect() as connection:
        for _ in range(calls):
            wait, answer = server.call(connection, body)
            if answer.count(streams.WORDS.encode()) != streams.DELTAS:
                raise RuntimeError(f"{server.url} did not pass the answer on: {answer[:500]!r}")
            waits.append(wait)
    time.sleep(AFTERMATH)
    return waits
