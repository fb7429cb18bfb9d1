"""Replay on every core, each tree in one process. Its audit is the one that a single process gives."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from itertools import chain
from multiprocessing.connection import wait

from ledger.audit.chain import ChainHead
from ledger.audit.replay import Audit, Replay, Replayed, Tick, replay, stored_histories, stored_history
from ledger.store.log import NOT_TREES, Log, StoredLog, only_trees

SHARE = 2000  # events that a worker takes at a time: enough to be worth sending, and few enough to end together
MOST_WORKERS = 16  # each has a connection to the database

Heads = Mapping[str, int | None]
_inherited: tuple[Replay, Log]  # in a worker


def replay_log(log: Log, heads: Heads, checkpoint: Mapping[str, ChainHead] | None = None, tick: Tick = None) -> Audit:
    trees, first = only_trees(heads), [name for name in NOT_TREES if name in heads]
    shares = list(_shares(trees))
    workers = min(cores(), len(shares), MOST_WORKERS)
    # A fork would share a connection to the service, or copy a lock that another thread holds.
    can_fork = isinstance(log, StoredLog) and threading.active_count() == 1
    if workers < 2 or not can_fork or list(heads)[: len(first)] != first:  # only a forged name sorts before those
        return replay(stored_histories(log, heads), checkpoint, tick)
    whole = Replay(checkpoint)
    for name in first:
        whole.take(name, stored_history(log, name, heads[name]), tick)
    # Forked, since the workers need the caps' replay, and the seed of the hashes in it.
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("fork"), _start_worker, (whole, log))
    try:
        for tree in chain.from_iterable(pool.map(_replay_share, shares)):
            if tick:
                tick(tree.events)
            if whole.shares_a_run(tree):  # its worker did not know the other trees' runs
                tree = whole.tree(tree.name, stored_history(log, tree.name, heads[tree.name]))
            whole.add(tree)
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
