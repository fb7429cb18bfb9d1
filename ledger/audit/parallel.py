"""Replay on every core, each tree in one process. Its audit is the one that a single process gives."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from itertools import chain
from multiprocessing.connection import wait

from ledger.audit.chain import ChainHead, RawEvent
from ledger.audit.replay import Audit, Replay, Replayed, Tick, replay, stored_histories, stored_history
from ledger.store.log import NOT_TREES, Log, StoredLog, only_trees

SHARE = 2000  # events that a worker takes at a time: enough to be worth sending, and few enough to end together
MOST_WORKERS = 16  # each has a connection to the database

Heads = Mapping[str, int | None]
Reader = Callable[[str], Iterable[RawEvent]]  # gives a history by its name
_inherited: tuple[Replay, Reader]  # in a worker


def replay_log(log: Log, heads: Heads, checkpoint: Mapping[str, ChainHead] | None = None, tick: Tick = None) -> Audit:
    if not isinstance(log, StoredLog):  # a fork would share the connection to the service
        return replay(stored_histories(log, heads), checkpoint, tick)
    return replay_in_parallel(lambda name: stored_history(log, name, heads[name]), heads, checkpoint, tick)


def replay_in_parallel(
    read: Reader, heads: Heads, checkpoint: Mapping[str, ChainHead] | None = None, tick: Tick = None
) -> Audit:
    trees, first = only_trees(heads), [name for name in NOT_TREES if name in heads]
    shares = list(_shares(trees))
    workers = min(cores(), len(shares), MOST_WORKERS)
    can_fork = threading.active_count() == 1  # or it would copy a lock that another thread holds
    if workers < 2 or not can_fork or list(heads)[: len(first)] != first:  # only a forged name sorts before those
        return replay(((name, read(name)) for name in heads), checkpoint, tick)
    whole = Replay(checkpoint)
    for name in first:
        whole.take(name, read(name), tick)
    # Forked, since the workers need the caps' replay, and the seed of the hashes in it.
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("fork"), _start_worker, (whole, read))
    try:
        for tree in chain.from_iterable(pool.map(_replay_share, shares)):
            if tick:
                tick(tree.events)
            if whole.shares_a_run(tree):  # its worker did not know the other trees' runs
                tree = whole.tree(tree.name, read(tree.name))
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


def _start_worker(whole: Replay, read: Reader) -> None:
    global _inherited
    _inherited = whole, read
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C ends it at once, with no traceback
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    """Or the workers of a replay that was killed would wait for ever."""
    parent = multiprocessing.parent_process()
    assert parent
    wait([parent.sentinel])
    os._exit(1)


def _replay_share(share: Heads) -> list[Replayed]:
    whole, read = _inherited
    return [whole.tree(name, read(name)) for name in share]
