"""Bundles: stored events, byte for byte, one a line, each tree's together and in order."""

import os
from codecs import BOM_UTF8
from collections.abc import Iterator, Mapping
from itertools import groupby
from pathlib import Path
from typing import BinaryIO, NamedTuple

import msgspec

from ledger.audit.chain import RawEvent
from ledger.audit.parallel import replay_in_parallel
from ledger.audit.replay import Audit, Histories, replay
from ledger.common.errors import InvalidInput, Refused, TooLarge
from ledger.store.log import Log, text_of

LONGEST_LINE = 256 * 1024 * 1024
LARGEST_SENT = 4 * 1024**3
MOST_STRAY_LINES = 10_000
_BLOCK = 1024**2


class _Owner(msgspec.Struct):
    """Whose event a line is. Only its top-level keys say so: deeper ones may be a user's labels."""

    tree: str
    run: str | None = None


_OWNER = msgspec.json.Decoder(_Owner)
_WHAT = "a bundle is what `runtab export` writes"


def export(log: Log, heads: Mapping[str, int | None], file: BinaryIO) -> int:
    events = 0
    for row in (row for tree, seq in heads.items() for row in log.rows(tree, until=seq)):
        file.write(text_of(row) + b"\n")
        events += 1
    return events


def bundled_histories(file: BinaryIO) -> Histories:
    for tree, lines in groupby(_lines(file), key=lambda line: line[0].tree):
        yield tree, (RawEvent(text) for _, text, _ in lines)


class _Place(NamedTuple):
    start: int
    end: int
    events: int
    runs: tuple[str, ...]


class Bundle:
    """A file whose histories can be read in any order, and by several processes at once."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._places, self._is_in_order = file, dict[str, _Place](), True
        file.seek(start := 0)
        self._version = self._current_version()
        for tree, lines in groupby(_lines(file), key=lambda line: line[0].tree):
            runs, events, end = set[str](), 0, start
            for owner, _, read in lines:
                runs.add(owner.run or tree)
                events, end = events + 1, read
            self._is_in_order &= tree not in self._places
            self._places[tree], start = _Place(start, end, events, tuple(runs)), end

    def replay(self) -> Audit:
        if not self._is_in_order:  # which is a finding
            self._file.seek(0)
            return replay(bundled_histories(self._file))
        sizes = {name: place.events for name, place in self._places.items()}
        return replay_in_parallel(lambda name: map(RawEvent, self.lines(name)), sizes)

    def runs(self, tree: str) -> tuple[str, ...]:
        return self._places[tree].runs

    def lines(self, tree: str) -> Iterator[bytes]:
        (start, end, _, _), begun = self._places[tree], b""
        while start < end:
            block = os.pread(self._file.fileno(), min(max(_BLOCK, len(begun)), end - start), start)
            if not block or self._current_version() != self._version:
                raise Refused("the bundle changed while it was being read")
            lines, start = (begun + block).split(b"\n"), start + len(block)
            begun = lines.pop() if start < end else b""
            yield from filter(None, map(_trimmed, lines))

    def _current_version(self) -> tuple[int, int]:
        stat = os.fstat(self._file.fileno())
        return stat.st_size, stat.st_mtime_ns


def copy_to_send(file: BinaryIO, copy: BinaryIO) -> None:
    for _, text, _ in _lines(file):
        copy.write(text + b"\n")
        if copy.tell() > LARGEST_SENT:
            raise TooLarge(f"the service takes a bundle of at most {LARGEST_SENT // 1024**3} GiB")


def trees_with_run(path: Path, run: str) -> set[str]:
    """There is one in an honest bundle. In another, the first to claim the run must not hide the rest."""
    if not path.is_file():
        raise InvalidInput("a bundle is read twice to find a run, so it must be a file, not a pipe")
    with open(path, "rb") as file:
        trees = {owner.tree for owner, _, _ in _lines(file) if run in (owner.tree, owner.run)}
    if not trees:
        raise Refused(f"there is no run {run!r} in {path}")
    return trees


def _trimmed(line: bytes) -> bytes:
    return line.removeprefix(BOM_UTF8).strip()


def _lines(file: BinaryIO) -> Iterator[tuple[_Owner, bytes, int]]:
    """Each line with its owner, and where it ends. One too damaged to say is taken for that of the one before."""
    owner = nobody = _Owner("(unknown)")
    stray = 0  # lines since the last event
    read = 0
    while line := file.readline(LONGEST_LINE + 1):
        if len(line) > LONGEST_LINE:
            raise TooLarge(f"a line of a bundle is at most {LONGEST_LINE // 1024**2} MiB")
        text, read = _trimmed(line), read + len(line)
        try:
            owner, stray = _OWNER.decode(text), 0
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            if (stray := stray + 1) > MOST_STRAY_LINES:
                raise InvalidInput(f"over {MOST_STRAY_LINES:,} lines in a row are not events; {_WHAT}") from None
        if text:
            yield owner, text, read
    if owner is nobody:
        raise InvalidInput(f"the file has no events; {_WHAT}")
