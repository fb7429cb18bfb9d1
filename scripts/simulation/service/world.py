"""One short life of a service: its servers, its store and its provider, what goes wrong with them, and the audits."""

import asyncio
from collections import Counter
from collections.abc import Iterable
from contextlib import closing
from datetime import UTC, datetime
from functools import partial
from itertools import count
from math import inf
from random import Random
from typing import Any

from ledger.audit.replay import replay, stored_histories
from ledger.client.client import Client
from ledger.rules.access.tokens import CreateToken
from ledger.rules.budget.events import CheckDecided, Event, SpendRecorded
from projections.projector import Projector
from projections.queries.scope import Scope
from projections.queries.spending import spending
from scripts.simulation.service import provider
from scripts.simulation.service.books import Books, Tree, nanos, require_within
from scripts.simulation.service.loop import Loop
from scripts.simulation.service.people import People
from scripts.simulation.service.servers import Answered, Server, machine

STORE = "ledger.db"
FAULTS = [
    *provider.FAULTS,
    *("connections refused", "clients that hang up", "clients that stop reading", "holds abandoned"),
    *("commits that fail", "commits whose answer is lost", "outages of the store", "crashes"),
]
# In the past, so that a newer price list has the same prices for them.
MIDNIGHTS = [datetime(2026, month, day, tzinfo=UTC).timestamp() for month, day in [(10, 1), (11, 1), (11, 10)]]
SHARES = [1, 0, 0.15, 0.5, 0.15, 0.3]  # of the kinds of fault
LONGEST_HOLD = 86_400


class World:
    """Each has only some kinds of fault, at rates of its own, so that no kind hides what another does."""

    def __init__(self, seed: int, commands: int, seen: dict[str, Counter[str]]) -> None:
        chance = self.chance = Random(seed)
        self.books, self.seen, self._left, self._keys = Books(), seen, commands, count()
        share = SHARES[seed % len(SHARES)]
        self._rates = {fault: chance.choice([0.02, 0.06, 0.2]) for fault in FAULTS if chance.random() < share}
        self._loop = Loop(chance, chance.choice(MIDNIGHTS) - chance.uniform(5, 60))
        self.now, self._down_until = self._loop.now, 0.0
        self._servers: list[Server] = []

    @property
    def goes_on(self) -> bool:
        return self._left > 0

    def run(self) -> None:
        """In an empty folder."""
        people = People(self)
        calls = provider.Provider(self.chance, self.strikes, partial(self._loop.call_soon, people.bill))
        with machine(calls, lambda: self.strikes("connections refused")), closing(self._loop), self._loop.in_charge():
            with closing(Client(STORE)) as client:
                people.admin = client.ask(CreateToken(name="admin", role="admin")).token
            self._loop.run(self._live(people))
            self._audit_store()

    def strikes(self, fault: str, scale: float = 1) -> bool:
        if struck := fault in self._rates and self.chance.random() < self._rates[fault] * scale:
            self.seen["Faults"][fault] += 1
        return struck

    def count(self, command: str) -> None:
        self._left -= 1
        self.seen["Commands"][command] += 1

    async def post(self, url: str, token: str, body: Any, headers: dict[str, str], **how: Any) -> Answered:
        server = self.chance.choice(self._servers)
        answer = await server.post(url, headers | {"authorization": f"Bearer {token}"}, body, **how)
        assert not (answer.status >= 400 and b"its log" in answer.body), f"{url} met a fault: {answer.body!r}"
        return answer

    async def command(self, token: str, op: str, **options: Any) -> Any:
        """The answer, or `None` for a refusal. It is sent again, under the same key, until there is one."""
        key = {} if op.startswith("token") or op in ("status", "cap_list") else {"key": f"k{next(self._keys)}"}
        self.count(op)
        for tries in count():
            answer = await self.post("/v1/commands", token, {"op": op, **options, **key}, {})
            if answer.status not in (0, 503):
                break
            self.seen["Answers"]["commands sent again"] += 1
            await asyncio.sleep(min(2**tries, 600) * self.chance.random())
        assert answer.status in (200, 409), f"{op} {options} got {answer}"
        return answer.json if answer.status == 200 else None

    async def audit_tree(self, admin: str, tree: Tree) -> None:
        before = tree.bill
        if status := await self.command(admin, "status", run=tree.name):
            self._compare("trees", tree.name, status["cost"], before, tree.bill)
        else:
            assert not before, f"{tree.name} has a bill, and the ledger has no such run"

    async def audit_caps(self, admin: str) -> None:
        books, caps, before = self.books, self.books.caps.copy(), self.books.charges.copy()
        rows = (await self.command(admin, "cap_list"))["caps"]
        for name, cap in caps.items():
            if books.caps.get(name) is not cap:
                continue
            listed = {row["value"]: row for row in rows if row["name"] == name}
            period = cap.period(datetime.fromisoformat(next(iter(listed.values()))["from"]).timestamp())
            for value in dict.fromkeys(map(cap.value_of, books.trees)):
                least, most = cap.sums(before, value, period)[0], cap.sums(books.charges, value, period)[1]
                cost = listed.get(value, {"known": True, "at_least": 0})
                self._compare("allowances", f"cap {name} for {value}", cost, least, most)

    async def _live(self, people: People) -> None:
        self._servers += (Server(STORE, self._store_fails) for _ in range(self.chance.choice([1, 1, 2])))
        await asyncio.gather(people.work(), self._do_harm())
        self._rates, self._down_until = {}, 0
        for server in self._servers:
            await server.drain()
        await self.audit_caps(people.admin)
        for server in self._servers:
            await server.kill()
        await asyncio.sleep(LONGEST_HOLD)

    async def _do_harm(self) -> None:
        chance, servers = self.chance, self._servers
        await asyncio.sleep(chance.uniform(1, 10))
        while self.goes_on:
            if self.strikes("outages of the store", inf):  # the longest is more than a settlement is tried for
                self._down_until = self.now() + chance.choices([3, 30, 200, 4000], [20, 10, 3, 1])[0]
            await asyncio.sleep(chance.uniform(0, 8))
            if self.strikes("crashes", inf):
                await servers[number := chance.randrange(len(servers))].kill()
                await asyncio.sleep(chance.uniform(0, 3))
                servers[number] = Server(STORE, self._store_fails)
            await asyncio.sleep(max(0, self._down_until - self.now()) + chance.uniform(0, 60))

    def _store_fails(self, when: str) -> bool:
        if when == "after":
            return self.strikes("commits whose answer is lost", 0.3)
        return self.now() < self._down_until or self.strikes("commits that fail", 0.3)

    def _audit_store(self) -> None:
        """By a process that has seen nothing of it, once every hold has ended or expired."""
        books = self.books
        with closing(Client(STORE)) as client:
            audit = replay(stored_histories(client.log, client.log.heads()))
            assert (audit.findings, audit.stated) == ([], 0), f"replay found {audit.findings}"
            self.seen["Compared"]["events replayed"] += audit.events
            for tree in books.trees:
                self._audit_calls(line.record.data for line in client.log.lines(tree.name))
            scope = Scope(datetime.now(UTC))
            report = Projector(client.log).read(lambda db: spending(db, scope))
        for by, bills in ("run", books.by_run), ("tree", Counter({tree.name: tree.bill for tree in books.trees})):
            totals = {name: total for (name,), (total, _) in report.by(by).items()}
            for name in sorted({*totals, *bills}):
                cost = _as_json(totals[name]) if name in totals else {"known": True, "at_least": 0}
                self._compare(f"{by}s", name, cost, bills[name], bills[name])
        whole = report.cost
        self.seen["Money"].update(
            bill=books.by_run.total(), at_least=nanos(whole.at_least), at_most=nanos(whole.at_most)
        )

    def _audit_calls(self, events: Iterable[Event]) -> None:
        """One by one, since in a sum one call's margin could hide another's fault."""
        held = {}
        for event in events:
            if isinstance(event, CheckDecided):
                held[event.hold] = event.held
            elif isinstance(event, SpendRecorded) and (tag := event.command.subagent):
                bill, name = self.books.by_call[tag], f"the call under {event.command.hold} of {event.command.run}"
                most = None if event.margin is None else event.at_least + event.margin
                cost = {"known": event.cost is not None, "at_least": event.at_least, "at_most": most}
                self._compare("calls", name, cost, bill, bill)
                assert bill <= nanos(held[event.command.hold]), f"{name} cost more than its hold"

    def _compare(self, kind: str, name: str, cost: dict[str, Any], least: int, most: int) -> None:
        require_within(name, cost, least, most)
        is_exact = cost["known"] and least == most and not nanos(cost.get("held", 0))
        self.seen["Compared"][f"{kind} {'equal to the bill' if is_exact else 'around the bill'}"] += bool(most)


def _as_json(total: Any) -> dict[str, Any]:
    return {"known": total.known, "at_least": total.at_least, "at_most": total.at_most}
