"""Bundles: stored events, byte for byte, one a line, each tree's together and in order."""

from codecs import BOM_UTF8
from collections.abc import Iterator, Mapping
from itertools import groupby
from pathlib import Path
from typing import BinaryIO

import msgspec

from ledger.audit.chain import RawEvent
from ledger.audit.replay import Histories
from ledger.common.errors import InvalidInput, Refused, TooLarge
from ledger.store.log import Log, text_of

LONGEST_LINE = 256 * 1024 * 1024
LARGEST_SENT = 4 * 1024**3
MOST_STRAY_LINES = 10_000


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
        yield tree, (RawEvent(text) for _, text in lines)


def copy_to_send(file: BinaryIO, copy: BinaryIO) -> None:
    for _, text in _lines(file):
        copy.write(text + b"\n")
        if copy.tell() > LARGEST_SENT:
            raise TooLarge(f"the service takes a bundle of at most {LARGEST_SENT // 1024**3} GiB")


def trees_with_run(path: Path, run: str) -> set[str]:
    """There is one in an honest bundle. In another, the first to claim the run must not hide the rest."""
    if not path.is_file():
        raise InvalidInput("a bundle is read twice to find a run, so it must be a file, not a pipe")
    with open(path, "rb") as file:
        trees = {owner.tree for owner, _ in _lines(file) if run in (owner.tree, owner.run)}
    if not trees:
        raise Refused(f"there is no run {run!r} in {path}")
    return trees


def _lines(file: BinaryIO) -> Iterator[tuple[_Owner, bytes]]:
    """Each line with its owner. A line too damaged to say is taken for that of the one before."""
    owner = nobody = _Owner("(unknown)")
    stray = 0  # lines since the last event
    while line := file.readline(LONGEST_LINE + 1):
        if len(line) > LONGEST_LINE:
            raise TooLarge(f"a line of a bundle is at most {LONGEST_LINE // 1024**2} MiB")
        text = line.removeprefix(BOM_UTF8).strip()
        try:
            owner, stray = _OWNER.decode(text), 0
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            if (stray := stray + 1) > MOST_STRAY_LINES:
                raise InvalidInput(f"over {MOST_STRAY_LINES:,} lines in a row are not events; {_WHAT}") from None
        if text:
            yield owner, text
    if owner is nobody:
        raise InvalidInput(f"the file has no events; {_WHAT}")
