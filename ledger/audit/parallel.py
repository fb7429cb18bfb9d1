"""Replay on every core. Its audit is the one that a single process gives."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from itertools import chain
from multiprocessing.connection import wait

from ledger.audit.chain import Mark
from ledger.audit.replay import Audit, Replay, Replayed, Tick, replay, stored_histories, stored_history
from ledger.rules.caps.events import CAPS
from ledger.store.log import Log, StoredLog

SHARE = 2000  # events that a worker takes at a time: enough to be worth sending, and few enough to end together
LONG = 20_000  # events in a tree that two processes share, if it has most of the ledger's
FRONT = 0.7  # of its events: the second process must fold those too, which takes over half as long as checking them
MOST_WORKERS = 16  # each has a connection to the database

Heads = Mapping[str, int | None]
_inherited: tuple[Replay, Log]  # in a worker


def replay_log(log: Log, heads: Heads, checkpoint: Mapping[str, Mark] | None = None, tick: Tick = None) -> Audit:
    trees = {name: seq or log.count([name]) for name, seq in heads.items() if name != CAPS}
    least = max(LONG, sum(trees.values()) / 2)
    long = next((name for name, events in trees.items() if events >= least), None)
    shares = list(_shares({name: heads[name] for name in trees if name != long}))
    workers = min(cores(), len(shares) + (2 if long else 0), MOST_WORKERS)
    # A fork would share a connection to the service, or copy a lock that another thread holds.
    can_fork = isinstance(log, StoredLog) and threading.active_count() == 1
    if workers < 2 or not can_fork or CAPS in list(heads)[1:]:  # only a forged name sorts before the caps'
        return replay(stored_histories(log, heads), checkpoint, tick)
    whole = Replay(checkpoint)
    if CAPS in heads:
        whole.take(CAPS, stored_history(log, CAPS, heads[CAPS]), tick)
    # Forked, since the workers need the caps' replay, and the seed of the hashes in it.
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("fork"), _start_worker, (whole, log))
    try:
        cut = int(trees[long] * FRONT) if long else 0
        front = pool.submit(_is_sound_before, long, cut) if long else None
        others = chain.from_iterable(pool.map(_replay_share, shares))
        for name in trees:
            if front and name == long:
                tree = whole.tree(name, stored_history(log, name, heads[name]), tick, decide_from=cut)
                stands = front.result() and not tree.findings
            else:
                tree = next(others)
                stands = not whole.shares_a_run(tree)  # its worker did not know the other trees' runs
                if tick:
                    tick(tree.events)
            whole.add(tree if stands else whole.tree(name, stored_history(log, name, heads[name])))
    finally:
        pool.shutdown(cancel_futures=True)
    return whole.conclude()


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _shares(heads: Heads) -> Iterator[Heads]:
    share: dict[str, int | None] = {}
    events = 0
    for name, seq in heads.items():
        share[name], events = seq, events + (seq or 0)
        if events >= SHARE:
            yield share
            share, events = {}, 0
    if share:
        yield share


def _start_worker(whole: Replay, log: Log) -> None:
    global _inherited
    _inherited = whole, log
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C ends it at once, with no traceback
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    """Or the workers of a replay that was killed would wait for ever."""
    parent = multiprocessing.parent_process()
    assert parent
    wait([parent.sentinel])
    os._exit(1)


def _replay_share(share: Heads) -> list[Replayed]:
    whole, log = _inherited
    return [whole.tree(name, history) for name, history in stored_histories(log, share)]


def _is_sound_before(name: str, seq: int) -> bool:
    whole, log = _inherited
    return whole.is_sound_before(name, stored_history(log, name, None), seq)
