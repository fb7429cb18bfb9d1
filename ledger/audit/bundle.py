"""Bundles: stored events, byte for byte, one a line, each tree's together and in order."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from typing import BinaryIO

from eventsourcing.persistence import StoredEvent

from ledger.audit.replay import Histories, Mark, Stored, replay
from ledger.budget.events import RunStarted
from ledger.common.errors import InvalidInput, Refused
from ledger.store.lines import stated_hash, unseal
from ledger.store.log import PAGE, RUN, Log, rows_for, text_of

LONGEST_LINE = 256 * 1024 * 1024
_TREE = re.compile(rb'"tree": ?("(?:[^"\\]|\\.){1,1000}")')


def export(log: Log, trees: Iterable[str], file: BinaryIO) -> int:
    events = 0
    for row in (row for tree in trees for row in log.rows(tree)):
        file.write(text_of(row) + b"\n")
        events += 1
    return events


def bundled_histories(file: BinaryIO) -> Histories:
    for tree, lines in groupby(_lines(file), key=lambda line: line[0]):
        yield tree, (Stored(text) for _, text in lines)


def root_in_bundle(path: Path, run: str) -> str:
    member = b'"run":%b,' % json.dumps(run, ensure_ascii=False).encode(errors="replace")
    with open(path, "rb") as file:
        for tree, text in _lines(file):
            if tree == run or member in text:
                return tree
    raise Refused(f"there is no run {run!r} in {path}")


def _lines(file: BinaryIO) -> Iterator[tuple[str, bytes]]:
    """Each line with its tree. A line too damaged to say is taken for the tree of the one before."""
    tree, quoted = None, b""
    while line := file.readline(LONGEST_LINE):
        if text := line.removeprefix(b"\xef\xbb\xbf").strip():
            if (found := _TREE.search(text, 0, 2000)) and found[1] != quoted:
                with suppress(ValueError):
                    tree, quoted = json.loads(found[1]), found[1]
            yield tree or "(unknown)", text
    if tree is None:
        raise InvalidInput(f"{file.name} has no events; a bundle is what `runtab export` writes")


def import_bundle(log: Log, file: BinaryIO) -> tuple[int, int]:
    """Load a bundle whole or not at all. Returns how many trees it has, and how many of its events were new."""
    if not file.seekable():
        raise InvalidInput("a bundle is checked before it is loaded, so it must be a file, not a pipe")
    audit = replay(bundled_histories(file))
    if audit.findings:
        run, seq, problem = audit.findings[0]
        raise Refused(f"nothing was imported: {run!r} seq {seq}: {problem}; `runtab replay --bundle` shows the rest")
    file.seek(0)
    added = 0
    with log.database.write_lock(create=True):
        for tree, history in bundled_histories(file):
            rows: list[StoredEvent] = []
            for text in _beyond_the_store(log, tree, audit.heads[tree], history):
                line = unseal(text)
                if isinstance(line.record.data, RunStarted) and (owner := log.claim(RUN + line.record.run)):
                    raise Refused(f"nothing was imported: run {line.record.run!r} already exists, in {owner!r}")
                rows += rows_for(line)
                added += 1
                if len(rows) >= PAGE:
                    log.insert(rows)
                    rows = []
            if rows:
                log.insert(rows)
    return len(audit.heads), added


def _beyond_the_store(log: Log, tree: str, head: Mark, history: Iterable[Stored]) -> Iterator[bytes]:
    """The hashes are chained, so two histories that agree on their last common event agree on all before it."""
    last = log.row(tree)
    common = min(last.originator_version, head.seq) if last else 0
    for seq, stored in enumerate(history, 1):
        if seq > common:
            yield stored.text
        elif seq == common and stated_hash(stored.text) != log.hash_at(tree, seq):
            raise Refused(f"nothing was imported: {tree!r} has a different history in this store, at or before {seq}")
