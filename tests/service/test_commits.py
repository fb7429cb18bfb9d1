"""Clients that wait together share a commit, and none suffers for another."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from itertools import count
from pathlib import Path
from threading import Condition, Event, get_ident

import pytest

from ledger.client.client import Client
from ledger.common.errors import Damaged, Refused, StoreError, Unauthorized
from ledger.engine.boundary import Caller, Files, Observation, Request
from ledger.metering.scan import scan
from ledger.rules.access.tokens import CreateToken, RevokeToken
from ledger.rules.budget.commands import Check, Read, Spend, Start
from ledger.rules.budget.events import Reading
from ledger.service import commits
from ledger.service.groups import GroupQueue
from ledger.service.service import Service
from ledger.store.log import StoredEvent
from tests.support.transcripts import answer, grow, session

OWNER, RUNS = Caller("ann", "host"), [f"r{number}" for number in range(8)]


@pytest.fixture
def own():
    service = Service("together.db", Path.cwd())
    service.backend.submit([Request(Start(run=run), OWNER) for run in RUNS])
    yield service
    service.backend.close()


def at_once(*work):
    async def gathered():
        return await asyncio.gather(*work, return_exceptions=True)

    return asyncio.run(gathered())


def spend(service, run, who=OWNER, **options):
    return service.submit([Request(Spend(run=run, cost=Decimal(1), **options), who)])


def spent(service, runs):
    return [service.backend.trees.tree_of(run).at_least for run in runs]


def secret_of(service, name):
    return service.ask(CreateToken(name=name, role="admin"), OWNER).token


def test_they_share_one_commit_and_each_gets_its_own_answer(own, monkeypatch):
    inserts, insert = [], own.backend.log.insert
    monkeypatch.setattr(own.backend.log, "insert", lambda rows: inserts.append(insert(rows)))
    (refused,), *answers = at_once(*(spend(own, run) for run in ["absent", *RUNS]))
    assert isinstance(refused, Refused)
    assert ([receipt.run for (receipt,) in answers], len(inserts), spent(own, RUNS)) == (RUNS, 1, [1] * 8)


def test_a_larger_group_takes_no_more_queries(store, monkeypatch):
    service = Service(store, Path.cwd())
    service.backend.submit([Request(Start(run=run), OWNER) for run in RUNS])
    database, numbers, queries = service.log.database, count(), []
    for owner, name in (database, "query"), (database.recorder, "select_events"):
        ask = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *args, ask=ask, **more: queries.append(args) or ask(*args, **more))

    def tool_call(run):
        name, path = f"msg_{next(numbers)}", f"{run}.jsonl"
        session(answer(name, dollars=1, session_id=run), path=path)
        look = Observation(Reading(host="host", path=path), scan([Path(path)]).sessions, attach_as=path)
        return service.submit([Request(Check(run=run, count="step", key=name), OWNER, Files(transcripts=[look]))])

    def queries_for(runs):
        queries.clear()
        assert all(decision.allowed for (decision,) in at_once(*map(tool_call, runs)))
        return len(queries)

    queries_for(RUNS)
    assert queries_for(RUNS) == queries_for(RUNS[:2]) <= 3
    assert spent(service, RUNS) == [3] * 2 + [2] * 6
    service.backend.close()


def test_a_damaged_tree_fails_only_its_own_client(own):
    with own.backend.log.database.write_lock(create=False):
        own.backend.log.insert([StoredEvent("tree:r3", 2, "spend", b"not an event")])
    answers = at_once(*(spend(own, run) for run in RUNS))
    assert isinstance(answers.pop(3), Damaged)
    assert spent(own, [receipt.run for (receipt,) in answers]) == [1] * 7


def test_a_revoked_token_fails_at_once_and_alone(own):
    secrets = [secret_of(own, name) for name in ("kept", "ended")]
    kept, ended = at_once(*(own.admit(secret, "") for secret in secrets))
    own.ask(RevokeToken(name="ended"), OWNER)
    assert [type(got) for got in at_once(*(own.admit(secret, "") for secret in secrets))] == [Caller, Unauthorized]
    assert [type(got) for got in at_once(spend(own, "r0", kept), spend(own, "r1", ended))] == [list, Unauthorized]
    assert spent(own, ["r0", "r1"]) == [1, 0]


@pytest.mark.parametrize(("fault", "key"), [(StoreError("lost"), None), (MemoryError(), None), (MemoryError(), "k")])
def test_a_failure_after_the_commit_counts_nothing_twice(own, monkeypatch, fault, key):
    def fail(root):
        raise fault

    with monkeypatch.context() as patch:
        patch.setattr(own.backend.trees, "snapshot_if_due", fail)
        assert at_once(*(spend(own, run, key=key) for run in RUNS)) == [fault] * 8
    assert spent(own, RUNS) == [1] * 8


def test_of_two_who_start_the_same_child_one_is_refused(own):
    answers = at_once(*(own.submit([Request(Start(run="child", parent="r0"), OWNER)]) for _ in range(2)))
    assert sorted(isinstance(result, Refused) for (result,) in answers) == [False, True]


def test_a_client_that_was_overtaken_reads_the_transcript_that_it_missed(service):
    client = Client(service.url, token=service.token("ci", "runner"))
    client.execute(Start(run="r", cost=Decimal(5)))
    client.execute(Read(run="r", transcript=str(session(answer("a", dollars=1)))))
    grow(answer("b", dollars=9))
    assert client.execute(Check(run="r")).decision == "BLOCK"
    client.close()


def test_a_submission_that_is_slow_to_gather_holds_up_nobody(own, monkeypatch):
    gather, begun, resume = own.backend.committer.gather, Event(), Event()

    def slowly(requests):
        if requests[0].command.run == "r0":
            begun.set()
            assert resume.wait(60)
        return gather(requests)

    monkeypatch.setattr(own.backend.committer, "gather", slowly)
    with ThreadPoolExecutor() as threads:
        slow = threads.submit(own.backend.submit, [Request(Spend(run="r0", cost=Decimal(1)), OWNER)])
        assert begun.wait(60)
        at_once(spend(own, "r1"))
        assert spent(own, ["r0", "r1"]) == [0, 1]
        resume.set()
        assert slow.result()[0].run == "r0"


def test_threads_and_the_loop_share_a_group_which_passes_those_that_go_alone(monkeypatch):
    groups, resume, waiting = [], Event(), set()

    class WatchedCondition(Condition):
        def wait(self):
            waiting.add(get_ident())
            return super().wait()

    monkeypatch.setattr("ledger.service.groups.Condition", WatchedCondition)

    def serve(items):
        groups.append(sorted(items))
        assert resume.wait(60)
        return [item.upper() for item in items]

    async def arrive(threads):
        waits = []
        for place, item in enumerate(["large 1", "large 2", "large 3", "gateway"]):
            waits.append(asyncio.wrap_future(threads.submit(queue.wait, item, alone="large" in item)))
            while not groups or len(waiting) < place:
                await asyncio.sleep(0.001)
        waits.append(asyncio.create_task(queue("check")))
        await asyncio.sleep(0)
        resume.set()
        return await asyncio.gather(*waits)

    queue = GroupQueue(serve)
    with ThreadPoolExecutor(4) as threads:
        assert asyncio.run(arrive(threads)) == ["LARGE 1", "LARGE 2", "LARGE 3", "GATEWAY", "CHECK"]
    assert groups == [["large 1"], ["check", "gateway"], ["large 2"], ["large 3"]]


def test_a_submission_that_has_queued_past_the_timeout_is_not_recorded(own, monkeypatch):
    monkeypatch.setattr(commits, "monotonic", count(step=own.log.database.timeout + 1).__next__)
    with pytest.raises(StoreError, match="nothing was recorded"):
        own.backend.submit([Request(Spend(run="r0", cost=Decimal(1)), OWNER)])
    assert spent(own, ["r0"]) == [0]
