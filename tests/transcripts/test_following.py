"""A long-lived client looks only at what is new, and still finds what a new process would."""

import os
import random
import time
from pathlib import Path

import pytest

from ledger.client import files, observer
from ledger.client.client import Client
from ledger.engine import observations
from ledger.metering import follower
from ledger.rules.budget import commands as c
from ledger.system.environment import cache_folder
from ledger.transcripts import watch
from tests.support.commands import runtab
from tests.support.stored import stored_tree
from tests.support.transcripts import answer, cost_state, grow, priced, session, subagent, tool_result


@pytest.fixture
def client(ledger, monkeypatch):
    ledger.start("r", cost=0)
    return Client()


@pytest.fixture
def scanned(monkeypatch):
    """How many calls each scan went through."""
    sizes, scan = [], follower.scan_with

    def counting(*arguments):
        found = scan(*arguments)
        sizes.append(sum(len(each.calls) for each in found.sessions))
        return found

    monkeypatch.setattr(follower, "scan_with", counting)
    return sizes


def read(client, path, **options):
    client.execute(c.Read(run="r", transcript=str(path), **options))


def checked(client):
    client.execute(c.Check(run="r"))
    cost = client.status("r").cost
    return cost.at_least, [flag.reason for flag in cost.unknown]


def compaction(name):
    return {"type": "system", "subtype": "compact_boundary", "sessionId": "s", "uuid": name}


@pytest.mark.parametrize("gaps", [[], [compaction("c")]])
def test_only_new_calls_are_looked_at(client, scanned, gaps):
    read(client, session(*(answer(f"old{number}", dollars=1) for number in range(50)), *gaps))
    checked(client)
    scanned.clear()
    grow(answer("new", dollars=1, at="2026-12-03T00:00:00Z"))
    assert (checked(client)[0], scanned) == (51, [1])
    spans = [(flag.extent.first.day, flag.extent.last.day) for flag in stored_tree("r").transcript_flags()]
    assert spans == [(1, 3)] * len(gaps)


@pytest.mark.parametrize(
    "change",
    [
        lambda: grow(answer("b", dollars=2)),
        lambda: grow(cost_state(3)),
        lambda: subagent("x", answer("b", dollars=2)),
        lambda: session(answer("b", dollars=2), path="transcripts/agent-old.jsonl"),
    ],
)
def test_a_finished_session_is_not_scanned_until_it_changes(client, scanned, change):
    read(client, session(answer("a", dollars=1)), finished=True)
    checked(client)
    scanned.clear()
    assert (checked(client), scanned) == ((1, []), [])
    change()
    assert checked(client) == (3, [])


def test_a_finished_sessions_subagents_are_watched(client, scanned, monkeypatch):
    monkeypatch.setattr(watch, "COARSEST_CLOCK", 0)
    child = subagent("x", answer("b", dollars=2), folder="deep")
    read(client, session(answer("a", dollars=1)), finished=True)
    checked(client)
    scanned.clear()
    assert (checked(client), scanned) == ((3, []), [])
    grow(answer("c", dollars=4), path=child)
    assert checked(client) == checked(client) == (7, [])
    subagent("y", answer("d", dollars=8), folder="deep")
    assert checked(client) == (15, [])


@pytest.mark.parametrize("seed", range(6))
def test_it_agrees_with_a_whole_scan_at_every_step(client, seed):
    chance = random.Random(seed)
    path, child = session(answer("first", dollars=1)), subagent("x", answer("child", dollars=1))
    read(client, path)
    for step in range(25):
        number = chance.randrange(12)
        call = answer(f"m{number}", input_tokens=1000 + number, output_tokens=10 * step)
        reused = answer("first", input_tokens=5000 + step, at=f"2026-12-02T00:00:{step:02}Z")
        report = tool_result(agentId="x", usage={"input_tokens": 1_000_000, "output_tokens": 100 * step})
        line, file = chance.choice(
            [(call, path), (call, child)] * 3 + [(reused, path), (report, path), (compaction(str(step)), path)]
        )
        grow(line, path=file)
        assert checked(client) == priced(path)
    runtab("replay")


def test_calls_that_were_read_but_not_recorded_are_offered_again(client, monkeypatch):
    read(client, session(answer("a", dollars=1)))
    checked(client)
    grow(answer("b", dollars=2))
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(observations, "changes_anything", lambda *arguments: 1 / 0)
        checked(client)
    assert checked(client) == (3, [])


def test_a_long_first_reading_that_is_cut_off_leaves_the_cost_unknown(client, monkeypatch):
    monkeypatch.setattr(files, "LONG_READ_BYTES", 100)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(observer.Observer, "transcripts", lambda *arguments: 1 / 0)
        read(client, session(answer("a", dollars=1)))
    assert [flag.reason for flag in client.status("r").cost.unknown] == [files.NOT_YET_READ.text]
    assert checked(client) == (1, [])
    runtab("replay")


def test_the_bookmarks_of_deleted_files_are_pruned():
    kept, deleted, new = (session(answer(name), path=f"transcripts/{name}.jsonl") for name in "abc")
    priced(kept, deleted)
    Path(deleted).unlink()
    folder, long_ago = cache_folder() / "transcripts", time.time() - 2 * 24 * 3600
    before = set(folder.iterdir())
    for file in before:
        os.utime(file, (long_ago, long_ago))
    priced(new)
    assert len(before - set(folder.iterdir())) == 1
