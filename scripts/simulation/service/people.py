"""Those who use the service, all at once: runners with their agents, members, an approver and an admin."""

import asyncio
from itertools import count
from typing import TYPE_CHECKING, NamedTuple

from scripts.simulation.service.apis import BY_PATH, Api, Asked
from scripts.simulation.service.books import Amount, Cap, Tree, dollars
from scripts.simulation.service.servers import TAG, Answered

if TYPE_CHECKING:
    from scripts.simulation.service.world import World

TEAMS = ["red", "blue"]
ZONES = ["UTC", "UTC", "UTC", "Europe/London", "Asia/Kathmandu"]
JOBS_AT_ONCE = 4
CENT = 10**7
WAY_OUT = 1  # seconds within which a call that has its hold reaches the provider


class Key(NamedTuple):
    """A token with which to call a model, and the run that pays."""

    name: str
    secret: str
    run: str
    headers: dict[str, str] = {}


class People:
    def __init__(self, world: "World") -> None:
        self._world, self._chance, self._books, self._command = world, world.chance, world.books, world.command
        self._numbers, self._calls = count(), dict[str, tuple[Tree, Key, float]]()
        self._runners: dict[str, str] = {}
        self._changing_caps, self.admin = asyncio.Lock(), ""

    async def work(self) -> None:
        for team in TEAMS:
            self._runners[team] = (await self._token(self.admin, "runner", user=f"ci-{team}", label={"team": team}))[1]
        await asyncio.gather(self._administer(), self._audit(), *(self._run_jobs() for _ in range(JOBS_AT_ONCE)))

    def bill(self, tag: str, amount: int) -> None:
        tree, key, sent = self._calls[tag]
        charge = Amount(tree, amount, max(sent, self._world.now() - WAY_OUT), self._world.now())
        if amount:
            self._world.seen["Answers"]["calls billed"] += 1
            self._books.by_call[tag] += amount
            self._books.charge(key.run, charge)
        self._books.require_allowed(charge, key.name)

    async def _run_jobs(self) -> None:
        chance = self._chance
        while self._world.goes_on:
            team, is_members = chance.choice(TEAMS), chance.random() < 0.3
            user = chance.choice(["ana", "ben"]) if is_members else f"ci-{team}"
            tree = Tree(f"job{next(self._numbers)}", user, team, chance.choice([5, 30, 100, 300, 1000]) * CENT)
            self._books.trees.append(tree)
            await (self._members_job(tree) if is_members else self._runners_job(tree))
            await self._world.audit_tree(self.admin, tree)

    async def _members_job(self, tree: Tree) -> None:
        name, secret = await self._token(self.admin, "member", user=tree.user, label={"team": tree.team})
        key = Key(name, secret, tree.name, {"x-runtab-run": tree.name, "x-runtab-cost": dollars(tree.limit)})
        await asyncio.gather(*(self._converse(tree, key) for _ in range(self._chance.randint(1, 4))))

    async def _runners_job(self, tree: Tree) -> None:
        chance, runner, agents = self._chance, self._runners[tree.team], []
        await self._command(runner, "start", run=tree.name, cost=dollars(tree.limit))
        await self._command(runner, "start", run=(child := f"{tree.name}/part"), parent=tree.name)
        for run in tree.name, child:
            key = Key(*await self._token(runner, "agent", run=run), run)
            agents += (asyncio.create_task(self._converse(tree, key)) for _ in range(chance.randint(1, 3)))
        await asyncio.gather(*(self._use_tools(tree, run) for run in (tree.name, child)))
        if chance.random() < 0.7:  # or else it is closed with calls in flight
            await asyncio.gather(*agents)
        await self._command(runner, "close", run=tree.name)
        self._books.stopped[tree.name] = self._world.now()
        await asyncio.gather(*agents)

    async def _use_tools(self, tree: Tree, run: str) -> None:
        """Many at a time, so that they share commits."""
        for _ in range(self._chance.randrange(30)):
            await asyncio.sleep(2 * self._chance.random())
            if self._world.goes_on:
                await asyncio.gather(*(self._use_tool(tree, run) for _ in range(self._chance.choice([1, 1, 8, 24]))))

    async def _use_tool(self, tree: Tree, run: str) -> None:
        """A check, or work that is paid for beside the gateway, under a hold that outlasts any outage."""
        world, chance, runner = self._world, self._chance, self._runners[tree.team]
        if chance.random() < 0.7:
            await self._command(runner, "check", run=run)
            return
        most, is_abandoned = chance.randrange(3, CENT), world.strikes("holds abandoned", 0.2)
        hold = {"hold": True, "bounded": True, "hold_seconds": 20 if is_abandoned else 80_000}
        decision = await self._command(runner, "check", run=run, estimate_cost=dollars(most), **hold)
        if is_abandoned or not (decision and decision["decision"] == "ALLOW"):
            return
        if chance.random() < 0.2:
            await self._command(runner, "release", run=run, hold=decision["hold"])
            return
        self._books.charge(run, charge := Amount(tree, chance.choice([most, most // 3]), world.now()))
        assert await self._command(runner, "spend", run=run, hold=decision["hold"], cost=dollars(charge.amount))
        charge.latest = world.now()

    async def _converse(self, tree: Tree, key: Key) -> None:
        """An agent, whose conversation grows. It tries again after an error, and at times after a refusal."""
        world, chance = self._world, self._chance
        api: Api = chance.choice(list(BY_PATH.values()))
        model, option = chance.choice(api.models), chance.random() < 0.3
        texts = [self._text(210_000 if chance.random() < 0.02 else chance.choice([100, 100, 2000, 12_000]))]
        for _ in range(chance.randrange(20)):
            await asyncio.sleep(2 * chance.random())
            if not world.goes_on:
                return
            cap = chance.choice([None, 300, 4096, 4096, 8000, 32_000])
            answer = await self._call(tree, key, api, Asked(model, texts, cap, chance.random() < 0.7, option))
            if answer.status == 200:
                texts = [*texts, self._text(50), self._text(chance.choice([50, 1000]))]
            elif answer.status == 401 or (answer.status == 402 and not await self._ask_for_more(tree, answer)):
                return
            if chance.random() < 0.01:
                await self._command(self.admin, "token_revoke", name=key.name)
                self._books.stopped.setdefault(key.name, world.now())

    async def _call(self, tree: Tree, key: Key, api: Api, asked: Asked) -> Answered:
        world, tag, (path, body) = self._world, str(next(self._numbers)), api.write(asked)
        self._calls[tag] = tree, key, world.now()
        world.count("model calls")
        answer = await world.post(
            f"/{api.upstream}{path}",
            key.secret,
            body,
            key.headers | {TAG: tag},
            patience=self._chance.random() if world.strikes("clients that hang up") else None,
            reads=not world.strikes("clients that stop reading"),
        )
        world.seen["Answers"][_outcome(answer)] += 1
        return answer

    async def _ask_for_more(self, tree: Tree, refusal: Answered) -> bool:
        """Whether the agent goes on."""
        chance = self._chance
        if chance.random() < 0.5:
            return chance.random() < 0.3
        more, caps = chance.choice([1, 20, 100]) * CENT, self._books.caps
        if name := next((name for name in caps if f"cap {name}".encode() in refusal.body), None):
            async with self._changing_caps:
                await self._extend(name, tree, more)
        else:
            tree.limit += more
            await self._command(self.admin, "raise", run=tree.name, cost=dollars(tree.limit), reason="more")
        return True

    async def _extend(self, name: str, tree: Tree, more: int) -> None:
        if cap := self._books.caps.get(name):
            cap.extensions.append(extension := Amount(tree, more, self._world.now()))
            terms = {"name": name, "value": cap.value_of(tree), "cost": dollars(more)}
            assert await self._command(self.admin, "cap_extend", reason="more", **terms)
            extension.latest = self._world.now()

    async def _administer(self) -> None:
        world, chance, books = self._world, self._chance, self._books
        await self._change_cap("north")
        while world.goes_on:
            if chance.random() < 0.4:
                team = chance.choice(TEAMS)
                await self._command(self.admin, "freeze", label={"team": team}, reason="a runaway")
                books.stopped[team] = world.now()
                await asyncio.sleep(chance.uniform(0, 4))
                del books.stopped[team]
                assert await self._command(self.admin, "unfreeze", label={"team": team}, reason="it is mended")
            else:
                async with self._changing_caps:
                    await self._change_cap(chance.choice(["north", "south"]))
            await asyncio.sleep(chance.uniform(0, 30))

    async def _change_cap(self, name: str) -> None:
        chance = self._chance
        if self._books.caps.pop(name, None) and chance.random() < 0.3:
            assert await self._command(self.admin, "cap_remove", name=name, reason="why not")
            return
        per, zone, team = chance.choice(["hour", "day", "month"]), chance.choice(ZONES), chance.choice([None, *TEAMS])
        cap = Cap(chance.choice([30, 100, 300, 1000]) * CENT, per, zone, team, chance.random() < 0.5)
        terms = {"label": {"team": team} if team else {}, "each": "user" if cap.each_user else None}
        terms |= {"cost": dollars(cap.cost), "per": per, "timezone": zone}
        assert await self._command(self.admin, "cap_set", name=name, reason="why not", **terms)
        cap.since, self._books.caps[name] = self._world.now(), cap

    async def _audit(self) -> None:
        world = self._world
        for audits in count():
            await asyncio.sleep(self._chance.uniform(0, 2 if audits < 200 else 120))  # by then, all are waiting
            if not world.goes_on:
                return
            if self._chance.random() < 0.3:
                await world.audit_caps(self.admin)
            else:
                await world.audit_tree(self.admin, self._chance.choice(self._books.trees[-2 * JOBS_AT_ONCE :]))

    async def _token(self, maker: str, role: str, **options: object) -> tuple[str, str]:
        """Its name and secret. If the answer is lost, so is the secret, and the name is taken."""
        while True:
            made = await self._command(maker, "token_create", name=f"key{next(self._numbers)}", role=role, **options)
            if made:
                return made["name"], made["token"]

    def _text(self, size: int) -> str:
        return self._chance.choice(["x", "x", " "]) * size


def _outcome(answer: Answered) -> str:
    if answer.status == 200:
        return "calls shortened" if b"x-runtab-shortened" in answer.headers else "calls answered in full"
    if answer.status == 402:
        causes = {b"frozen": "a freeze", b"cap ": "a cap", b"is closed": "a close"}
        return "refused by " + next((cause for words, cause in causes.items() if words in answer.body), "a limit")
    return "refused for a revoked token" if answer.status == 401 else "calls that failed"
