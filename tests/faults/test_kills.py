"""kill -9 on writers, projectors and imports. KILL_ROUNDS=200 makes the long version."""

import os
import random
import signal
import time
from collections import Counter
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import pytest

from ledger import Ledger
from ledger.engine import bundles
from ledger.store.batch import writing
from projections.projector import Projector, digest
from tests.support.commands import runtab
from tests.support.crowd import FORK
from tests.support.stored import stored_log

ROUNDS = int(os.environ.get("KILL_ROUNDS", "12"))


def send(run, key):
    """Every third command is a plan that raises three limits, so it is four events that must stay together."""
    number = int(key.rpartition("-")[2])
    return run.spend(1, key=key) if number % 3 else run.plan(30, spec=key, key=key)


def write(name, run, acks):
    target = Ledger().run(run)
    for number in count():
        os.write(acks, f"{name}-{number} {send(target, f'{name}-{number}').seq}\n".encode())


def project():
    projector = Projector(stored_log())
    for number in count():
        projector.read(digest, afresh=number % 3 == 2)


def test_kill_9_loses_nothing_doubles_nothing_and_leaves_no_lock(store, tmp_path):
    chance, ledger = random.Random(ROUNDS), Ledger(timeout=10)
    for round_ in range(ROUNDS):
        run, names = ledger.start(f"r{round_}"), [f"w{number}" for number in range(3)]
        with open(tmp_path / "acks", "w+") as acks, open(tmp_path / "acks", "a") as appending:
            victims = [FORK.Process(target=write, args=(name, run.name, appending.fileno())) for name in names]
            victims.append(FORK.Process(target=project))
            for victim in victims:
                victim.start()
            while not os.fstat(acks.fileno()).st_size and victims[0].is_alive():
                time.sleep(0.005)
            for victim in chance.sample(victims, len(victims)):
                time.sleep(chance.uniform(0, 0.04))
                victim.kill()
            for victim in victims:
                victim.join()
            acknowledged = {key: int(seq) for key, seq in map(str.split, acks)}
        assert [victim.exitcode for victim in victims] == [-signal.SIGKILL] * 4

        for key, seq in acknowledged.items():
            again = send(run, key)
            assert (again.seq, again.repeat) == (seq, True)
        done = Counter(key.partition("-")[0] for key in acknowledged)
        in_flight = [f"{name}-{done[name]}" for name in names]
        for key in in_flight:
            send(run, key)
        events = runtab("history --json", run.name).json["events"][1:]
        keys = [event["data"]["command"]["key"] for event in events if "command" in event["data"]]
        assert sorted(keys) == sorted([*acknowledged, *in_flight])
    assert Projector(stored_log()).read(digest) == runtab("rebuild --json").json["digest"]
    runtab("replay")


def restore_until_killed_in(tree):
    """Each tree is a step. It dies holding the lock, with that step's events written but not committed."""

    @contextmanager
    def dying(log, trees):
        with writing(log, trees) as batch:
            yield batch
            if tree in log.heads():
                os.kill(os.getpid(), signal.SIGKILL)

    bundles.EVENTS_A_STEP, bundles.writing = 1, dying
    runtab("import all.jsonl --restore")


@pytest.mark.parametrize(("tree", "kept"), [("b", ["a"]), ("c", ["a", "b"])])
def test_an_import_that_is_killed_leaves_whole_runs_and_can_be_finished(store, tree, kept):
    runtab("cap set all --cost 100 --per month --reason budget --store source.db")
    runtab("token create ada --role admin --store source.db")
    with Ledger("source.db") as source:
        for name in "abc":
            source.start(name).spend(1)
    runtab("export --all --output all.jsonl --store source.db")

    (victim := FORK.Process(target=restore_until_killed_in, args=[tree])).start()
    victim.join()
    assert victim.exitcode == -signal.SIGKILL
    assert stored_log().heads() == dict.fromkeys(kept, 2)  # and no part of the caps or the tokens
    runtab("replay")

    runtab("import all.jsonl --restore")
    runtab("export --all --output again.jsonl")
    assert Path("again.jsonl").read_text() == Path("all.jsonl").read_text()
    runtab("replay")
