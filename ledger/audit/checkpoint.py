"""A checkpoint's text: each tree's last seq and hash. It names no store, so it still holds after a move."""

import re
from collections.abc import Mapping
from datetime import datetime

from ledger.audit.chain import ChainHead
from ledger.common.errors import Refused, TooNew
from ledger.store.lines import Line
from ledger.store.log import Log, damaged, line_of

HEADER = "runtab checkpoint v1"
LARGEST_CHECKPOINT = 64 * 1024 * 1024
_MARK = re.compile(r"([1-9][0-9]{0,17}) ([0-9a-f]{64}) (.+)")


def checkpoint_text(log: Log, heads: Mapping[str, int | None], now: datetime) -> str:
    marks = [_mark(tree, line_of(row)) for tree, seq in heads.items() if (row := log.row(tree, seq))]
    return "".join(f"{line}\n" for line in [HEADER, f"{now:%Y-%m-%dT%H:%M:%SZ}", *marks])


def _mark(tree: str, head: Line) -> str:
    if head.record.tree != tree or "\n" in tree:  # either would vouch for another tree
        raise damaged(tree, head.record.seq, "it is not stored under its own tree's name")
    return f"{head.record.seq} {head.hash} {tree}"


def marks_in(text: str) -> dict[str, ChainHead]:
    header, *lines = text.removesuffix("\n").split("\n")
    if header != HEADER and header.startswith("runtab checkpoint "):
        raise TooNew(f"this is a {header}")
    found = [_MARK.fullmatch(line) for line in lines[1:]]
    if header != HEADER or not all(found):
        raise Refused("the note is well signed, but it is not a runtab checkpoint")
    return {mark[3]: ChainHead(int(mark[1]), mark[2]) for mark in found if mark}
